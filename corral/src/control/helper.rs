//! What a helper container in the engine's VM does, and says. It is always built from the corral
//! that starts it, so these messages need no version.

use std::net::SocketAddr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::netd::{Pool, Reply, Request};
use crate::engine::{
    Engine,
    helper::{Helper, Reach},
};

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Wires the container, and opens a stream for each [`Purpose`].
    Link {
        container: String,
        pid: u32,
        pool: Pool,
    },
    /// Takes streams whose purpose is a port, and connects each to it on the container's loopback.
    Ports { container: String },
    /// Prints the container's `mountinfo`.
    Mounts { container: String, pid: u32 },
    /// Fails if the kernel cannot enforce. Prints why it has no eBPF, if it has none.
    Probe,
}

impl Job {
    pub async fn start(&self, engine: &Engine) -> Result<Helper> {
        let unique = format!("{:08x}", getrandom::u32()?);
        let (role, container, reach) = match self {
            Self::Link { container, .. } => ("link", container, Reach::Kernel),
            Self::Ports { container } => ("ports", container, Reach::Loopback),
            Self::Mounts { container, .. } => ("mounts", container, Reach::Processes),
            Self::Probe => ("probe", &unique, Reach::Kernel),
        };
        let arguments = vec!["helper".into(), serde_json::to_string(self)?];
        engine.start_helper(role, container, reach, arguments).await
    }
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// The first stream, once the link is up: [`Report`]s one way, and [`Order`]s the other.
    Control { without_ebpf: Option<String> },
    Connection {
        source_port: u16,
        target: SocketAddr,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Reply(Reply),
    Query {
        peer: SocketAddr,
        bytes: Vec<u8>,
    },
    /// A [`corral_common::Event`], with its process's name and command line.
    Event {
        bytes: Vec<u8>,
        process: Option<(String, String)>,
    },
    Packet {
        message: Option<Vec<u8>>,
        lost: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Ask(Request),
    Answer {
        peer: SocketAddr,
        bytes: Vec<u8>,
    },
    /// Answered after what the kernel has reported so far.
    Flush,
}

/// What the user is told of a VM in which the programs could not be attached.
pub fn without_ebpf(cause: &str) -> String {
    format!(
        "Docker's VM has no cgroup eBPF for corral ({cause}), so process names are missing from \
         the log. nftables holds the boundary alone"
    )
}
