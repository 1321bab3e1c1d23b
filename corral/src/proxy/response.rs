//! What goes back to the sandbox: a server's response without credentials, or corral's own.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hudsucker::Body;
use hyper::{
    HeaderMap, Response, StatusCode, Version,
    body::{Body as _, Frame, Incoming, SizeHint},
    ext::ReasonPhrase,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, SET_COOKIE, TRANSFER_ENCODING},
};

use super::{connection::Open, headers};
use crate::{
    audit::Decision,
    policy::{Host, Refusal},
    secrets::{Scrubber, Stream},
};

/// Why a request got no response from its server.
pub enum Stop {
    Refused(Refusal),
    /// With a response in the terms of the client's own protocol.
    Answered(Option<Refusal>, Box<Response<Body>>),
    Failed(String),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub fn plain(status: StatusCode, text: String) -> Response<Reply> {
    let mut response = Response::new(Body::from(text).into());
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    response.headers_mut().insert(
        "x-content-type-options",
        HeaderValue::from_static("nosniff"),
    );
    response
}

pub fn refusal(host: &Host, request: &Decision, refusal: &Refusal) -> Response<Reply> {
    let (method, path) = (
        request.method.as_deref().unwrap_or_default(),
        request.path.as_deref().unwrap_or_default(),
    );
    let mut text = format!(
        "corral blocked {method} {}://{}{path}: {}.\n",
        request.protocol,
        host.bracketed(),
        refusal.reason
    );
    if let Some(remedy) = &refusal.remedy {
        text += &format!(
            "Only the user can allow it, by running this outside the sandbox, in the project's folder:\n  {remedy}\n"
        );
    }
    // gh shows an error's body only in GitHub's own form.
    let as_json = host.is_named("api.github.com");
    if as_json {
        text = serde_json::json!({ "message": text }).to_string();
    }
    let mut response = plain(StatusCode::FORBIDDEN, text);
    if as_json {
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, json);
    }
    // Many tools show the status line and no more.
    response
        .extensions_mut()
        .insert(ReasonPhrase::from_static(b"Blocked by corral"));
    response
}

/// Readies a server's response. `bodiless` says that its length is about another response.
pub fn pass(
    response: Response<Incoming>,
    scrubber: Option<Arc<Scrubber>>,
    bodiless: bool,
    open: Option<Open>,
) -> Result<Response<Reply>, Stop> {
    let unreadable =
        || Stop::Failed("its response has an encoding in which a credential could hide".into());
    let mut response = response.map(Body::from);
    *response.version_mut() = Version::HTTP_11;
    if response
        .headers()
        .get_all(TRANSFER_ENCODING)
        .iter()
        .any(|value| !value.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Stop::Failed(
            "its response has a transfer encoding other than chunked".into(),
        ));
    }
    headers::remove_one_hop(response.headers_mut());
    let Some(scrubber) = scrubber else {
        return Ok(response.map(|body| Reply {
            _open: open,
            ..body.into()
        }));
    };
    response.extensions_mut().remove::<ReasonPhrase>();
    // A session would be a second credential, and one that the sandbox holds.
    response.headers_mut().remove(SET_COOKIE);
    scrub_headers(&scrubber, response.headers_mut());
    if bodiless || response.body().is_end_stream() {
        return Ok(response.map(|_| Body::empty().into()));
    }
    let mut response = hudsucker::decode_response(response).map_err(|_| unreadable())?;
    response.headers_mut().remove(CONTENT_LENGTH);
    Ok(response.map(|body| Reply {
        scrub: Some(Stream::new(scrubber)),
        _open: open,
        ..body.into()
    }))
}

fn scrub_headers(scrubber: &Scrubber, headers: &mut HeaderMap) {
    let mut telling = Vec::new();
    for (name, value) in headers.iter_mut() {
        if let Some(clean) = scrubber.scrub(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&clean).unwrap_or(HeaderValue::from_static(""));
        }
        if scrubber.is_in_name(name.as_str()) {
            telling.push(name.clone());
        }
    }
    for name in telling {
        headers.remove(name);
    }
}

/// A response's body, passed on frame by frame.
pub struct Reply {
    body: Body,
    scrub: Option<Stream>,
    /// They follow what the scrubber held back.
    trailers: Option<HeaderMap>,
    ended: bool,
    _open: Option<Open>,
}

impl From<Body> for Reply {
    fn from(body: Body) -> Self {
        Self {
            body,
            scrub: None,
            trailers: None,
            ended: false,
            _open: None,
        }
    }
}

impl hyper::body::Body for Reply {
    type Data = Bytes;
    type Error = hudsucker::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self {
            body,
            scrub,
            trailers,
            ended,
            ..
        } = self.get_mut();
        let Some(scrub) = scrub else {
            return Pin::new(body).poll_frame(context);
        };
        while !*ended {
            let clean = match ready!(Pin::new(&mut *body).poll_frame(context))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => scrub.push(data),
                last => {
                    *trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                    trailers
                        .iter_mut()
                        .for_each(|trailers| scrub_headers(scrub.scrubber(), trailers));
                    *ended = true;
                    scrub.finish()
                }
            };
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
        Poll::Ready(
            trailers
                .take()
                .map(|trailers| Ok(Frame::trailers(trailers))),
        )
    }

    fn is_end_stream(&self) -> bool {
        (self.ended || self.body.is_end_stream())
            && self.trailers.is_none()
            && self.scrub.as_ref().is_none_or(Stream::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        if self.scrub.is_some() {
            SizeHint::default()
        } else {
            self.body.size_hint()
        }
    }
}
