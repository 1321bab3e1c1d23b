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
use hyper::{HeaderMap, Method, Request, Response, Uri, Version, header::CONTENT_ENCODING};

use super::{Exchange, Message, redact};
use crate::{
    audit::{Direction, meter::Bound},
    secrets::Scrubber,
};

/// What one sandbox's captures may hold in memory, under way or waiting for the disk.
const ROOM_BYTES: usize = 32 << 20;
/// A head keeps the buffer that it was read into.
const HEAD_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Room(AtomicUsize);

/// A part of a sandbox's room, given back on drop.
struct Held {
    room: Arc<Room>,
    bytes: usize,
}

#[derive(Default)]
struct Side {
    headers: HeaderMap,
    body: Vec<u8>,
    size: u64,
}

pub struct Draft {
    method: Method,
    uri: Uri,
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
            .map_or(0, |target| target.as_str().len());
        held.grow(HEAD_BYTES + size(request.headers()) + target)
            .then(|| {
                Box::new(Self {
                    method: request.method().clone(),
                    uri: request.uri().clone(),
                    version: request.version(),
                    status: 0,
                    wait: Duration::ZERO,
                    sides: [
                        Side {
                            headers: request.headers().clone(),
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
        if self.held.grow(size(response.headers())) {
            self.sides[Direction::Received as usize].headers = response.headers().clone();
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
        let secrets = &redact::widened(&self.secrets, self.uri.query().unwrap_or_default(), heads);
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
        let target = self
            .uri
            .path_and_query()
            .map_or("/", |target| target.as_str());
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

fn size(headers: &HeaderMap) -> usize {
    headers.values().map(|value| value.len()).sum()
}

/// As much of the body as can be read, and whether that is all. What cannot be read cannot be
/// redacted, so it is not kept.
fn decode(headers: &HeaderMap, raw: Vec<u8>, limit: usize) -> (Vec<u8>, bool) {
    const MOST_ENCODINGS: usize = 2;
    let encodings = || headers.get_all(CONTENT_ENCODING).iter();
    if raw.is_empty() || encodings().next().is_none() {
        return (raw, true);
    }
    // Each costs a decoder's memory.
    if encodings()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .count()
        > MOST_ENCODINGS
    {
        return (Vec::new(), false);
    }
    let mut encoded = Response::new(Body::from(Full::new(Bytes::from(raw))));
    encoded
        .headers_mut()
        .extend(encodings().map(|value| (CONTENT_ENCODING, value.clone())));
    let Ok(mut body) = hudsucker::decode_response(encoded) else {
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
