//! Captures as HTTP Archive 1.2.

use std::iter::once;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::{Message, read::Captured};

const OPENING: &str = concat!(
    r#"{"log":{"version":"1.2","creator":{"name":"corral","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""},"entries":["#
);

/// The whole file, with a line for each capture.
pub fn lines(
    captures: impl Iterator<Item = Result<Captured>>,
) -> impl Iterator<Item = Result<String>> {
    let entries = captures.enumerate().map(|(number, captured)| {
        let entry = serde_json::to_string(&entry(&captured?))?;
        Ok(if number == 0 {
            entry
        } else {
            format!(",{entry}")
        })
    });
    once(Ok(OPENING.into()))
        .chain(entries)
        .chain(once(Ok("]}}".into())))
}

fn entry(
    Captured {
        time,
        sandbox,
        exchange,
        ..
    }: &Captured,
) -> Value {
    let (request, response) = (&exchange.request, &exchange.response);
    let query = exchange.url.split_once('?').map_or("", |(_, query)| query);
    let status = StatusCode::from_u16(exchange.status).ok();
    let mut entry = json!({
        "startedDateTime": format!("{time:.3}"),
        "time": exchange.duration,
        "request": {
            "method": exchange.method,
            "url": exchange.url,
            "httpVersion": exchange.version,
            "cookies": [],
            "headers": pairs(&request.headers),
            "queryString": pairs(&serde_urlencoded::from_str::<Vec<_>>(query).unwrap_or_default()),
            "headersSize": -1,
            "bodySize": request.size,
        },
        "response": {
            "status": exchange.status,
            "statusText": status.and_then(|status| status.canonical_reason()).unwrap_or_default(),
            "httpVersion": exchange.version,
            "cookies": [],
            "headers": pairs(&response.headers),
            "content": content(response, "encoding"),
            "redirectURL": response.header("location").unwrap_or_default(),
            "headersSize": -1,
            "bodySize": response.size,
        },
        "cache": {},
        "timings": { "send": 0, "wait": exchange.wait, "receive": exchange.duration - exchange.wait },
        "_sandbox": sandbox,
    });
    entry["response"]["content"]["size"] = response.body.len().into();
    if request.size > 0 {
        // The format has no field for a request's encoding, and a custom one starts with `_`.
        entry["request"]["postData"] = content(request, "_encoding");
    }
    entry
}

fn pairs(pairs: &[(String, String)]) -> Value {
    pairs
        .iter()
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect()
}

fn content(message: &Message, encoding_field: &str) -> Value {
    let mut content = json!({ "mimeType": message.header("content-type").unwrap_or_default(), "text": message.text() });
    if content["text"].is_null() {
        content["text"] = BASE64_STANDARD.encode(&message.body).into();
        content[encoding_field] = "base64".into();
    }
    if message.cut {
        content["comment"] = "only the beginning was captured".into();
    }
    content
}
