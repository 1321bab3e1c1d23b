//! A Unix socket that carries whole messages and descriptors.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use tokio::io::{Interest, unix::AsyncFd};

use super::os;
use crate::sys::{files, poll, process::Peer};

pub const MAX_MESSAGE: usize = 64 * 1024;
const MAX_DESCRIPTORS: usize = 4;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Channel(AsyncFd<OwnedFd>);

pub struct Listener(AsyncFd<OwnedFd>);

/// Names the socket through its open folder, since a socket's path may be only 107 bytes long.
fn with_address(
    path: &Path,
    act: fn(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<OwnedFd> {
    let folder = File::open(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    let short = Path::new("/proc/self/fd")
        .join(folder.as_raw_fd().to_string())
        .join(name);
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    act(
        &socket,
        &SocketAddrUnix::new(if path.as_os_str().len() < 100 {
            path
        } else {
            &short
        })?,
    )?;
    Ok(socket)
}

impl Listener {
    /// Replaces whatever is at `path`; the caller holds the lock that makes this safe.
    pub fn bind(path: &Path) -> io::Result<Self> {
        files::remove_if_present(path)?;
        let socket = with_address(path, |socket, address| net::bind(socket, address))?;
        net::listen(&socket, 1024)?;
        Ok(Self(poll::register(socket)?))
    }

    pub async fn accept(&self) -> io::Result<Channel> {
        let accept = |socket: &OwnedFd| Ok(net::accept_with(socket, FLAGS)?);
        Channel::from_descriptor(self.0.async_io(Interest::READABLE, accept).await?)
    }
}

impl Channel {
    pub fn connect(path: &Path) -> io::Result<Self> {
        Self::from_descriptor(with_address(path, |socket, address| {
            net::connect(socket, address)
        })?)
    }

    pub fn from_descriptor(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self(poll::register(socket)?))
    }

    /// For moving the channel to another runtime.
    pub fn into_descriptor(self) -> OwnedFd {
        self.0.into_inner()
    }

    pub fn peer(&self) -> io::Result<Peer> {
        os::peer(&self.0)
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        let (near, far) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        Ok((Self::from_descriptor(near)?, Self::from_descriptor(far)?))
    }

    pub async fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let send = |socket: &OwnedFd| {
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty()
                && !control.push(SendAncillaryMessage::ScmRights(descriptors))
            {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            net::sendmsg(
                socket,
                &[IoSlice::new(message)],
                &mut control,
                SendFlags::NOSIGNAL,
            )?;
            Ok(())
        };
        self.0.async_io(Interest::WRITABLE, send).await
    }

    /// The next message, or `None` once the peer has gone.
    pub async fn receive(&self) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let receive = |socket: &OwnedFd| {
            let mut message = vec![0; MAX_MESSAGE];
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffers = &mut [IoSliceMut::new(&mut message)];
            let received = net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
            let mut descriptors = Vec::new();
            for part in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = part {
                    descriptors.extend(rights);
                }
            }
            if received
                .flags
                .intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC)
            {
                let limits = format!(
                    "the message is over {MAX_MESSAGE} bytes or {MAX_DESCRIPTORS} descriptors"
                );
                return Err(io::Error::new(io::ErrorKind::InvalidData, limits));
            }
            message.truncate(received.bytes);
            Ok((received.bytes > 0).then_some((message, descriptors)))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }
}
