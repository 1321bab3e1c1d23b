//! Waiting on descriptors that tokio has no type for.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use tokio::io::unix::AsyncFd;

pub fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and stays the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Watches a copy, so that the original stays with its owner.
pub fn register_copy(descriptor: impl AsFd) -> io::Result<AsyncFd<OwnedFd>> {
    register(descriptor.as_fd().try_clone_to_owned()?)
}
