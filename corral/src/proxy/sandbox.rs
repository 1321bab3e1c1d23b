//! What the proxy holds for all sandboxes, and for each.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

use hyper::{HeaderMap, header::AUTHORIZATION};
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    authority::{Authority, Leaves},
    events::Processes,
    logins::Logins,
    names::Names,
    questions::Questions,
    quota::{Descriptors, Quota},
    tls::Trust,
    upstream::Upstream,
};
use crate::{
    audit::{Audit, Recorder},
    control::netd::Pool,
    policy::{Host, Policy, Repository},
    secrets::{Credential, Credentials, Scrubber, ssh::PublicKey},
    settings::{
        config::Config,
        paths::{Id, Paths},
    },
};

const CACHED_HOSTS: usize = 256;

pub struct Shared {
    pub paths: Paths,
    pub config: watch::Sender<Config>,
    pub audit: Audit,
    pub authority: Authority,
    pub descriptors: Arc<Descriptors>,
    pub trust: Trust,
}

pub struct Sandbox {
    pub id: Id,
    pub pool: Pool,
    pub shared: Arc<Shared>,
    pub views: watch::Sender<Arc<View>>,
    pub recorder: Arc<Recorder>,
    pub names: Names,
    pub leaves: Leaves,
    pub processes: Processes,
    pub questions: Questions,
    pub quota: Arc<Quota>,
    /// Asks for a new view, and is answered once that is in force.
    pub reloads: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Sandbox {
    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    /// Brings this host's logins up to date, renewing the one that a request is about to use.
    pub async fn update_logins(&self, host: &Host, headers: &HeaderMap) -> Result<(), String> {
        self.follow_logins(host).await;
        let view = self.view();
        let sent = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        let is_used = |name: &str| {
            view.credentials.iter().any(|own| {
                own.secret.name == name
                    && sent.is_some_and(|sent| sent.ends_with(own.placeholder.as_bytes()))
            })
        };
        let renewed = view.logins.renew(host, is_used, &view.upstream).await;
        self.follow_logins(host).await;
        renewed
    }

    async fn follow_logins(&self, host: &Host) {
        if self.view().logins.have_changed(host) {
            let (reply, reloaded) = oneshot::channel();
            let _ = self.reloads.send(reply);
            let _ = reloaded.await;
        }
    }
}

/// A sandbox's rules and credentials at one moment. A change replaces the whole of it, and with
/// it every pooled upstream connection.
pub struct View {
    pub policy: Arc<Policy>,
    pub credentials: Vec<Credential>,
    pub remotes: Vec<Repository>,
    pub upstream: Upstream,
    pub logins: Logins,
    pub ssh_keys: Vec<PublicKey>,
    pub ssh_agent: Option<PathBuf>,
    by_host: Mutex<HashMap<Host, Arc<Credentials>>>,
    all_secrets: OnceLock<Arc<Scrubber>>,
}

impl View {
    pub fn new(
        policy: Arc<Policy>,
        credentials: Vec<Credential>,
        remotes: Vec<Repository>,
        upstream: Upstream,
    ) -> Self {
        Self {
            policy,
            credentials,
            remotes,
            upstream,
            logins: Logins::default(),
            ssh_keys: Vec::new(),
            ssh_agent: None,
            by_host: Mutex::default(),
            all_secrets: OnceLock::new(),
        }
    }

    /// Hides every credential, whichever host it is for.
    pub fn all_secrets(&self) -> Arc<Scrubber> {
        self.all_secrets
            .get_or_init(|| Arc::new(Scrubber::new(&self.credentials)))
            .clone()
    }

    pub fn credentials_for(&self, host: &Host) -> Option<Arc<Credentials>> {
        let mut by_host = self.by_host.lock().expect("no holder panics");
        if let Some(known) = by_host.get(host) {
            return Some(known.clone());
        }
        let credentials = Arc::new(Credentials::for_host(&self.credentials, host)?);
        if by_host.len() >= CACHED_HOSTS {
            by_host.clear();
        }
        by_host.insert(host.clone(), credentials.clone());
        Some(credentials)
    }
}
