//! Who is served: the user's own processes, from the dashboard's own page, with the token.

use std::net::{IpAddr, SocketAddr};

use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, HOST, ORIGIN},
};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;

use crate::control::status::Door;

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
    let find = move || {
        let tables = [("/proc/net/tcp", false), ("/proc/net/tcp6", true)];
        let mut owners = tables.into_iter().filter_map(|(path, is_v6)| {
            owner(
                &std::fs::read_to_string(path).ok()?,
                &listed(peer, is_v6),
                &listed(own, is_v6),
            )
        });
        owners.next()
    };
    let owner = tokio::task::spawn_blocking(find).await.ok().flatten();
    owner.is_some_and(|uid| uid == 0 || uid == rustix::process::geteuid().as_raw())
}

/// As the kernel's tables write an address: in words of the machine's byte order.
fn listed(address: SocketAddr, as_v6: bool) -> String {
    let bytes = match address.ip() {
        IpAddr::V4(ip) if as_v6 => ip.to_ipv6_mapped().octets().to_vec(),
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words: String = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| format!("{:08X}", u32::from_ne_bytes(*word)))
        .collect();
    format!("{words}:{:04X}", address.port())
}

fn owner(table: &str, from: &str, to: &str) -> Option<u32> {
    table
        .lines()
        .filter(|line| line.contains(from))
        .find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                // A socket that its process has closed has no inode, and may be listed as root's.
                [_, local, remote, _, _, _, _, uid, _, inode, ..]
                    if (local, remote) == (from, to) && inode != "0" =>
                {
                    uid.parse().ok()
                }
                _ => None,
            }
        })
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
