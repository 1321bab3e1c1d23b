//! The paths that show how a request or a response fares on its way.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Frame;
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::message::{self, EVENTS, Request, Response, TEXT};
use crate::message::{head, number, parameter, reply, streamed, whole};

static FILLER: [u8; 1 << 16] = [b'x'; 1 << 16];

pub async fn drain(mut request: Request) -> Result<()> {
    while request.frame().await.transpose()?.is_some() {}
    Ok(())
}

pub async fn echo(request: Request) -> Result<Response> {
    let text = message::lines(&request).join("\n") + "\n";
    let body = message::body(request).await?;
    let gap: &[u8] = if body.is_empty() { b"" } else { b"\n" };
    reply(200, TEXT, [text.as_bytes(), gap, &body].concat())
}

pub fn bytes(count: usize) -> Result<Response> {
    let chunk = move |sent: usize| Bytes::from_static(&FILLER[..FILLER.len().min(count - sent)]);
    let frames = (0..count)
        .step_by(FILLER.len())
        .map(move |sent| Ok(Frame::data(chunk(sent))));
    Ok(head(TEXT)
        .header("content-length", count)
        .body(streamed(stream::iter(frames)))?)
}

pub async fn upload(mut request: Request) -> Result<Response> {
    let (mut length, mut hash) = (0, Sha256::new());
    while let Some(frame) = request.frame().await.transpose()? {
        if let Some(data) = frame.data_ref() {
            length += data.len();
            hash.update(data);
        }
    }
    reply(
        200,
        TEXT,
        format!("{length} {}\n", hex::encode(hash.finalize())),
    )
}

pub fn events(request: &Request) -> Result<Response> {
    let gap = Duration::from_millis(number(request, "ms", 500)?);
    let frames = stream::iter(1..=number(request, "count", 3)?).then(move |index| async move {
        if index > 1 {
            sleep(gap).await;
        }
        Ok(Frame::data(format!("data: {index}\n\n").into()))
    });
    Ok(head(EVENTS).body(streamed(frames))?)
}

pub fn broken() -> Result<Response> {
    let start = stream::iter([Ok(Frame::data(Bytes::from_static(b"the first half\n")))]);
    let cut = stream::once(async {
        sleep(Duration::from_millis(200)).await;
        Err(io::Error::other("cut on purpose"))
    });
    Ok(head(TEXT).body(streamed(start.chain(cut)))?)
}

pub fn redirect(request: &Request) -> Result<Response> {
    let target = parameter(request, "to").context("/redirect needs ?to=URL")?;
    let status = u16::try_from(number(request, "status", 302)?)?;
    Ok(head(TEXT)
        .status(status)
        .header("location", target)
        .body(whole(""))?)
}

pub fn trailers() -> Result<Response> {
    let mut trailers = HeaderMap::new();
    trailers.insert("x-lab-trailer", "arrived".parse()?);
    let frames = [
        Ok(Frame::data(Bytes::from_static(b"body\n"))),
        Ok(Frame::trailers(trailers)),
    ];
    Ok(head(TEXT)
        .header("trailer", "x-lab-trailer")
        .body(streamed(stream::iter(frames)))?)
}

/// A gRPC method that sends each message back as it arrives.
pub fn grpc(request: Request) -> Result<Response> {
    let status = HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]);
    let messages = request.into_body().into_data_stream();
    let frames = messages
        .map(|data| data.map(Frame::data).map_err(io::Error::other))
        .chain(stream::iter([Ok(Frame::trailers(status))]));
    Ok(head("application/grpc").body(streamed(frames))?)
}

pub fn reflect(request: &Request) -> Result<Response> {
    let mut head = head(TEXT).status(u16::try_from(number(request, "status", 200)?)?);
    for (name, value) in request.headers() {
        head = head.header(format!("x-reflected-{name}"), value);
    }
    let mut body = (message::lines(request).join("\n") + "\n").into_bytes();
    if parameter(request, "gzip").is_some() {
        let mut encoder = GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        head = head.header("content-encoding", "gzip");
    }
    if parameter(request, "drip").is_none() {
        return Ok(head.body(whole(body))?);
    }
    let frames = stream::iter(body).then(|byte| async move {
        sleep(Duration::from_millis(1)).await;
        Ok(Frame::data(vec![byte].into()))
    });
    Ok(head.body(streamed(frames))?)
}
