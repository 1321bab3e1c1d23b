//! Desktop notifications, over the session's D-Bus. Where there is no desktop, nothing happens.
//!
//! Runs as the user. A sandbox may have chosen the text, so it is cut, and never read as markup.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        LazyLock,
        mpsc::{self, SyncSender},
    },
    time::{Duration, Instant},
};

use zbus::{blocking::connection, zvariant::Value};

use crate::text::is_active;

const WAITING: usize = 16;
const MAX_LINE: usize = 200;
const REPLY_TIME: Duration = Duration::from_secs(2);
const SERVICE: &str = "org.freedesktop.Notifications";

/// Shows a notification, without waiting. One that is still queued when the process ends is lost.
pub fn send(summary: &str, lines: &[&str]) {
    static QUEUE: LazyLock<SyncSender<(String, String)>> = LazyLock::new(|| {
        let (queue, inbox) = mpsc::sync_channel::<(String, String)>(WAITING);
        std::thread::spawn(move || {
            for (summary, body) in inbox {
                if let Err(error) = deliver(&summary, &body) {
                    tracing::debug!("cannot show a notification: {error}");
                }
            }
        });
        queue
    });
    let body = lines
        .iter()
        .map(|line| plain(line))
        .collect::<Vec<_>>()
        .join("\n");
    let body = body
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    // A desktop that takes none needs no more.
    let _ = QUEUE.try_send((plain(summary), body));
}

fn plain(line: &str) -> String {
    let cut: String = line.chars().take(MAX_LINE).collect();
    // Some desktops expand escapes that begin with a backslash.
    cut.replace(|letter| letter == '\\' || is_active(letter), "\u{fffd}")
}

fn deliver(summary: &str, body: &str) -> zbus::Result<()> {
    // Anew each time, since the proxy outlives logins.
    let bus = connection::Builder::session()?
        .method_timeout(REPLY_TIME)
        .build()?;
    let (replaces, actions, hints, default_time) = (
        0u32,
        Vec::<&str>::new(),
        HashMap::<&str, Value>::new(),
        -1i32,
    );
    let arguments = (
        "corral",
        replaces,
        "security-high",
        summary,
        body,
        actions,
        hints,
        default_time,
    );
    bus.call_method(
        Some(SERVICE),
        "/org/freedesktop/Notifications",
        Some(SERVICE),
        "Notify",
        &arguments,
    )
    .map(drop)
}

/// Lets through at most so many notifications in a period, and in it only one on each topic.
pub struct Limit {
    most: usize,
    period: Duration,
    recent: VecDeque<(Instant, String)>,
}

impl Limit {
    pub fn new(most: usize, period: Duration) -> Self {
        Self {
            most,
            period,
            recent: VecDeque::new(),
        }
    }

    pub fn admits(&mut self, topic: &str) -> bool {
        self.recent.retain(|(time, _)| time.elapsed() < self.period);
        let admitted =
            self.recent.len() < self.most && self.recent.iter().all(|(_, own)| own != topic);
        if admitted {
            self.recent.push_back((Instant::now(), topic.into()));
        }
        admitted
    }
}
