//! Reading captures.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, Row, named_params};

use super::Exchange;
use crate::audit::{Entry, Limits, database, query::Filter};

const MOST_REPEATS: i64 = 200;

pub struct Captured {
    pub id: i64,
    pub time: Timestamp,
    pub sandbox: String,
    pub exchange: Exchange,
}

pub struct Reader {
    database: Connection,
    /// With no proxy running, older ones may still be in the file.
    oldest: i64,
}

impl Reader {
    /// `None` if nothing has been captured yet.
    pub fn open(folder: &Path, limits: Limits) -> Result<Option<Self>> {
        let oldest = limits.oldest_capture(Timestamp::now());
        Ok(database::open_for_reading(folder, &database::CAPTURES)?
            .map(|database| Self { database, oldest }))
    }

    /// The id and time of the captures of an entry's latest repeats, newest first.
    pub fn of_entry(&self, entry: &Entry) -> Result<Vec<(i64, i64)>> {
        let mut select = self.database.prepare(
            "SELECT id, time FROM captures WHERE ticket = ? AND time BETWEEN ? AND ? ORDER BY time DESC, id DESC LIMIT ?",
        )?;
        let from = entry.time.as_millisecond().max(self.oldest);
        let values = (
            entry.ticket,
            from,
            entry.last_time.as_millisecond(),
            MOST_REPEATS,
        );
        Ok(select
            .query_map(values, |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    pub fn get(&self, id: i64) -> Result<Option<Captured>> {
        let mut select = self
            .database
            .prepare_cached("SELECT id, time, sandbox, head, request, response FROM captures WHERE id = ? AND time >= ?")?;
        select
            .query_and_then((id, self.oldest), captured)?
            .next()
            .transpose()
    }

    /// The ids of those that match, oldest first.
    pub fn matching(&self, filter: &Filter) -> Result<Vec<i64>> {
        let mut select = self.database.prepare(
            "SELECT id FROM captures WHERE time >= :since AND (:sandbox IS NULL OR sandbox = :sandbox)
               AND (NOT :blocked OR share LIKE '% blocked')
               AND (:host IS NULL OR host = :host OR substr(host, -length(:host) - 1) = '.' || :host)
             ORDER BY time, id",
        )?;
        let values = named_params! {
            ":since": filter.since.map_or(0, Timestamp::as_millisecond).max(self.oldest),
            ":sandbox": filter.sandbox,
            ":blocked": filter.blocked_only,
            ":host": filter.host,
        };
        Ok(select
            .query_map(values, |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }
}

fn captured(row: &Row<'_>) -> Result<Captured> {
    let mut exchange: Exchange = serde_json::from_str(row.get_ref(3)?.as_str()?)?;
    (exchange.request.body, exchange.response.body) = (row.get(4)?, row.get(5)?);
    Ok(Captured {
        id: row.get(0)?,
        time: Timestamp::from_millisecond(row.get(1)?)?,
        sandbox: row.get(2)?,
        exchange,
    })
}
