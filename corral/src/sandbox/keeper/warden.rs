//! Acts on what the guard finds, and stops the sandbox where that is not enough.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::runtime::Handle;

use super::{lookout::Inbox, masks::Masks, target::Target};
use crate::{
    control::{helper::Job, keeper::Charge},
    engine::{Engine, Instance, Watch, limits::Meter},
    sandbox::{Place, inside},
    settings::sandbox::Size,
    sys::{files, os},
    workspace::{Findings, Guard, Layout, MountTable, Workspace, review::Kinds},
};

const RECLAIM_TIME: Duration = Duration::from_secs(10);

pub struct Warden {
    place: Place,
    charge: Charge,
    guard: Guard,
    masks: Masks,
    kinds: Kinds,
    inbox: Arc<Inbox>,
    has_swept: bool,
    /// Mounts that were already missing when this keeper started.
    missing: Vec<PathBuf>,
    /// Each limit, with the hits reported so far and what to say of another.
    meters: Vec<(Meter, u64, String)>,
}

impl AsFd for Warden {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.guard.as_fd()
    }
}

/// At once, by a signal where that is permitted.
pub fn stop(workspace: &Workspace, charge: &Charge, why: &str) {
    let Some(container) = charge.process.watch() else {
        return;
    };
    // Told first, so that a command which ends with the sandbox finds the reason.
    let _ = workspace.notify(&format!(
        "The sandbox was stopped: {why}. The next command starts it again."
    ));
    let signalled = match container {
        Watch::Host(pidfd) => os::kill(pidfd).is_ok(),
        Watch::Vm(_) => false,
    };
    if !signalled {
        let kill = || Handle::current().block_on(Engine::find()?.kill(&charge.container));
        kill().unwrap_or_else(|error| tracing::error!("cannot stop the sandbox: {error:#}"));
    }
}

async fn missing_mounts(
    place: &Place,
    layout: &Layout,
    container: &Instance,
) -> Result<Vec<PathBuf>> {
    let mountinfo = match container {
        Instance::Host(process) => std::fs::read(format!("/proc/{}/mountinfo", process.pid))?,
        Instance::Vm(vm) => {
            // Looking takes a container there, and the first keeper starts along with the mounts.
            let (record, this_run) = (place.state().join("kept.json"), serde_json::to_string(vm)?);
            if files::read_if_present(&record)?.as_ref() != Some(&this_run) {
                return files::write_private(&record, this_run.as_bytes()).map(|()| Vec::new());
            }
            let job = Job::Mounts {
                container: vm.id.clone(),
                pid: vm.pid,
            };
            job.start(&vm.engine()?).await?.output().await?
        }
    };
    Ok(layout.missing_from(&MountTable::parse(&mountinfo)))
}

impl Warden {
    pub async fn new(
        place: &Place,
        layout: &Layout,
        charge: &Charge,
        target: &Target,
        inbox: Arc<Inbox>,
    ) -> Result<Self> {
        let (pid, id) = (charge.process.host_pid(), &charge.container);
        let tasks = pid.and_then(|pid| Meter::tasks(pid, id)).map(|meter| {
            (
                format!(
                    "The sandbox hit its limit of {} tasks. To raise it: corral init --tasks N",
                    meter.limit
                ),
                meter,
            )
        });
        let memory = pid.and_then(|pid| Meter::memory(pid, id)).map(|meter| {
            let limit = Size(meter.limit);
            (format!("A process was killed at the sandbox's memory limit of {limit}. To raise it: corral init --memory SIZE"), meter)
        });
        Ok(Self {
            guard: Guard::new(layout, charge.process.in_vm().is_some())?,
            missing: missing_mounts(place, layout, &charge.process).await?,
            masks: Masks::new(place, layout, target)?,
            kinds: Kinds::default(),
            inbox,
            meters: tasks
                .into_iter()
                .chain(memory)
                .map(|(text, meter)| (meter, 0, text))
                .collect(),
            has_swept: false,
            place: place.clone(),
            charge: charge.clone(),
        })
    }

    /// With `awaited`, someone waits for the result.
    pub fn patrol(&mut self, awaited: bool) {
        if let Err(error) = self.try_patrol(awaited) {
            stop(&self.place.workspace(), &self.charge, &format!("{error:#}"));
        }
    }

    fn try_patrol(&mut self, awaited: bool) -> Result<()> {
        let has_new_list = self.masks.has_new_list(awaited);
        let findings = if std::mem::replace(&mut self.has_swept, true) && !has_new_list {
            self.guard.check()?
        } else {
            self.guard.sweep()
        };
        self.masks.restore(&findings.seen)?;
        if has_new_list {
            self.masks.restore(&self.masks.unguarded()?)?;
        }
        if let Some(path) = self.unmounted().first() {
            let path = self.place.folder.join(path);
            anyhow::bail!(
                "{} was replaced on the host, which took away the mount that protects it",
                path.display()
            );
        }
        let workspace = self.place.workspace();
        let left = workspace.neutralise(&self.guard, findings)?;
        self.inbox.deliver(&self.kinds, &left.seen, !left.swept);
        if !left.beyond_reach.is_empty() {
            let findings = self
                .reclaim(&left)
                .with_context(|| workspace.describe(&left))?;
            let left = workspace.neutralise(&self.guard, findings)?;
            ensure!(left.beyond_reach.is_empty(), workspace.describe(&left));
        }
        Ok(())
    }

    /// What the sandbox's root made, the user cannot change until it is theirs.
    fn reclaim(&mut self, left: &Findings) -> Result<Findings> {
        let paths: Vec<_> = left
            .beyond_reach
            .iter()
            .map(|(path, _)| path.clone())
            .collect();
        let engine = Engine::find()?;
        let reclaim = inside::reclaim(&engine, &self.charge.container, &self.place, &paths);
        Handle::current()
            .block_on(async { tokio::time::timeout(RECLAIM_TIME, reclaim).await })??;
        Ok(self.guard.sweep_below(paths))
    }

    fn unmounted(&self) -> Vec<PathBuf> {
        [self.missing.clone(), self.guard.unmounted()].concat()
    }

    pub fn read_meters(&mut self) {
        for (meter, reported, text) in &mut self.meters {
            let hits = meter.hits();
            if hits > std::mem::replace(reported, hits) {
                let _ = self.place.workspace().notify(text);
            }
        }
    }

    /// Returns the mount points that the host replaced.
    pub fn finish(&mut self) -> Vec<PathBuf> {
        self.read_meters();
        self.unmounted()
    }
}
