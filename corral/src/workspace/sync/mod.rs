//! Carries commits, branches and HEAD between the host's repository and the sandbox's.
//!
//! The ledger holds what both sides last agreed on, so a round can tell who moved what. A round
//! that is cut short at any point is made good by the next. Whatever cannot cross, and whatever a
//! crossing would leave unreachable, gets a ref under `refs/corral/kept/`.

mod gitlinks;
mod import;
mod inward;
mod ledger;
mod outward;
mod parting;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Context, Result};

pub use self::ledger::Ledger;
use super::beneath::Dir;
use super::git::Git;
use super::layout::Repository;
use super::refs::{Side, short};
use super::{Workspace, notices, store};
use crate::sys::files;

pub const KEPT: &str = "refs/corral/kept/";

/// The agent's hooks, monitor and replacements have no say in a crossing.
const PRELUDE: &str = r#"export GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1 LC_ALL=C
export GIT_COMMITTER_NAME=corral GIT_COMMITTER_EMAIL=corral@localhost
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }
"#;

/// Runs shell scripts in the sandbox. Nothing that comes back is trusted.
pub trait Inside {
    /// The script runs in the repository's work tree, with `GIT_DIR` set. An error means that it
    /// could not be run at all.
    fn run(&self, repository: &Repository, script: &str) -> Result<Ran>;
}

pub struct Ran {
    pub succeeded: bool,
    /// Standard output and error.
    pub output: String,
}

struct Round<'a> {
    workspace: &'a Workspace,
    repository: &'a Repository,
    inside: &'a dyn Inside,
    git: Git,
    private: Dir,
    host: Side,
    sandbox: Side,
    ledger: Ledger,
    saved: Ledger,
    /// Refs where the host's value is to replace the sandbox's, which the host now holds too.
    overruled: BTreeSet<String>,
    _lock: std::fs::File,
}

impl Workspace {
    /// Brings both sides up to date. After an error, try again later.
    pub fn sync(&self, repository: &Repository, inside: &dyn Inside) -> Result<()> {
        Round::begin(self, repository, inside)?.run()
    }
}

impl<'a> Round<'a> {
    fn begin(
        workspace: &'a Workspace,
        repository: &'a Repository,
        inside: &'a dyn Inside,
    ) -> Result<Self> {
        let _lock = files::lock(&workspace.state.join("sync.lock"))?;
        let ledger = workspace.ledger(repository)?;
        let git = repository.git(&workspace.root);
        let private = Dir::open(&workspace.private_dir(repository))?;
        Ok(Self {
            sandbox: Side::of_sandbox(&private)?,
            host: Side::of_host(&git, &repository.git_dir)?,
            saved: ledger.clone(),
            overruled: BTreeSet::new(),
            workspace,
            repository,
            inside,
            git,
            private,
            ledger,
            _lock,
        })
    }

    fn run(&mut self) -> Result<()> {
        let outcome = self.outward().and_then(|()| self.inward());
        self.save()?;
        outcome
    }

    fn save(&mut self) -> Result<()> {
        if self.ledger != self.saved {
            store::save(
                &self.workspace.ledger_path(&self.repository.key),
                &self.ledger,
            )?;
            self.saved = self.ledger.clone();
        }
        Ok(())
    }

    fn run_inside(&self, script: &str) -> Result<Ran> {
        self.inside
            .run(self.repository, &format!("{PRELUDE}{script}"))
            .context("cannot run git in the sandbox")
    }

    /// Keeps `object` reachable for good, and returns the ref that does so, ready to paste.
    fn keep(&self, name: &str, object: &str) -> Result<String> {
        let kept = kept_name(name, object);
        self.git.run(&["update-ref", &kept, object])?;
        Ok(notices::word(&kept))
    }

    fn tell(&self, text: &str) -> Result<()> {
        match self.repository.path.to_string_lossy() {
            path if path.is_empty() => self.workspace.notify(text),
            path => self.workspace.notify(&format!("In {path}: {text}")),
        }
    }
}

fn kept_name(name: &str, object: &str) -> String {
    format!(
        "{KEPT}{}/{}",
        &object[..12],
        short(name).trim_start_matches("refs/")
    )
}

/// A line for `git update-ref --stdin` that takes effect only if the ref still is `old`.
fn swap(name: &str, old: Option<&String>, new: Option<&String>) -> String {
    // A ref's name may start a part with a quote, but never the whole.
    match (old, new) {
        (Some(old), Some(new)) => format!("update {name} {new} {old}\n"),
        (None, Some(new)) => format!("create {name} {new}\n"),
        (Some(old), None) => format!("delete {name} {old}\n"),
        (None, None) => String::new(),
    }
}
