//! The bytes and time of one request or tunnel, and its capture if it has one.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use hyper::{Request, Response};
use jiff::Timestamp;

use super::{
    Recorder, Verdict,
    capture::Draft,
    recorder::{Repeats, Ticket, Usage},
};
use crate::secrets::Scrubber;

/// A long transfer reports this often, so that it can be seen while it lasts.
const REPORT_TIME: Duration = Duration::from_secs(1);
const REPORT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Direction {
    Sent,
    Received,
}

/// Reports what is left when it is dropped.
pub struct Meter {
    recorder: Arc<Recorder>,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    unreported: [u64; 2],
    reported_at: Instant,
    entry: Option<Bound>,
    capture: Option<Box<Draft>>,
}

/// The entry that the traffic belongs to.
pub(super) struct Bound {
    pub ticket: Ticket,
    pub time: Timestamp,
    pub verdict: Verdict,
    pub protocol: &'static str,
    pub host: Arc<str>,
}

impl Meter {
    pub(super) fn new(recorder: Arc<Recorder>) -> Self {
        let started = Instant::now();
        let state = State {
            unreported: [0; 2],
            reported_at: started,
            entry: None,
            capture: None,
        };
        Self {
            recorder,
            started,
            state: Mutex::new(state),
        }
    }

    pub fn count(&self, direction: Direction, bytes: usize) {
        self.add(&mut self.state(), direction, bytes);
    }

    /// Counts a piece of a body, and captures it if the request is captured.
    pub fn pass(&self, direction: Direction, piece: &[u8]) {
        let mut state = self.state();
        if let Some(capture) = &mut state.capture {
            capture.append(direction, piece);
        }
        self.add(&mut state, direction, piece.len());
    }

    /// Captures a WebSocket's message as a line of the body. Its frames are counted apart.
    pub fn capture_message(&self, direction: Direction, message: &[u8]) {
        if let Some(capture) = &mut self.state().capture {
            capture.append(direction, message);
            capture.append(direction, b"\n");
        }
    }

    /// `secrets` are hidden wherever they occur, besides whatever looks like a credential.
    pub fn capture_request<B>(&self, request: &Request<B>, secrets: Arc<Scrubber>) {
        let Recorder {
            audit,
            capture_room,
            ..
        } = &*self.recorder;
        self.state().capture = audit.captures.draft(request, secrets, capture_room);
    }

    pub fn capture_response<B>(&self, response: &Response<B>) {
        if let Some(capture) = &mut self.state().capture {
            capture.answer(response, self.started.elapsed());
        }
    }

    /// Returns whether there is a capture.
    pub(super) fn bind(
        &self,
        Repeats {
            ticket,
            decision,
            first,
            ..
        }: &Repeats,
    ) -> bool {
        let mut state = self.state();
        state.entry = Some(Bound {
            ticket: *ticket,
            time: *first,
            verdict: decision.verdict,
            protocol: decision.protocol,
            host: decision.host.clone(),
        });
        state.capture.is_some()
    }

    /// All that was sent, for as long as the entry has not been stored.
    pub(super) fn sent(&self) -> u64 {
        self.state().unreported[Direction::Sent as usize]
    }

    fn add(&self, state: &mut State, direction: Direction, bytes: usize) {
        state.unreported[direction as usize] += bytes as u64;
        if state.entry.is_some()
            && (state.unreported[direction as usize] >= REPORT_BYTES
                || state.reported_at.elapsed() >= REPORT_TIME)
        {
            self.report(state);
        }
    }

    fn report(&self, state: &mut State) {
        state.reported_at = Instant::now();
        let [sent, received] = std::mem::take(&mut state.unreported);
        // Nothing of a blocked request has left.
        if let Some(entry) = state
            .entry
            .as_ref()
            .filter(|entry| entry.verdict == Verdict::Allowed)
        {
            let milliseconds = (state.reported_at - self.started).as_millis() as u64;
            self.recorder.report(
                entry.ticket,
                Usage {
                    host: entry.host.clone(),
                    sent,
                    received,
                    milliseconds,
                },
            );
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut state = self.state();
        self.report(&mut state);
        if let (Some(draft), Some(entry)) = (state.capture.take(), state.entry.take()) {
            let Recorder { audit, sandbox, .. } = &*self.recorder;
            audit
                .captures
                .submit(draft, sandbox.clone(), entry, self.started.elapsed());
        }
    }
}
