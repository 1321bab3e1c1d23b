//! Socket options that the safe crates lack.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use bytemuck::Pod;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::checked;

fn option<T: Pod>(socket: impl AsFd, name: i32) -> io::Result<T> {
    let mut value = T::zeroed();
    let mut length = size_of::<T>() as libc::socklen_t;
    let (socket, into) = (socket.as_fd().as_raw_fd(), (&raw mut value).cast());
    // SAFETY: the kernel writes at most `length` bytes, and any bytes are a valid `T`.
    checked(unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, into, &raw mut length) })?;
    Ok(value)
}

/// The number by which eBPF programs know the calling thread's network namespace.
pub fn namespace_cookie() -> io::Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    option(
        net::socket_with(
            AddressFamily::UNIX,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            None,
        )?,
        SO_NETNS_COOKIE,
    )
}

/// How many messages the kernel has dropped because the socket's buffer was full.
pub fn dropped_messages(socket: impl AsFd) -> io::Result<u32> {
    const SO_MEMINFO: i32 = 55;
    Ok(option::<[u32; 9]>(socket, SO_MEMINFO)?[libc::SK_MEMINFO_DROPS as usize])
}

/// A TCP listener for connections that tproxy steers to it, whatever their address.
pub fn transparent_listener(port: u16) -> io::Result<OwnedFd> {
    let open = |family| {
        net::socket_with(
            family,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )
    };
    let (socket, address) = match open(AddressFamily::INET6) {
        Ok(socket) => {
            sockopt::set_ipv6_v6only(&socket, false)?;
            (socket, SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))
        }
        Err(rustix::io::Errno::AFNOSUPPORT) => (
            open(AddressFamily::INET)?,
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ),
        Err(error) => return Err(error.into()),
    };
    // One flag serves both families.
    let on: i32 = 1;
    // SAFETY: the length is that of `on`.
    checked(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_IP,
            libc::IP_TRANSPARENT,
            (&raw const on).cast(),
            4,
        )
    })?;
    // Accepted sockets inherit these. The link loses nothing, so pacing it only costs timers.
    sockopt::set_tcp_nodelay(&socket, true)?;
    let _ = sockopt::set_tcp_congestion(&socket, "reno");
    net::bind(&socket, &address)?;
    net::listen(&socket, 4096)?;
    Ok(socket)
}
