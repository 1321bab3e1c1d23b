//! A capture while its request is under way, and turning it into one that may be stored.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hudsucker::Body;
use hyper::{Method, Request, Response, Version, header::CONTENT_ENCODING};

use super::{Exchange, Fields, Message, redact};
use crate::{
    audit::{Direction, meter::Bound},
    secrets::Scrubber,
};

/// What one sandbox's captures may hold in memory, under way or waiting for the disk.
const ROOM_BYTES: usize = 32 << 20;
/// For a draft itself, and its place in the queue.
const DRAFT_BYTES: usize = 1 << 10;

#[derive(Default)]
pub struct Room(AtomicUsize);

/// A part of a sandbox's room, given back on drop.
struct Held {
    room: Arc<Room>,
    bytes: usize,
}

#[derive(Default)]
struct Side {
    headers: Fields,
    body: Vec<u8>,
    size: u64,
}

pub struct Draft {
    method: Method,
    target: String,
    version: Version,
    status: u16,
    wait: Duration,
    sides: [Side; 2],
    secrets: Arc<Scrubber>,
    body_limit: usize,
    held: Held,
}

impl Held {
    fn grow(&mut self, bytes: usize) -> bool {
        let fit = |used: usize| Some(used + bytes).filter(|total| *total <= ROOM_BYTES);
        let fits = self.room.0.fetch_update(Relaxed, Relaxed, fit).is_ok();
        self.bytes += if fits { bytes } else { 0 };
        fits
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.room.0.fetch_sub(self.bytes, Relaxed);
    }
}

impl Draft {
    /// `None` if the sandbox has no room.
    pub(super) fn new<B>(
        request: &Request<B>,
        secrets: Arc<Scrubber>,
        room: &Arc<Room>,
        body_limit: usize,
    ) -> Option<Box<Self>> {
        let mut held = Held {
            room: room.clone(),
            bytes: 0,
        };
        let target = request
            .uri()
            .path_and_query()
            .map_or("/", |target| target.as_str());
        held.grow(DRAFT_BYTES + Fields::bytes_for(request.headers()) + target.len())
            .then(|| {
                Box::new(Self {
                    method: request.method().clone(),
                    target: target.into(),
                    version: request.version(),
                    status: 0,
                    wait: Duration::ZERO,
                    sides: [
                        Side {
                            headers: request.headers().into(),
                            ..Side::default()
                        },
                        Side::default(),
                    ],
                    secrets,
                    body_limit,
                    held,
                })
            })
    }

    pub fn answer<B>(&mut self, response: &Response<B>, wait: Duration) {
        (self.status, self.wait) = (response.status().as_u16(), wait);
        if self.held.grow(Fields::bytes_for(response.headers())) {
            self.sides[Direction::Received as usize].headers = response.headers().into();
        }
    }

    pub fn append(&mut self, direction: Direction, piece: &[u8]) {
        let side = &mut self.sides[direction as usize];
        let kept = piece.len().min(self.body_limit - side.body.len());
        // Once a piece is missing, no later one is kept.
        if side.size == side.body.len() as u64 && self.held.grow(kept) {
            side.body.extend_from_slice(&piece[..kept]);
        }
        side.size += piece.len() as u64;
    }

    pub(super) fn finish(self, entry: &Bound, duration: Duration) -> Exchange {
        let heads = self.sides.each_ref().map(|side| &side.headers);
        let target = &self.target;
        let query = target.split_once('?').map_or("", |(_, query)| query);
        let secrets = &redact::widened(&self.secrets, query, heads);
        let [request, response] = self.sides.map(|side| {
            let whole = side.size == side.body.len() as u64;
            let (body, complete) = decode(&side.headers, side.body, self.body_limit);
            Message {
                headers: redact::headers(&side.headers, secrets),
                size: side.size,
                cut: !whole || !complete,
                body: redact::bytes(body, secrets),
            }
        });
        let host = if entry.host.contains(':') {
            format!("[{}]", entry.host)
        } else {
            entry.host.to_string()
        };
        Exchange {
            method: self.method.to_string(),
            url: redact::url(&format!("{}://{host}{target}", entry.protocol), secrets),
            version: format!("{:?}", self.version),
            status: self.status,
            wait: self.wait.as_micros() as f64 / 1000.0,
            duration: duration.as_micros() as f64 / 1000.0,
            request,
            response,
        }
    }
}

/// As much of the body as can be read, and whether that is all. What cannot be read cannot be
/// redacted, so it is not kept.
fn decode(headers: &Fields, raw: Vec<u8>, limit: usize) -> (Vec<u8>, bool) {
    const MOST_ENCODINGS: usize = 2;
    let encodings = || {
        headers
            .iter()
            .filter_map(|(name, value)| (name == "content-encoding").then_some(value))
    };
    if raw.is_empty() || encodings().next().is_none() {
        return (raw, true);
    }
    // Each costs a decoder's memory.
    if encodings().flat_map(|value| value.split(',')).count() > MOST_ENCODINGS {
        return (Vec::new(), false);
    }
    let encoded = encodings()
        .fold(Response::builder(), |head, value| {
            head.header(CONTENT_ENCODING, value)
        })
        .body(Body::from(Full::new(Bytes::from(raw))));
    let Ok(Ok(mut body)) = encoded.map(hudsucker::decode_response) else {
        return (Vec::new(), false);
    };
    let mut plain = Vec::new();
    // The input is in memory, so nothing ever has to wait.
    while let Some(frame) = body.frame().now_or_never() {
        match frame.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default())) {
            None => return (plain, true),
            Some(Ok(data)) if plain.len() < limit => plain.extend_from_slice(&data),
            Some(_) => break,
        }
    }
    plain.truncate(limit);
    (plain, false)
}
