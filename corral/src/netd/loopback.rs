//! A TCP socket in a container's network, by which its owner reaches a server on its loopback.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::authorise::Container;
use crate::sys::namespace;

/// Unconnected. Whatever it sends stays behind the boundary, like any socket of the container's.
pub async fn socket(container: Container, ipv6: bool) -> Result<OwnedFd> {
    namespace::on_own_thread(move || {
        container
            .network
            .enter_network()
            .context("cannot enter the container's network")?;
        let family = if ipv6 {
            AddressFamily::INET6
        } else {
            AddressFamily::INET
        };
        Ok(socket_with(
            family,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?)
    })
    .await
}
