//! Putting a batch of decisions in the database, and keeping that within its size.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use jiff::Timestamp;
use lru::LruCache;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{
    Layer, Verdict, database,
    query::REPEAT_WINDOW,
    recorder::{Repeats, Taken, Ticket},
    totals::{self, Additions},
    trigrams::Trigrams,
};

const REMEMBERED_ENTRIES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const BLOCK_BYTES: i64 = 64 << 10;
const MAX_TEXT: usize = 1024;

type Share = (Arc<str>, Verdict, Layer);

/// The block that takes a share's new entries.
#[derive(Default)]
struct Block {
    id: i64,
    bytes: i64,
    first_entry: i64,
    last_entry: i64,
    earliest: i64,
    latest: i64,
    trigrams: Trigrams,
}

pub struct Store {
    database: Connection,
    pub megabytes: u32,
    /// The row and first time of entries that still take repeats.
    open: LruCache<Ticket, (i64, Timestamp)>,
    blocks: HashMap<Share, Block>,
}

impl Store {
    pub fn new(database: Connection, megabytes: u32) -> Self {
        Self {
            database,
            megabytes,
            open: LruCache::sparse(REMEMBERED_ENTRIES),
            blocks: HashMap::new(),
        }
    }

    /// Stores all of it or none.
    pub fn commit(&mut self, batch: &[Taken]) -> Result<()> {
        self.try_commit(batch).inspect_err(|_| {
            self.open.clear();
            self.blocks.clear();
        })
    }

    fn try_commit(&mut self, batch: &[Taken]) -> Result<()> {
        let Self {
            database,
            megabytes,
            open,
            blocks,
        } = self;
        let database = database.transaction()?;
        let mut shares = HashMap::<Share, (i64, i64)>::new();
        let mut totals = Additions::default();
        for Taken {
            sandbox,
            decisions,
            usage,
        } in batch
        {
            for repeats in decisions {
                let key = (
                    sandbox.clone(),
                    repeats.decision.verdict,
                    repeats.decision.layer,
                );
                let share = shares.entry(key.clone()).or_default();
                share.1 += repeats.count as i64;
                totals.add_decisions(sandbox, repeats);
                let recent = open
                    .get(&repeats.ticket)
                    .filter(|(_, first)| repeats.last.duration_since(*first) < REPEAT_WINDOW);
                if let Some((row, _)) = recent
                    && repeat(&database, *row, repeats)?
                {
                    continue;
                }
                let block = blocks.entry(key.clone()).or_default();
                share.0 += insert(&database, &key, block, repeats)?;
                open.put(repeats.ticket, (block.last_entry, repeats.first));
                if block.bytes >= BLOCK_BYTES {
                    save(&database, &std::mem::take(block))?;
                }
            }
            for (ticket, used) in usage {
                totals.add_usage(sandbox, used);
                // An entry that a flood has pushed out of memory misses these; the totals do not.
                if let Some((row, _)) = open.get(ticket) {
                    let mut update = database.prepare_cached(
                        "UPDATE entries SET sent = sent + ?, received = received + ?,
                           milliseconds = max(coalesce(milliseconds, 0), ?) WHERE id = ?",
                    )?;
                    update.execute(params![
                        used.sent as i64,
                        used.received as i64,
                        used.milliseconds as i64,
                        row
                    ])?;
                }
            }
        }
        for (key, (bytes, stored)) in shares {
            if let Some(block) = blocks.get(&key).filter(|_| bytes > 0) {
                save(&database, block)?;
            }
            let mut add = database.prepare_cached(
                "INSERT INTO shares (sandbox, verdict, layer, bytes, stored) VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET bytes = bytes + ?4, stored = stored + ?5",
            )?;
            add.execute(params![
                key.0,
                key.1.as_str(),
                key.2.as_str(),
                bytes,
                stored
            ])?;
        }
        totals.store(&database)?;
        trim(&database, i64::from(*megabytes) << 20, blocks)?;
        database.commit()
    }
}

/// Returns whether the entry is still there.
fn repeat(database: &Connection, row: i64, repeats: &Repeats) -> Result<bool> {
    let mut update = database.prepare_cached(
        "UPDATE entries SET count = count + ?, time = min(time, ?), last_time = max(last_time, ?),
           ticket = coalesce(ticket, ?) WHERE id = ?",
    )?;
    let (first, last) = (
        repeats.first.as_millisecond(),
        repeats.last.as_millisecond(),
    );
    let ticket = repeats.captured.then_some(repeats.ticket);
    Ok(update.execute(params![repeats.count as i64, first, last, ticket, row])? == 1)
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

/// Returns roughly how many bytes the entry takes.
fn insert(
    database: &Connection,
    share: &Share,
    block: &mut Block,
    repeats: &Repeats,
) -> Result<i64> {
    let Repeats {
        decision, process, ..
    } = repeats;
    let (sandbox, verdict, layer) = (&share.0, share.1.as_str(), share.2.as_str());
    let (time, mut bytes) = (repeats.first.as_millisecond(), 170);
    if block.id == 0 {
        let mut begin = database.prepare_cached(
            "INSERT INTO blocks (sandbox, verdict, layer, bytes, first_entry, last_entry, earliest, latest, trigrams)
             VALUES (?, ?, ?, 0, 0, 0, 0, 0, ?)",
        )?;
        block.id = begin.insert(params![sandbox, verdict, layer, &block.trigrams.0[..]])?;
        block.earliest = time;
        bytes += 4096;
    }
    let (reason, host, command) = (
        cut(&decision.reason),
        cut(&decision.host),
        cut(&process.program.command),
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
    let mut insert = database.prepare_cached(
        "INSERT INTO entries (block, time, last_time, count, sandbox, verdict, layer, reason, remedy, protocol, host,
                              port, method, path, status, credential, process, pid, command, ticket)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    block.last_entry = insert.insert(params![
        block.id,
        time,
        repeats.last.as_millisecond(),
        repeats.count as i64,
        sandbox,
        verdict,
        layer,
        reason,
        remedy,
        decision.protocol,
        host,
        decision.port,
        method,
        path,
        decision.status,
        decision.credential,
        process.program.name,
        process.pid,
        command,
        repeats.captured.then_some(repeats.ticket),
    ])?;

    if block.first_entry == 0 {
        block.first_entry = block.last_entry;
    }

    // These are the parts of `search::TEXT`.
    let url = format!("{}://{host}{}", decision.protocol, path.unwrap_or_default());
    let numbers = format!(
        "{host}:{} {}",
        decision.port,
        decision.status.unwrap_or_default()
    );
    let credential = decision.credential.as_deref().unwrap_or_default();
    for text in [
        &url,
        &numbers,
        method.unwrap_or_default(),
        reason,
        credential,
        &process.program.name,
        command,
    ] {
        block.trigrams.add(text);
    }
    bytes += (url.len() + reason.len() + command.len() + remedy.map_or(0, str::len)) as i64;
    block.bytes += bytes;
    (block.earliest, block.latest) = (block.earliest.min(time), block.latest.max(time));
    Ok(bytes)
}

fn save(database: &Connection, block: &Block) -> Result<()> {
    let mut update = database.prepare_cached(
        "UPDATE blocks SET bytes = ?, first_entry = ?, last_entry = ?, earliest = ?, latest = ?, trigrams = ? WHERE id = ?",
    )?;
    let Block {
        id,
        bytes,
        first_entry,
        last_entry,
        earliest,
        latest,
        trigrams,
    } = block;
    update
        .execute(params![
            bytes,
            first_entry,
            last_entry,
            earliest,
            latest,
            &trigrams.0[..],
            id
        ])
        .map(drop)
}

/// Drops the oldest blocks of the largest share until the log fits.
fn trim(database: &Connection, limit: i64, open: &mut HashMap<Share, Block>) -> Result<()> {
    let sizes = || database::sizes(database);
    if sizes()?.0 > limit {
        totals::shrink(database, limit / 8)?;
    }
    while sizes()?.0 > limit {
        let mut oldest = database.prepare_cached(
            "DELETE FROM blocks WHERE id = (SELECT min(id) FROM blocks WHERE (sandbox, verdict, layer) =
               (SELECT sandbox, verdict, layer FROM shares ORDER BY bytes DESC LIMIT 1))
             RETURNING id, bytes, sandbox, verdict, layer",
        )?;
        let oldest = oldest.query_one([], |row| {
            <(i64, i64, String, String, String)>::try_from(row)
        });
        let Some((id, bytes, sandbox, verdict, layer)) = oldest.optional()? else {
            break;
        };
        open.retain(|_, block| block.id != id);
        let mut delete =
            database.prepare_cached("DELETE FROM entries WHERE block = ? RETURNING count")?;
        let count: i64 = delete
            .query_map([id], |row| row.get::<_, i64>(0))?
            .sum::<Result<_>>()?;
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
