//! What the eBPF programs report: their refusals, and the process behind each source port.

use std::{
    net::Ipv6Addr,
    num::NonZeroUsize,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use corral_common::Event;
use lru::LruCache;
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use super::{
    names::Names,
    packets::{protocol_name, refusal},
};
use crate::{
    audit::{Decision, Layer, Process, Program, Recorder},
    control::netd::EventPipe,
    policy::Refusal,
    secrets::redact,
    sys::process,
};

/// An event takes a longer way than its packet. None comes for a forged packet, or in a flood.
const EVENT_TIME: Duration = Duration::from_millis(250);
const FRESH_TIME: Duration = Duration::from_secs(1);
const PORTS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const PROGRAMS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const WAITING: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Tcp(u16),
    Udp(u16),
}

#[derive(Clone)]
pub struct Processes(Arc<Ports>);

struct Ports {
    holders: Mutex<LruCache<Source, (Process, Instant)>>,
    changed: Notify,
    waiting: Arc<Semaphore>,
    /// No event will come.
    blind: AtomicBool,
}

impl Default for Processes {
    fn default() -> Self {
        let waiting = Arc::new(Semaphore::new(WAITING as usize));
        Self(Arc::new(Ports {
            holders: Mutex::new(LruCache::sparse(PORTS)),
            changed: Notify::new(),
            waiting,
            blind: AtomicBool::new(false),
        }))
    }
}

impl Processes {
    /// For a kernel without eBPF, so that nothing waits for an event.
    pub fn set_blind(&self, blind: bool) {
        self.0.blind.store(blind, Relaxed);
    }

    /// Waits a moment for the event, if need be.
    pub async fn behind(&self, source: Source) -> Process {
        let arrival = async {
            loop {
                let changed = self.0.changed.notified();
                match self.known(source, FRESH_TIME) {
                    Some(process) => return process,
                    None => changed.await,
                }
            }
        };
        match timeout(EVENT_TIME, arrival).await {
            Ok(process) => process,
            // A UDP socket that connected long ago.
            Err(_) => self.known(source, Duration::MAX).unwrap_or_default(),
        }
    }

    /// Logs a decision with its process, and keeps nobody waiting for that.
    pub fn record(&self, recorder: &Arc<Recorder>, source: Source, decision: Decision) {
        match (
            self.known(source, FRESH_TIME),
            self.0.waiting.clone().try_acquire_owned(),
        ) {
            (None, Ok(permit)) => {
                let (processes, mut pending) =
                    (self.clone(), recorder.begin(decision, Process::default()));
                tokio::spawn(async move {
                    pending.process = processes.behind(source).await;
                    drop((pending, permit));
                });
            }
            (process, _) => recorder.record(decision, &process.unwrap_or_default()),
        }
    }

    /// Returns once every decision given to `record` so far is logged.
    pub async fn settled(&self) {
        let _ = self.0.waiting.acquire_many(WAITING).await;
    }

    fn known(&self, source: Source, newer_than: Duration) -> Option<Process> {
        if self.0.blind.load(Relaxed) {
            return Some(Process::default());
        }
        let mut holders = self.0.holders.lock().expect("no holder panics");
        match source {
            Source::Tcp(_) => holders.pop(&source).map(|holder| holder.0),
            Source::Udp(_) => holders
                .get(&source)
                .filter(|holder| holder.1.elapsed() < newer_than)
                .map(|holder| holder.0.clone()),
        }
    }
}

pub async fn read(mut events: Events, mut pipe: EventPipe) {
    while let Some(event) = pipe.next().await {
        events.take(&event, || {
            process::describe(event.pid, event.thread, &event.thread_name)
        });
    }
}

/// Where one link's events go.
pub struct Events {
    recorder: Arc<Recorder>,
    names: Names,
    processes: Processes,
    programs: LruCache<(u32, [u8; 16]), (Arc<Program>, Instant)>,
}

impl Events {
    pub fn new(recorder: Arc<Recorder>, names: Names, processes: Processes) -> Self {
        Self {
            recorder,
            names,
            processes,
            programs: LruCache::sparse(PROGRAMS),
        }
    }

    /// `describe` gives the name and command line of the event's process.
    pub fn take(&mut self, event: &Event, describe: impl FnOnce() -> Option<(String, String)>) {
        let Self {
            recorder,
            names,
            processes,
            programs,
        } = self;
        if event.kind == Event::LOST {
            recorder.record_lost(
                Layer::Ebpf,
                "refusals came faster than they could be reported",
                event.lost,
            );
            return;
        }
        let (key, now) = ((event.pid, event.thread_name), Instant::now());
        let known = programs
            .get(&key)
            .filter(|known| now - known.1 < FRESH_TIME && !known.0.command.is_empty())
            .map(|known| known.0.clone());
        let program = known.unwrap_or_else(|| {
            let program = Arc::new(program(event, describe()));
            programs.put(key, (program.clone(), now));
            program
        });
        let process = Process {
            pid: Some(event.pid),
            program,
        };
        let protocol = protocol_name(event.protocol);
        let socket =
            |reason| Decision::blocked(Layer::Ebpf, protocol, "".into(), 0, Refusal::new(reason));
        let decision = match event.kind {
            Event::PASSED => {
                let source = if protocol == "tcp" {
                    Source::Tcp(event.source_port)
                } else {
                    Source::Udp(event.source_port)
                };
                processes
                    .0
                    .holders
                    .lock()
                    .expect("no holder panics")
                    .put(source, (process, now));
                processes.0.changed.notify_waiters();
                return;
            }
            Event::DESTINATION_REFUSED => {
                let host = names.host_at(Ipv6Addr::from(event.address).into());
                Decision::blocked(
                    Layer::Ebpf,
                    protocol,
                    host.to_string().into(),
                    event.port,
                    refusal(protocol, &host, event.port),
                )
            }
            Event::RAW_SOCKET_REFUSED => socket("raw sockets are never allowed"),
            _ => socket("only TCP and UDP sockets are allowed"),
        };
        recorder.record(decision, &process);
    }
}

/// The kernel gives only the thread's name. The rest was read while the process still ran.
fn program(event: &Event, described: Option<(String, String)>) -> Program {
    match described {
        Some((name, arguments)) => Program {
            name,
            command: redact::command_line(&arguments),
        },
        None => Program {
            name: process::text(&event.thread_name),
            command: String::new(),
        },
    }
}
