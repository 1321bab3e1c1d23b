//! Copying the log to journald or to an OTLP collector.
//!
//! Each destination has a thread that reads the stored log, as `corral log -f` does. So the proxy
//! never waits for one, and one that is away gets all that the log still holds when it is back.
//!
//! Runs as the user. What a sandbox chose is sent only as a field's value, or escaped.

mod follower;
mod journald;
mod otlp;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Entry, Live, query::Reader};
use crate::sys::files;
use follower::Follower;

const VERSION: u32 = 1;
const POLL_TIME: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const NAMES: [&str; 2] = ["journald", "otlp"];

/// `[forward]` in `config.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    journald: bool,
    otlp: Option<otlp::Endpoint>,
    /// A file of its own, since people check their settings in.
    otlp_headers_file: Option<PathBuf>,
}

trait Destination: Send {
    /// Returns how many it will never take. After an error, all are offered again.
    fn send(&mut self, entries: &[Entry]) -> Result<u64>;

    /// How long to wait before it is sent more.
    fn rest(&self) -> Duration {
        Duration::ZERO
    }
}

/// How far one destination has got.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    version: u32,
    /// The last entry that was sent.
    id: i64,
    /// Repeats up to this time, in milliseconds since 1970, were sent too.
    revised: i64,
    /// Entries that the log dropped first, or that the destination refused.
    pub lost: u64,
    /// Why the last attempt failed.
    pub fault: Option<String>,
}

fn position_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("forward-{name}.json"))
}

impl Position {
    fn load(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    fn save(&self, file: &Path) -> Result<()> {
        files::write_private(file, &serde_json::to_vec(self)?)
    }
}

/// What the user should know of each destination that is failing or has missed entries.
pub fn troubles(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for name in NAMES {
        let Position { lost, fault, .. } =
            Position::load(&position_file(folder, name)).unwrap_or_default();
        found.extend(
            fault.map(|fault| format!("entries wait in the log to be sent to {name}: {fault}")),
        );
        found.extend((lost > 0).then(|| format!("{lost} entries never reached {name}")));
    }
    found
}

/// The threads end when this is dropped.
pub struct Forwarders {
    folder: PathBuf,
    live: Arc<Live>,
    settings: Option<Settings>,
    running: Vec<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>,
}

impl Forwarders {
    pub fn new(folder: &Path, live: Arc<Live>) -> Self {
        Self {
            folder: folder.into(),
            live,
            settings: None,
            running: Vec::new(),
        }
    }

    /// A destination that is new starts with the next entry. This waits for a send under way.
    pub fn apply(&mut self, settings: &Settings) -> Result<()> {
        if self.settings.as_ref() == Some(settings) {
            return Ok(());
        }
        // After a failure, the next call tries again.
        self.settings = None;
        for (stop, thread) in self.running.drain(..) {
            drop(stop);
            let _ = thread.join();
        }
        let destinations: [Option<Box<dyn Destination>>; 2] = [
            settings
                .journald
                .then(|| Box::new(journald::Journal::default()) as _),
            settings.otlp.clone().map(|endpoint| {
                let headers = settings.otlp_headers_file.clone();
                Box::new(otlp::Collector::new(endpoint, headers)) as _
            }),
        ];
        for (name, destination) in NAMES.into_iter().zip(destinations) {
            let file = position_file(&self.folder, name);
            let Some(destination) = destination else {
                files::remove_if_present(&file)?;
                continue;
            };
            let log = Reader::open(&self.folder)?.context("the audit log has been removed")?;
            let follower = Follower::resume(log, file, destination)?;
            let ((stop, stopped), live) = (mpsc::channel(), self.live.clone());
            let thread = std::thread::Builder::new()
                .name(name.into())
                .spawn(move || follow(follower, &live, &stopped))?;
            self.running.push((stop, thread));
        }
        self.settings = Some(settings.clone());
        Ok(())
    }
}

fn follow(mut follower: Follower, live: &Live, stopped: &Receiver<()>) {
    // Sandboxes go first. Only on Linux is a priority the thread's own.
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(10);
    }
    let (changes, mut wait, mut patience) = (live.changes(), Duration::ZERO, POLL_TIME);
    while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
        let change = *changes.borrow();
        (wait, patience) = match follower.step(change) {
            Ok(rest) => (rest.unwrap_or(POLL_TIME), POLL_TIME),
            Err(()) => (patience, (patience * 2).min(LONGEST_WAIT)),
        };
    }
}

/// An entry's fields, under the names of `corral log --json`, without the empty ones.
fn fields(entry: &Entry) -> impl Iterator<Item = (String, Value)> {
    let Value::Object(all) = serde_json::json!(entry) else {
        unreachable!("an entry is a struct");
    };
    all.into_iter()
        .filter(|(_, value)| !value.is_null() && value != "")
}

/// One line for people. Whatever a sandbox chose is escaped.
fn message(entry: &Entry) -> String {
    let Entry {
        sandbox,
        verdict,
        host,
        port,
        reason,
        ..
    } = entry;
    let line = match &entry.method {
        _ if host.is_empty() => format!("{sandbox} {reason}"),
        Some(method) => {
            let path = entry.path.as_deref().unwrap_or_default();
            format!("{sandbox} {verdict} {method} {host}:{port}{path}: {reason}")
        }
        None => format!(
            "{sandbox} {verdict} {} {host}:{port}: {reason}",
            entry.protocol
        ),
    };
    line.trim_start()
        .escape_debug()
        .to_string()
        .replace("\\'", "'")
}
