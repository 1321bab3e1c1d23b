//! From the sandbox to the host: branches, new tags, HEAD, and the index entries that follow.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::ledger::{Held, Reason};
use super::{Round, kept_name, swap};
use crate::workspace::git;
use crate::workspace::refs::{self, BRANCHES, Head, REMOTES, TAGS, short};

const MAX_CHANGES: usize = 10_000;
const HEAD: &str = "HEAD";
const MESSAGE: &str = "corral: from the sandbox";

/// What a round knows of the sandbox's new commits.
struct Arrivals {
    refused: BTreeMap<String, String>,
    have_gitlinks: bool,
    in_use: BTreeSet<String>,
}

enum Verdict {
    Cross,
    /// The host's value is to go inward.
    Overruled,
    Hold(Reason),
}

impl Round<'_> {
    pub(super) fn outward(&mut self) -> Result<()> {
        self.refresh_host_index()?;
        let changed = self.changed_inside()?;
        let head_moved = self.sandbox.rebasing.is_none()
            && (self.sandbox.head != self.ledger.sandbox_head
                || self.sandbox.head != self.host.head);
        self.ledger
            .held
            .retain(|name, _| changed.contains(name) || (name == HEAD && head_moved));
        if changed.is_empty() && !head_moved {
            return Ok(());
        }
        let tips = changed
            .iter()
            .filter_map(|name| self.sandbox.refs.get(name));
        let arrivals = self.examine(
            tips.chain(self.sandbox.commit().filter(|_| head_moved))
                .cloned()
                .collect(),
        )?;

        let mut crossing = Vec::new();
        for name in changed {
            match self.judge(&name, &arrivals)? {
                Verdict::Cross => crossing.push(name),
                Verdict::Overruled => drop(self.overruled.insert(name)),
                Verdict::Hold(reason) => {
                    self.hold(&name, self.sandbox.refs.get(&name).cloned(), reason)?
                }
            }
        }
        self.ledger.stale_host_index = Some(
            self.host
                .commit()
                .cloned()
                .map_or_else(|| self.git.empty_tree(), Ok)?,
        );
        self.save()?;
        self.move_host_refs(crossing)?;
        if head_moved {
            self.move_host_head(&arrivals)?;
        }
        self.refresh_host_index()
    }

    /// The refs that the sandbox has moved, and where the host is not already.
    fn changed_inside(&mut self) -> Result<BTreeSet<String>> {
        let names = self
            .sandbox
            .refs
            .keys()
            .chain(self.ledger.agreed.keys())
            .filter(|name| !name.starts_with(REMOTES));
        let moved =
            names.filter(|name| self.sandbox.refs.get(*name) != self.ledger.agreed.get(*name));
        let (same, changed): (BTreeSet<_>, BTreeSet<_>) = moved
            .cloned()
            .partition(|name| self.sandbox.refs.get(name) == self.host.refs.get(name));
        same.iter().for_each(|name| self.agree(name));
        ensure!(
            changed.len() <= MAX_CHANGES,
            "the sandbox changed more than {MAX_CHANGES} branches and tags at once; delete some there"
        );
        Ok(changed)
    }

    pub(super) fn agree(&mut self, name: &str) {
        match self.host.refs.get(name) {
            Some(object) => drop(self.ledger.agreed.insert(name.into(), object.clone())),
            None => {
                self.ledger.agreed.remove(name);
                self.ledger.made_inside.remove(name);
            }
        }
        self.ledger.held.remove(name);
    }

    fn examine(&self, mut tips: BTreeSet<String>) -> Result<Arrivals> {
        let refused = self.import(&tips)?;
        tips.retain(|tip| !refused.contains_key(tip));
        Ok(Arrivals {
            have_gitlinks: !self.new_gitlinks(&tips)?.is_empty(),
            in_use: refs::in_use(&self.git, self.repository, &self.host)?,
            refused,
        })
    }

    fn objection(&self, object: &String, arrivals: &Arrivals) -> Result<Option<Reason>> {
        if let Some(reason) = arrivals.refused.get(object) {
            return Ok(Some(Reason::Refused(reason.clone())));
        }
        let gitlinks = if arrivals.have_gitlinks {
            self.new_gitlinks([object])?
        } else {
            Vec::new()
        };
        Ok((!gitlinks.is_empty()).then_some(Reason::Gitlinks(gitlinks)))
    }

    fn judge(&self, name: &str, arrivals: &Arrivals) -> Result<Verdict> {
        let (host, agreed) = (self.host.refs.get(name), self.ledger.agreed.get(name));
        let Some(new) = self.sandbox.refs.get(name) else {
            let checked_out = arrivals.in_use.contains(name)
                || (self.host.head == Head::Branch(name.into()) && self.sandbox.commit() != host);
            return Ok(
                match self.ledger.made_inside.contains(name) && !checked_out {
                    _ if host != agreed => Verdict::Overruled,
                    true => Verdict::Cross,
                    false => Verdict::Hold(Reason::NotTheSandboxes),
                },
            );
        };
        let objection = self.objection(new, arrivals)?;
        if let Some(reason @ Reason::Refused(_)) = objection {
            return Ok(Verdict::Hold(reason));
        }
        let advances =
            name.starts_with(BRANCHES) && host.is_some_and(|host| self.git.is_ancestor(host, new));
        if host != agreed && !advances {
            if !host.is_some_and(|host| self.git.is_ancestor(new, host)) {
                let kept = self.keep(name, new)?;
                self.tell(&format!(
                    "Both you and the sandbox changed {}. Yours stands; the sandbox's commits are at {kept}",
                    short(name)
                ))?;
            }
            return Ok(Verdict::Overruled);
        }
        Ok(match objection {
            Some(reason) => Verdict::Hold(reason),
            None if host.is_none() && refs::is_misleading(name, &self.host.refs) => {
                Verdict::Hold(Reason::Misleading)
            }
            None if host.is_some() && name.starts_with(TAGS) => {
                Verdict::Hold(Reason::NotTheSandboxes)
            }
            None if arrivals.in_use.contains(name) => Verdict::Hold(Reason::InUse),
            None => {
                if let Some(old) = host.filter(|_| !advances) {
                    let kept = self.keep(name, old)?;
                    self.tell(&format!(
                        "The sandbox rewrote {}. What it was before is at {kept}",
                        short(name)
                    ))?;
                }
                Verdict::Cross
            }
        })
    }

    /// Records a change that does not cross, and tells the user once.
    fn hold(&mut self, name: &str, object: Option<String>, reason: Reason) -> Result<()> {
        let before = self.ledger.held.get(name);
        if before.is_some_and(|held| held.object == object && same_kind(&held.reason, &reason)) {
            return Ok(());
        }
        let what = short(name);
        let mut text = match &reason {
            Reason::Refused(why) => {
                format!("The sandbox's {what} failed git's checks and stays in the sandbox: {why}")
            }
            Reason::Gitlinks(paths) => {
                format!(
                    "The sandbox's {what} adds or changes the submodule {}, so it waits for `corral review`.",
                    paths[0]
                )
            }
            Reason::InUse => format!(
                "The sandbox moved {what}, which is in use in another worktree or a rebase, so yours stays."
            ),
            Reason::Misleading => {
                format!("The sandbox made {what}, a name that git could confuse with another.")
            }
            Reason::NotTheSandboxes if object.is_none() => {
                format!("The sandbox deleted {what}. Yours is still at {name}")
            }
            Reason::NotTheSandboxes => format!("The sandbox moved the tag {what}. Yours stays."),
            Reason::Unwritable(why) => {
                format!("The sandbox's {what} could not be written here: {why}.")
            }
        };
        if let Some(new) = object
            .as_ref()
            .filter(|_| !matches!(reason, Reason::Refused(_)))
        {
            text += &format!(" Its commits are at {}", self.keep(name, new)?);
            let old = before.and_then(|held| held.object.as_ref());
            if let Some(old) = old.filter(|old| *old != new && self.git.is_ancestor(old, new)) {
                self.git.run(&["update-ref", "-d", &kept_name(name, old)])?;
            }
        }
        self.ledger
            .held
            .insert(name.into(), Held { object, reason });
        self.tell(&text)
    }

    fn move_host_refs(&mut self, mut names: Vec<String>) -> Result<()> {
        // Deletions first: `a` must go before `a/b` can come.
        names.sort_by_key(|name| self.sandbox.refs.contains_key(name));
        for name in names
            .iter()
            .filter(|name| !self.sandbox.refs.contains_key(*name))
        {
            let Some(old) = self.host.refs.get(name) else {
                continue;
            };
            if !self
                .sandbox
                .commit()
                .is_some_and(|head| self.git.is_ancestor(old, head))
            {
                let kept = self.keep(name, old)?;
                self.tell(&format!(
                    "The sandbox deleted its branch {}. Its commits are at {kept}",
                    short(name)
                ))?;
            }
        }
        let update = |round: &Self, names: &[String]| {
            let swaps = names.iter().map(|name| {
                swap(
                    name,
                    round.host.refs.get(name),
                    round.sandbox.refs.get(name),
                )
            });
            round.git.feed(
                &["update-ref", "--no-deref", "-m", MESSAGE, "--stdin"],
                swaps.collect::<String>(),
            )
        };
        let together = names.is_empty() || update(self, &names).is_ok();
        for name in names {
            let new = self.sandbox.refs.get(&name).cloned();
            if !together && let Err(error) = update(self, std::slice::from_ref(&name)) {
                self.hold(&name, new, Reason::Unwritable(error.to_string()))?;
                continue;
            }
            match new {
                None => drop(self.host.refs.remove(&name)),
                Some(new) => {
                    if self.host.refs.insert(name.clone(), new).is_none()
                        && name.starts_with(BRANCHES)
                    {
                        self.ledger.made_inside.insert(name.clone());
                    }
                }
            }
            self.agree(&name);
        }
        Ok(())
    }

    /// The work tree is shared, so the host's HEAD follows the sandbox's.
    fn move_host_head(&mut self, arrivals: &Arrivals) -> Result<()> {
        let (head, commit) = (self.sandbox.head.clone(), self.sandbox.commit().cloned());
        let user_moved = self.host.head != self.ledger.host_head && self.host.head != head;
        if let Head::Detached(commit) = &head {
            if let Some(reason) = self.objection(commit, arrivals)? {
                return self.hold(HEAD, Some(commit.clone()), reason);
            }
            if (user_moved || self.host.rebasing.is_some()) && head != self.ledger.sandbox_head {
                self.hold(HEAD, Some(commit.clone()), Reason::InUse)?;
            }
        }
        if user_moved || self.host.rebasing.is_some() {
            return Ok(());
        }
        let wanted = match (&head, commit) {
            (Head::Branch(name), Some(commit)) if arrivals.in_use.contains(name) => {
                if self.objection(&commit, arrivals)?.is_some() {
                    return Ok(());
                }
                Head::Detached(commit)
            }
            (Head::Branch(name), Some(_)) if !self.host.refs.contains_key(name) => return Ok(()),
            // Also seen for a moment while a branch is renamed.
            (Head::Branch(name), None)
                if self.host.commit().is_some() || refs::is_misleading(name, &self.host.refs) =>
            {
                return Ok(());
            }
            _ => head.clone(),
        };
        match &wanted {
            _ if wanted == self.host.head => Vec::new(),
            Head::Branch(name) => self.git.run(&["symbolic-ref", "-m", MESSAGE, HEAD, name])?,
            Head::Detached(commit) => {
                self.git
                    .run(&["update-ref", "--no-deref", "-m", MESSAGE, HEAD, commit])?
            }
        };
        (self.ledger.sandbox_head, self.ledger.host_head) = (head, wanted.clone());
        self.host.head = wanted;
        Ok(())
    }

    /// Only the entries that the commits changed, so that what the user staged elsewhere stays.
    fn refresh_host_index(&mut self) -> Result<()> {
        let Some(old) = &self.ledger.stale_host_index else {
            return Ok(());
        };
        if let Some(new) = self.host.commit().filter(|new| *new != old) {
            let changes = self.git.run(&[
                "diff-tree",
                "-r",
                "-z",
                "--no-renames",
                "--ignore-submodules=none",
                old,
                new,
            ])?;
            let mut entries = Vec::new();
            for change in git::fields(&changes).collect::<Vec<_>>().chunks_exact(2) {
                if let [_, mode, _, object, _] =
                    change[0].split(|byte| *byte == b' ').collect::<Vec<_>>()[..]
                {
                    entries.extend([mode, b" ", object, b"\t", change[1], b"\0"].concat());
                }
            }
            // An editor's own `git status` holds the index's lock now and then.
            let write = || {
                self.git
                    .feed(&["update-index", "-z", "--index-info"], &entries)
            };
            (0..10).fold(write(), |outcome, _| {
                outcome.or_else(|_| {
                    std::thread::sleep(std::time::Duration::from_millis(50));
                    write()
                })
            })?;
        }
        self.ledger.stale_host_index = None;
        Ok(())
    }
}

fn same_kind(a: &Reason, b: &Reason) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}
