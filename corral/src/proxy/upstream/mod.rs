//! HTTP connections to servers. They come from the dialler and from nowhere else.
//!
//! Runs as the user, and distrusts every server.

mod line;
mod pool;

use std::{net::IpAddr, sync::Arc};

use hudsucker::Body;
use hyper::{Request, Response, body::Incoming, header::UPGRADE};
use hyper_util::client::proxy::matcher::Matcher;

use self::{
    line::{Line, Route},
    pool::Pool,
};
use super::{
    dial::{Dialler, Failure},
    quota::Quota,
    tls::Trust,
};
use crate::{
    control::proxy::UpstreamProxy,
    policy::{Host, Policy},
};

pub struct Upstream {
    dialler: Dialler,
    trust: Trust,
    pool: Pool,
}

pub struct Answer {
    pub response: Response<Incoming>,
    /// Who sent it. `None` where the user's own proxy picked the address.
    pub address: Option<IpAddr>,
}

impl Upstream {
    pub fn new(
        trust: Trust,
        quota: Arc<Quota>,
        policy: Arc<Policy>,
        proxy: &UpstreamProxy,
    ) -> Self {
        let proxies = Matcher::builder()
            .https(&proxy.https)
            .http(&proxy.http)
            .no(&proxy.except)
            .build_lossy();
        let dialler = Dialler {
            quota,
            policy,
            proxies: proxies.into(),
            private: false,
        };
        Self {
            dialler,
            trust,
            pool: Pool::default(),
        }
    }

    /// The same way out, for use on another runtime.
    pub fn unpooled(&self) -> Self {
        Self {
            dialler: self.dialler.clone(),
            trust: self.trust.clone(),
            pool: Pool::default(),
        }
    }

    pub fn dialler(&self, private: bool) -> Dialler {
        Dialler {
            private,
            ..self.dialler.clone()
        }
    }

    /// Only the path and query of the request's URI count: it goes to `host`, under that name.
    pub fn send(
        &self,
        host: &Host,
        port: u16,
        private: bool,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Answer, Failure>> {
        let route = Route {
            host: host.clone(),
            port,
            private,
            only_http1: request.headers().contains_key(UPGRADE),
        };
        self.pool.send(route, request, move |route| {
            Line::dial(self.dialler(private), &self.trust, route)
        })
    }
}
