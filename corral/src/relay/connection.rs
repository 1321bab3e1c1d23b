//! A stream that carries a TCP connection, with its half-closes and resets.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::{Either, select};
use h2::{Reason, RecvStream, SendStream};
use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
};

use super::{FRAME_BYTES, Stream, send_all};
use crate::sys::socket::reset_on_close;

/// When one direction has failed, for the other to pass on what was sent before that.
const LAST_WORDS: Duration = Duration::from_secs(1);

impl Stream {
    /// Until both directions have ended well, any end is a reset, also that of this future.
    pub async fn carry(mut self, mut socket: TcpStream) {
        reset_on_close(&socket, true);
        let ((reader, writer), broken) = (socket.split(), AtomicBool::new(false));
        let outward = async {
            let sent = outward(reader, &mut self.send, &broken).await;
            if sent.is_err() {
                // A reset discards what is still queued.
                tokio::task::yield_now().await;
                self.send.send_reset(Reason::CANCEL);
            }
            sent.is_ok()
        };
        let inward = async {
            let received = inward(&mut self.receive, writer).await;
            broken.store(received.is_err(), Relaxed);
            received.is_ok()
        };
        let ended_well = match select(pin!(outward), pin!(inward)).await {
            Either::Left((well, other)) => finish(well, other).await,
            Either::Right((well, other)) => finish(well, other).await,
        };
        reset_on_close(&socket, !ended_well);
    }
}

async fn finish(first_ended_well: bool, other: impl Future<Output = bool>) -> bool {
    if first_ended_well {
        return other.await;
    }
    let _ = tokio::time::timeout(LAST_WORDS, other).await;
    false
}

async fn outward(
    socket: ReadHalf<'_>,
    stream: &mut SendStream<Bytes>,
    broken: &AtomicBool,
) -> Result<()> {
    loop {
        tokio::select! {
            ready = socket.readable() => ready?,
            _ = poll_fn(|context| stream.poll_reset(context)) => bail!("the other end was reset"),
        }
        // Taken only now, so that an idle connection holds none.
        let mut buffer = Vec::with_capacity(FRAME_BYTES as usize);
        match socket.try_read_buf(&mut buffer) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            read => read?,
        };
        // The window counts bytes, so a queued frame must not hold more than its own.
        buffer.shrink_to_fit();
        send_all(stream, buffer.into()).await?;
    }
    // The kernel tells of a reset once. If a write heard it, the next read sees a clean end.
    ensure!(!broken.load(Relaxed), "this end was reset");
    Ok(stream.send_data(Bytes::new(), true)?)
}

async fn inward(stream: &mut RecvStream, mut socket: WriteHalf<'_>) -> Result<()> {
    while let Some(part) = stream.data().await.transpose()? {
        socket.write_all(&part).await?;
        stream.flow_control().release_capacity(part.len())?;
    }
    Ok(socket.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, sync::mpsc};

    use super::*;
    use crate::{
        relay::{Acceptor, Opener},
        sys::socket::tcp_pair,
    };

    #[tokio::test]
    async fn ends_and_resets_cross_and_a_stalled_connection_holds_up_no_other() {
        let (near, far) = tokio::io::duplex(4096);
        let (accepted, mut servers) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut acceptor = Acceptor::over(far).await.unwrap();
            while let Ok(((), stream)) = acceptor.accept().await {
                let (server, socket) = tcp_pair().await.unwrap();
                accepted.send(server).unwrap();
                tokio::spawn(stream.carry(socket));
            }
        });
        let (opener, transport) = Opener::over(near).await.unwrap();
        let transport = tokio::spawn(transport);
        let mut connect = async || {
            let (client, socket) = tcp_pair().await.unwrap();
            tokio::spawn(opener.clone().open(()).await.unwrap().carry(socket));
            (client, servers.recv().await.unwrap())
        };

        let (mut stalled, _deaf) = connect().await;
        let (block, mut taken) = (vec![7; 1 << 16], 0);
        let pause = Duration::from_millis(300);
        while let Ok(written) = tokio::time::timeout(pause, stalled.write(&block)).await {
            taken += written.unwrap();
            assert!(taken < 128 << 20, "nothing pushes back");
        }

        let (mut client, mut server) = connect().await;
        let (sent, mut heard) = (
            Vec::from_iter((0..3_000_000).map(|at| (at % 251) as u8)),
            Vec::new(),
        );
        let send = async { client.write_all(&sent).await.and(client.shutdown().await) };
        tokio::try_join!(send, server.read_to_end(&mut heard)).unwrap();
        assert!(heard == sent);
        server.write_all(b"after the end").await.unwrap();
        drop(server);
        let mut reply = String::new();
        client.read_to_string(&mut reply).await.unwrap();
        assert_eq!(reply, "after the end");

        let failure = async |mut socket: TcpStream| socket.read_u8().await.unwrap_err().kind();
        let (client, server) = connect().await;
        reset_on_close(server, true);
        assert_eq!(failure(client).await, io::ErrorKind::ConnectionReset);

        let (client, server) = connect().await;
        transport.abort();
        assert_eq!(failure(client).await, io::ErrorKind::ConnectionReset);
        assert_eq!(failure(server).await, io::ErrorKind::ConnectionReset);
    }
}
