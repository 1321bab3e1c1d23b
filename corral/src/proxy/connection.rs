//! A steered connection's one identity, and the requests that are under way on it.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::future::BoxFuture;
use hyper::{Method, Uri, http::uri::Authority};
use tokio::sync::OnceCell;

use super::{
    events::Source,
    quota::Lease,
    sandbox::{Sandbox, View},
};
use crate::{
    audit::{Decision, Layer, Pending, Process},
    policy::{Host, Refusal, Request, WEBSOCKET},
};

pub const REVOKED: &str = "ended, because a change of rules or secrets took away what allowed it";

/// What carries an upgraded connection on.
pub type Relay = BoxFuture<'static, Result<(), Refusal>>;

pub struct Connection {
    pub sandbox: Arc<Sandbox>,
    pub host: Host,
    pub port: u16,
    pub source: Source,
    /// The host as it stands in a URL.
    pub authority: Authority,
    host_text: Arc<str>,
    process: OnceCell<Process>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: u64,
    /// By their numbers. There is one, or a few hundred at most.
    open: Vec<(u64, Terms)>,
    relay: Option<Relay>,
}

/// What a request was allowed, for judging it again when the rules change.
pub struct Terms {
    pub method: Method,
    pub uri: Uri,
    pub websocket: bool,
    pub private: bool,
    pub checked: bool,
    pub credentials: Vec<String>,
    pub address: Option<IpAddr>,
}

/// A request that counts as under way until this is dropped.
pub struct Open {
    connection: Arc<Connection>,
    number: u64,
    _lease: Lease,
}

impl Connection {
    pub fn new(sandbox: Arc<Sandbox>, host: Host, port: u16, source: Source) -> Self {
        let authority = Authority::try_from(host.bracketed()).expect("every host is an authority");
        let host_text = host.to_string().into();
        Self {
            sandbox,
            host,
            port,
            source,
            authority,
            host_text,
            process: OnceCell::new(),
            state: Mutex::default(),
        }
    }

    /// Starts the audit entry of something that `rule` allows.
    pub async fn begin(&self, protocol: &'static str, rule: Arc<str>) -> Pending {
        let decision = Decision::allowed(
            Layer::Proxy,
            protocol,
            self.host_text.clone(),
            self.port,
            rule,
        );
        let mut entry = self.sandbox.recorder.begin(decision, Process::default());
        entry.process = self.process().await.clone();
        entry
    }

    pub async fn process(&self) -> &Process {
        match self.process.get() {
            Some(process) => process,
            None => {
                Box::pin(
                    self.process
                        .get_or_init(|| self.sandbox.processes.behind(self.source)),
                )
                .await
            }
        }
    }

    /// Logs a refusal, without waiting for the process to be known.
    pub fn refuse(&self, protocol: &'static str, refusal: Refusal) {
        let decision = Decision::blocked(
            Layer::Proxy,
            protocol,
            self.host_text.clone(),
            self.port,
            refusal,
        );
        match self.process.get() {
            Some(process) => self.sandbox.recorder.record(decision, process),
            None => self
                .sandbox
                .processes
                .record(&self.sandbox.recorder, self.source, decision),
        }
    }

    /// Numbers a new request.
    pub fn count_request(&self) -> u64 {
        let mut state = self.state();
        state.requests += 1;
        state.requests
    }

    pub fn has_had_requests(&self) -> bool {
        self.state().requests > 0
    }

    pub fn open(self: &Arc<Self>, number: u64, terms: Terms, lease: Lease) -> Open {
        self.state().open.push((number, terms));
        Open {
            connection: self.clone(),
            number,
            _lease: lease,
        }
    }

    pub fn still_allows_all(&self, view: &View) -> bool {
        self.state().open.iter().all(|(_, terms)| {
            let method = if terms.websocket {
                WEBSOCKET
            } else {
                terms.method.as_str()
            };
            let decided = view.policy.decide(
                &self.host,
                self.port,
                Some(Request {
                    method,
                    path: terms.uri.path(),
                }),
            );
            let is_held = |name: &String| {
                view.credentials
                    .iter()
                    .any(|own| own.secret.name == *name && own.secret.binding.covers(&self.host))
            };
            decided.is_ok_and(|grant| {
                (grant.private || !terms.private) && (grant.check.is_none() || terms.checked)
            }) && terms.address.is_none_or(|address| {
                view.policy
                    .denial(&Host::Address(address), self.port)
                    .is_none()
            }) && terms.credentials.iter().all(is_held)
        })
    }

    pub fn set_relay(&self, relay: Relay) {
        self.state().relay = Some(relay);
    }

    pub fn take_relay(&self) -> Option<Relay> {
        self.state().relay.take()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl Open {
    pub fn set_address(&self, address: Option<IpAddr>) {
        let open = &mut self.connection.state().open;
        let own = self.place_in(open);
        open[own].1.address = address;
    }

    fn place_in(&self, open: &[(u64, Terms)]) -> usize {
        let own = open.iter().position(|(number, _)| *number == self.number);
        own.expect("only dropping this removes it")
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let open = &mut self.connection.state().open;
        open.swap_remove(self.place_in(open));
    }
}
