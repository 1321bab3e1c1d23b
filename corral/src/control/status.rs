//! What the proxy says of its sandboxes, to the CLI and to the dashboard.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::proxy::{Reply, Request};

/// Asks the proxy from inside its own process.
pub type Ask = Arc<dyn Fn(Request) -> BoxFuture<'static, Result<Reply>> + Send + Sync>;

/// Which kernel layers are in place, as read back from the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layers {
    pub ebpf: bool,
    pub nftables: bool,
}

/// A connection that ask mode holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub sandbox: String,
    /// The rule that would allow it.
    pub rule: String,
    pub host: String,
    pub port: u16,
    pub process: String,
    pub command: String,
    pub attempts: u64,
    /// When it is refused, if nobody has answered.
    pub until: Timestamp,
}

impl Question {
    pub fn asker(&self) -> &str {
        if self.command.is_empty() {
            &self.process
        } else {
            &self.command
        }
    }
}

/// The way into the dashboard.
#[derive(Clone, Serialize, Deserialize)]
pub struct Door {
    pub port: u16,
    pub token: String,
}

impl Door {
    /// A browser sends the fragment to nobody.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/#{}", self.port, self.token)
    }
}
