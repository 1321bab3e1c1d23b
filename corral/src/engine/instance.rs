//! One run of a container, from a start to the next stop.

use std::{io, os::fd::OwnedFd, path::PathBuf, time::Duration};

use anyhow::Result;
use bollard::query_parameters::WaitContainerOptions;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Container, Engine, Kind};
use crate::sys::{poll, process::ProcessId};

/// For one answer from the engine, and between two looks at a container that goes on running.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Instance {
    /// Its first process, which this kernel can be asked about.
    Host(ProcessId),
    Vm(InVm),
}

/// Only the engine can be asked about it. While that does not answer, it counts as running, so that
/// its workspace stays guarded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InVm {
    pub socket: PathBuf,
    api_minor: usize,
    pub id: String,
    /// In the VM.
    pub pid: u32,
    started: String,
}

/// A hold on an instance that was running.
pub enum Watch {
    Host(OwnedFd),
    Vm(InVm),
}

impl Engine {
    /// `None` if the container does not run.
    pub fn instance(&self, container: &Container) -> Option<Instance> {
        let pid = container.pid?;
        if !self.in_vm {
            return ProcessId::of(pid).ok().map(Instance::Host);
        }
        Some(Instance::Vm(InVm {
            socket: self.socket.clone(),
            api_minor: self.api.client_version().minor_version,
            id: container.id.clone(),
            pid,
            started: container.started.clone(),
        }))
    }
}

impl Instance {
    /// `None` if it has ended.
    pub fn watch(&self) -> Option<Watch> {
        match self {
            Self::Host(process) => process.open().map(Watch::Host),
            Self::Vm(vm) => (!vm.is_known_to_have_ended()).then(|| Watch::Vm(vm.clone())),
        }
    }

    pub fn is_running(&self) -> bool {
        self.watch().is_some()
    }

    /// Its first process's, if that is on this kernel.
    pub fn host_pid(&self) -> Option<u32> {
        match self {
            Self::Host(process) => Some(process.pid),
            Self::Vm(_) => None,
        }
    }

    pub fn in_vm(&self) -> Option<&InVm> {
        match self {
            Self::Host(_) => None,
            Self::Vm(vm) => Some(vm),
        }
    }
}

impl InVm {
    pub fn engine(&self) -> Result<Engine> {
        Engine::at(Kind::Docker, self.socket.clone(), self.api_minor, true)
    }

    pub async fn runs(&self) -> Result<bool> {
        let container = timeout(PATIENCE, self.engine()?.inspect(&self.id)).await??;
        Ok(container.is_some_and(|now| now.pid == Some(self.pid) && now.started == self.started))
    }

    /// On a thread of its own, since the caller's may or may not be in a runtime.
    fn is_known_to_have_ended(&self) -> bool {
        let ask = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime?.block_on(self.runs())
        };
        let answer = std::thread::scope(|scope| scope.spawn(ask).join());
        matches!(answer, Ok(Ok(false)))
    }

    async fn ended(&self) {
        loop {
            match (self.runs().await, self.engine()) {
                (Ok(false), _) => return,
                (Ok(true), Ok(engine)) => {
                    // It may have been restarted since the line above, so the wait has a limit.
                    let mut exit = engine
                        .api
                        .wait_container(&self.id, None::<WaitContainerOptions>);
                    let _ = timeout(PATIENCE, exit.next()).await;
                    sleep(Duration::from_millis(20)).await;
                }
                _ => sleep(Duration::from_millis(500)).await,
            }
        }
    }
}

impl Watch {
    pub async fn ended(self) -> io::Result<()> {
        match self {
            Self::Host(pidfd) => drop(poll::register(pidfd)?.readable().await),
            Self::Vm(vm) => vm.ended().await,
        }
        Ok(())
    }
}
