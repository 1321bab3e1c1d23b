//! macOS has no inotify. This one refuses every watch, as Linux does past its limit, and callers
//! then look for themselves on a timer.

use std::{
    convert::Infallible,
    ffi::CStr,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixDatagram,
    },
    path::Path,
};

use rustix::io::{Errno, Result};

bitflags::bitflags! {
    pub struct CreateFlags: u32 {
        const CLOEXEC = 1;
        const NONBLOCK = 1 << 1;
    }

    #[derive(Clone, Copy)]
    pub struct WatchFlags: u32 {
        const ATTRIB = 1;
        const CLOSE_WRITE = 1 << 1;
        const CREATE = 1 << 2;
        const DELETE = 1 << 3;
        const DONT_FOLLOW = 1 << 4;
        const MODIFY = 1 << 5;
        const MOVE = 1 << 6;
        const MOVE_SELF = 1 << 7;
        const MOVED_FROM = 1 << 8;
        const MOVED_TO = 1 << 9;
    }

    #[derive(Clone, Copy)]
    pub struct ReadFlags: u32 {
        const ATTRIB = 1;
        const CREATE = 1 << 1;
        const IGNORED = 1 << 2;
        const ISDIR = 1 << 3;
        const MOVED_TO = 1 << 4;
        const QUEUE_OVERFLOW = 1 << 5;
        const CLOSE_WRITE = 1 << 6;
    }
}

/// A descriptor that never becomes readable.
pub fn init(_: CreateFlags) -> std::io::Result<OwnedFd> {
    UnixDatagram::unbound().map(Into::into)
}

pub fn add_watch(_: impl AsFd, _: impl AsRef<Path>, _: WatchFlags) -> Result<i32> {
    Err(Errno::NOTSUP)
}

pub struct Reader;

impl Reader {
    pub fn new(_: impl AsFd, _: &mut [MaybeUninit<u8>]) -> Self {
        Self
    }

    #[expect(clippy::should_implement_trait, reason = "rustix has this name")]
    pub fn next(&mut self) -> Result<Event> {
        Err(Errno::AGAIN)
    }

    pub fn is_buffer_empty(&self) -> bool {
        true
    }
}

pub struct Event(Infallible);

impl Event {
    pub fn wd(&self) -> i32 {
        match self.0 {}
    }

    pub fn events(&self) -> ReadFlags {
        match self.0 {}
    }

    pub fn file_name(&self) -> Option<&CStr> {
        match self.0 {}
    }
}
