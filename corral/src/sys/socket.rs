//! What sockets need beyond tokio.

use std::{
    io,
    net::Ipv4Addr,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use rustix::net::{RecvFlags, recv, sockopt};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::{TcpListener, TcpStream},
};

use super::{os, poll};

/// Makes closing the socket send a reset, so that the peer sees a failure and not a clean end.
pub fn reset_on_close(socket: impl AsFd, reset: bool) {
    // It fails only on a socket that is already dead.
    let _ = sockopt::set_socket_linger(socket, reset.then_some(std::time::Duration::ZERO));
}

/// Has the kernel report the socket as readable only once it holds this many bytes, or has ended.
/// Only Linux looks again when the number is lowered, so elsewhere this does nothing.
pub fn wake_at(socket: impl AsFd, bytes: i32) {
    if cfg!(target_os = "linux") {
        let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw const bytes).cast());
        // SAFETY: the length is that of `bytes`. The call cannot fail on a socket.
        unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, 4) };
    }
}

/// Both ends of one connection over loopback. Unlike a Unix pair, it can tell a reset from an end.
pub async fn tcp_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let dialled = TcpStream::connect(listener.local_addr()?).await?;
    loop {
        let (accepted, peer) = listener.accept().await?;
        // Another program may have found the port in this instant.
        if peer == dialled.local_addr()? {
            dialled.set_nodelay(true)?;
            accepted.set_nodelay(true)?;
            return Ok((dialled, accepted));
        }
    }
}

/// The socket on which nftables logs the packets that it rejects.
pub struct PacketLog {
    socket: AsyncFd<OwnedFd>,
    message: Vec<u8>,
    dropped: u32,
}

impl PacketLog {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            socket: poll::register(socket)?,
            message: vec![0; 4096],
            dropped: 0,
        })
    }

    /// The next message, unless the buffer overflowed, and how many were lost since the last call.
    pub async fn next(&mut self) -> (Option<&[u8]>, u32) {
        tokio::task::coop::consume_budget().await;
        let receive =
            |socket: &OwnedFd| Ok(recv(socket, &mut self.message[..], RecvFlags::DONTWAIT)?.0);
        let length = self.socket.async_io(Interest::READABLE, receive).await;
        let total = os::dropped_messages(&self.socket).unwrap_or(self.dropped);
        let lost = total.wrapping_sub(std::mem::replace(&mut self.dropped, total));
        (length.ok().map(|length| &self.message[..length]), lost)
    }
}
