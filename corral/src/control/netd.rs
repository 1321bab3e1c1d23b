//! All that netd can be asked. A wiring lasts as long as the channel that asked for it.

use std::{
    net::Ipv4Addr,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use corral_common::{Event, GATEWAY_OFFSET, SANDBOX_OFFSET};
use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, BufReader},
    net::unix::pipe,
};

use super::status::Layers;
use crate::sys::{channel::Channel, process::ProcessId};

pub const SOCKET: &str = "/run/corral/netd.sock";
/// The refusal that a caller may wait out.
pub const ALREADY_WIRED: &str = "that container is already wired";
pub const REPLY_TIME: Duration = Duration::from_secs(20);
/// For the kernel's last events to come through netd.
pub const SETTLE_TIME: Duration = Duration::from_millis(5);
/// Of a DNS query at the gateway.
pub const MAX_QUERY: usize = 1500;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Hello,
    /// For a rootful engine's container, comes with a connection to that engine's socket.
    Wire {
        container: ProcessId,
        pool: Pool,
    },
    /// An unconnected TCP socket in the container's network, with the same proof as `Wire`.
    Socket {
        container: ProcessId,
        ipv6: bool,
    },
    /// Mounts one of the container's paths on another. Comes with a descriptor of each, then the proof.
    Cover {
        container: ProcessId,
        writable: bool,
    },
    /// Replaces the literal ranges of this channel's sandbox.
    Literals(Vec<IpNet>),
    /// Reads back from the kernel which layers guard this channel's sandbox.
    Layers,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Reply {
    /// To `Wire`, comes with the TCP listener, the DNS socket, the NFLOG socket and a pipe of
    /// [`Event`]s.
    Done,
    Layers(Layers),
    Refused(String),
}

const VERSION: u32 = 1;
const UPGRADE: &str = "Run `sudo corral netd install`, so that netd is this version of corral";

protocol!(Request, Reply);

/// The IPv4 range of a sandbox's link and of the addresses that stand for names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Ipv4Net", into = "Ipv4Net")]
pub struct Pool(Ipv4Net);

impl Pool {
    pub fn range(self) -> Ipv4Net {
        self.0
    }

    pub fn gateway(self) -> Ipv4Addr {
        (self.0.network().to_bits() + GATEWAY_OFFSET).into()
    }

    pub fn sandbox(self) -> Ipv4Addr {
        (self.0.network().to_bits() + SANDBOX_OFFSET).into()
    }

    /// The addresses left for names.
    pub fn names(self) -> std::ops::Range<u32> {
        self.0.network().to_bits() + 16..self.0.broadcast().to_bits()
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self(Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15))
    }
}

impl TryFrom<Ipv4Net> for Pool {
    type Error = String;

    fn try_from(range: Ipv4Net) -> Result<Self, String> {
        let unicast = !matches!(range.network().octets()[0], 0 | 127 | 224..);
        if unicast && (8..=16).contains(&range.prefix_len()) {
            return Ok(Self(range.trunc()));
        }
        Err(format!(
            "{range} cannot be the pool: use a unicast range from /8 to /16, such as 198.18.0.0/15"
        ))
    }
}

impl From<Pool> for Ipv4Net {
    fn from(pool: Pool) -> Self {
        pool.0
    }
}

pub struct EventPipe(BufReader<pipe::Receiver>);

impl EventPipe {
    pub fn new(pipe: OwnedFd) -> std::io::Result<Self> {
        Ok(Self(BufReader::new(pipe::Receiver::from_owned_fd(pipe)?)))
    }

    /// `None` once netd has let go of the sandbox.
    pub async fn next(&mut self) -> Option<Event> {
        // Reads from the buffer never yield by themselves.
        tokio::task::coop::consume_budget().await;
        let mut event = Event::default();
        let read = self.0.read_exact(bytemuck::bytes_of_mut(&mut event)).await;
        read.ok().map(|_| event)
    }
}

pub struct Client(Channel);

impl Client {
    pub fn connect() -> Result<Self> {
        let channel = Channel::connect(Path::new(SOCKET)).context(
            "netd is not running, and no sandbox starts without it. Run `sudo corral netd install`, \
             or `sudo corral netd` in another terminal",
        )?;
        ensure!(
            channel.peer()?.uid.is_root(),
            "{SOCKET} is not served by root. Remove it and run `sudo corral netd`"
        );
        Ok(Self(channel))
    }

    /// For a netd in this process.
    pub fn over(channel: Channel) -> Self {
        Self(channel)
    }

    pub async fn ask(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Vec<OwnedFd>> {
        Ok(self.exchange(request, descriptors).await?.1)
    }

    pub async fn exchange(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Reply, Vec<OwnedFd>)> {
        super::send(&self.0, request, descriptors)
            .await
            .context("netd hung up; try again")?;
        self.reply().await
    }

    pub async fn reply(&self) -> Result<(Reply, Vec<OwnedFd>)> {
        let reply = tokio::time::timeout(REPLY_TIME, super::receive(&self.0)).await;
        match reply
            .context("netd does not answer. Restart it: `sudo systemctl restart corral-netd`")??
        {
            Some((Reply::Refused(reason), _)) => bail!("netd refused: {reason}"),
            Some(reply) => Ok(reply),
            None => bail!("netd hung up; its log says why (`journalctl -u corral-netd`)"),
        }
    }

    /// Returns once netd has gone or the container has ended.
    pub async fn closed(&self) {
        let _ = self.0.receive().await;
    }
}
