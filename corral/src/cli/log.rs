//! `corral log`.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use clap::Args;
use jiff::{
    Span, Timestamp, ZonedDateTime,
    civil::{DateTime, Time},
    tz::TimeZone,
};

use super::output::{self, BAD, DIM, GOOD, Out, text};
use crate::{
    audit::{
        Entry, forward,
        query::{Filter, Reader},
        totals::Sums,
    },
    control::proxy::{Client, Reply, Request},
    policy::Hosts,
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
    /// A line for each host instead, with its counts and bytes
    #[arg(long, conflicts_with = "follow")]
    summary: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Args)]
pub struct Scope {
    /// Every sandbox, not only this folder's
    #[arg(long)]
    all: bool,
    /// Only since then: 10m, 2h or 3d ago, or 14:30, 2030-01-31 or '2030-01-31 14:30'
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only this host and the names under it
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
}

impl Scope {
    pub fn filter(&self, place: &Place) -> Filter {
        Filter {
            sandbox: (!self.all).then(|| place.sandbox.to_string()),
            since: self.since,
            host: self.host.clone(),
            ..Filter::default()
        }
    }
}

pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), ZonedDateTime::now());
    let local = || {
        text.parse::<DateTime>().or_else(|_| {
            text.parse::<Time>()
                .map(|time| now.date().to_datetime(time))
        })
    };
    // Otherwise 14:30:00 would be read as a length of time.
    let span = text.parse::<Span>().ok().filter(|_| !text.contains(':'));
    let time = match span {
        Some(span) => now.checked_sub(span.abs()).map(|time| time.timestamp()),
        None => text
            .parse()
            .or_else(|_| TimeZone::system().to_timestamp(local()?)),
    };
    time.map_err(|_| {
        "write a length of time such as 2h, or a time such as 14:30 or 2030-01-31".into()
    })
}

fn parse_host(text: &str) -> Result<String, String> {
    match Hosts::of_site(text)? {
        Hosts::Below(top) => Ok(top.to_string()),
        hosts => hosts
            .single()
            .map(|host| host.to_string())
            .ok_or("give one address, not a range".into()),
    }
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
            blocked_only: self.blocked,
            ..self.scope.filter(&place)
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
        for trouble in forward::troubles(&place.paths.audit()) {
            output::notice(&trouble);
        }

        if self.summary {
            return self.summarise(&reader, &filter);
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
                    shown.insert(entry.id, (entry.count, entry.sent, entry.received))
                } else {
                    shown.remove(&entry.id)
                };
                if let Some((count, sent, received)) = before {
                    (entry.time, entry.count) = (entry.last_time, entry.count - count);
                    (entry.sent, entry.received) = (entry.sent - sent, entry.received - received);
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

    /// Look-ups count only for a host that was never dialled.
    fn summarise(&self, reader: &Reader, filter: &Filter) -> Result<()> {
        let mut hosts = HashMap::<String, [Sums; 2]>::new();
        reader.each(filter, |entry| {
            let sums = &mut hosts.entry(entry.host).or_default()[usize::from(entry.layer == "dns")];
            sums.add(
                entry.verdict == "allowed",
                entry.count,
                entry.sent,
                entry.received,
            );
            Ok(())
        })?;
        hosts.remove("");
        let chosen = |(host, [dialled, looked_up]): (String, [Sums; 2])| {
            (
                host,
                if dialled.allowed + dialled.blocked > 0 {
                    dialled
                } else {
                    looked_up
                },
            )
        };
        let mut hosts: Vec<_> = hosts.into_iter().map(chosen).collect();
        hosts.sort_by(|(a, own), (b, other)| {
            (other.sent, other.blocked, a).cmp(&(own.sent, own.blocked, b))
        });
        let (mut out, mut rows) = (Out::new(), Vec::new());
        for (
            host,
            Sums {
                allowed,
                blocked,
                sent,
                received,
            },
        ) in hosts
        {
            if self.json {
                out.json(&serde_json::json!({
                    "host": host, "allowed": allowed, "blocked": blocked, "sent": sent, "received": received
                }))?;
            } else {
                rows.push([
                    host,
                    allowed.to_string(),
                    blocked.to_string(),
                    size(sent),
                    size(received),
                ]);
            }
        }
        if !self.json {
            out.table(["HOST", "ALLOWED", "BLOCKED", "SENT", "RECEIVED"], &rows)?;
        }
        out.flush()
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
        let sandbox = if self.scope.all {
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
        let bytes = match entry.sent + entry.received {
            0 => String::new(),
            _ => format!(
                ", sent {}, received {}",
                size(entry.sent),
                size(entry.received)
            ),
        };
        let why = format!("{}{credential}{bytes}{remedy}", entry.reason);
        format!(
            "{DIM}{time}{DIM:#} {sandbox}{colour}{verdict}{colour:#} {layer:8} {process:10} {}{status}{repeats}  {DIM}{}{DIM:#}",
            text(&what),
            text(&why)
        )
    }
}

fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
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
