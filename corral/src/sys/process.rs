//! Naming a process in a way that a reused pid cannot fool.

use std::{fs, io, os::fd::OwnedFd};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessId {
    pub pid: u32,
    /// In clock ticks since boot.
    pub started: u64,
}

impl ProcessId {
    pub fn of(pid: u32) -> io::Result<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat"))?;
        // The process chooses its own name, which ends at the last bracket.
        let stat = String::from_utf8_lossy(&stat);
        let started = stat
            .rsplit(')')
            .next()
            .and_then(|rest| rest.split_whitespace().nth(19)?.parse().ok());
        Ok(Self {
            pid,
            started: started.ok_or(io::ErrorKind::InvalidData)?,
        })
    }

    /// A pidfd, if the process is still the one named and still runs.
    pub fn open(self) -> Option<OwnedFd> {
        let pid = Pid::from_raw(self.pid.try_into().ok()?)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        (Self::of(self.pid).ok()? == self && is_running(&pidfd)).then_some(pidfd)
    }
}

pub fn is_running(pidfd: &OwnedFd) -> bool {
    poll(
        &mut [PollFd::new(pidfd, PollFlags::IN)],
        Some(&Timespec::default()),
    ) == Ok(0)
}

/// Changes at every boot, when pids and start times begin again.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?
        .trim()
        .into())
}
