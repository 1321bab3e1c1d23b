//! The messages between the CLI, the proxy and netd: versioned JSON, one per datagram.
//!
//! Holds no privilege. Whoever receives a message distrusts all of it.

/// Gives each message type the `VERSION` and `UPGRADE` of its file.
macro_rules! protocol {
    ($($message:ty),+) => {$(
        impl super::Message for $message {
            const VERSION: u32 = VERSION;
            const UPGRADE: &str = UPGRADE;
        }
    )+};
}

pub mod helper;
pub mod keeper;
pub mod netd;
pub mod proxy;
pub mod status;

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::sys::channel::{Channel, MAX_MESSAGE};

pub trait Message: Serialize + DeserializeOwned {
    const VERSION: u32;
    /// What to do when the two ends disagree about the version.
    const UPGRADE: &str;
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<T> {
    version: u32,
    body: T,
}

pub fn decode<T: Message>(bytes: &[u8]) -> Result<T> {
    let envelope: Envelope<serde::de::IgnoredAny> =
        serde_json::from_slice(bytes).context("malformed message")?;
    let (theirs, ours) = (envelope.version, T::VERSION);
    ensure!(
        theirs == ours,
        "protocol version {theirs} met version {ours}. {}",
        T::UPGRADE
    );
    Ok(serde_json::from_slice::<Envelope<T>>(bytes)
        .context("malformed message")?
        .body)
}

pub async fn send<T: Message>(
    channel: &Channel,
    body: &T,
    descriptors: &[BorrowedFd<'_>],
) -> Result<()> {
    let bytes = serde_json::to_vec(&Envelope {
        version: T::VERSION,
        body,
    })?;
    ensure!(
        bytes.len() <= MAX_MESSAGE,
        "a control message is over {MAX_MESSAGE} bytes"
    );
    Ok(channel.send(&bytes, descriptors).await?)
}

/// The next message, or `None` once the peer has gone.
pub async fn receive<T: Message>(channel: &Channel) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let Some((bytes, descriptors)) = channel.receive().await? else {
        return Ok(None);
    };
    Ok(Some((decode(&bytes)?, descriptors)))
}

/// `None` if nothing listens there.
fn connect(socket: &Path) -> io::Result<Option<Channel>> {
    match Channel::connect(socket) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
            ) =>
        {
            Ok(None)
        }
        channel => channel.map(Some),
    }
}
