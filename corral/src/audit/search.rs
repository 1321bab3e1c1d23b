//! Finding the newest entries that match, while reading few of those that do not.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::{ToSql, named_params};
use serde::{Deserialize, Serialize};

use super::{
    Entry,
    query::{COLUMNS, REPEAT_WINDOW, Reader, entry},
    trigrams,
};

/// What words are looked for in.
const TEXT: &str =
    "concat_ws(' ', protocol || '://' || host || coalesce(path, ''), host || ':' || port,
                              status, method, reason, credential, process, command)";
const MOST_WORDS: usize = 16;
/// After this long a search returns what it has, and where to go on.
const SEARCH_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Search {
    pub sandbox: Option<String>,
    pub verdict: Option<String>,
    /// Names of layers, with any separator.
    pub layers: Option<String>,
    /// Each must occur in an entry or, after a hyphen, must not.
    pub words: String,
    /// Milliseconds since 1970.
    pub from: Option<i64>,
    pub to: Option<i64>,
    /// Only entries with a lower id.
    pub before: Option<i64>,
}

#[derive(Default, Serialize)]
pub struct Found {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// The `before` with which to go on, unless the whole log has been searched.
    pub next: Option<i64>,
    /// The highest id in the log, whether it matches or not.
    pub newest: i64,
}

impl Reader {
    pub fn search(&self, search: &Search, most: usize) -> Result<Found> {
        let words: Vec<_> = search.words.split_whitespace().collect();
        ensure!(
            words.len() <= MOST_WORDS,
            "a search can have {MOST_WORDS} words"
        );
        let (mut conditions, mut patterns, mut wanted) = (String::new(), Vec::new(), Vec::new());
        for word in words {
            let unwanted = word.strip_prefix('-').filter(|rest| !rest.is_empty());
            wanted.extend(trigrams::bits(word).filter(|_| unwanted.is_none()));
            let literal = unwanted
                .unwrap_or(word)
                .replace('\\', r"\\")
                .replace('%', r"\%")
                .replace('_', r"\_");
            patterns.push(format!("%{literal}%"));
            conditions += &format!(
                r" AND {TEXT} {}LIKE ? ESCAPE '\'",
                unwanted.map_or("", |_| "NOT ")
            );
        }
        let (from, to) = (search.from.unwrap_or(0), search.to.unwrap_or(i64::MAX));
        let before = search.before.unwrap_or(i64::MAX);

        let _snapshot = self.database.unchecked_transaction()?;
        let mut blocks = self.database.prepare_cached(
            "SELECT id, last_entry FROM blocks INDEXED BY blocks_by_entry
             WHERE (:sandbox IS NULL OR sandbox = :sandbox) AND (:verdict IS NULL OR verdict = :verdict)
               AND (:layers IS NULL OR instr(:layers, layer)) AND latest + :window >= :from AND earliest - :window < :to
               AND first_entry < :before
             ORDER BY last_entry DESC",
        )?;
        let blocks = blocks.query_map(
            named_params! {
                ":sandbox": search.sandbox,
                ":verdict": search.verdict,
                ":layers": search.layers,
                ":window": REPEAT_WINDOW.as_millis() as i64,
                ":from": from,
                ":to": to,
                ":before": before,
            },
            |row| <(i64, i64)>::try_from(row),
        )?;
        let mut filter = self
            .database
            .prepare_cached("SELECT trigrams FROM blocks WHERE id = ?")?;
        let mut select = self.database.prepare(&format!(
            "SELECT {COLUMNS} FROM entries INDEXED BY entries_by_block
             WHERE block = ? AND id < ? AND id > ? AND last_time >= ? AND time < ?{conditions}"
        ))?;

        let (started, mut found) = (Instant::now(), Found::default());
        found.newest =
            self.database
                .query_one("SELECT coalesce(max(id), 0) FROM entries", [], |row| {
                    row.get(0)
                })?;
        for block in blocks {
            let (block, last_entry) = block?;
            // Blocks of different shares interleave, so one may still hold newer entries than the last found.
            let oldest = found.entries.get(most - 1).map_or(0, |entry| entry.id);
            if last_entry < oldest {
                break;
            }
            if last_entry + 1 < before && started.elapsed() > SEARCH_TIME {
                found.entries.retain(|entry| entry.id > last_entry);
                found.next = Some(last_entry + 1);
                return Ok(found);
            }
            if !wanted.is_empty()
                && !filter.query_one([block], |row| {
                    Ok(trigrams::has_all(row.get_ref(0)?.as_blob()?, &wanted))
                })?
            {
                continue;
            }
            let mut values: Vec<&dyn ToSql> = vec![&block, &before, &oldest, &from, &to];
            values.extend(patterns.iter().map(|pattern| pattern as &dyn ToSql));
            for entry in select.query_and_then(&*values, entry)? {
                found.entries.push(entry?);
            }
            found.entries.sort_by_key(|entry| -entry.id);
            found.entries.truncate(most);
        }
        found.next = found.entries.get(most - 1).map(|entry| entry.id);
        Ok(found)
    }
}
