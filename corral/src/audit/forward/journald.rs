//! journald's native protocol: a datagram for each entry.

use std::{
    os::unix::net::UnixDatagram,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Destination, fields, message};
use crate::audit::Entry;

const SOCKET: &str = "/run/systemd/journal/socket";
/// By default journald discards what a unit logs beyond 10,000 messages in 30 seconds.
const TIME_EACH: Duration = Duration::from_millis(5);
const BURST_TIME: Duration = Duration::from_secs(10);
const WARNING: &str = "4";
const INFO: &str = "6";

#[derive(Default)]
pub struct Journal {
    /// When all that was sent would have been, at a steady pace.
    paid_until: Option<Instant>,
}

impl Destination for Journal {
    fn send(&mut self, entries: &[Entry]) -> Result<u64> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(10)))?;
        for entry in entries {
            socket
                .send_to(&datagram(entry), SOCKET)
                .with_context(|| format!("cannot write to {SOCKET}"))?;
            self.paid_until = (self.paid_until.max(Some(Instant::now()))).map(|t| t + TIME_EACH);
        }
        Ok(0)
    }

    fn rest(&self) -> Duration {
        let owed = self.paid_until.map(|time| time - Instant::now());
        owed.unwrap_or_default().saturating_sub(BURST_TIME)
    }
}

fn datagram(entry: &Entry) -> Vec<u8> {
    let mut datagram = Vec::new();
    // The form with a length, in which no value can begin another field.
    let mut add = |name: &str, value: &str| {
        let length = (value.len() as u64).to_le_bytes();
        datagram.extend([name.as_bytes(), b"\n", &length, value.as_bytes(), b"\n"].concat());
    };
    add("MESSAGE", &message(entry));
    add("SYSLOG_IDENTIFIER", "corral");
    let is_blocked = entry.verdict == "blocked";
    add("PRIORITY", if is_blocked { WARNING } else { INFO });
    for (name, value) in fields(entry) {
        let name = format!("CORRAL_{}", name.to_uppercase());
        match value {
            Value::String(text) => add(&name, &text),
            other => add(&name, &other.to_string()),
        }
    }
    datagram
}
