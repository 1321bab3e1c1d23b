//! The thread that collects decisions in batches, and counts those that could not be stored.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{
    Decision, Layer, Limits, Live, Process, Program, Verdict,
    capture::Captures,
    database,
    recorder::{Recorder, Repeats, Taken},
    store::Store,
};
use crate::sys::counter::Counter;

const BATCH_TIME: Duration = Duration::from_millis(50);
const RETRY_TIME: Duration = Duration::from_secs(1);

/// For each sandbox, how many decisions could not be stored, nor yet a count of them.
pub type Unsaved = HashMap<String, u64>;

/// Is told of each block and its sandbox. It must not wait for anything.
pub type OnBlock = Box<dyn FnMut(&str, &Decision, &Program) + Send>;

pub(super) enum Job {
    Collect(Arc<Recorder>),
    Flush(oneshot::Sender<Unsaved>),
    Resize(u32),
}

#[derive(Clone)]
pub struct Audit {
    folder: Arc<Path>,
    pub(super) jobs: Sender<Job>,
    pub live: Arc<Live>,
    pub captures: Arc<Captures>,
}

impl Audit {
    /// Starts the one writer. First it logs how much its predecessor took with it.
    pub fn start(folder: &Path, limits: Limits, on_block: OnBlock) -> Result<Self> {
        let database = database::open_for_writing(folder, &database::LOG)?;
        let mut lost = HashMap::new();
        for (sandbox, difference) in database::unaccounted(folder, &database)? {
            match u64::try_from(difference) {
                Ok(count) => drop(lost.insert(
                    (sandbox.into(), "the proxy ended before it stored them"),
                    count,
                )),
                Err(_) => Counter::open(&database::tally_path(folder, &sandbox))?
                    .add(difference.unsigned_abs()),
            }
        }
        let (jobs, inbox) = mpsc::channel();
        let live = Arc::<Live>::default();
        let writer = Writer {
            store: Store::new(database, limits.log_megabytes),
            lost,
            hasher: RandomState::new(),
            live: live.clone(),
            on_block,
        };
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(move || writer.run(&inbox))?;
        Ok(Self {
            folder: folder.into(),
            jobs,
            captures: Captures::start(folder, limits, live.clone())?,
            live,
        })
    }

    pub fn recorder(&self, sandbox: &str) -> Result<Arc<Recorder>> {
        let tally = Counter::open(&database::tally_path(&self.folder, sandbox));
        Ok(Recorder::new(
            sandbox,
            tally.context("cannot start the sandbox's audit log; is the disk full?")?,
            self.clone(),
        ))
    }

    pub fn resize(&self, limits: Limits) {
        // The writer outlives every sender.
        let _ = self.jobs.send(Job::Resize(limits.log_megabytes));
        self.captures.resize(limits);
    }

    /// Returns once all that was recorded so far is stored, or known to be lost.
    pub async fn flush(&self) -> Result<Unsaved> {
        let (done, unsaved) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done));
        self.captures.flush().await;
        unsaved
            .await
            .context("the audit log's writer has stopped; run `corral proxy stop`")
    }
}

struct Writer {
    store: Store,
    /// Counts still to be stored, by sandbox and cause.
    lost: HashMap<(Arc<str>, &'static str), u64>,
    hasher: RandomState,
    live: Arc<Live>,
    on_block: OnBlock,
}

impl Writer {
    fn run(mut self, inbox: &Receiver<Job>) {
        let mut recorders = Vec::new();
        let mut due = (!self.lost.is_empty()).then(Instant::now);
        loop {
            let job = match due {
                Some(due) => inbox.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            let flushed = match job {
                Ok(Job::Collect(recorder)) => {
                    recorders.push(recorder);
                    due.get_or_insert(Instant::now() + BATCH_TIME);
                    continue;
                }
                Ok(Job::Resize(megabytes)) => {
                    self.store.megabytes = megabytes;
                    continue;
                }
                Ok(Job::Flush(done)) => Some(done),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            self.store(std::mem::take(&mut recorders));
            due = (!self.lost.is_empty()).then(|| Instant::now() + RETRY_TIME);
            if let Some(done) = flushed {
                let mut unsaved = Unsaved::new();
                for ((sandbox, _), count) in &self.lost {
                    *unsaved.entry(sandbox.to_string()).or_default() += count;
                }
                let _ = done.send(unsaved);
            }
        }
    }

    fn store(&mut self, recorders: Vec<Arc<Recorder>>) {
        let loss = |((sandbox, why), count): (&(Arc<str>, &str), &u64)| {
            let decision = Decision::lost(Layer::Audit, why);
            let mut repeats = Repeats::new(
                &self.hasher,
                decision,
                Process::default(),
                Timestamp::now(),
                *count,
            );
            repeats.ticket ^= self.hasher.hash_one(sandbox) as i64;
            Taken {
                sandbox: sandbox.clone(),
                decisions: vec![repeats],
                usage: HashMap::default(),
            }
        };
        let mut batch: Vec<_> = self.lost.iter().map(loss).collect();
        let known_losses = batch.len();
        batch.extend(recorders.iter().map(|recorder| recorder.take()));
        if batch.is_empty() {
            return;
        }
        let stored = self.store.commit(&batch);
        self.live.announce();
        for Taken {
            sandbox, decisions, ..
        } in &batch[known_losses..]
        {
            for Repeats {
                decision,
                process,
                count,
                ..
            } in decisions
            {
                if decision.verdict == Verdict::Blocked {
                    (self.on_block)(sandbox, decision, &process.program);
                }
                if stored.is_err() {
                    let why = "the log could not be written; the disk may have been full";
                    *self.lost.entry((sandbox.clone(), why)).or_default() += count;
                }
            }
        }
        match stored {
            Ok(()) => self.lost.clear(),
            Err(error) if known_losses == 0 => {
                tracing::error!("cannot write the audit log: {error}")
            }
            Err(_) => {}
        }
    }
}
