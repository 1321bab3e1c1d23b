//! Reading the log.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, Row, named_params};

use super::{Entry, database};

/// For how long after its first time an entry takes repeats.
pub const REPEAT_WINDOW: SignedDuration = SignedDuration::from_secs(60);
/// Entries are read a page at a time: a reader that waits on a pager must not hold the WAL.
const PAGE: usize = 2000;
pub(super) const COLUMNS: &str =
    "id, time, last_time, count, sandbox, verdict, layer, reason, remedy, protocol, host, port,
    method, path, status, credential, process, pid, command, sent, received, milliseconds, ticket";

#[derive(Clone, Default)]
pub struct Filter {
    /// With none, every sandbox.
    pub sandbox: Option<String>,
    pub blocked_only: bool,
    pub since: Option<Timestamp>,
    /// This host, or any name under it.
    pub host: Option<String>,
    pub after_id: i64,
}

pub struct Reader {
    folder: PathBuf,
    pub(super) database: Connection,
}

impl Reader {
    /// `None` if nothing has been logged yet.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        Ok(
            database::open_for_reading(folder, &database::LOG)?.map(|database| Self {
                folder: folder.into(),
                database,
            }),
        )
    }

    /// Visits the matching entries, oldest first.
    pub fn each(&self, filter: &Filter, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut select = self.database.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries NOT INDEXED
             WHERE id > :after AND last_time >= :since
               AND (:sandbox IS NULL OR sandbox = :sandbox)
               AND (NOT :blocked OR verdict = 'blocked')
               AND (:host IS NULL OR host = :host OR substr(host, -length(:host) - 1) = '.' || :host)
             ORDER BY id LIMIT :page",
        ))?;
        let mut after = filter.after_id;
        loop {
            let values = named_params! {
                ":after": after,
                ":since": filter.since.map_or(0, Timestamp::as_millisecond),
                ":sandbox": filter.sandbox,
                ":blocked": filter.blocked_only,
                ":host": filter.host,
                ":page": PAGE as i64,
            };
            let page = select
                .query_and_then(values, entry)?
                .collect::<Result<Vec<_>>>()?;
            let next = page
                .last()
                .filter(|_| page.len() == PAGE)
                .map(|entry| entry.id);
            page.into_iter().try_for_each(&mut visit)?;
            match next {
                Some(id) => after = id,
                None => return Ok(()),
            }
        }
    }

    pub fn get(&self, id: i64) -> Result<Option<Entry>> {
        let mut select = self
            .database
            .prepare(&format!("SELECT {COLUMNS} FROM entries WHERE id = ?"))?;
        select.query_and_then([id], entry)?.next().transpose()
    }

    /// Every sandbox that has ever been logged.
    pub fn sandboxes(&self) -> Result<Vec<String>> {
        let mut select = self
            .database
            .prepare("SELECT DISTINCT sandbox FROM shares")?;
        Ok(select
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// An id before every entry that can still take repeats at `now`.
    pub fn settled_id(&self, now: Timestamp) -> Result<i64> {
        // The writer remembers fewer entries than this, so older ones no longer change.
        let mut select = self.database.prepare_cached(
            "SELECT coalesce((SELECT min(id) - 1 FROM
               (SELECT id, time FROM entries ORDER BY id DESC LIMIT 50000) WHERE time >= ?), (SELECT max(id) FROM entries), 0)",
        )?;
        Ok(select.query_one([(now - REPEAT_WINDOW).as_millisecond()], |row| row.get(0))?)
    }

    /// How many decisions were dropped, oldest first, to keep the log within its size.
    pub fn trimmed(&self, filter: &Filter) -> Result<u64> {
        let sum = "SELECT coalesce(sum(trimmed), 0) FROM shares WHERE (?1 IS NULL OR sandbox = ?1) AND (NOT ?2 OR verdict = 'blocked')";
        Ok(self
            .database
            .query_one(sum, (&filter.sandbox, filter.blocked_only), |row| {
                row.get::<_, i64>(0)
            })? as u64)
    }

    /// What a proxy that no longer runs had counted but not stored.
    pub fn unsaved(&self) -> Result<Vec<(String, u64)>> {
        let all = database::unaccounted(&self.folder, &self.database)?.into_iter();
        Ok(all
            .filter_map(|(sandbox, count)| Some((sandbox, count.try_into().ok()?)))
            .collect())
    }
}

pub(super) fn entry(row: &Row<'_>) -> Result<Entry> {
    let ticket: Option<i64> = row.get(22)?;
    Ok(Entry {
        id: row.get(0)?,
        time: Timestamp::from_millisecond(row.get(1)?)?,
        last_time: Timestamp::from_millisecond(row.get(2)?)?,
        count: row.get::<_, i64>(3)? as u64,
        sandbox: row.get(4)?,
        verdict: row.get(5)?,
        layer: row.get(6)?,
        reason: row.get(7)?,
        remedy: row.get(8)?,
        protocol: row.get(9)?,
        host: row.get(10)?,
        port: row.get(11)?,
        method: row.get(12)?,
        path: row.get(13)?,
        status: row.get(14)?,
        credential: row.get(15)?,
        process: row.get(16)?,
        pid: row.get(17)?,
        command: row.get(18)?,
        sent: row.get::<_, i64>(19)? as u64,
        received: row.get::<_, i64>(20)? as u64,
        milliseconds: row.get::<_, Option<i64>>(21)?.map(|time| time as u64),
        captured: ticket.is_some(),
        ticket,
    })
}
