//! `corral log`.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use clap::Args;
use jiff::{Timestamp, tz::TimeZone};

use super::output::{self, BAD, DIM, GOOD, Out, text};
use crate::{
    audit::{
        Entry,
        query::{Filter, Reader},
    },
    control::proxy::{Client, Reply, Request},
    sandbox::Place,
    settings::paths::Paths,
};

const POLL_TIME: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Log {
    /// Only what was blocked
    #[arg(long)]
    blocked: bool,
    /// Go on printing as things happen
    #[arg(short, long)]
    follow: bool,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    /// Every sandbox, not only this folder's
    #[arg(long)]
    all: bool,
}

/// The log with all that has happened so far, and how many decisions of each sandbox it lacks.
pub async fn open(paths: &Paths) -> Result<Option<(Reader, Vec<(String, u64)>)>> {
    let flushed = match Client::connect(&paths.proxy())? {
        Some(proxy) => proxy.ask(&Request::Flush).await.ok(),
        None => None,
    };
    let Some(reader) = Reader::open(&paths.audit())? else {
        return Ok(None);
    };
    let unsaved = match flushed {
        Some(Reply::Flushed(unsaved)) => unsaved.into_iter().collect(),
        _ => reader.unsaved()?,
    };
    Ok(Some((reader, unsaved)))
}

impl Log {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        let mut filter = Filter {
            sandbox: (!self.all).then(|| place.sandbox.to_string()),
            blocked_only: self.blocked,
            ..Filter::default()
        };
        let (reader, unsaved) = loop {
            match open(&place.paths).await? {
                Some(opened) => break opened,
                None if self.follow => tokio::time::sleep(POLL_TIME).await,
                None => {
                    output::notice("nothing has been logged yet");
                    return Ok(());
                }
            }
        };
        let own = |sandbox: &String| filter.sandbox.as_ref().is_none_or(|own| own == sandbox);
        if let lost @ 1.. = unsaved
            .iter()
            .filter(|(sandbox, _)| own(sandbox))
            .map(|(_, count)| count)
            .sum::<u64>()
        {
            output::notice(&format!(
                "{lost} decisions were lost: the disk is full, or the proxy ended before it stored them"
            ));
        }
        if let trimmed @ 1.. = reader.trimmed(&filter)? {
            output::notice(&format!(
                "{trimmed} older decisions were dropped to keep the log within log_megabytes"
            ));
        }

        let (mut out, zone) = (Out::new(), TimeZone::system());
        // How often each entry that can still take repeats has been shown.
        let mut shown = HashMap::new();
        loop {
            let settled = if self.follow {
                reader.settled_id(Timestamp::now() - POLL_TIME * 20)?
            } else {
                i64::MAX
            };
            reader.each(&filter, |mut entry| {
                let before = if entry.id > settled {
                    shown.insert(entry.id, entry.count)
                } else {
                    shown.remove(&entry.id)
                };
                if let Some(before) = before {
                    (entry.time, entry.count) = (entry.last_time, entry.count - before);
                }
                match entry.count {
                    0 => Ok(()),
                    _ if self.json => out.json(&entry),
                    _ => out.line(self.describe(&entry, &zone)),
                }
            })?;
            out.flush()?;
            if !self.follow {
                return Ok(());
            }
            filter.after_id = settled;
            tokio::time::sleep(POLL_TIME).await;
        }
    }

    fn describe(&self, entry: &Entry, zone: &TimeZone) -> String {
        let Entry {
            verdict,
            layer,
            protocol,
            count,
            ..
        } = entry;
        let time = entry.time.to_zoned_datetime(zone.clone()).strftime("%F %T");
        let colour = if verdict == "blocked" { BAD } else { GOOD };
        let what = match (&entry.method, &entry.path) {
            (Some(method), Some(path)) => {
                format!("{method} {protocol}://{}{path}", bracketed(&entry.host))
            }
            _ if layer == "dns" => format!("look-up {}", entry.host),
            _ => destination(entry),
        };
        let status = entry
            .status
            .map(|status| format!(" {status}"))
            .unwrap_or_default();
        let repeats = if *count > 1 {
            format!(" ×{count}")
        } else {
            String::new()
        };
        let sandbox = if self.all {
            format!("{} ", entry.sandbox)
        } else {
            String::new()
        };
        let process = if entry.process.is_empty() {
            "-".into()
        } else {
            text(&entry.process)
        };
        let credential = entry
            .credential
            .as_ref()
            .map(|name| format!(", with {name}"))
            .unwrap_or_default();
        let remedy = entry
            .remedy
            .as_ref()
            .map(|remedy| format!(" → {remedy}"))
            .unwrap_or_default();
        let why = format!("{}{credential}{remedy}", entry.reason);
        format!(
            "{DIM}{time}{DIM:#} {sandbox}{colour}{verdict}{colour:#} {layer:8} {process:10} {}{status}{repeats}  {DIM}{}{DIM:#}",
            text(&what),
            text(&why)
        )
    }
}

fn bracketed(host: &str) -> String {
    if host.contains(':') {
        format!("[{host}]")
    } else {
        host.into()
    }
}

pub fn destination(entry: &Entry) -> String {
    match (entry.host.as_str(), entry.port) {
        ("", _) => entry.protocol.clone(),
        (host, 0) => format!("{} {host}", entry.protocol),
        (host, port) => format!("{} {}:{port}", entry.protocol, bracketed(host)),
    }
}
