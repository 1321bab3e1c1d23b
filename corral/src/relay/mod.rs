//! Many connections, and messages, over the one stream that the engine gives to a helper container.
//!
//! The multiplexer is HTTP/2: a stream for each connection, with its own window, so that a stalled
//! one holds up no other. It holds no privilege, and only copies what a sandbox sends.

mod connection;
mod messages;

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::{RecvStream, SendStream, client, server};
use hyper::{Request, Response};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};

pub use messages::{Inbox, Outbox};

/// What one stalled connection can leave in memory at each end.
const STREAM_WINDOW: u32 = 256 << 10;
/// As large as can be, so that only each stream's own window counts.
const TOTAL_WINDOW: u32 = i32::MAX as u32;
const FRAME_BYTES: u32 = 64 << 10;
/// Resets are ordinary here: each refused connection is one.
const RESETS: usize = 1 << 16;
const PURPOSE: &str = "purpose";

/// Both directions of one stream.
pub struct Stream {
    send: SendStream<Bytes>,
    receive: RecvStream,
}

/// The end that opens streams.
#[derive(Clone)]
pub struct Opener(client::SendRequest<Bytes>);

impl Opener {
    /// The future carries all the streams, and ends when the transport does.
    pub async fn over<T>(transport: T) -> Result<(Self, impl Future<Output = ()>)>
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let (opener, connection) = client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(TOTAL_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .max_local_error_reset_streams(None)
            .handshake(transport)
            .await?;
        Ok((Self(opener), async { drop(connection.await) }))
    }

    pub async fn open(self, purpose: impl Serialize) -> Result<Stream> {
        let request = Request::post("http://relay/")
            .header(PURPOSE, serde_json::to_string(&purpose)?)
            .body(())?;
        let (response, send) = self.0.ready().await?.send_request(request, false)?;
        let receive = response.await?.into_body();
        Ok(Stream { send, receive })
    }
}

/// The other end.
pub struct Acceptor<T>(server::Connection<T, Bytes>);

impl<T: AsyncRead + AsyncWrite + Unpin> Acceptor<T> {
    pub async fn over(transport: T) -> Result<Self> {
        let connection = server::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(TOTAL_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .max_local_error_reset_streams(None)
            .max_pending_accept_reset_streams(RESETS)
            .handshake(transport);
        Ok(Self(connection.await?))
    }

    /// Streams move only while this is awaited. Fails when the transport has ended.
    pub async fn accept<P: DeserializeOwned>(&mut self) -> Result<(P, Stream)> {
        loop {
            let (request, mut respond) =
                self.0.accept().await.context("the stream has ended")??;
            let purpose = request.headers().get(PURPOSE).context("no purpose")?;
            let purpose = serde_json::from_slice(purpose.as_bytes())?;
            // Otherwise it has been reset already.
            if let Ok(send) = respond.send_response(Response::new(()), false) {
                let receive = request.into_body();
                return Ok((purpose, Stream { send, receive }));
            }
        }
    }
}

/// Returns once the other end has had room for all of it.
async fn send_all(stream: &mut SendStream<Bytes>, mut bytes: Bytes) -> Result<()> {
    while !bytes.is_empty() {
        stream.reserve_capacity(bytes.len());
        while stream.capacity() == 0 {
            let room = std::future::poll_fn(|context| stream.poll_capacity(context)).await;
            room.context("the stream has ended")??;
        }
        stream.send_data(bytes.split_to(stream.capacity().min(bytes.len())), false)?;
    }
    Ok(())
}
