//! A Unix socket that carries whole messages. macOS has no SEQPACKET, so each has its length first.
//! Only netd sends descriptors, and it does not run here.

use std::{
    io,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::{fs::symlink, net},
    },
    path::Path,
};

use tokio::{
    io::Interest,
    net::{UnixListener, UnixStream},
    sync::Mutex,
};

use super::os;
use crate::sys::{files, process::Peer};

pub const MAX_MESSAGE: usize = 64 * 1024;

pub struct Channel {
    socket: UnixStream,
    sending: Mutex<()>,
    /// Kept here, so that a `receive` that is given up loses nothing.
    received: Mutex<Vec<u8>>,
}

pub struct Listener(UnixListener);

/// Names the socket through a link to its folder, since its path may be only 103 bytes long.
fn with_address<T>(path: &Path, act: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    if path.as_os_str().len() < 100 {
        return act(path);
    }
    let private = tempfile::tempdir()?;
    let link = private.path().join("to");
    symlink(path.parent().ok_or(io::ErrorKind::InvalidInput)?, &link)?;
    act(&link.join(path.file_name().ok_or(io::ErrorKind::InvalidInput)?))
}

impl Listener {
    /// Replaces whatever is at `path`; the caller holds the lock that makes this safe.
    pub fn bind(path: &Path) -> io::Result<Self> {
        files::remove_if_present(path)?;
        with_address(path, |path| UnixListener::bind(path)).map(Self)
    }

    pub async fn accept(&self) -> io::Result<Channel> {
        Ok(Channel::new(self.0.accept().await?.0))
    }
}

impl Channel {
    fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            sending: Mutex::default(),
            received: Mutex::default(),
        }
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = with_address(path, |path| net::UnixStream::connect(path))?;
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self::new)
    }

    pub fn peer(&self) -> io::Result<Peer> {
        os::peer(&self.socket)
    }

    pub async fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        if !descriptors.is_empty() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let framed = [&(message.len() as u32).to_be_bytes(), message].concat();
        let (_turn, mut rest) = (self.sending.lock().await, &framed[..]);
        while !rest.is_empty() {
            let write = || Ok(rustix::io::write(&self.socket, rest)?);
            rest = &rest[self.socket.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }

    /// The next message, or `None` once the peer has gone.
    pub async fn receive(&self) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let mut received = self.received.lock().await;
        loop {
            if let Some((length, rest)) = received.split_first_chunk() {
                let length = u32::from_be_bytes(*length) as usize;
                if length > MAX_MESSAGE {
                    // No later message can be found, so the next call sees the end.
                    received.clear();
                    rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Read)?;
                    return Err(io::ErrorKind::InvalidData.into());
                }
                if let Some(message) = rest.get(..length).map(<[u8]>::to_vec) {
                    received.drain(..4 + length);
                    return Ok(Some((message, Vec::new())));
                }
            }
            self.socket.readable().await?;
            received.reserve(4096);
            match self.socket.try_read_buf(&mut *received) {
                Ok(0) => return Ok(None),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    }
}
