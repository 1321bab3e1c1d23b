//! What a request's head says about its target, and the headers that are for one hop only.

use hyper::{
    HeaderMap, Method,
    header::{self, HeaderName, HeaderValue},
    http::{request::Parts, uri::Authority},
};

use crate::policy::{Host, Refusal, Request, WEBSOCKET};

pub const MAX_BYTES: usize = 128 * 1024;

/// Frameworks that honour these act on another method or path than the request line's.
const OTHER_METHOD: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];
const OTHER_PATH: [&str; 2] = ["x-original-url", "x-rewrite-url"];

/// Every name in the head must be the connection's own.
pub fn check_target(head: &Parts, own: &Authority, host: &Host, port: u16) -> Result<(), Refusal> {
    if head.method == Method::CONNECT
        || head.method == WEBSOCKET
        || !head.uri.path().starts_with('/')
    {
        return Err(Refusal::new(
            "this is no ordinary request; the sandbox needs no proxy setting",
        ));
    }
    let agrees = |claimed: &[u8]| {
        let same = |claimed: Authority| {
            let stated_port = claimed.as_str().strip_prefix(claimed.host());
            Host::parse(claimed.host()).as_ref() == Some(host)
                && stated_port.is_some_and(|text| text.is_empty() || text == format!(":{port}"))
        };
        claimed == own.as_str().as_bytes() || Authority::try_from(claimed).is_ok_and(same)
    };
    let in_line = head
        .uri
        .authority()
        .map(|authority| authority.as_str().as_bytes());
    match head
        .headers
        .get_all(header::HOST)
        .iter()
        .map(HeaderValue::as_bytes)
        .chain(in_line)
        .find(|claimed| !agrees(claimed))
    {
        Some(other) => Err(Refusal::new(format!(
            "the connection is to {host}, but the request is for {:.200}",
            String::from_utf8_lossy(other)
        ))),
        None => Ok(()),
    }
}

pub fn wants_websocket(head: &Parts) -> bool {
    head.method == Method::GET
        && head
            .headers
            .get(header::UPGRADE)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// What else a server could take the request for. Rules must allow each of them too.
pub fn other_readings<'a>(
    headers: &'a HeaderMap,
    request: Request<'a>,
) -> impl Iterator<Item = Request<'a>> {
    headers.iter().filter_map(move |(name, value)| {
        let text = || value.to_str().unwrap_or_default();
        if OTHER_METHOD.contains(&name.as_str()) {
            Some(Request {
                method: text(),
                ..request
            })
        } else {
            OTHER_PATH.contains(&name.as_str()).then(|| Request {
                path: text().split('?').next().unwrap_or_default(),
                ..request
            })
        }
    })
}

fn is_for_one_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authorization"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
            | "alt-svc"
    )
}

pub fn remove_one_hop(headers: &mut HeaderMap) {
    let mut names: Vec<_> = headers
        .keys()
        .filter(|name| is_for_one_hop(name))
        .cloned()
        .collect();
    if names.is_empty() {
        return;
    }
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    // `TE: trailers` is listed there too, and gRPC needs it at the far end.
    names.extend(
        listed
            .map(<[u8]>::trim_ascii)
            .filter(|name| *name != b"keep-alive")
            .filter_map(|name| HeaderName::from_bytes(name).ok())
            .filter(|name| name != header::TE),
    );
    if headers.contains_key(header::TRANSFER_ENCODING) {
        names.push(header::CONTENT_LENGTH);
    }
    for name in names {
        headers.remove(name);
    }
}

/// Makes a request's headers fit for either version of HTTP.
pub fn prepare_request(headers: &mut HeaderMap, websocket: bool) {
    remove_one_hop(headers);
    // hyper has answered the expectation.
    headers.remove(header::EXPECT);
    if headers
        .get(header::TE)
        .is_some_and(|value| value != "trailers")
    {
        headers.remove(header::TE);
    }
    if headers.get_all(header::COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = headers
            .get_all(header::COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            headers.insert(header::COOKIE, joined);
        }
    }
    if websocket {
        add_upgrade(headers);
    }
}

pub fn add_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_connections_own_name_and_port_agree() {
        let check = |uri: &str, hosts: &[&str]| {
            let request = hosts
                .iter()
                .fold(hyper::Request::get(uri), |request, host| {
                    request.header("host", *host)
                });
            let head = request.body(()).unwrap().into_parts().0;
            check_target(
                &head,
                &Authority::from_static("a.test"),
                &Host::parse("a.test").unwrap(),
                443,
            )
            .is_ok()
        };
        for host in ["a.test", "A.Test.", "a.test:443"] {
            assert!(check("/", &[host]), "{host}");
        }
        for host in [
            "b.test",
            "a.test:80",
            "a.test:",
            "b.test@a.test",
            "a.test@b.test",
            "a.test.b.test",
            "a.test b.test",
            "a%2etest",
            "",
        ] {
            assert!(!check("/", &[host]), "{host}");
        }
        assert!(!check("/", &["a.test", "b.test"]));
        assert!(!check("https://b.test/", &["a.test"]));
    }
}
