//! Covers one path of a running container with another of its own, which no engine can do.
//!
//! It takes descriptors that the caller could open, so it looks up no path and reveals nothing new.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};

use crate::sys::{mount, namespace::Namespace};

pub async fn mount(
    mounts: Namespace,
    source: OwnedFd,
    target: OwnedFd,
    writable: bool,
) -> Result<()> {
    let (done, outcome) = tokio::sync::oneshot::channel();
    let bind = move || -> Result<()> {
        mounts
            .enter_mounts()
            .context("cannot enter the container's mounts")?;
        mount::bind(source.as_fd(), target.as_fd(), writable).context("cannot mount there")
    };
    std::thread::Builder::new().spawn(move || done.send(bind()))?;
    outcome.await?
}
