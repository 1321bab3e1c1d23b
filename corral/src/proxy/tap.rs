//! Counting, and perhaps capturing, what passes between a sandbox and the proxy. This is the
//! sandbox's side, where no real credential is.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hudsucker::Body;
use hyper::{
    HeaderMap, Request, Response,
    body::{Body as _, Frame, Incoming, SizeHint},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

use super::connection::Connection;
use crate::audit::{Direction, Meter};

pub struct Tapped<B> {
    body: B,
    meter: Arc<Meter>,
    direction: Direction,
}

/// As HTTP/1.1 would send them.
fn size(headers: &HeaderMap) -> usize {
    headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + 4)
        .sum()
}

pub fn request(
    connection: &Connection,
    request: Request<Incoming>,
    meter: &Arc<Meter>,
) -> Request<Body> {
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    meter.count(
        Direction::Sent,
        request.method().as_str().len() + target + size(request.headers()),
    );
    let view = connection.sandbox.views.borrow();
    if view.policy.steering().capture.covers(&connection.host) {
        meter.capture_request(&request, view.all_secrets());
    }
    request.map(|body| match Body::from(body) {
        body if body.is_end_stream() => body,
        body => Tapped {
            body,
            meter: meter.clone(),
            direction: Direction::Sent,
        }
        .boxed()
        .into(),
    })
}

pub fn response<B>(response: Response<B>, meter: Arc<Meter>) -> Response<Tapped<B>> {
    meter.count(Direction::Received, size(response.headers()));
    meter.capture_response(&response);
    response.map(|body| Tapped {
        body,
        meter,
        direction: Direction::Received,
    })
}

/// The sandbox's end of an upgraded connection.
pub fn stream(
    client: impl AsyncRead + AsyncWrite + Unpin,
    meter: &Meter,
) -> impl AsyncRead + AsyncWrite + Unpin {
    let client = InspectReader::new(client, |bytes| meter.count(Direction::Sent, bytes.len()));
    InspectWriter::new(client, |bytes| {
        meter.count(Direction::Received, bytes.len())
    })
}

impl<B: hyper::body::Body<Data = Bytes> + Unpin> hyper::body::Body for Tapped<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(Ok(frame)) = &frame {
            match frame.data_ref() {
                Some(data) => self.meter.pass(self.direction, data),
                None => self
                    .meter
                    .count(self.direction, frame.trailers_ref().map_or(0, size)),
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
