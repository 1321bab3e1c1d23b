//! Runs a round for each repository in which something has moved, and again after a failure.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::warden;
use crate::{
    control::keeper::Charge,
    sandbox::inside::GitShell,
    workspace::{Layout, RefWatch, Workspace},
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Syncer {
    workspace: Workspace,
    layout: Layout,
    charge: Charge,
    shell: GitShell,
    watch: RefWatch,
    /// By position in the layout, as is `failed`.
    due: BTreeSet<usize>,
    failed: BTreeMap<usize, Failure>,
}

struct Failure {
    at: Instant,
    pause: Duration,
}

impl AsFd for Syncer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl Syncer {
    pub fn new(workspace: &Workspace, layout: &Layout, charge: &Charge) -> Result<Self> {
        Ok(Self {
            watch: RefWatch::new(workspace, layout)?,
            shell: GitShell::new(&charge.container),
            due: (0..layout.repositories.len()).collect(),
            failed: BTreeMap::new(),
            workspace: workspace.clone(),
            layout: layout.clone(),
            charge: charge.clone(),
        })
    }

    /// With `awaited`, someone waits for the result, so failures are retried at once and reported.
    pub fn catch_up(&mut self, awaited: bool) {
        match self.watch.changed() {
            Ok(changed) => self.due.extend(changed),
            Err(_) => self.due.extend(0..self.layout.repositories.len()),
        }
        let ripe = self
            .failed
            .iter()
            .filter(|(_, failure)| awaited || failure.at.elapsed() >= failure.pause);
        self.due.extend(ripe.map(|(at, _)| at));
        for at in std::mem::take(&mut self.due) {
            let outcome = self
                .round(at)
                .or_else(|error| if awaited { self.round(at) } else { Err(error) });
            let earlier = self.failed.remove(&at);
            let Err(error) = outcome else { continue };
            let pause = earlier.map_or(FIRST_PAUSE, |failure| {
                (failure.pause * 2).min(LONGEST_PAUSE)
            });
            self.failed.insert(
                at,
                Failure {
                    at: Instant::now(),
                    pause,
                },
            );
            if awaited && self.charge.process.is_running() {
                let folder = self.layout.root.join(&self.layout.repositories[at].path);
                let _ = self.workspace.notify(&format!(
                    "Commits are not crossing in {}, and none is lost: {error:#}",
                    folder.display()
                ));
            }
        }
    }

    fn round(&self, at: usize) -> Result<()> {
        if !self.charge.process.is_running() {
            return Ok(());
        }
        let repository = &self.layout.repositories[at];
        if let Some(why) = self.layout.unprotected(repository)? {
            warden::stop(&self.workspace, &self.charge, &why);
            return Ok(());
        }
        self.workspace.sync(repository, &self.shell)?;
        self.workspace.copy_hooks(&self.layout)
    }
}
