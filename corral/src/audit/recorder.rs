//! One sandbox's way into the log. Recording never waits for the disk.

use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, mpsc::Sender},
};

use jiff::Timestamp;

use super::{Decision, Layer, Process, Program, Verdict, writer::Job};
use crate::sys::counter::Counter;

/// How many different decisions of one verdict can wait for the writer.
const WAITING: usize = 8192;

pub(super) type Key = (Decision, Arc<Program>);

pub(super) struct Repeats {
    pub order: usize,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
    pub pid: Option<u32>,
}

#[derive(Default)]
struct Waiting {
    repeats: HashMap<Key, Repeats>,
    allowed: usize,
    blocked: usize,
}

pub struct Recorder {
    pub(super) sandbox: Arc<str>,
    tally: Counter,
    waiting: Mutex<Waiting>,
    writer: Sender<Job>,
}

/// A decision that is already counted, and is stored when this is dropped.
pub struct Pending {
    recorder: Arc<Recorder>,
    decision: Option<Decision>,
    pub process: Process,
    time: Timestamp,
}

impl Recorder {
    pub(super) fn new(sandbox: &str, tally: Counter, writer: Sender<Job>) -> Arc<Self> {
        Arc::new(Self {
            sandbox: sandbox.into(),
            tally,
            waiting: Mutex::default(),
            writer,
        })
    }

    /// Call this before acting on the decision; its outcome can be filled in afterwards.
    pub fn begin(self: &Arc<Self>, decision: Decision, process: Process) -> Pending {
        self.tally.add(1);
        Pending {
            recorder: self.clone(),
            decision: Some(decision),
            process,
            time: Timestamp::now(),
        }
    }

    pub fn record(self: &Arc<Self>, decision: Decision, process: &Process) {
        drop(self.begin(decision, process.clone()));
    }

    pub fn record_lost(self: &Arc<Self>, layer: Layer, why: &str, count: u64) {
        self.tally.add(count);
        self.enqueue(
            Decision::lost(layer, why),
            &Process::default(),
            Timestamp::now(),
            count,
        );
    }

    fn enqueue(
        self: &Arc<Self>,
        decision: Decision,
        process: &Process,
        time: Timestamp,
        count: u64,
    ) {
        let mut guard = self.waiting.lock().expect("no holder panics");
        let Waiting {
            repeats,
            allowed,
            blocked,
        } = &mut *guard;
        let order = repeats.len();
        let used = if decision.verdict == Verdict::Allowed {
            allowed
        } else {
            blocked
        };
        let (mut key, mut pid) = ((decision, process.program.clone()), process.pid);
        if *used >= WAITING && !repeats.contains_key(&key) {
            (key, pid) = (
                (
                    Decision::lost(
                        Layer::Audit,
                        "decisions came faster than the disk took them",
                    ),
                    Arc::default(),
                ),
                None,
            );
        }
        let entry = repeats.entry(key).or_insert_with(|| {
            *used += 1;
            Repeats {
                order,
                first: time,
                last: time,
                count: 0,
                pid,
            }
        });
        entry.count += count;
        entry.last = entry.last.max(time);
        if order == 0 {
            // Without a writer the proxy is ending, and the tally shows the loss.
            let _ = self.writer.send(Job::Collect(self.clone()));
        }
    }

    pub(super) fn take(&self) -> Vec<(Key, Repeats)> {
        let waiting = std::mem::take(&mut *self.waiting.lock().expect("no holder panics"));
        let mut all: Vec<_> = waiting.repeats.into_iter().collect();
        all.sort_unstable_by_key(|(_, repeats)| repeats.order);
        all
    }
}

impl Deref for Pending {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        self.decision.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for Pending {
    fn deref_mut(&mut self) -> &mut Decision {
        self.decision.as_mut().expect("taken only on drop")
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(decision) = self.decision.take() {
            self.recorder.enqueue(decision, &self.process, self.time, 1);
        }
    }
}
