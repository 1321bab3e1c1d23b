//! Running sums by period, so that a chart costs the same however long the log is.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};

use super::{
    Layer, Verdict,
    query::Reader,
    recorder::{Repeats, Usage},
};

/// Seconds in a period, and how many periods are kept.
const STEPS: [(i64, i64); 4] = [(5, 60), (60, 60), (900, 96), (21_600, 120)];
/// For one sandbox, verdict and period.
const MOST_NAMES: i64 = 200;
const ROW_BYTES: i64 = 160;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Sums {
    pub allowed: u64,
    pub blocked: u64,
    pub sent: u64,
    pub received: u64,
}

/// Kind, sandbox, verdict and shortest period.
type Period<'a> = (&'static str, &'a str, Verdict, i64);

fn period_of(time: Timestamp) -> i64 {
    time.as_second() / STEPS[0].0 * STEPS[0].0
}

/// What one batch adds: for each name a count, and bytes sent and received.
#[derive(Default)]
pub(super) struct Additions<'a>(HashMap<Period<'a>, HashMap<&'a str, [u64; 3]>>);

impl<'a> Additions<'a> {
    pub fn add_decisions(&mut self, sandbox: &'a str, repeats: &'a Repeats) {
        let decision = &repeats.decision;
        let period = period_of(repeats.last);
        let mut count = |kind, name| {
            let names = self
                .0
                .entry((kind, sandbox, decision.verdict, period))
                .or_default();
            names.entry(name).or_default()[0] += repeats.count;
        };
        if decision.is_loss() {
            count("lost", decision.layer.as_str());
        } else if !matches!(decision.layer, Layer::Dns | Layer::Audit) {
            count("host", &decision.host);
            decision
                .rule()
                .into_iter()
                .for_each(|rule| count("rule", rule));
        }
    }

    pub fn add_usage(&mut self, sandbox: &'a str, used: &'a Usage) {
        let period = (
            "host",
            sandbox,
            Verdict::Allowed,
            period_of(Timestamp::now()),
        );
        let sums = self
            .0
            .entry(period)
            .or_default()
            .entry(&used.host)
            .or_default();
        sums[1] += used.sent;
        sums[2] += used.received;
    }

    pub fn store(self, database: &Connection) -> Result<()> {
        let mut update = database.prepare_cached(
            "UPDATE totals SET count = count + ?7, sent = sent + ?8, received = received + ?9
             WHERE (step, kind, start, sandbox, verdict, name) = (?1, ?2, ?3, ?4, ?5, ?6)",
        )?;
        let mut upsert = database.prepare_cached(
            "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT DO UPDATE SET count = count + ?7, sent = sent + ?8, received = received + ?9",
        )?;
        let mut size = database.prepare_cached(
            "SELECT count(*) FROM totals WHERE (step, kind, start, sandbox, verdict) = (?, ?, ?, ?, ?)",
        )?;
        let mut expire = database
            .prepare_cached("DELETE FROM totals WHERE step = ? AND kind = ? AND start < ?")?;
        for ((kind, sandbox, verdict, period), names) in self.0 {
            for (step, kept) in STEPS {
                let (start, verdict) = (period / step * step, verdict.as_str());
                let mut room = None;
                for (name, sums) in &names {
                    let [count, sent, received] = sums.map(|sum| sum as i64);
                    if update.execute((
                        step, kind, start, sandbox, verdict, name, count, sent, received,
                    ))? == 1
                    {
                        continue;
                    }
                    let left = match room {
                        Some(left) => left,
                        None => {
                            expire.execute((step, kind, start - step * kept))?;
                            MOST_NAMES
                                - size.query_one((step, kind, start, sandbox, verdict), |row| {
                                    row.get::<_, i64>(0)
                                })?
                        }
                    };
                    room = Some(left - 1);
                    let name = if left > 0 { name } else { "" };
                    upsert.execute((
                        step, kind, start, sandbox, verdict, name, count, sent, received,
                    ))?;
                }
            }
        }
        Ok(())
    }
}

/// Drops the oldest sums, if they take more than about `bytes`.
pub(super) fn shrink(database: &Connection, bytes: i64) -> Result<()> {
    let rows: i64 = database
        .prepare_cached("SELECT count(*) FROM totals")?
        .query_one([], |row| row.get(0))?;
    if rows * ROW_BYTES > bytes {
        database.execute(
            "DELETE FROM totals WHERE (step, kind, start, sandbox, verdict, name) IN
               (SELECT step, kind, start, sandbox, verdict, name FROM totals ORDER BY start + step, sent, count LIMIT ?)",
            [rows - bytes / ROW_BYTES * 3 / 4],
        )?;
    }
    Ok(())
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Range {
    Minutes,
    #[default]
    Hour,
    Day,
    Week,
    Month,
}

impl Range {
    /// The first period's start, the seconds in each, and their number.
    pub fn periods(self, now: Timestamp) -> (i64, i64, i64) {
        let (step, number) = match self {
            Self::Minutes => STEPS[0],
            Self::Hour => STEPS[1],
            Self::Day => STEPS[2],
            Self::Week => (STEPS[3].0, 28),
            Self::Month => STEPS[3],
        };
        ((now.as_second() / step - number + 1) * step, step, number)
    }
}

/// Connections and requests in a range of time. Look-ups are not counted.
#[derive(Default)]
pub struct Totals {
    pub start: i64,
    pub step: i64,
    pub periods: Vec<Sums>,
    pub hosts: HashMap<String, Sums>,
    /// Hits by the rule's label, such as `@npm (default)`.
    pub rules: HashMap<String, u64>,
    /// Decisions of which only the number is known, by layer.
    pub lost: BTreeMap<String, u64>,
}

impl Reader {
    /// With no sandbox, of all.
    pub fn totals(&self, sandbox: Option<&str>, range: Range) -> anyhow::Result<Totals> {
        let (start, step, number) = range.periods(Timestamp::now());
        let mut totals = Totals {
            start,
            step,
            periods: vec![Sums::default(); number as usize],
            ..Totals::default()
        };
        let mut select = self.database.prepare_cached(
            "SELECT kind, name, start, verdict = 'allowed', count, sent, received FROM totals
             WHERE step = ?1 AND kind IN ('host', 'rule', 'lost') AND start >= ?2 AND (?3 IS NULL OR sandbox = ?3)",
        )?;
        for row in select.query_map(params![step, start, sandbox], |row| row.try_into())? {
            let (kind, name, time, allowed, count, sent, received): (
                String,
                String,
                i64,
                bool,
                i64,
                i64,
                i64,
            ) = row?;
            match kind.as_str() {
                "rule" => *totals.rules.entry(name).or_default() += count as u64,
                "lost" => *totals.lost.entry(name).or_default() += count as u64,
                _ => {
                    let period = totals.periods.get_mut(((time - start) / step) as usize);
                    for sums in period
                        .into_iter()
                        .chain([totals.hosts.entry(name).or_default()])
                    {
                        sums.add(allowed, count as u64, sent as u64, received as u64);
                    }
                }
            }
        }
        Ok(totals)
    }
}

impl Sums {
    pub fn add(&mut self, allowed: bool, count: u64, sent: u64, received: u64) {
        *(if allowed {
            &mut self.allowed
        } else {
            &mut self.blocked
        }) += count;
        self.sent += sent;
        self.received += received;
    }
}
