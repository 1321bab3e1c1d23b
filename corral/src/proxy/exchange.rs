//! One request, from its head to the head of its response: decide, inject, check, send.

use std::{convert::Infallible, pin::pin, sync::Arc};

use hudsucker::Body;
use hyper::{
    Method, Request, Response, StatusCode, Uri, Version, body::Incoming,
    header::SEC_WEBSOCKET_EXTENSIONS,
};

use super::{
    check,
    connection::{Connection, Terms},
    dial::Failure,
    headers,
    quota::Resource,
    response::{self, Reply, Stop},
    tap::{self, Tapped},
    upstream::Answer,
    websocket,
};
use crate::{
    audit::Pending,
    policy::{self, HTTPS, Refusal, WEBSOCKET},
    secrets::redact,
};

const LOGGED_PATH: usize = 512;

pub async fn answer(
    connection: Arc<Connection>,
    request: Request<Incoming>,
) -> Result<Response<Tapped<Reply>>, Infallible> {
    let number = connection.count_request();
    let mut entry = connection
        .begin(
            if connection.port == HTTPS {
                "https"
            } else {
                "http"
            },
            Arc::default(),
        )
        .await;
    let meter = entry.meter();
    let request = tap::request(&connection, request, &meter);
    let is_head = request.method() == Method::HEAD && request.version() == Version::HTTP_2;
    let mut response = match forward(&connection, number, request, &mut entry).await {
        Ok(response) => response,
        Err(Stop::Refused(refusal)) => {
            let response = response::refusal(&connection.host, &entry, &refusal);
            entry.block(refusal);
            response
        }
        Err(Stop::Answered(refusal, response)) => {
            refusal.into_iter().for_each(|refusal| entry.block(refusal));
            (*response).map(Reply::from)
        }
        Err(Stop::Failed(reason)) => {
            entry.reason = format!("{}, but {reason}", entry.reason).into();
            response::plain(
                StatusCode::BAD_GATEWAY,
                format!("corral allows {}, but {reason}\n", connection.host),
            )
        }
    };
    // hyper leaves out a HEAD's body only in HTTP/1, and clients reset a stream that has one.
    if is_head {
        *response.body_mut() = Body::empty().into();
    }
    entry.status = Some(response.status().as_u16());
    Ok(tap::response(response, meter))
}

async fn forward(
    connection: &Arc<Connection>,
    number: u64,
    request: Request<Body>,
    entry: &mut Pending,
) -> Result<Response<Reply>, Stop> {
    let Connection {
        sandbox,
        host,
        port,
        authority,
        ..
    } = &**connection;
    let (mut head, body) = request.into_parts();
    let (method, uri, websocket) = (
        head.method.clone(),
        head.uri.clone(),
        headers::wants_websocket(&head),
    );
    let asked = policy::Request {
        method: if websocket {
            WEBSOCKET
        } else {
            method.as_str()
        },
        path: uri.path(),
    };
    entry.method = Some(asked.method.chars().take(32).collect());
    entry.path = Some(redact::path(
        &asked.path[..asked.path.floor_char_boundary(LOGGED_PATH)],
    ));

    if sandbox.views.borrow().logins.are_stale(host) {
        sandbox.view().policy.decide(host, *port, Some(asked))?;
        let updated = Box::pin(sandbox.update_logins(host, &head.headers)).await;
        updated.map_err(Refusal::new)?;
    }

    // Nothing waits between here and `open`, so no change of rules can slip in between.
    let view = sandbox.view();
    headers::check_target(&head, authority, host, *port)?;
    let grant = view.policy.decide(host, *port, Some(asked))?;
    for reading in headers::other_readings(&head.headers, asked) {
        view.policy.decide(host, *port, Some(reading))?;
    }
    entry.reason = grant.rule.label().clone();
    let lease = sandbox
        .quota
        .take(Resource::Requests, 1)
        .map_err(|error| Refusal::new(error.to_string()))?;

    headers::prepare_request(&mut head.headers, websocket);
    let (mut credentials, mut scrubber, mut query) = (Vec::new(), None, None);
    if let Some(own) = view.credentials_for(host) {
        let injected = own.apply(&mut head.headers, uri.query(), *port == HTTPS)?;
        entry.credential = (!injected.names.is_empty()).then(|| injected.names.join(", "));
        (credentials, scrubber, query) = (injected.names, Some(injected.scrubber), injected.query);
    }
    if let Some(query) = query {
        let target = Uri::try_from(format!("{}?{query}", uri.path()));
        head.uri = target.map_err(|_| Refusal::new("the URL is too long"))?;
    }
    // The line picks the version that the server speaks.
    head.version = Version::HTTP_11;
    let is_head = method == Method::HEAD;
    let (private, checked) = (grant.private, grant.check.is_some());
    let open = connection.open(
        number,
        Terms {
            method,
            uri,
            websocket,
            private,
            checked,
            credentials,
            address: None,
        },
        lease,
    );

    let client = websocket.then(|| head.extensions.remove()).flatten();
    if websocket && (checked || scrubber.is_some()) {
        // Compressed messages could not be read.
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    }
    let failed = |failure: Failure| {
        failure
            .refusal(grant.rule)
            .map_or_else(|| Stop::Failed(failure.to_string()), Stop::Refused)
    };
    let mut request = Request::from_parts(head, body);
    if let Some(check) = grant.check {
        let context = check::Context {
            view: &view,
            quota: &sandbox.quota,
            host,
            private,
            rule: grant.rule,
        };
        request = Box::pin(check::body(check, request, context))
            .await
            .inspect_err(|_| entry.credential = None)?;
    }
    let sending = pin!(view.upstream.send(host, *port, private, request));
    let Answer {
        mut response,
        address,
    } = entry.during(sending).await.map_err(failed)?;
    open.set_address(address);

    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return response::pass(response, scrubber, is_head, Some(open));
    }
    let client =
        client.ok_or_else(|| Stop::Failed("the server switched protocols unasked".into()))?;
    let server = hyper::upgrade::on(&mut response);
    let mut response = response::pass(response, scrubber.clone(), true, None)?;
    headers::add_upgrade(response.headers_mut());
    let meter = entry.meter();
    connection.set_relay(Box::pin(async move {
        let _open = open;
        websocket::relay(client, server, scrubber, checked, &meter).await
    }));
    Ok(response)
}
