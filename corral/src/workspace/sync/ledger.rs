//! What both sides last agreed on, and the refs that keep borrowed objects from the host's gc.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Inside, Ran, Round};
use crate::workspace::git::{self, Git};
use crate::workspace::git_config::Config;
use crate::workspace::refs::{Head, Refs, Side};
use crate::workspace::{Repository, Workspace, store};

/// Past this many at once, one commit with all as parents is far quicker to write than a ref each.
const MAX_SEPARATE_PINS: usize = 300;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub agreed: Refs,
    /// The two differ where the sandbox is on a branch that the host cannot check out.
    pub host_head: Head,
    pub sandbox_head: Head,
    /// Branches that came from the sandbox, and that it may therefore delete.
    pub made_inside: BTreeSet<String>,
    /// The sandbox's changes that did not cross, by ref. The user has been told of each.
    pub held: BTreeMap<String, Held>,
    /// Commits whose gitlinks the user has accepted.
    pub accepted: BTreeSet<String>,
    /// The current tips, each whole on the host and pinned there.
    pub pins: BTreeSet<String>,
    pub config: Config,
    pub shallow: String,
    /// The commit that an index still reflects, from before HEAD moves until it has caught up.
    pub stale_host_index: Option<String>,
    pub stale_sandbox_index: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub object: Option<String>,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    /// The objects failed the checks, so the host does not have them.
    Refused(String),
    Gitlinks(Vec<String>),
    InUse,
    Misleading,
    NotTheSandboxes,
    Unwritable(String),
}

impl Workspace {
    pub(super) fn ledger(&self, repository: &Repository) -> Result<Ledger> {
        store::load(&self.ledger_path(&repository.key))?
            .context("corral's record of this repository is missing; `corral rm` starts afresh")
    }

    /// Each ref that waits for the user, with its commit and the gitlinks that it changes.
    pub fn waiting_gitlinks(
        &self,
        repository: &Repository,
    ) -> Result<Vec<(String, String, Vec<String>)>> {
        let waiting =
            self.ledger(repository)?
                .held
                .into_iter()
                .filter_map(|(name, held)| match held.reason {
                    Reason::Gitlinks(paths) => Some((name, held.object?, paths)),
                    _ => None,
                });
        Ok(waiting.collect())
    }

    /// Lets the refs at this commit cross, whether or not the sandbox runs.
    pub fn accept_gitlinks(&self, repository: &Repository, commit: String) -> Result<()> {
        let mut round = Round::begin(self, repository, &Absent)?;
        round.ledger.accepted.insert(commit);
        // What needs the sandbox is left to the next round.
        round.outward().ok();
        round.ledger.pin(&round.git, repository, &round.host)?;
        round.save()
    }
}

struct Absent;

impl Inside for Absent {
    fn run(&self, _: &Repository, _: &str) -> Result<Ran> {
        anyhow::bail!("the sandbox is not at hand")
    }
}

impl Ledger {
    pub fn starting_from(host: &Side, config: Config, shallow: String) -> Self {
        Self {
            agreed: host.refs.clone(),
            host_head: host.head.clone(),
            sandbox_head: host.head.clone(),
            made_inside: BTreeSet::new(),
            held: BTreeMap::new(),
            accepted: BTreeSet::new(),
            pins: BTreeSet::new(),
            config,
            shallow,
            stale_host_index: None,
            stale_sandbox_index: None,
        }
    }

    /// Pins the host's tips. An older pin goes only if they lead to it, since a stash or a reflog
    /// in the sandbox may rest on anything that it ever saw.
    pub fn pin(&mut self, git: &Git, repository: &Repository, host: &Side) -> Result<()> {
        let tips: BTreeSet<String> = host.refs.values().chain(host.commit()).cloned().collect();
        if tips == self.pins {
            return Ok(());
        }
        let mut new: Vec<_> = tips.difference(&self.pins).cloned().collect();
        if new.len() > MAX_SEPARATE_PINS {
            new = vec![bundle(git, &new)?];
        }
        let name = |object: &str| format!("{}pins/{object}", repository.own_refs());
        let mut commands: String = new
            .iter()
            .map(|object| format!("update {} {object}\n", name(object)))
            .collect();
        let old: Vec<_> = self.pins.difference(&tips).collect();
        if !old.is_empty() {
            let range = old
                .iter()
                .map(|object| format!("{object}\n"))
                .chain(tips.iter().map(|tip| format!("^{tip}\n")));
            let apart = git::text(&git.feed(
                &["rev-list", "--ignore-missing", "--stdin"],
                range.collect::<String>(),
            )?);
            let apart: BTreeSet<_> = apart.lines().collect();
            let covered = old.iter().filter(|object| !apart.contains(object.as_str()));
            commands.extend(covered.map(|object| format!("delete {}\n", name(object))));
        }
        git.feed(&["update-ref", "--stdin"], commands)?;
        self.pins = tips;
        Ok(())
    }
}

fn bundle(git: &Git, objects: &[String]) -> Result<String> {
    let peeled: String = objects
        .iter()
        .map(|object| format!("{object}^{{commit}}\n"))
        .collect();
    let commits =
        git::text(&git.feed(&["cat-file", "--batch-check=parent %(objectname)"], peeled)?);
    let parents: BTreeSet<_> = commits
        .lines()
        .filter(|line| line.starts_with("parent "))
        .collect();
    let parents: String = parents.iter().map(|line| format!("{line}\n")).collect();
    let who = format!(
        "corral <corral@localhost> {} +0000",
        jiff::Timestamp::now().as_second()
    );
    let tree = git.text(&["mktree"])?;
    let commit = format!(
        "tree {tree}\n{parents}author {who}\ncommitter {who}\n\nKeep what a sandbox borrows\n"
    );
    Ok(git::text(&git.feed(
        &["hash-object", "-w", "-t", "commit", "--stdin"],
        commit,
    )?))
}
