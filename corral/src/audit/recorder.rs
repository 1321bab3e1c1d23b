//! One sandbox's way into the log. Recording never waits for the disk.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    ops::{Deref, DerefMut},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Audit, Decision, Layer, Meter, Process, Verdict, capture::Room, live::UnderWay, writer::Job,
};
use crate::sys::counter::Counter;

/// How many different decisions of one verdict can wait for the writer.
const WAITING: usize = 8192;
/// After this long without an outcome, a decision is shown as under way.
const SLOW: Duration = Duration::from_millis(100);

/// A keyed hash of a decision and its program, which repeats share.
pub(super) type Ticket = i64;
/// No sandbox can choose a ticket, so a quick hash does.
pub(super) type ByTicket<T> = HashMap<Ticket, T, foldhash::fast::RandomState>;

pub(super) struct Repeats {
    pub ticket: Ticket,
    pub decision: Decision,
    pub process: Process,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
    pub captured: bool,
}

/// What a decision's traffic has come to since it was last reported.
#[derive(Default)]
pub(super) struct Usage {
    pub host: Arc<str>,
    pub sent: u64,
    pub received: u64,
    pub milliseconds: u64,
}

/// All that one sandbox had waiting.
pub(super) struct Taken {
    pub sandbox: Arc<str>,
    pub decisions: Vec<Repeats>,
    pub usage: ByTicket<Usage>,
}

#[derive(Default)]
struct Waiting {
    decisions: Vec<Repeats>,
    places: ByTicket<usize>,
    usage: ByTicket<Usage>,
    allowed: usize,
    blocked: usize,
}

pub struct Recorder {
    pub(super) sandbox: Arc<str>,
    pub(super) audit: Audit,
    pub(super) capture_room: Arc<Room>,
    tally: Counter,
    hasher: RandomState,
    waiting: Mutex<Waiting>,
}

/// A decision that is already counted, and is stored when this is dropped.
pub struct Pending {
    recorder: Arc<Recorder>,
    decision: Option<Decision>,
    pub process: Process,
    time: Timestamp,
    meter: Option<Arc<Meter>>,
}

impl Repeats {
    pub fn new(
        hasher: &RandomState,
        decision: Decision,
        process: Process,
        time: Timestamp,
        count: u64,
    ) -> Self {
        let ticket = hasher.hash_one((&decision, &process.program)) as Ticket;
        Self {
            ticket,
            decision,
            process,
            first: time,
            last: time,
            count,
            captured: false,
        }
    }
}

impl Recorder {
    pub(super) fn new(sandbox: &str, tally: Counter, audit: Audit) -> Arc<Self> {
        Arc::new(Self {
            sandbox: sandbox.into(),
            audit,
            capture_room: Arc::default(),
            tally,
            hasher: RandomState::new(),
            waiting: Mutex::default(),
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
            meter: None,
        }
    }

    pub fn record(self: &Arc<Self>, decision: Decision, process: &Process) {
        drop(self.begin(decision, process.clone()));
    }

    pub fn record_lost(self: &Arc<Self>, layer: Layer, why: &str, count: u64) {
        self.tally.add(count);
        self.enqueue(self.loss(layer, why, count));
    }

    fn loss(&self, layer: Layer, why: &str, count: u64) -> Repeats {
        Repeats::new(
            &self.hasher,
            Decision::lost(layer, why),
            Process::default(),
            Timestamp::now(),
            count,
        )
    }

    fn enqueue(self: &Arc<Self>, mut new: Repeats) {
        let Waiting {
            decisions,
            places,
            allowed,
            blocked,
            ..
        } = &mut *self.for_adding();
        let used = if new.decision.verdict == Verdict::Allowed {
            allowed
        } else {
            blocked
        };
        if *used >= WAITING && !places.contains_key(&new.ticket) {
            new = self.loss(
                Layer::Audit,
                "decisions came faster than the disk took them",
                new.count,
            );
        }
        let place = *places.entry(new.ticket).or_insert(decisions.len());
        match decisions.get_mut(place) {
            Some(known) => {
                known.count += new.count;
                known.captured |= new.captured;
                (known.first, known.last) = (known.first.min(new.first), known.last.max(new.last));
            }
            None => {
                *used += 1;
                decisions.push(new);
            }
        }
    }

    pub(super) fn report(self: &Arc<Self>, ticket: Ticket, new: Usage) {
        let usage = &mut self.for_adding().usage;
        let has_room = usage.len() < 2 * WAITING || usage.contains_key(&ticket);
        let known = usage.entry(if has_room { ticket } else { 0 }).or_default();
        known.sent += new.sent;
        known.received += new.received;
        known.milliseconds = known.milliseconds.max(new.milliseconds);
        if has_room {
            known.host = new.host;
        }
    }

    /// Has the writer come for what the caller is about to add.
    fn for_adding(self: &Arc<Self>) -> MutexGuard<'_, Waiting> {
        let waiting = self.waiting.lock().expect("no holder panics");
        if waiting.decisions.is_empty() && waiting.usage.is_empty() {
            // Without a writer the proxy is ending, and the tally shows the loss.
            let _ = self.audit.jobs.send(Job::Collect(self.clone()));
        }
        waiting
    }

    pub(super) fn take(&self) -> Taken {
        let Waiting {
            decisions, usage, ..
        } = std::mem::take(&mut *self.waiting.lock().expect("no holder panics"));
        Taken {
            sandbox: self.sandbox.clone(),
            decisions,
            usage,
        }
    }
}

impl Pending {
    /// Counts the bytes and time of what was decided, also after this is stored.
    pub fn meter(&mut self) -> Arc<Meter> {
        let new = || Arc::new(Meter::new(self.recorder.clone()));
        self.meter.get_or_insert_with(new).clone()
    }

    /// Waits for `work`. If that takes a while, the decision is shown as under way meanwhile.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut slow) = (pin!(work), pin!(tokio::time::sleep(SLOW)));
        let mut shown = None;
        std::future::poll_fn(|context| {
            let polled = work.as_mut().poll(context);
            if polled.is_pending() && shown.is_none() && slow.as_mut().poll(context).is_ready() {
                shown = Some(self.recorder.audit.live.show(UnderWay {
                    sandbox: self.recorder.sandbox.clone(),
                    decision: (**self).clone(),
                    process: self.process.clone(),
                    time: self.time,
                    meter: self.meter.clone(),
                }));
            }
            polled
        })
        .await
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
        let Some(decision) = self.decision.take() else {
            return;
        };
        let mut repeats = Repeats::new(
            &self.recorder.hasher,
            decision,
            self.process.clone(),
            self.time,
            1,
        );
        if let Some(meter) = &self.meter {
            repeats.captured = meter.bind(&repeats);
        }
        self.recorder.enqueue(repeats);
    }
}
