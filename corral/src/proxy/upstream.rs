//! Pooled HTTP connections to servers. They come from the dialler and from nowhere else.

use std::{
    error::Error,
    io,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{TryFutureExt, future::BoxFuture};
use hudsucker::Body;
use hyper::{Request, Response, Uri, body::Incoming, http::uri::Scheme};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{Connected, Connection},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::{
    dial::{Dialled, Dialler, Failure},
    pace::Paced,
    quota::{Lease, Quota},
    tls::Trust,
};
use crate::{
    control::proxy::UpstreamProxy,
    policy::{HTTP, HTTPS, Host, Policy},
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
const IDLE_TIME: Duration = Duration::from_secs(50);
const IDLE_PER_HOST: usize = 256;
const STREAM_WINDOW: u32 = 2 << 20;
/// Many streams' worth, so that a client that has stopped reading stalls no other.
const CONNECTION_WINDOW: u32 = 128 * STREAM_WINDOW;

/// In a response's extensions: the address that sent it.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

pub struct Upstream {
    dialler: Dialler,
    trust: Trust,
    has_proxy: bool,
    /// Apart, so that a request without `--private` never gets a connection made with it.
    clients: [[OnceLock<Client<Connector, Body>>; 2]; 2],
}

impl Upstream {
    pub fn new(
        trust: Trust,
        quota: Arc<Quota>,
        policy: Arc<Policy>,
        proxy: &UpstreamProxy,
    ) -> Self {
        let proxies = Arc::new(
            Matcher::builder()
                .https(&proxy.https)
                .http(&proxy.http)
                .no(&proxy.except)
                .build_lossy(),
        );
        let dialler = Dialler {
            quota,
            policy,
            proxies,
            private: false,
        };
        Self {
            dialler,
            trust,
            has_proxy: !proxy.http.is_empty(),
            clients: Default::default(),
        }
    }

    /// The same way out, for use on another runtime.
    pub fn unpooled(&self) -> Self {
        Self {
            dialler: self.dialler.clone(),
            trust: self.trust.clone(),
            has_proxy: self.has_proxy,
            clients: Default::default(),
        }
    }

    pub fn dialler(&self, private: bool) -> Dialler {
        Dialler {
            private,
            ..self.dialler.clone()
        }
    }

    /// The request's URI names `host`, which is all that is ever dialled for it.
    pub fn send(
        &self,
        host: &Host,
        private: bool,
        mut request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, Failure>> + use<> {
        let only_http1 = request.headers().contains_key(hyper::header::UPGRADE);
        if self.has_proxy && request.uri().scheme() == Some(&Scheme::HTTP) {
            request.headers_mut().extend(
                self.dialler
                    .proxy_authorization(host)
                    .map(|value| (hyper::header::PROXY_AUTHORIZATION, value)),
            );
        }
        let client =
            self.clients[usize::from(private)][usize::from(only_http1)].get_or_init(|| {
                Client::builder(TokioExecutor::new())
                    .pool_timer(TokioTimer::new())
                    .pool_idle_timeout(IDLE_TIME)
                    .pool_max_idle_per_host(IDLE_PER_HOST)
                    .http1_max_buf_size(super::headers::MAX_BYTES)
                    .http2_initial_stream_window_size(STREAM_WINDOW)
                    .http2_initial_connection_window_size(CONNECTION_WINDOW)
                    .http2_max_header_list_size(super::headers::MAX_BYTES as u32)
                    .build(Connector {
                        dialler: self.dialler(private),
                        trust: self.trust.clone(),
                        only_http1,
                    })
            });
        client.request(request).map_err(|error| {
            let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
            let failure = causes()
                .find_map(|cause| cause.downcast_ref::<Failure>())
                .cloned();
            failure.unwrap_or_else(|| {
                Failure::Unreachable(format!(
                    "the exchange failed: {}",
                    causes().last().unwrap_or(&error)
                ))
            })
        })
    }
}

#[derive(Clone)]
struct Connector {
    dialler: Dialler,
    trust: Trust,
    only_http1: bool,
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<TokioIo<Link>, Failure> {
        let unusable = || Failure::Unreachable("the name cannot be used in TLS".into());
        let host = uri.host().and_then(Host::parse).ok_or_else(unusable)?;
        let port = if uri.scheme() == Some(&Scheme::HTTP) {
            HTTP
        } else {
            HTTPS
        };
        let Dialled {
            stream,
            address,
            takes_urls,
            lease,
        } = self.dialler.connect(&host, port, true).await?;
        let stream = Paced::new(stream);
        if port == HTTP {
            return Ok(TokioIo::new(Link {
                stream: Either::Left(stream),
                address,
                takes_urls,
                _lease: lease,
            }));
        }
        let name = ServerName::try_from(host.to_string()).map_err(|_| unusable())?;
        let failed = |error: &dyn Error| {
            Failure::Unreachable(format!("its TLS failed, so nothing was sent: {error}"))
        };
        let config = self
            .trust
            .config(self.only_http1)
            .map_err(|error| failed(&error))?;
        let handshake = timeout(
            HANDSHAKE_TIME,
            TlsConnector::from(config).connect(name, stream),
        )
        .await;
        let stream = handshake
            .map_err(|error| failed(&error))?
            .map_err(|error| failed(&error))?;
        Ok(TokioIo::new(Link {
            stream: Either::Right(Box::new(stream)),
            address,
            takes_urls,
            _lease: lease,
        }))
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Link>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

struct Link {
    stream: Either<Paced, Box<TlsStream<Paced>>>,
    address: Option<IpAddr>,
    takes_urls: bool,
    _lease: Lease,
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        let mut connected = Connected::new().proxy(self.takes_urls);
        if let Some(address) = self.address {
            connected = connected.extra(Peer(address));
        }
        match &self.stream {
            Either::Right(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2") => {
                connected.negotiated_h2()
            }
            _ => connected,
        }
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
