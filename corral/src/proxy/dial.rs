//! The one way out: resolve once, check each address, and dial an address that was checked.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use futures_util::future::select_ok;
use hyper::{Uri, header::HeaderValue};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use if_addrs::IfAddr;
use ipnet::IpNet;
use rustix::net::sockopt;
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tower_service::Service;

use super::{
    door,
    quota::{Lease, Quota, Resource},
};
use crate::{
    audit::Decision,
    policy::{HTTP, Host, InForce, Name, Policy, Refusal, is_web, special_range},
};

const DIAL_TIME: Duration = Duration::from_secs(30);
/// Before the next address is tried as well, after RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 6;
/// Probes keep a quiet stream known to the routers on its way.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Dialler {
    pub quota: Arc<Quota>,
    pub policy: Arc<Policy>,
    pub proxies: Arc<Matcher>,
    pub private: bool,
}

pub struct Dialled {
    pub stream: TcpStream,
    /// `None` where the user's own proxy picked it.
    pub address: Option<IpAddr>,
    /// The peer is a proxy, which takes whole URLs.
    pub takes_urls: bool,
    pub lease: Lease,
}

#[derive(Clone, Debug)]
pub enum Failure {
    Private(IpAddr, &'static str),
    Refused(Refusal),
    Unreachable(String),
}

impl Dialler {
    /// `for_requests` says that HTTP requests will be sent, not any bytes.
    pub async fn connect(
        &self,
        host: &Host,
        port: u16,
        for_requests: bool,
    ) -> Result<Dialled, Failure> {
        let lease = self
            .quota
            .take(Resource::Descriptors, 1)
            .map_err(|error| Failure::Refused(Refusal::new(error.to_string())))?;
        let dial = async {
            let checked = match resolve(host).await {
                Ok(addresses) => Ok(self.check(addresses, port)?),
                Err(error) => Err(Failure::Unreachable(format!(
                    "cannot resolve {host}: {error}"
                ))),
            };
            // Behind a company's proxy, the host often cannot resolve outside names itself.
            match self.proxy_for(host, port) {
                Some(proxy) => {
                    let takes_urls = for_requests && port == HTTP;
                    Ok((
                        through(&proxy, (!takes_urls).then_some((host, port))).await?,
                        None,
                        takes_urls,
                    ))
                }
                None => race(checked?, port)
                    .await
                    .map(|(stream, address)| (stream, Some(address), false)),
            }
        };
        let too_slow = |_| Failure::Unreachable(format!("no answer in {} s", DIAL_TIME.as_secs()));
        let (stream, address, takes_urls) = timeout(DIAL_TIME, dial).await.map_err(too_slow)??;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)
            .and_then(|()| sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE))
            .map_err(io::Error::from)?;
        Ok(Dialled {
            stream,
            address,
            takes_urls,
            lease,
        })
    }

    /// What the user's own proxy wants with each plain request.
    pub fn proxy_authorization(&self, host: &Host) -> Option<HeaderValue> {
        self.proxy_for(host, HTTP)?.basic_auth().cloned()
    }

    /// Proxy variables are about the web: other tools on the host would not use them either.
    fn proxy_for(&self, host: &Host, port: u16) -> Option<Intercept> {
        (is_web(port) && !host.is_named(Name::USER_HOST)).then_some(())?;
        let scheme = if port == HTTP { "http" } else { "https" };
        self.proxies
            .intercept(&format!("{scheme}://{}", host.bracketed()).parse().ok()?)
    }

    /// The addresses that may be dialled, or else why the first may not.
    fn check(&self, addresses: Vec<IpAddr>, port: u16) -> Result<Vec<IpAddr>, Failure> {
        let nearby = if self.private {
            Vec::new()
        } else {
            own_networks()?
        };
        let judge = |address: IpAddr| {
            if door::leads_to_dashboard(address, port) {
                return Err(Failure::Refused(Refusal::new(
                    "that is corral's dashboard, which no sandbox may reach",
                )));
            }
            if let Some(rule) = self.policy.denial(&Host::Address(address), port) {
                return Err(Failure::Refused(Refusal::new(format!(
                    "it is at {address}, which is denied by {}",
                    rule.label()
                ))));
            }
            let local = || {
                nearby
                    .iter()
                    .any(|network| network.contains(&address))
                    .then_some("local")
            };
            special_range(address)
                .or_else(local)
                .filter(|_| !self.private)
                .map_or(Ok(address), |kind| Err(Failure::Private(address, kind)))
        };
        let judged: Vec<_> = addresses
            .into_iter()
            .map(|address| judge(address.to_canonical()))
            .collect();
        match judged.iter().flatten().copied().collect::<Vec<_>>() {
            passed if passed.is_empty() => Err(judged
                .into_iter()
                .find_map(Result::err)
                .unwrap_or(Failure::Unreachable("it has no address".into()))),
            passed => Ok(passed),
        }
    }
}

async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    Ok(match host {
        Host::Address(address) => vec![*address],
        _ if host.is_named(Name::USER_HOST) => {
            vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
        }
        Host::Name(name) => lookup_host((name.as_str(), 0))
            .await?
            .map(|address| address.ip())
            .collect(),
    })
}

/// The host's own addresses, each with its LAN. With IPv6, those are public ones.
fn own_networks() -> io::Result<Vec<IpNet>> {
    let network = |interface: if_addrs::Interface| {
        let (prefix, widest) = match &interface.addr {
            IfAddr::V4(address) => (address.prefixlen, 16),
            IfAddr::V6(address) => (address.prefixlen, 48),
        };
        IpNet::new(interface.ip(), prefix)
            .ok()
            .filter(|_| prefix >= widest)
            .unwrap_or(interface.ip().into())
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(network).collect())
}

async fn race(mut addresses: Vec<IpAddr>, port: u16) -> Result<(TcpStream, IpAddr), Failure> {
    // Where one family has no way out, the other is second in line.
    if let Some(other) = addresses
        .iter()
        .position(|address| address.is_ipv4() != addresses[0].is_ipv4())
    {
        addresses[1..=other].rotate_right(1);
    }
    addresses.truncate(MOST_ADDRESSES);
    let failed = tokio::sync::Notify::new();
    let attempt = async |turn: u32, address: IpAddr| {
        if turn > 0 {
            tokio::select! {
                () = sleep(HEAD_START * turn) => {}
                () = failed.notified() => {}
            }
        }
        TcpStream::connect((address, port))
            .await
            .map(|stream| (stream, address))
            .inspect_err(|_| failed.notify_one())
    };
    let attempts: Vec<_> = (0..)
        .zip(addresses)
        .map(|(turn, address)| Box::pin(attempt(turn, address)))
        .collect();
    Ok(select_ok(attempts).await?.0)
}

/// A connection to the user's own proxy and, given a target, through it.
async fn through(proxy: &Intercept, target: Option<(&Host, u16)>) -> Result<TcpStream, Failure> {
    let failed = |error: &dyn fmt::Display| {
        Failure::Unreachable(format!(
            "the proxy named in your environment failed: {error}"
        ))
    };
    if proxy.uri().scheme_str() != Some("http") {
        return Err(failed(&"only http:// proxies can be used"));
    }
    let Some((host, port)) = target else {
        return Ok(HttpConnector::new()
            .call(proxy.uri().clone())
            .await
            .map_err(|error| failed(&error))?
            .into_inner());
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    let target: Uri = format!("https://{}:{port}", host.bracketed())
        .parse()
        .map_err(|error| failed(&error))?;
    Ok(tunnel
        .call(target)
        .await
        .map_err(|error| failed(&error))?
        .into_inner())
}

impl Failure {
    /// The refusal, unless the way was open and the server is at fault.
    pub fn refusal(&self, rule: &InForce) -> Option<Refusal> {
        match self {
            Self::Private(..) => Some(Refusal::allowed_by(
                self.to_string(),
                rule.written(),
                " --private",
            )),
            Self::Refused(refusal) => Some(refusal.clone()),
            Self::Unreachable(_) => None,
        }
    }

    pub fn explain(&self, rule: &InForce, entry: &mut Decision) {
        match self.refusal(rule) {
            Some(refusal) => entry.block(refusal),
            None => entry.reason = format!("{}, but {self}", rule.label()).into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Private(address, kind) => write!(out, "it is at {address}, a {kind} address"),
            Self::Refused(Refusal { reason, .. }) | Self::Unreachable(reason) => {
                out.write_str(reason)
            }
        }
    }
}

impl std::error::Error for Failure {}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        let error = anyhow::Error::from(error);
        Self::Unreachable(format!("the exchange failed: {}", error.root_cause()))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(format!("the connection failed: {error}"))
    }
}
