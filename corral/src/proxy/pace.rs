//! Reading a fast transfer in few, large pieces.
//!
//! A sender wakes its reader for every 16 KB, and the wake-up costs more than the bytes. So once a
//! socket has only been read from for a long stretch, the kernel gathers data before it wakes the
//! proxy. Any reply, or a lull, ends that, so conversations and event streams never wait.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    sync::{Mutex, MutexGuard},
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};
use tokio_util::io::poll_read_buf;

use super::quota::Lease;
use crate::sys::socket::wake_at;

const LONG_STRETCH: u64 = 8 << 20;
const GATHERED_BYTES: i32 = 256 << 10;
/// The end of a long transfer waits for at most twice this.
const LULL: Duration = Duration::from_millis(2);
/// rustls would make a system call for each 4 KB.
const READ_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Pace(Mutex<Stretch>);

#[derive(Default)]
struct Stretch {
    bytes: u64,
    /// While gathering: a timer, and `bytes` when it was set.
    watch: Option<(Pin<Box<Sleep>>, u64)>,
}

impl Pace {
    pub fn has_read(&self, socket: &TcpStream, bytes: usize) {
        let mut stretch = self.stretch();
        stretch.bytes += bytes as u64;
        if stretch.bytes >= LONG_STRETCH && stretch.watch.is_none() {
            wake_at(socket, GATHERED_BYTES);
            stretch.watch = Some((Box::pin(sleep(LULL)), stretch.bytes));
        }
    }

    pub fn end_stretch(&self, socket: &TcpStream) {
        if std::mem::take(&mut *self.stretch()).watch.is_some() {
            wake_at(socket, 1);
        }
    }

    /// The reader must call this whenever it is about to wait.
    pub fn watch_for_lull(&self, socket: &TcpStream, context: &mut Context<'_>) {
        let mut stretch = self.stretch();
        let bytes = stretch.bytes;
        while let Some((timer, before)) = &mut stretch.watch
            && timer.as_mut().poll(context).is_ready()
        {
            if std::mem::replace(before, bytes) == bytes {
                drop(stretch);
                return self.end_stretch(socket);
            }
            timer.set(sleep(LULL));
        }
    }

    fn stretch(&self) -> MutexGuard<'_, Stretch> {
        self.0.lock().expect("no holder panics")
    }
}

thread_local! {
    /// A socket holds a buffer only while that has bytes in it, so idle ones cost none.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A socket that keeps its own pace, and its place in the sandbox's quota.
pub struct Paced {
    pub socket: TcpStream,
    pace: Pace,
    ahead: Vec<u8>,
    taken: usize,
    _lease: Lease,
}

impl Paced {
    pub fn new(socket: TcpStream, lease: Lease) -> Self {
        Self {
            socket,
            pace: Pace::default(),
            ahead: Vec::new(),
            taken: 0,
            _lease: lease,
        }
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            socket,
            pace,
            ahead,
            taken,
            ..
        } = self.get_mut();
        if ahead.is_empty() {
            let mut spare = SPARE.take();
            spare.reserve(READ_BYTES);
            let Poll::Ready(bytes) = poll_read_buf(Pin::new(&mut *socket), context, &mut spare)?
            else {
                SPARE.set(spare);
                pace.watch_for_lull(socket, context);
                return Poll::Pending;
            };
            pace.has_read(socket, bytes);
            (*ahead, *taken) = (spare, 0);
        }
        let bytes = buffer.remaining().min(ahead.len() - *taken);
        buffer.put_slice(&ahead[*taken..][..bytes]);
        *taken += bytes;
        if *taken == ahead.len() {
            ahead.clear();
            SPARE.set(std::mem::take(ahead));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.pace.end_stretch(&self.socket);
        let socket = Pin::new(&mut self.socket);
        match parts {
            // send() skips the file layer that writev() goes through.
            [only] => socket.poll_write(context, only),
            _ => socket.poll_write_vectored(context, parts),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::proxy::quota::{Descriptors, Quota, Resource};

    #[tokio::test]
    async fn a_few_bytes_after_a_long_stretch_still_arrive() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let lease = Quota::new(Descriptors::new(1024)).take(Resource::Descriptors, 1);
        let mut reader = Paced::new(listener.accept().await.unwrap().0, lease.unwrap());
        let sent: Vec<_> = (0..LONG_STRETCH).map(|at| (at % 251) as u8).collect();
        let mut received = vec![0; sent.len()];
        tokio::try_join!(sender.write_all(&sent), reader.read_exact(&mut received)).unwrap();
        assert!(sent == received && reader.pace.stretch().watch.is_some());

        let last = tokio::time::timeout(Duration::from_secs(20), reader.read_u8());
        let (last, _) = tokio::join!(last, sender.write_u8(7));
        assert_eq!(last.unwrap().unwrap(), 7);
        assert!(reader.pace.stretch().watch.is_none());
    }
}
