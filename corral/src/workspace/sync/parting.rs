//! Before a sandbox is removed: saves the commits that only it has, and frees what it borrowed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::ledger::{Ledger, Reason};
use super::{Inside, Round};
use crate::workspace::beneath::Dir;
use crate::workspace::refs::{self, BRANCHES, REMOTES, Side, TAGS, is_object_name, short};
use crate::workspace::{Layout, Repository, Workspace, store};

const MAX_STASH_LOG_BYTES: u64 = 1 << 20;

impl Workspace {
    /// Whether the sandbox may have commits that the host lacks. It needs no sandbox to tell.
    pub fn has_unsaved(&self, repository: &Repository) -> bool {
        self.has_unpinned(&repository.key)
    }

    fn has_unpinned(&self, key: &str) -> bool {
        let private = self.private_dirs().join(key);
        let check = || -> Result<bool> {
            let ledger: Ledger = store::load(&self.ledger_path(key))?.context("no ledger")?;
            let private = Dir::open(&private)?;
            let sandbox = Side::of_sandbox(&private)?;
            let aside = set_aside(&private);
            let mut tips = sandbox
                .refs
                .values()
                .chain(sandbox.commit())
                .chain(aside.values());
            Ok(tips.any(|tip| !ledger.pins.contains(tip)))
        };
        private.exists() && check().unwrap_or(true)
    }

    /// Fails if there may be commits with no repository on the host to take them.
    pub fn check_strays(&self, layout: &Layout) -> Result<()> {
        let folders = |kind: &Path| kind.read_dir().into_iter().flatten().flatten();
        for key in folders(&self.private_dirs())
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
        {
            let is_current = layout
                .repositories
                .iter()
                .any(|repository| repository.key == key);
            ensure!(
                is_current || !self.has_unpinned(&key),
                "a repository that the sandbox once had is gone"
            );
        }
        for own in
            folders(&self.state.join("inside")).filter_map(|entry| Dir::open(&entry.path()).ok())
        {
            let has_commits =
                |dir: &Dir| Side::of_sandbox(dir).is_ok_and(|side| !side.refs.is_empty());
            ensure!(
                !has_commits(&own) && !own.has(".git"),
                "a repository was made inside that the host does not have"
            );
        }
        Ok(())
    }

    /// Moves all that may hold commits to `folder`.
    pub fn move_git_dirs(&self, folder: &Path) -> Result<()> {
        for kind in ["git", "inside"]
            .into_iter()
            .filter(|kind| self.state.join(kind).exists())
        {
            std::fs::rename(self.state.join(kind), folder.join(kind))?;
        }
        Ok(())
    }

    /// A last round, which also takes stashes and detached commits. Fails if any stays behind.
    pub fn save_all(&self, repository: &Repository, inside: &dyn Inside) -> Result<()> {
        let mut round = Round::begin(self, repository, inside)?;
        let crossed = round.outward();
        round.save()?;
        crossed?;
        let mut aside = set_aside(&round.private);
        if let Some(commit) = round
            .sandbox
            .commit()
            .filter(|_| round.sandbox.rebasing.is_some())
        {
            aside.insert("rebase".into(), commit.clone());
        }
        aside.retain(|_, object| !round.ledger.pins.contains(object));
        round.import_large_files()?;
        let refused = round.import(&aside.values().cloned().collect::<BTreeSet<_>>())?;
        for (name, object) in &aside {
            if let Some(why) = refused.get(object) {
                bail!("the sandbox's {name} failed git's checks: {why}");
            }
            round.tell(&format!(
                "The sandbox's {name} is at {}",
                round.keep(name, object)?
            ))?;
        }
        for (name, held) in &round.ledger.held {
            if let Reason::Refused(why) = &held.reason {
                bail!("the sandbox's {} failed git's checks: {why}", short(name));
            }
        }
        Ok(())
    }

    /// Lets the host's gc have what the sandbox borrowed.
    pub fn unpin(&self, repository: &Repository) -> Result<()> {
        let git = repository.git(&self.root);
        let deletions = git.run(&[
            "for-each-ref",
            "--format=delete %(refname)",
            &repository.own_refs(),
        ])?;
        git.feed(&["update-ref", "--stdin"], deletions).map(drop)
    }
}

/// Commits that are on no branch: stashes, notes and other refs, and the HEADs of worktrees made inside.
fn set_aside(private: &Dir) -> BTreeMap<String, String> {
    let text = |path: &Path, limit| {
        String::from_utf8_lossy(&private.read(path, limit).unwrap_or_default()).into_owned()
    };
    let log = text("logs/refs/stash".as_ref(), MAX_STASH_LOG_BYTES);
    let stashes = log.lines().rev().filter_map(|line| line.split(' ').nth(1));
    let mut found: BTreeMap<_, _> = stashes
        .enumerate()
        .map(|(at, object)| (format!("stash-{at}"), object.to_owned()))
        .collect();
    let others = refs::read(private, &["refs/"])
        .unwrap_or_default()
        .into_iter();
    let stashed: BTreeSet<_> = found.values().cloned().collect();
    found.extend(others.filter(|(name, object)| {
        ![BRANCHES, TAGS, REMOTES]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            && !stashed.contains(object)
    }));
    let worktrees = private
        .sub("worktrees")
        .and_then(|dir| dir.entries())
        .unwrap_or_default();
    for (at, worktree) in worktrees.iter().take(1000).enumerate() {
        let head = text(
            &Path::new("worktrees").join(&worktree.name).join("HEAD"),
            4096,
        );
        found.insert(format!("worktree-{at}"), head.trim_end().to_owned());
    }
    found.retain(|_, object| is_object_name(object));
    found
}
