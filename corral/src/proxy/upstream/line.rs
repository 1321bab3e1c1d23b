//! One connection to a server, in the version of HTTP that the server speaks.

use std::{error::Error, net::IpAddr, time::Duration};

use futures_util::future::Either as EitherFuture;
use hudsucker::Body;
use hyper::{
    Request, Response, Uri,
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION},
    http::uri::PathAndQuery,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use crate::{
    policy::{HTTP, Host},
    proxy::{
        dial::{Dialler, Failure},
        headers::MAX_BYTES,
        pace::Paced,
        tls::{Trust, WRITE_BYTES},
    },
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
const STREAM_WINDOW: u32 = 2 << 20;
/// Many streams' worth, so that a client that has stopped reading stalls no other.
const CONNECTION_WINDOW: u32 = 128 * STREAM_WINDOW;

/// Only requests with equal routes share a line.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub host: Host,
    /// Any but 80 gets TLS.
    pub port: u16,
    pub private: bool,
    pub only_http1: bool,
}

pub struct Line {
    pub route: Route,
    pub address: Option<IpAddr>,
    sender: Sender,
    /// The scheme and host, where requests must carry whole URLs.
    site: Option<Uri>,
}

enum Sender {
    Http1 {
        sender: http1::SendRequest<Body>,
        host: HeaderValue,
        proxy_authorization: Option<HeaderValue>,
    },
    Http2(http2::SendRequest<Body>),
}

/// What is at the far end of a stream.
pub enum Peer {
    Http1,
    Http2,
    /// The user's own proxy, with what it wants for each request.
    Proxy(Option<HeaderValue>),
}

pub type Outcome = Result<Response<Incoming>, TrySendError<Request<Body>>>;

impl Line {
    pub async fn dial(dialler: Dialler, trust: &Trust, route: Route) -> Result<Self, Failure> {
        let dialled = dialler.connect(&route.host, route.port, true).await?;
        let stream = Paced::new(dialled.stream, dialled.lease);
        let (stream, peer) = if dialled.takes_urls {
            let authorization = dialler.proxy_authorization(&route.host);
            (Either::Left(stream), Peer::Proxy(authorization))
        } else if route.port == HTTP {
            (Either::Left(stream), Peer::Http1)
        } else {
            let failed = |error: &dyn Error| {
                Failure::Unreachable(format!("its TLS failed, so nothing was sent: {error}"))
            };
            let name = ServerName::try_from(route.host.to_string());
            let name = name.map_err(|error| failed(&error))?;
            let config = trust.config(route.only_http1);
            let connector = TlsConnector::from(config.map_err(|error| failed(&error))?);
            let handshake = connector.connect_with(name, stream, |session| {
                session.set_buffer_limit(WRITE_BYTES)
            });
            let stream = timeout(HANDSHAKE_TIME, handshake)
                .await
                .map_err(|error| failed(&error))?
                .map_err(|error| failed(&error))?;
            let peer = match stream.get_ref().1.alpn_protocol() {
                Some(b"h2") => Peer::Http2,
                _ => Peer::Http1,
            };
            (Either::Right(Box::new(stream)), peer)
        };
        Ok(Self {
            address: dialled.address,
            ..Self::over(stream, peer, route).await?
        })
    }

    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        route: Route,
    ) -> Result<Self, Failure> {
        let (stream, host) = (TokioIo::new(stream), route.host.bracketed());
        let scheme = if route.port == HTTP { "http" } else { "https" };
        let site = (!matches!(peer, Peer::Http1)).then(|| {
            let site = format!("{scheme}://{host}").parse();
            site.expect("every host is an authority")
        });
        let sender = if let Peer::Http2 = peer {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_header_list_size(MAX_BYTES as u32)
                .handshake(stream)
                .await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::Builder::new()
                .max_buf_size(MAX_BYTES)
                .handshake(stream)
                .await?;
            tokio::spawn(connection.with_upgrades());
            Sender::Http1 {
                sender,
                host: host.try_into().expect("every host is plain text"),
                proxy_authorization: match peer {
                    Peer::Proxy(authorization) => authorization,
                    _ => None,
                },
            }
        };
        Ok(Self {
            route,
            address: None,
            sender,
            site,
        })
    }

    /// A second handle, if the line takes several requests at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else {
            return None;
        };
        Some(Self {
            route: self.route.clone(),
            address: self.address,
            sender: Sender::Http2(sender.clone()),
            site: self.site.clone(),
        })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub fn is_ready(&self) -> bool {
        match &self.sender {
            Sender::Http1 { sender, .. } => sender.is_ready(),
            Sender::Http2(sender) => sender.is_ready(),
        }
    }

    /// Waits for the exchange under way to end. Fails if the line ends with it.
    pub async fn ready(&mut self) -> hyper::Result<()> {
        match &mut self.sender {
            Sender::Http1 { sender, .. } => sender.ready().await,
            Sender::Http2(sender) => sender.ready().await,
        }
    }

    pub fn send(&mut self, mut request: Request<Body>) -> impl Future<Output = Outcome> + use<> {
        let mut uri = self.site.clone().map(Uri::into_parts).unwrap_or_default();
        let path = std::mem::take(request.uri_mut())
            .into_parts()
            .path_and_query;
        uri.path_and_query = path.or(Some(PathAndQuery::from_static("/")));
        *request.uri_mut() =
            Uri::from_parts(uri).expect("it has a path, and all or none of a site");
        let headers = request.headers_mut();
        match &mut self.sender {
            Sender::Http1 {
                sender,
                host,
                proxy_authorization,
            } => {
                headers.insert(HOST, host.clone());
                if let Some(value) = proxy_authorization {
                    headers.insert(PROXY_AUTHORIZATION, value.clone());
                }
                EitherFuture::Left(sender.try_send_request(request))
            }
            Sender::Http2(sender) => {
                headers.remove(HOST);
                EitherFuture::Right(sender.try_send_request(request))
            }
        }
    }
}
