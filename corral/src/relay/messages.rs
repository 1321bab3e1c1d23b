//! A stream that carries messages, as lines of JSON.

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use serde::{Serialize, de::DeserializeOwned};

use super::{Stream, send_all};

const MAX_LINE: usize = 256 << 10;

pub struct Outbox(SendStream<Bytes>);

pub struct Inbox(RecvStream, BytesMut);

impl Stream {
    pub fn into_messages(self) -> (Outbox, Inbox) {
        (Outbox(self.send), Inbox(self.receive, BytesMut::new()))
    }
}

impl Outbox {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        send_all(&mut self.0, line.into()).await
    }
}

impl Inbox {
    /// A call that is given up loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let Self(stream, unread) = self;
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some(end) = memchr::memchr(b'\n', unread) {
                return Ok(serde_json::from_slice(&unread.split_to(end + 1))?);
            }
            ensure!(unread.len() <= MAX_LINE, "a message is too long");
            let part = stream.data().await.context("the stream has ended")??;
            stream.flow_control().release_capacity(part.len())?;
            unread.extend_from_slice(&part);
        }
    }
}
