//! Reading requests and making responses.

use std::io;

use anyhow::Result;
use bytes::Bytes;
use futures_util::Stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::CONTENT_TYPE;
use percent_encoding::percent_decode_str;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Body>;

pub const TEXT: &str = "text/plain";
pub const JSON: &str = "application/json";
pub const EVENTS: &str = "text/event-stream";

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}

pub fn streamed(frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static) -> Body {
    StreamBody::new(frames).boxed_unsync()
}

pub fn head(content_type: &str) -> hyper::http::response::Builder {
    hyper::Response::builder().header(CONTENT_TYPE, content_type)
}

pub fn reply(status: u16, content_type: &str, body: impl Into<Bytes>) -> Result<Response> {
    Ok(head(content_type).status(status).body(whole(body))?)
}

pub fn header<'r>(request: &'r Request, name: &str) -> Option<&'r str> {
    request.headers().get(name)?.to_str().ok()
}

/// The host that the request names, without a port.
pub fn host(request: &Request) -> String {
    let host = request
        .uri()
        .host()
        .or_else(|| header(request, "host"))
        .unwrap_or_default();
    host.trim_end_matches(":443")
        .trim_end_matches(":80")
        .to_lowercase()
}

/// A query parameter. One without a value is the empty string.
pub fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = request
        .uri()
        .query()?
        .split('&')
        .map(|p| p.split_once('=').unwrap_or((p, "")));
    let (_, value) = pairs.find(|(key, _)| *key == name)?;
    Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
}

pub fn number(request: &Request, name: &str, default: u64) -> Result<u64> {
    Ok(parameter(request, name).map_or(Ok(default), |text| text.parse())?)
}

/// The request line and headers. HTTP/2's `:authority` is shown as `host`.
pub fn lines(request: &Request) -> Vec<String> {
    let (method, uri, version) = (request.method(), request.uri(), request.version());
    let mut lines = Vec::new();
    match (uri.authority(), uri.path_and_query()) {
        (Some(authority), Some(target)) if version == hyper::Version::HTTP_2 => {
            lines.extend([
                format!("{method} {target} {version:?}"),
                format!("host: {authority}"),
            ]);
        }
        _ => lines.push(format!("{method} {uri} {version:?}")),
    }
    for (name, value) in request.headers() {
        lines.push(format!(
            "{name}: {}",
            String::from_utf8_lossy(value.as_bytes())
        ));
    }
    lines
}

pub async fn body(request: Request) -> Result<Bytes> {
    Ok(request.into_body().collect().await?.to_bytes())
}
