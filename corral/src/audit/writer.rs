//! The thread that stores decisions in batches and keeps the log within its size.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use lru::LruCache;
use rusqlite::{Connection, params};
use tokio::sync::oneshot;

use super::{
    Decision, Layer, database,
    query::REPEAT_WINDOW,
    recorder::{Key, Recorder, Repeats},
};
use crate::sys::counter::Counter;

const BATCH_TIME: Duration = Duration::from_millis(50);
const RETRY_TIME: Duration = Duration::from_secs(1);
const REMEMBERED_ENTRIES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const TRIM_ROWS: u32 = 200;
const MAX_TEXT: usize = 1024;

/// For each sandbox, how many decisions could not be stored, nor yet a count of them.
pub type Unsaved = HashMap<String, u64>;

pub(super) enum Job {
    Collect(Arc<Recorder>),
    Flush(oneshot::Sender<Unsaved>),
    Resize(u32),
}

#[derive(Clone)]
pub struct Audit {
    folder: PathBuf,
    jobs: Sender<Job>,
}

impl Audit {
    /// Starts the one writer. First it logs how much its predecessor took with it.
    pub fn start(folder: &Path, megabytes: u32) -> Result<Self> {
        let database = database::open_for_writing(folder)?;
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
        let open = LruCache::sparse(REMEMBERED_ENTRIES);
        let writer = Writer {
            database,
            megabytes,
            lost,
            open,
            hasher: RandomState::new(),
        };
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(move || writer.run(&inbox))?;
        Ok(Self {
            folder: folder.into(),
            jobs,
        })
    }

    pub fn recorder(&self, sandbox: &str) -> Result<Arc<Recorder>> {
        let tally = Counter::open(&database::tally_path(&self.folder, sandbox));
        Ok(Recorder::new(
            sandbox,
            tally.context("cannot start the sandbox's audit log; is the disk full?")?,
            self.jobs.clone(),
        ))
    }

    pub fn resize(&self, megabytes: u32) {
        // The writer outlives every sender.
        let _ = self.jobs.send(Job::Resize(megabytes));
    }

    /// Returns once all that was recorded so far is stored, or known to be lost.
    pub async fn flush(&self) -> Result<Unsaved> {
        let (done, unsaved) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done));
        unsaved
            .await
            .context("the audit log's writer has stopped; run `corral proxy stop`")
    }
}

type Batch = Vec<(Arc<str>, Key, Repeats)>;

struct Writer {
    database: Connection,
    megabytes: u32,
    /// Counts still to be stored, by sandbox and cause.
    lost: HashMap<(Arc<str>, &'static str), u64>,
    /// The row and first time of entries that still take repeats, by a keyed hash.
    open: LruCache<u64, (i64, Timestamp)>,
    hasher: RandomState,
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
                    self.megabytes = megabytes;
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
                self.lost.iter().for_each(|((sandbox, _), count)| {
                    *unsaved.entry(sandbox.to_string()).or_default() += count
                });
                let _ = done.send(unsaved);
            }
        }
    }

    fn store(&mut self, recorders: Vec<Arc<Recorder>>) {
        let now = Timestamp::now();
        let loss = |((sandbox, why), count): (&(Arc<str>, &str), &u64)| {
            let repeats = Repeats {
                order: 0,
                first: now,
                last: now,
                count: *count,
                pid: None,
            };
            (
                sandbox.clone(),
                (Decision::lost(Layer::Audit, why), Arc::default()),
                repeats,
            )
        };
        let mut batch: Batch = self.lost.iter().map(loss).collect();
        let known_losses = batch.len();
        for recorder in recorders {
            batch.extend(
                recorder
                    .take()
                    .into_iter()
                    .map(|(key, repeats)| (recorder.sandbox.clone(), key, repeats)),
            );
        }
        if batch.is_empty() {
            return;
        }
        let Err(error) = self.commit(&batch) else {
            return self.lost.clear();
        };
        if known_losses == 0 {
            tracing::error!("cannot write the audit log: {error}");
        }
        self.open.clear();
        for (sandbox, _, repeats) in batch.drain(known_losses..) {
            *self
                .lost
                .entry((
                    sandbox,
                    "the log could not be written; the disk may have been full",
                ))
                .or_default() += repeats.count;
        }
    }

    fn commit(&mut self, batch: &Batch) -> rusqlite::Result<()> {
        let transaction = self.database.transaction()?;
        let mut shares = HashMap::<_, (i64, i64)>::new();
        for (sandbox, key, repeats) in batch {
            let hash = self.hasher.hash_one((sandbox, key));
            let share = shares
                .entry((sandbox, key.0.verdict, key.0.layer))
                .or_default();
            share.1 += repeats.count as i64;
            if let Some((row, _)) = self
                .open
                .get(&hash)
                .filter(|(_, first)| repeats.last.duration_since(*first) < REPEAT_WINDOW)
            {
                let mut update = transaction.prepare_cached("UPDATE entries SET count = count + ?, last_time = max(last_time, ?) WHERE id = ?")?;
                if update.execute(params![
                    repeats.count as i64,
                    repeats.last.as_millisecond(),
                    row
                ])? == 1
                {
                    continue;
                }
            }
            share.0 += insert(&transaction, sandbox, key, repeats)?;
            self.open
                .put(hash, (transaction.last_insert_rowid(), repeats.first));
        }
        for ((sandbox, verdict, layer), (bytes, stored)) in shares {
            let mut add = transaction.prepare_cached(
                "INSERT INTO shares (sandbox, verdict, layer, bytes, stored) VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET bytes = bytes + ?4, stored = stored + ?5",
            )?;
            add.execute(params![
                sandbox,
                verdict.as_str(),
                layer.as_str(),
                bytes,
                stored
            ])?;
        }
        trim(&transaction, i64::from(self.megabytes) << 20)?;
        transaction.commit()
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

/// Returns roughly how many bytes the entry takes.
fn insert(
    database: &Connection,
    sandbox: &str,
    (decision, program): &Key,
    repeats: &Repeats,
) -> rusqlite::Result<i64> {
    let (reason, host, command) = (
        cut(&decision.reason),
        cut(&decision.host),
        cut(&program.command),
    );
    let (method, path) = (
        decision.method.as_deref().map(cut),
        decision.path.as_deref().map(cut),
    );
    // Half a command would be another command.
    let remedy = decision
        .remedy
        .as_deref()
        .filter(|remedy| remedy.len() <= MAX_TEXT);
    let texts = [
        Some(reason),
        Some(host),
        Some(command),
        method,
        path,
        remedy,
    ];
    let bytes = (150 + texts.iter().flatten().map(|text| text.len()).sum::<usize>()) as i64;
    let mut insert = database.prepare_cached(
        "INSERT INTO entries (time, last_time, count, sandbox, verdict, layer, reason, remedy, protocol, host, port,
                              method, path, status, credential, process, pid, command, bytes)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute(params![
        repeats.first.as_millisecond(),
        repeats.last.as_millisecond(),
        repeats.count as i64,
        sandbox,
        decision.verdict.as_str(),
        decision.layer.as_str(),
        reason,
        remedy,
        decision.protocol,
        host,
        decision.port,
        method,
        path,
        decision.status,
        decision.credential,
        program.name,
        repeats.pid,
        command,
        bytes,
    ])?;
    Ok(bytes)
}

/// Drops the oldest entries of the largest share until the log fits.
fn trim(database: &Connection, limit: i64) -> rusqlite::Result<()> {
    let sizes = || {
        let mut sizes = database.prepare_cached(
            "SELECT (page_count - freelist_count) * page_size, page_count * page_size
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
        )?;
        sizes.query_one([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))
    };
    while sizes()?.0 > limit {
        let mut largest = database.prepare_cached(
            "SELECT sandbox, verdict, layer FROM shares ORDER BY bytes DESC LIMIT 1",
        )?;
        let (sandbox, verdict, layer): (String, String, String) =
            largest.query_one([], |row| row.try_into())?;
        let mut delete = database.prepare_cached(
            "DELETE FROM entries WHERE id IN
               (SELECT id FROM entries WHERE sandbox = ? AND verdict = ? AND layer = ? ORDER BY id LIMIT ?)
             RETURNING bytes, count",
        )?;
        let mut removed = delete.query_map(params![sandbox, verdict, layer, TRIM_ROWS], |row| {
            <(i64, i64)>::try_from(row)
        })?;
        let (bytes, count) = removed.try_fold((0, 0), |sum, row| {
            row.map(|row| (sum.0 + row.0, sum.1 + row.1))
        })?;
        if count == 0 {
            break;
        }
        let mut shrink = database.prepare_cached(
            "UPDATE shares SET bytes = bytes - ?, trimmed = trimmed + ? WHERE sandbox = ? AND verdict = ? AND layer = ?",
        )?;
        shrink.execute(params![bytes, count, sandbox, verdict, layer])?;
    }
    if sizes()?.1 > limit {
        database.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
    }
    Ok(())
}
