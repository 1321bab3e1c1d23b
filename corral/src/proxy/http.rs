//! Serving an inspected connection, for as long as the rules allow what is under way on it.

use std::{sync::Arc, time::Duration};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
};

use super::{
    connection::{Connection, REVOKED},
    exchange, headers,
    pace::Paced,
    sandbox::View,
    tls,
};
use crate::{
    policy::{HTTP, Refusal},
    sys::socket::reset_on_close,
};

/// For a request's head, and for an HTTP/1 connection between requests.
const HEAD_TIME: Duration = Duration::from_secs(120);
const STREAMS: u32 = 256;

pub async fn serve(
    connection: Arc<Connection>,
    stream: Paced,
    mut views: watch::Receiver<Arc<View>>,
) {
    let Connection {
        sandbox,
        host,
        port,
        ..
    } = &*connection;
    let decide = |view: &View| {
        view.policy
            .decide(host, *port, None)
            .map(|grant| grant.rule.label().clone())
    };
    let at_first = decide(&views.borrow());
    let revoked = async {
        let mut was_allowed = at_first.is_ok();
        while views.changed().await.is_ok() {
            let view = views.borrow_and_update().clone();
            let is_allowed = decide(&view).is_ok();
            if (was_allowed && !is_allowed) || !connection.still_allows_all(&view) {
                break;
            }
            was_allowed = is_allowed;
        }
    };
    let served = async {
        if *port == HTTP {
            return serve_http1(&connection, stream, |stream| &stream.socket).await;
        }
        let config = sandbox.leaves.config_for(&sandbox.shared.authority, host);
        let config = config.map_err(|error| {
            Refusal::new(format!("no certificate can be made for this name: {error}"))
        })?;
        let stream = Box::pin(tls::accept(stream, host, config)).await?;
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            Box::pin(serve_http2(&connection, stream)).await
        } else {
            Box::pin(serve_http1(&connection, stream, |stream| {
                &stream.get_ref().0.socket
            }))
            .await
        }
    };
    let refusal = tokio::select! {
        biased;
        () = revoked => Some(Refusal::new(REVOKED)),
        served = served => served.err().flatten(),
    };
    // A relay that never began holds the connection.
    drop(connection.take_relay());
    // Requests have their own entries. This is for a connection that had none, or ended badly.
    match (refusal, at_first) {
        (None, _) if connection.has_had_requests() => {}
        (Some(refusal), _) if connection.has_had_requests() => connection.refuse("tcp", refusal),
        (_, Err(refusal)) | (Some(refusal), _) => connection.refuse("tcp", refusal),
        (None, Ok(rule)) => drop(connection.begin("tcp", rule).await),
    }
}

async fn serve_http1<S>(
    connection: &Arc<Connection>,
    stream: S,
    socket: fn(&S) -> &TcpStream,
) -> Result<(), Option<Refusal>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let own = connection.clone();
    let service = service_fn(move |request| exchange::answer(own.clone(), request));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(headers::MAX_BYTES)
        .auto_date_header(false);
    let mut served = builder
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let Err(error) = (&mut served).await else {
        if let Some(relay) = connection.take_relay() {
            relay.await?;
        }
        return Ok(());
    };
    if error.is_parse() {
        let reason = if error.is_parse_too_large() {
            "the request's head is too large"
        } else {
            "the request is not valid HTTP"
        };
        return Err(Some(Refusal::new(reason)));
    }
    // A response that ends with its connection must not look whole.
    if error.is_user()
        && let Some(parts) = served.into_parts()
    {
        reset_on_close(socket(parts.io.inner()), true);
    }
    Ok(())
}

async fn serve_http2(
    connection: &Arc<Connection>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(), Option<Refusal>> {
    let own = connection.clone();
    let service = service_fn(move |request| exchange::answer(own.clone(), request));
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(headers::MAX_BYTES as u32)
        .auto_date_header(false);
    // However it ends, the client has been told.
    let _ = builder
        .serve_connection(TokioIo::new(stream), service)
        .await;
    Ok(())
}
