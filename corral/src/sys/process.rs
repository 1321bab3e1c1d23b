//! Naming a process in a way that a reused pid cannot fool.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::OwnedFd,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

const COMMAND_BYTES: u64 = 1024;

/// Who is at the other end of a Unix socket.
pub struct Peer {
    pub uid: rustix::process::Uid,
    pub pid: u32,
}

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
        let pidfd = super::os::pidfd(self.pid)?;
        (Self::of(self.pid).ok()? == self && is_running(&pidfd)).then_some(pidfd)
    }
}

pub fn is_running(pidfd: &OwnedFd) -> bool {
    poll(
        &mut [PollFd::new(pidfd, PollFlags::IN)],
        Some(&Timespec::default()),
    ) == Ok(0)
}

/// A name or command line as the kernel gives it.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_end_matches(['\0', '\n'])
        .to_owned()
}

/// The name and command line of the process that has this thread, while it still runs.
pub fn describe(pid: u32, thread: u32, thread_name: &[u8]) -> Option<(String, String)> {
    let thread_name = text(thread_name);
    let name = text(&fs::read(format!("/proc/{pid}/comm")).ok()?);
    // Otherwise the pid has passed to another process.
    (name == thread_name
        || text(&fs::read(format!("/proc/{pid}/task/{thread}/comm")).ok()?) == thread_name)
        .then_some(())?;
    let mut arguments = Vec::new();
    File::open(format!("/proc/{pid}/cmdline"))
        .ok()?
        .take(COMMAND_BYTES)
        .read_to_end(&mut arguments)
        .ok()?;
    Some((name, text(&arguments)))
}
