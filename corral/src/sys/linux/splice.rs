//! Moving bytes between sockets without copying them.

use std::{cell::RefCell, io, os::fd::OwnedFd};

use rustix::{
    net::{Shutdown, shutdown},
    pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice},
};
use tokio::{io::Interest, net::TcpStream};

const PIPE_BYTES: usize = 1 << 20;
const SPARE_PIPES: usize = 2;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

thread_local! {
    /// Empty pipes. A relay holds one only while bytes are under way, so idle ones cost none.
    static SPARE: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
}

fn take_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    if let Some(pipe) = SPARE.with_borrow_mut(Vec::pop) {
        return Ok(pipe);
    }
    let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // Past the user's quota of pipe pages, a smaller pipe is only slower.
    let _ = fcntl_setpipe_size(&pipe.0, PIPE_BYTES);
    Ok(pipe)
}

/// Moves everything from one socket to the other, then passes the end of the stream on.
/// `reserve` is asked before a pipe is taken, and its result is held for as long as the pipe.
/// `moved` is told how many bytes go each time.
pub async fn forward<Held>(
    from: &TcpStream,
    to: &TcpStream,
    reserve: impl Fn() -> io::Result<Held>,
    moved: impl Fn(usize),
) -> io::Result<()> {
    loop {
        from.readable().await?;
        let _held = reserve()?;
        let (output, input) = take_pipe()?;
        let filled = from.try_io(Interest::READABLE, || {
            Ok(splice(from, None, &input, None, PIPE_BYTES, FLAGS)?)
        });
        let mut left = *filled.as_ref().unwrap_or(&0);
        moved(left);
        while left > 0 {
            left -= to
                .async_io(Interest::WRITABLE, || {
                    Ok(splice(&output, None, to, None, left, FLAGS)?)
                })
                .await?;
        }
        SPARE.with_borrow_mut(|spare| {
            if spare.len() < SPARE_PIPES {
                spare.push((output, input));
            }
        });
        match filled {
            Ok(0) => return Ok(shutdown(to, Shutdown::Write)?),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}
