//! Looking into the bodies of the few requests whose method and path do not say what they do.
//!
//! What is sent on is what was read: decoded, so that the server cannot read it another way.

pub mod graphql;
pub mod model;
pub mod push;

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hudsucker::Body;
use hyper::{Request, body::Body as _, header::CONTENT_LENGTH};

use super::{
    quota::{Lease, Quota, Resource},
    response::Stop,
    sandbox::View,
};
use crate::policy::{Check, Host, InForce, Permit, Refusal};

/// Twice what the largest model API takes.
pub const MAX_BODY: usize = 64 << 20;

pub(super) struct Context<'a> {
    pub view: &'a View,
    pub quota: &'a Arc<Quota>,
    pub host: &'a Host,
    pub private: bool,
    pub rule: &'a InForce,
}

/// The request to send, if it passes.
pub(super) async fn body(
    check: Check,
    request: Request<Body>,
    context: Context<'_>,
) -> Result<Request<Body>, Stop> {
    if check == Check::ModelFetch && request.body().is_end_stream() {
        return Ok(request);
    }
    let request = hudsucker::decode_request(request)
        .map_err(|_| Refusal::new("the body has an encoding that corral cannot read"))?;
    if check == Check::Push {
        return push::check(request, context).await;
    }
    let (mut head, mut body) = request.into_parts();
    let mut held = Held::new(context.quota)?;
    while held.read_more(&mut body, MAX_BODY).await? {}
    match check {
        Check::GraphQl if head.uri.query().is_some() => {
            return Err(Refusal::new("a GraphQL request belongs in the body").into());
        }
        Check::GraphQl => graphql::refuse_writes(
            &held.bytes,
            context.view.policy.permits(Permit::PullRequests),
        )?,
        _ => model::refuse_fetching(&held.bytes)?,
    }
    head.headers.insert(CONTENT_LENGTH, held.bytes.len().into());
    Ok(Request::from_parts(
        head,
        http_body_util::Full::new(Bytes::from_owner(held)).into(),
    ))
}

/// The part of a body that has been read, counted against the sandbox's quota.
struct Held {
    bytes: Vec<u8>,
    lease: Lease,
}

impl Held {
    fn new(quota: &Arc<Quota>) -> Result<Self, Refusal> {
        Ok(Self {
            bytes: Vec::new(),
            lease: quota
                .take(Resource::Bytes, 0)
                .map_err(|error| Refusal::new(error.to_string()))?,
        })
    }

    /// Returns false at the body's end.
    async fn read_more(&mut self, body: &mut Body, limit: usize) -> Result<bool, Refusal> {
        let Some(frame) = body.frame().await else {
            return Ok(false);
        };
        let data = frame
            .map_err(|_| Refusal::new("the body broke off, or is not in its stated encoding"))?
            .into_data()
            .unwrap_or_default();
        if self.bytes.len() + data.len() > limit {
            return Err(Refusal::new(format!(
                "the part of the body that must be checked is over {} MB",
                limit >> 20
            )));
        }
        self.lease
            .grow(data.len())
            .map_err(|error| Refusal::new(error.to_string()))?;
        self.bytes.extend_from_slice(&data);
        Ok(true)
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
