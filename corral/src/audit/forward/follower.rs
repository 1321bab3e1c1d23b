//! What one destination has yet to be sent: new entries, and those that have grown since.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;

use super::{Destination, Position, VERSION};
use crate::audit::{
    Entry, Layer, Verdict,
    query::{COLUMNS, Reader, entry},
};

const BATCH: usize = 256;
/// How often an entry that keeps growing is sent again.
const REVISION_TIME: Duration = Duration::from_secs(5);
/// As many entries as the store adds repeats and bytes to.
const WATCHED: usize = 16_384;

/// An entry's count and bytes.
type Size = (u64, u64);

fn size(entry: &Entry) -> Size {
    (entry.count, entry.sent + entry.received)
}

pub struct Follower {
    log: Reader,
    file: PathBuf,
    destination: Box<dyn Destination>,
    position: Position,
    /// The latest entries, as they were when sent.
    watched: BTreeMap<i64, Size>,
    /// Those of them that must be sent again.
    grown: Vec<i64>,
    /// When they were found.
    looked: (Instant, Timestamp),
    /// The log's number of changes when nothing new was left, and at that look.
    caught_up: Option<u64>,
    looked_at: Option<u64>,
    /// Losses that the destination has not been told of.
    untold: u64,
}

impl Follower {
    pub fn resume(log: Reader, file: PathBuf, destination: Box<dyn Destination>) -> Result<Self> {
        let newest = log.database.query_one(
            "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'entries'",
            [],
            |row| row.get(0),
        )?;
        let now = Timestamp::now();
        let position = match Position::load(&file) {
            Some(saved) if saved.id <= newest => saved,
            // The log was deleted, and has begun again.
            Some(saved) => Position { id: 0, ..saved },
            None => Position {
                version: VERSION,
                id: newest,
                revised: now.as_millisecond(),
                ..Position::default()
            },
        };
        position.save(&file)?;
        // An earlier proxy may have ended before it sent their last repeats.
        let grown = log
            .database
            .prepare("SELECT id FROM entries WHERE id > ?1 - ?2 AND id <= ?1 AND last_time > ?3")?
            .query_map((position.id, WATCHED as i64, position.revised), |row| {
                row.get(0)
            })?
            .collect::<Result<_, _>>()?;
        Ok(Self {
            log,
            file,
            destination,
            position,
            watched: BTreeMap::new(),
            grown,
            looked: (Instant::now(), now),
            caught_up: None,
            looked_at: None,
            untold: 0,
        })
    }

    /// Sends one batch, and says when the next is due, if there is one. The fault is saved.
    pub fn step(&mut self, change: u64) -> Result<Option<Duration>, ()> {
        let before = self.position.clone();
        let outcome = self.send_batch(change);
        self.position.fault = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if self.position != before
            && let Err(error) = self.position.save(&self.file)
        {
            tracing::warn!("some entries may be forwarded twice: {error:#}");
        }
        outcome
            .map(|sent| sent.then(|| self.destination.rest()))
            .map_err(drop)
    }

    /// Returns whether there was anything to send.
    fn send_batch(&mut self, change: u64) -> Result<bool> {
        let is_due = self.looked.0.elapsed() > REVISION_TIME && self.looked_at != Some(change);
        if self.grown.is_empty() && (is_due || self.watched.len() > 2 * WATCHED) {
            self.find_grown()?;
            self.looked_at = Some(change);
        }
        if self.grown.is_empty() {
            self.position.revised = self.looked.1.as_millisecond();
            if self.caught_up == Some(change) {
                return Ok(false);
            }
        }
        let staying = self.grown.len().saturating_sub(BATCH);
        let mut batch = Vec::new();
        for id in &self.grown[staying..] {
            batch.extend(self.log.get(*id)?);
        }
        let new = self.new_entries(BATCH - batch.len())?;
        let last = new.last().map_or(self.position.id, |entry| entry.id);
        // Ids have no gaps, but for what the log has dropped.
        let missed = last.abs_diff(self.position.id) - new.len() as u64;
        let has_all = batch.len() + new.len() < BATCH;
        batch.extend(new);
        let sizes: Vec<_> = batch.iter().map(|own| (own.id, size(own))).collect();
        if missed + self.untold > 0 {
            batch.push(loss(missed + self.untold));
        }
        if !batch.is_empty() {
            let refused = self.destination.send(&batch)?.min(sizes.len() as u64);
            self.position.lost += missed + refused;
            self.untold = refused;
        }
        self.position.id = last;
        self.grown.truncate(staying);
        self.watched.extend(sizes);
        self.caught_up = has_all.then_some(change);
        Ok(!has_all)
    }

    fn new_entries(&self, most: usize) -> Result<Vec<Entry>> {
        let mut select = self.log.database.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries WHERE id > ? ORDER BY id LIMIT ?"
        ))?;
        select
            .query_and_then((self.position.id, most as i64), entry)?
            .collect()
    }

    fn find_grown(&mut self) -> Result<()> {
        self.looked = (Instant::now(), Timestamp::now());
        let mut select = self
            .log
            .database
            .prepare_cached("SELECT count, sent + received FROM entries WHERE id = ?")?;
        let _snapshot = self.log.database.unchecked_transaction()?;
        for (id, sent) in &self.watched {
            let read = |row: &rusqlite::Row<'_>| {
                Ok((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64))
            };
            let now = select.query_map([id], read)?.next().transpose()?;
            self.grown.extend(now.filter(|now| now != sent).map(|_| id));
        }
        // Those that have grown come back once they are sent.
        while self.watched.len() > WATCHED {
            self.watched.pop_first();
        }
        Ok(())
    }
}

/// Tells the destination of its own gap. No stored entry has its id, 0.
fn loss(count: u64) -> Entry {
    let now = Timestamp::now();
    Entry {
        time: now,
        last_time: now,
        count,
        verdict: Verdict::Blocked.as_str().into(),
        layer: Layer::Audit.as_str().into(),
        reason:
            "lost: entries that were refused here, or dropped from the log before they were sent"
                .into(),
        ..Entry::default()
    }
}
