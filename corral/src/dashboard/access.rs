//! Who is served: the user's own processes, from the dashboard's own page, with the token.

use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, HOST, ORIGIN},
};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;

use crate::{control::status::Door, sys::os};

pub const HEADERS: [(&str, &str); 6] = [
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// A browser's command line shows other users a ticket. Root passes too: WSL relays its ports
/// as root.
pub async fn is_from_user(stream: &TcpStream) -> bool {
    let (Ok(peer), Ok(own)) = (stream.peer_addr(), stream.local_addr()) else {
        return false;
    };
    let find = move || os::tcp_owner(peer, own);
    let owner = tokio::task::spawn_blocking(find).await.ok().flatten();
    owner.is_some_and(|uid| uid == 0 || uid == rustix::process::geteuid().as_raw())
}

/// Stops a name that was rebound to the loopback, and any other page's requests.
pub fn is_own_site(headers: &HeaderMap, door: &Door) -> bool {
    let is_own = |host: &&str| {
        ["127.0.0.1", "localhost"]
            .iter()
            .any(|name| *host == format!("{name}:{}", door.port))
    };
    let Some(host) = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .filter(is_own)
    else {
        return false;
    };
    headers
        .get_all(ORIGIN)
        .iter()
        .all(|origin| *origin == format!("http://{host}"))
}

/// Not a cookie, which the browser would give to every other port of the loopback.
pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    headers
        .get(AUTHORIZATION)?
        .as_bytes()
        .strip_prefix(b"Bearer ")
}

pub fn has_token(headers: &HeaderMap, door: &Door) -> bool {
    bearer(headers).is_some_and(|given| given.ct_eq(door.token.as_bytes()).into())
}
