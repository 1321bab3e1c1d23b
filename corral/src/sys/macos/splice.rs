//! Moving bytes between sockets, by copying: macOS has no splice.

use std::io;

use rustix::net::{Shutdown, shutdown};
use tokio::{io::Interest, net::TcpStream};

const BUFFER_BYTES: usize = 128 << 10;

/// As on Linux. It takes no pipe, so it reserves nothing.
pub async fn forward<Held>(
    from: &TcpStream,
    to: &TcpStream,
    _reserve: impl Fn() -> io::Result<Held>,
    moved: impl Fn(usize),
) -> io::Result<()> {
    loop {
        from.readable().await?;
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return Ok(shutdown(to, Shutdown::Write)?),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            length => moved(length?),
        }
        let mut rest = &buffer[..];
        while !rest.is_empty() {
            let write = || Ok(rustix::io::write(to, rest)?);
            rest = &rest[to.async_io(Interest::WRITABLE, write).await?..];
        }
    }
}
