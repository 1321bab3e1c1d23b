//! From the host to the sandbox. It borrows the host's objects, so only names have to travel.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;

use anyhow::{Result, ensure};

use super::ledger::Reason;
use super::{Round, swap};
use crate::workspace::git_config::{self, Config};
use crate::workspace::notices::word;
use crate::workspace::refs::{Head, REMOTES};

/// Applies the lines on its input together or, failing that, one by one, naming those that fail.
const MOVE_REFS: &str = r#"move() { git update-ref --no-deref -m 'corral: from the host' --stdin 2>/dev/null; }
move_refs() {
    lines=$(cat)
    printf '%s\n' "$lines" | move || printf '%s\n' "$lines" | while read -r verb name values; do
        printf '%s\n' "$verb $name${values:+ $values}" | move || printf 'stuck %s\n' "$name"
    done
}
"#;

/// Sets the index entries that differ between a commit and HEAD.
const REFRESH_INDEX: &str = r#"refresh_index() {
    git rev-parse --quiet --verify HEAD >/dev/null || return 0
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        git diff-tree -r --no-renames --ignore-submodules=none "$1" HEAD |
            sed -E 's/^:[0-7]+ ([0-7]+) [0-9a-f]+ ([0-9a-f]+) [A-Z]/\1 \2/' |
            git update-index --index-info && return
        sleep 0.05
    done
    return 1
}
"#;

impl Round<'_> {
    pub(super) fn inward(&mut self) -> Result<()> {
        self.ledger.pin(&self.git, self.repository, &self.host)?;
        let config = git_config::of_repository(&self.git)?;
        let shallow =
            fs::read_to_string(self.repository.common_dir.join("shallow")).unwrap_or_default();
        let mut script = self.config_script(&config)?;
        if shallow != self.ledger.shallow {
            script += &match shallow.is_empty() {
                true => "rm -f \"$GIT_DIR/shallow\"\n".into(),
                false => format!("printf %s {} >\"$GIT_DIR/shallow\"\n", word(&shallow)),
            };
        }
        let names = self.changed_on_host();
        if !names.is_empty() {
            let mut lines: Vec<_> = names.iter().map(|name| self.line_for(name)).collect();
            lines.retain(|line| !line.is_empty());
            lines.sort_by_key(|line| !line.starts_with("delete"));
            write!(
                script,
                "{MOVE_REFS}move_refs <<'END'\n{}END\n",
                lines.concat()
            )?;
        }
        let head = self.head_for_sandbox();
        match &head {
            Some(Head::Branch(name)) => writeln!(
                script,
                "git symbolic-ref HEAD {} || echo stuck HEAD",
                word(name)
            )?,
            Some(Head::Detached(commit)) => writeln!(
                script,
                "git update-ref --no-deref HEAD {commit} || echo stuck HEAD"
            )?,
            None => {}
        }
        let branch_moves = matches!(&self.sandbox.head, Head::Branch(name) if names.contains(name));
        if (head.is_some() || branch_moves) && self.ledger.stale_sandbox_index.is_none() {
            self.ledger.stale_sandbox_index = Some(
                self.sandbox
                    .commit()
                    .cloned()
                    .map_or_else(|| self.git.empty_tree(), Ok)?,
            );
            self.save()?;
        }
        if let Some(old) = &self.ledger.stale_sandbox_index {
            writeln!(
                script,
                "{REFRESH_INDEX}refresh_index {old} || echo stuck index"
            )?;
        }
        if script.is_empty() {
            return Ok(());
        }

        let ran = self.run_inside(&script)?;
        ensure!(
            ran.succeeded,
            "git failed in the sandbox: {:.200}",
            ran.output.trim()
        );
        let stuck: BTreeSet<_> = ran
            .output
            .lines()
            .filter_map(|line| line.strip_prefix("stuck "))
            .collect();
        (self.ledger.config, self.ledger.shallow) = (config, shallow);
        names
            .iter()
            .filter(|name| !stuck.contains(name.as_str()))
            .for_each(|name| self.agree(name));
        if let Some(head) = head.filter(|_| !stuck.contains("HEAD")) {
            (self.ledger.host_head, self.ledger.sandbox_head) = (head.clone(), head);
        }
        if !stuck.contains("index") {
            self.ledger.stale_sandbox_index = None;
        }
        ensure!(
            stuck.is_empty(),
            "the sandbox's git could not update {:.200}; look for a stale .lock file there",
            Vec::from_iter(stuck).join(", ")
        );
        Ok(())
    }

    fn changed_on_host(&self) -> BTreeSet<String> {
        let (host, agreed) = (&self.host.refs, &self.ledger.agreed);
        let moved = host
            .keys()
            .chain(agreed.keys())
            .filter(|name| host.get(*name) != agreed.get(*name));
        let free = moved.filter(|name| {
            name.starts_with(REMOTES)
                || self.overruled.contains(*name)
                || self.sandbox.refs.get(*name) == agreed.get(*name)
        });
        free.filter(|name| self.sandbox.rebasing.as_ref() != Some(name))
            .cloned()
            .collect()
    }

    fn line_for(&self, name: &str) -> String {
        match self.host.refs.get(name) {
            Some(object) if name.starts_with(REMOTES) => format!("update {name} {object}\n"),
            None if name.starts_with(REMOTES) => format!("delete {name}\n"),
            new => swap(name, self.sandbox.refs.get(name), new),
        }
    }

    /// Where the user has moved HEAD, if the sandbox can follow.
    fn head_for_sandbox(&mut self) -> Option<Head> {
        if self.host.head == self.sandbox.head {
            (self.ledger.host_head, self.ledger.sandbox_head) =
                (self.host.head.clone(), self.host.head.clone());
        }
        let only_there = self
            .ledger
            .held
            .get("HEAD")
            .is_some_and(|held| matches!(held.reason, Reason::Refused(_)));
        let settled =
            self.host.rebasing.is_none() && self.sandbox.rebasing.is_none() && !only_there;
        let born = self.host.commit().is_some() || self.sandbox.commit().is_none();
        (self.host.head != self.ledger.host_head && settled && born).then(|| self.host.head.clone())
    }

    /// Only keys that the user has changed, so that the sandbox's own settings stay.
    fn config_script(&self, config: &Config) -> Result<String> {
        let mut script = String::new();
        let keys: BTreeSet<_> = config.keys().chain(self.ledger.config.keys()).collect();
        for key in keys
            .into_iter()
            .filter(|key| config.get(*key) != self.ledger.config.get(*key))
        {
            writeln!(
                script,
                "git config --local --unset-all -- {} || :",
                word(key)
            )?;
            for value in config.get(key).into_iter().flatten() {
                writeln!(
                    script,
                    "git config --local --add -- {} {}",
                    word(key),
                    word(value)
                )?;
            }
        }
        Ok(script)
    }
}
