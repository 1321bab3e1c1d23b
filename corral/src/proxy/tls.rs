//! TLS towards the sandbox, and the host's trust in servers.

use std::{
    io,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use rustls::{
    AlertDescription, CipherSuite, ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    server::{Acceptor, ClientHello},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::pace::Paced;
use crate::{
    policy::{HTTPS, Host, Refusal, Traffic},
    sys::roots,
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Of records that wait for the socket. With fewer, a transfer takes more system calls.
pub const WRITE_BYTES: Option<usize> = Some(256 << 10);
const MAX_HELLO: usize = 128 * 1024;

/// Puts AES-128 first, as browsers do: it takes a quarter less time than AES-256.
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    let suites = &mut provider.cipher_suites;
    suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}

fn check_name(hello: &ClientHello<'_>, host: &Host) -> Result<(), Refusal> {
    match hello.server_name() {
        Some(name) if Host::parse(name).as_ref() != Some(host) => Err(Refusal::new(format!(
            "the connection is to {host}, but its TLS is for {name}"
        ))),
        _ => Ok(()),
    }
}

fn too_slow() -> Refusal {
    Refusal::new(format!(
        "the TLS handshake took over {} s",
        HANDSHAKE_TIME.as_secs()
    ))
}

/// Ends the sandbox's TLS. The error is `None` if the client left before it said anything.
pub async fn accept(
    stream: Paced,
    host: &Host,
    config: Arc<ServerConfig>,
) -> Result<TlsStream<Paced>, Option<Refusal>> {
    let tunnel = |reason: &str| {
        Some(Refusal::allowed_by(
            reason,
            Traffic::to(host, HTTPS),
            " --tunnel",
        ))
    };
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream)
            .await
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                    tunnel("port 443 is inspected, and this is not TLS")
                }
                _ => None,
            })?;
        check_name(&start.client_hello(), host)?;
        start
            .into_stream_with(config, |session| session.set_buffer_limit(WRITE_BYTES))
            .await
            .map_err(|error| {
                match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                    Some(rustls::Error::NoApplicationProtocol) => {
                        tunnel("port 443 is inspected, and this is not HTTP")
                    }
                    Some(
                        rustls::Error::PeerIncompatible(_)
                        | rustls::Error::AlertReceived(AlertDescription::ProtocolVersion),
                    ) => tunnel("the client shares no TLS version or cipher with corral"),
                    // Many clients say no by hanging up, or with an alert that is not encrypted.
                    _ => tunnel("the client rejected corral's certificate; it may pin its own"),
                }
            })
    };
    timeout(HANDSHAKE_TIME, handshake)
        .await
        .map_err(|_| too_slow())?
}

/// Reads and checks a ClientHello that is to be passed on, and returns all that was read.
pub async fn read_hello(stream: &TcpStream, host: &Host) -> Result<Vec<u8>, Refusal> {
    let malformed = || Refusal::new("the TLS ClientHello is malformed or too large");
    let read = async {
        let (mut acceptor, mut bytes, mut fed) = (Acceptor::default(), Vec::with_capacity(4096), 0);
        while bytes.len() < MAX_HELLO {
            if fed == bytes.len() {
                stream.readable().await.map_err(|_| malformed())?;
                match stream.try_read_buf(&mut bytes) {
                    Ok(1..) => {}
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                    _ => break,
                }
            }
            fed += acceptor
                .read_tls(&mut &bytes[fed..])
                .map_err(|_| malformed())?;
            if let Some(accepted) = acceptor.accept().map_err(|_| malformed())? {
                return check_name(&accepted.client_hello(), host).map(|()| bytes);
            }
        }
        Err(malformed())
    };
    timeout(HANDSHAKE_TIME, read)
        .await
        .map_err(|_| too_slow())?
}

/// The host's trust store, read again whenever it has changed.
#[derive(Clone, Default)]
pub struct Trust(Arc<Mutex<Option<Loaded>>>);

struct Loaded {
    changed: Vec<Option<SystemTime>>,
    any_version: Arc<ClientConfig>,
    http1: Arc<ClientConfig>,
}

impl Trust {
    pub fn config(&self, only_http1: bool) -> Result<Arc<ClientConfig>, rustls::Error> {
        let changed = roots::changed();
        let mut cached = self.0.lock().expect("no holder panics");
        let loaded = match cached.take().filter(|loaded| loaded.changed == changed) {
            Some(loaded) => loaded,
            None => load(changed)?,
        };
        let loaded = cached.insert(loaded);
        Ok(if only_http1 {
            &loaded.http1
        } else {
            &loaded.any_version
        }
        .clone())
    }
}

fn load(changed: Vec<Option<SystemTime>>) -> Result<Loaded, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut http1 = builder.with_root_certificates(roots).with_no_client_auth();
    let mut any_version = http1.clone();
    http1.alpn_protocols = vec![b"http/1.1".into()];
    any_version.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Loaded {
        changed,
        any_version: any_version.into(),
        http1: http1.into(),
    })
}
