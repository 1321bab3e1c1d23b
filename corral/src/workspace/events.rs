//! inotify, without blocking.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::sys::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use anyhow::{Context, Result};
use rustix::io::Errno;

/// More than the kernel queues by default, so that one call sees all that came before it.
const MAX_BATCH: usize = 32_768;

pub struct Events(OwnedFd);

pub struct Event {
    pub watch: i32,
    pub flags: ReadFlags,
    pub name: OsString,
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Events {
    pub fn new() -> Result<Self> {
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map(Self).context(
            "cannot watch the workspace; raise the limit with `sudo sysctl fs.inotify.max_user_instances=1024`",
        )
    }

    pub fn watch(&self, path: &Path, mask: WatchFlags) -> io::Result<i32> {
        Ok(inotify::add_watch(self, path, mask)?)
    }

    pub fn drain(&self) -> io::Result<Vec<Event>> {
        let mut buffer = [MaybeUninit::uninit(); 16_384];
        let mut reader = inotify::Reader::new(self, &mut buffer);
        let mut events = Vec::new();
        while events.len() < MAX_BATCH || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                event => event?,
            };
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            events.push(Event {
                watch: event.wd(),
                flags: event.events(),
                name: name.to_owned(),
            });
        }
        Ok(events)
    }
}
