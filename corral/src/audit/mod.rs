//! The audit log: every decision, or a count of those that were lost.
//!
//! Runs as the user. Names, paths and commands come from a sandbox: they are cut to length here,
//! bound as values in queries, and must be shown as text.

pub mod capture;
mod database;
pub mod forward;
mod live;
mod meter;
pub mod query;
mod recorder;
pub mod search;
mod store;
#[cfg(test)]
mod tests;
pub mod totals;
mod trigrams;
mod writer;

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde::Serialize;

pub use live::Live;
pub use meter::{Direction, Meter};
pub use recorder::{Pending, Recorder};
pub use writer::{Audit, OnBlock};

use crate::policy::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub log_megabytes: u32,
    pub capture_megabytes: u32,
    pub capture_body_kilobytes: u32,
    pub capture_days: u32,
}

impl Limits {
    fn body_bytes(self) -> usize {
        (self.capture_body_kilobytes as usize) << 10
    }

    fn oldest_capture(self, now: Timestamp) -> i64 {
        now.as_millisecond() - i64::from(self.capture_days) * 86_400_000
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Allowed,
    Blocked,
}

/// Who decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layer {
    Ebpf,
    Nftables,
    Dns,
    Proxy,
    /// The log itself, about its own gaps.
    Audit,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Blocked => "blocked",
        }
    }
}

impl Layer {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ebpf => "ebpf",
            Self::Nftables => "nftables",
            Self::Dns => "dns",
            Self::Proxy => "proxy",
            Self::Audit => "audit",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub name: String,
    /// Empty if the process had ended before it could be read.
    pub command: String,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Option<u32>,
    pub program: Arc<Program>,
}

impl Default for Process {
    fn default() -> Self {
        static UNKNOWN: LazyLock<Arc<Program>> = LazyLock::new(Arc::default);
        Self {
            pid: None,
            program: UNKNOWN.clone(),
        }
    }
}

/// What was decided. Equal decisions are repeats, and share one entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub verdict: Verdict,
    pub layer: Layer,
    pub reason: Arc<str>,
    pub remedy: Option<String>,
    pub protocol: &'static str,
    pub host: Arc<str>,
    pub port: u16,
    pub method: Option<String>,
    /// Without the query, which may hold a credential.
    pub path: Option<String>,
    pub status: Option<u16>,
    /// The names of the credentials that were put in.
    pub credential: Option<String>,
}

impl Decision {
    pub fn allowed(
        layer: Layer,
        protocol: &'static str,
        host: Arc<str>,
        port: u16,
        reason: Arc<str>,
    ) -> Self {
        let verdict = Verdict::Allowed;
        Self {
            verdict,
            layer,
            reason,
            remedy: None,
            protocol,
            host,
            port,
            method: None,
            path: None,
            status: None,
            credential: None,
        }
    }

    pub fn blocked(
        layer: Layer,
        protocol: &'static str,
        host: Arc<str>,
        port: u16,
        refusal: Refusal,
    ) -> Self {
        let mut decision = Self::allowed(layer, protocol, host, port, "".into());
        decision.block(refusal);
        decision
    }

    /// Stands for decisions of which only the number is known.
    pub fn lost(layer: Layer, why: &str) -> Self {
        Self::blocked(
            layer,
            "",
            "".into(),
            0,
            Refusal::new(format!("lost: {why}")),
        )
    }

    fn is_loss(&self) -> bool {
        self.reason.starts_with("lost: ")
    }

    /// The label of the rule that decided, if one did.
    fn rule(&self) -> Option<&str> {
        match self.verdict {
            Verdict::Allowed => self.reason.split(", but ").next(),
            Verdict::Blocked => Some(self.reason.split_once("denied by ")?.1),
        }
    }

    pub fn block(&mut self, refusal: Refusal) {
        (self.verdict, self.reason, self.remedy) =
            (Verdict::Blocked, refusal.reason.into(), refusal.remedy);
    }
}

/// A stored entry, as `corral log --json` prints it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub id: i64,
    pub time: Timestamp,
    pub last_time: Timestamp,
    pub count: u64,
    pub sandbox: String,
    pub verdict: String,
    pub layer: String,
    pub reason: String,
    pub remedy: Option<String>,
    pub protocol: String,
    pub host: String,
    pub port: u16,
    pub method: Option<String>,
    pub path: Option<String>,
    pub status: Option<u16>,
    pub credential: Option<String>,
    pub process: String,
    pub pid: Option<u32>,
    pub command: String,
    /// The bytes of all repeats together.
    pub sent: u64,
    pub received: u64,
    /// How long the longest repeat took.
    pub milliseconds: Option<u64>,
    pub captured: bool,
    #[serde(skip)]
    ticket: Option<i64>,
}
