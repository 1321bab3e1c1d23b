//! What the proxy holds for all sandboxes, and for each.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

use super::{
    authority::{Authority, Leaves},
    events::Processes,
    names::Names,
    quota::{Descriptors, Quota},
    tls::Trust,
    upstream::Upstream,
};
use crate::{
    audit::{Audit, Recorder},
    control::netd::Pool,
    policy::{Host, Policy, Repository},
    secrets::{Credential, Credentials},
    settings::paths::{Id, Paths},
};

const CACHED_HOSTS: usize = 256;

pub struct Shared {
    pub paths: Paths,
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
    pub quota: Arc<Quota>,
}

impl Sandbox {
    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }
}

/// A sandbox's rules and credentials at one moment. A change replaces the whole of it, and with
/// it every pooled upstream connection.
pub struct View {
    pub policy: Arc<Policy>,
    pub credentials: Vec<Credential>,
    pub remotes: Vec<Repository>,
    pub upstream: Upstream,
    by_host: Mutex<HashMap<Host, Arc<Credentials>>>,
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
            by_host: Mutex::default(),
        }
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
