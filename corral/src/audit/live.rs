//! What a watcher needs besides the stored log: word of each change, and what has no outcome yet.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicI64, Ordering},
    },
};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Decision, Entry, Meter, Process};

const MOST_SHOWN: usize = 50;

#[derive(Default)]
pub struct Live {
    changes: watch::Sender<u64>,
    under_way: Mutex<BTreeMap<i64, UnderWay>>,
    numbered: AtomicI64,
}

pub(super) struct UnderWay {
    pub sandbox: Arc<str>,
    pub decision: Decision,
    pub process: Process,
    pub time: Timestamp,
    pub meter: Option<Arc<Meter>>,
}

/// Something is shown as under way until this is dropped.
pub(super) struct Shown<'a>(&'a Live, i64);

impl Live {
    /// A number that grows with each change.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    pub fn announce(&self) {
        self.changes.send_modify(|number| *number += 1);
    }

    /// The newest first. Their ids are negative.
    pub fn under_way(&self, sandbox: Option<&str>) -> Vec<Entry> {
        let all = self.all();
        let own = all
            .iter()
            .rev()
            .filter(|(_, own)| sandbox.is_none_or(|name| name == &*own.sandbox));
        own.take(MOST_SHOWN)
            .map(|(number, own)| own.entry(-number))
            .collect()
    }

    pub(super) fn show(&self, under_way: UnderWay) -> Shown<'_> {
        let number = self.numbered.fetch_add(1, Ordering::Relaxed) + 1;
        self.all().insert(number, under_way);
        self.announce();
        Shown(self, number)
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<i64, UnderWay>> {
        self.under_way.lock().expect("no holder panics")
    }
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.0.all().remove(&self.1);
    }
}

impl UnderWay {
    fn entry(&self, id: i64) -> Entry {
        let Self {
            decision, process, ..
        } = self;
        Entry {
            id,
            time: self.time,
            last_time: self.time,
            count: 1,
            sandbox: self.sandbox.to_string(),
            verdict: decision.verdict.as_str().into(),
            layer: decision.layer.as_str().into(),
            reason: decision.reason.to_string(),
            protocol: decision.protocol.into(),
            host: decision.host.to_string(),
            port: decision.port,
            method: decision.method.clone(),
            path: decision.path.clone(),
            credential: decision.credential.clone(),
            process: process.program.name.clone(),
            pid: process.pid,
            command: process.program.command.clone(),
            sent: self.meter.as_ref().map_or(0, |meter| meter.sent()),
            ..Entry::default()
        }
    }
}
