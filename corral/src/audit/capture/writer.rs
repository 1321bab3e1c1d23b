//! The thread that stores captures, and drops them by size and age.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use hyper::Request;
use jiff::Timestamp;
use rusqlite::{Connection, params};
use tokio::sync::oneshot;

use super::{Draft, Room};
use crate::{
    audit::{Limits, Live, database, meter::Bound},
    secrets::Scrubber,
};

/// Captures gather for this long, so that a request costs no wake-up and no commit of its own.
const BATCH_TIME: Duration = Duration::from_millis(20);
const MOST_IN_BATCH: usize = 4096;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

struct Finished {
    draft: Box<Draft>,
    sandbox: Arc<str>,
    entry: Bound,
    duration: Duration,
}

enum Job {
    Store(Finished),
    Resize(Limits),
    Flush(oneshot::Sender<()>),
}

pub struct Captures {
    jobs: Sender<Job>,
    body_limit: AtomicUsize,
    missed: Arc<AtomicU64>,
}

impl Captures {
    pub(in crate::audit) fn start(
        folder: &Path,
        limits: Limits,
        live: Arc<Live>,
    ) -> Result<Arc<Self>> {
        let (jobs, inbox) = mpsc::channel();
        let missed = Arc::<AtomicU64>::default();
        let writer = Writer {
            folder: folder.into(),
            limits,
            open: None,
            missed: missed.clone(),
            live,
        };
        std::thread::Builder::new()
            .name("capture".into())
            .spawn(move || writer.run(&inbox))?;
        Ok(Arc::new(Self {
            jobs,
            body_limit: limits.body_bytes().into(),
            missed,
        }))
    }

    /// How many requests this proxy should have captured, and had no memory or disk for.
    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    pub(in crate::audit) fn draft<B>(
        &self,
        request: &Request<B>,
        secrets: Arc<Scrubber>,
        room: &Arc<Room>,
    ) -> Option<Box<Draft>> {
        let draft = Draft::new(request, secrets, room, self.body_limit.load(Relaxed));
        if draft.is_none() {
            self.missed.fetch_add(1, Relaxed);
        }
        draft
    }

    pub(in crate::audit) fn submit(
        &self,
        draft: Box<Draft>,
        sandbox: Arc<str>,
        entry: Bound,
        duration: Duration,
    ) {
        // The writer outlives every sender.
        let _ = self.jobs.send(Job::Store(Finished {
            draft,
            sandbox,
            entry,
            duration,
        }));
    }

    pub(in crate::audit) fn resize(&self, limits: Limits) {
        self.body_limit.store(limits.body_bytes(), Relaxed);
        let _ = self.jobs.send(Job::Resize(limits));
    }

    pub(in crate::audit) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done));
        let _ = flushed.await;
    }
}

struct Writer {
    folder: PathBuf,
    limits: Limits,
    /// The database, and the bytes in each share.
    open: Option<(Connection, HashMap<String, i64>)>,
    missed: Arc<AtomicU64>,
    live: Arc<Live>,
}

impl Writer {
    fn run(mut self, inbox: &Receiver<Job>) {
        let mut expiry = Instant::now();
        loop {
            let first = match inbox.recv_timeout(expiry.saturating_duration_since(Instant::now())) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                job => job.ok(),
            };
            if matches!(first, Some(Job::Store(_))) {
                std::thread::sleep(BATCH_TIME);
            }
            let (mut batch, mut flushes, mut tidy) =
                (Vec::new(), Vec::new(), Instant::now() >= expiry);
            for job in first
                .into_iter()
                .chain(inbox.try_iter().take(MOST_IN_BATCH))
            {
                match job {
                    Job::Store(finished) => batch.push(finished),
                    Job::Resize(limits) => {
                        tidy |= std::mem::replace(&mut self.limits, limits) != limits
                    }
                    Job::Flush(done) => flushes.push(done),
                }
            }
            if tidy {
                expiry = Instant::now() + EXPIRY_INTERVAL;
            }
            let count = batch.len() as u64;
            if count > 0 || (tidy && self.folder.join(database::CAPTURES.name).exists()) {
                if let Err(error) = self.commit(batch)
                    && self.missed.fetch_add(count, Relaxed) == 0
                {
                    tracing::error!("cannot store captures: {error:#}");
                }
                self.live.announce();
            }
            for done in flushes {
                let _ = done.send(());
            }
        }
    }

    fn commit(&mut self, batch: Vec<Finished>) -> Result<()> {
        // After a failure both are read anew.
        let (mut database, mut shares) = self.open.take().map_or_else(|| open(&self.folder), Ok)?;
        let transaction = database.transaction()?;
        let mut insert = transaction
            .prepare_cached("INSERT INTO captures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut head = Vec::new();
        for Finished {
            draft,
            sandbox,
            entry,
            duration,
        } in batch
        {
            let exchange = draft.finish(&entry, duration);
            head.clear();
            serde_json::to_writer(&mut head, &exchange)?;
            let (request, response) = (exchange.request.body, exchange.response.body);
            let share = format!("{sandbox} {}", entry.verdict.as_str());
            let bytes = (200 + head.len() + request.len() + response.len()) as i64;
            let time = entry.time.as_millisecond();
            insert.execute(params![
                time,
                entry.ticket,
                sandbox,
                share,
                bytes,
                entry.host,
                str::from_utf8(&head)?,
                request,
                response
            ])?;
            *shares.entry(share).or_default() += bytes;
        }
        drop(insert);
        trim(&transaction, &mut shares, self.limits)?;
        transaction.commit()?;
        self.open = Some((database, shares));
        Ok(())
    }
}

fn open(folder: &Path) -> Result<(Connection, HashMap<String, i64>)> {
    let database = database::open_for_writing(folder, &database::CAPTURES)?;
    let shares = database
        .prepare("SELECT share, sum(bytes) FROM captures GROUP BY share")?
        .query_map([], |row| <(String, i64)>::try_from(row))?
        .collect::<rusqlite::Result<_>>()?;
    Ok((database, shares))
}

/// Drops what is too old, and then the oldest of the largest share until the store fits.
fn trim(
    database: &Connection,
    shares: &mut HashMap<String, i64>,
    limits: Limits,
) -> rusqlite::Result<()> {
    let mut delete = database.prepare_cached(
        "DELETE FROM captures WHERE id IN (SELECT id FROM captures WHERE share = ? AND time < ? ORDER BY time LIMIT ?)
         RETURNING bytes",
    )?;
    let mut remove = |share: &str, before: i64, most: i64| -> rusqlite::Result<i64> {
        delete
            .query_map((share, before, most), |row| row.get::<_, i64>(0))?
            .sum()
    };
    let (oldest, mut expired) = (limits.oldest_capture(Timestamp::now()), 0);
    for (share, bytes) in shares.iter_mut() {
        let freed = remove(share, oldest, -1)?;
        *bytes -= freed;
        expired += freed;
    }
    let mut sizes =
        database.prepare_cached("SELECT bytes FROM captures WHERE share = ? ORDER BY time")?;
    let limit = i64::from(limits.capture_megabytes) << 20;
    loop {
        let excess = database::sizes(database)?.0 - limit;
        let largest = shares.iter_mut().max_by_key(|(_, bytes)| **bytes);
        let Some((share, bytes)) = largest.filter(|(_, bytes)| excess > 0 && **bytes > 0) else {
            break;
        };
        let (mut oldest, mut count, mut enough) = (sizes.query([share])?, 0, 0);
        while enough < excess
            && let Some(row) = oldest.next()?
        {
            (count, enough) = (count + 1, enough + row.get::<_, i64>(0)?);
        }
        drop(oldest);
        let freed = remove(share, i64::MAX, count)?;
        *bytes = if freed == 0 { 0 } else { *bytes - freed };
    }
    if expired > 0 || database::sizes(database)?.1 > limit {
        database.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
    }
    Ok(())
}
