//! Covers one path of a running container with another of its own, which no engine can do.
//!
//! It takes descriptors that the caller could open, so it looks up no path and reveals nothing new.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};

use crate::sys::{
    mount,
    namespace::{self, Namespace},
};

pub async fn mount(
    mounts: Namespace,
    source: OwnedFd,
    target: OwnedFd,
    writable: bool,
) -> Result<()> {
    namespace::on_own_thread(move || {
        mounts
            .enter_mounts()
            .context("cannot enter the container's mounts")?;
        mount::bind(source.as_fd(), target.as_fd(), writable).context("cannot mount there")
    })
    .await
}
