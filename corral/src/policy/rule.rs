//! A rule as users write it.

use std::{fmt, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    groups::{Group, groups},
    host::{Host, Hosts, Name},
    path,
    push::Push,
};

pub const HTTP: u16 = 80;
pub const HTTPS: u16 = 443;
const MAX_LENGTH: usize = 2048;
const METHODS: [&str; 8] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    super::WEBSOCKET,
];

/// Whether the proxy reads requests on this port.
pub fn is_web(port: u16) -> bool {
    port == HTTP || port == HTTPS
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Rule {
    Traffic(Traffic),
    Group(&'static Group),
    Push(Push),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub hosts: Hosts,
    /// With none, allowing means the two web ports and denying means all.
    pub port: Option<u16>,
    pub method: Option<&'static str>,
    /// A decoded glob. With none, any path.
    pub path: Option<String>,
}

impl Rule {
    /// The port of a rule such as `host:5432`.
    pub fn host_port(&self) -> Option<u16> {
        match self {
            Self::Traffic(traffic) if traffic.hosts.single()?.is_named(Name::USER_HOST) => {
                traffic.port
            }
            _ => None,
        }
    }
}

impl Traffic {
    /// The plainest rule that allows this destination.
    pub fn to(host: &Host, port: u16) -> Self {
        let port = (!is_web(port) || host.is_named(Name::USER_HOST)).then_some(port);
        Self {
            hosts: host.into(),
            port,
            method: None,
            path: None,
        }
    }

    pub fn is_per_request(&self) -> bool {
        self.method.is_some() || self.path.is_some()
    }

    fn from_url(
        method: Option<&'static str>,
        scheme: Option<&str>,
        rest: &str,
    ) -> Result<Self, String> {
        let scheme_port = match scheme.map(str::to_ascii_lowercase).as_deref() {
            Some("http" | "ws") => HTTP,
            None | Some("https" | "wss") => HTTPS,
            Some(other) => return Err(format!("{other}:// is not a web URL; write HOST:PORT")),
        };
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_at(path_start(rest));
        let (hosts, port) = hosts_and_port(authority)?;
        // A pasted link means its site. Only a method or a wildcard makes the path part of the rule.
        if method.is_none() && !path.contains('*') {
            return Ok(Self {
                hosts,
                port,
                method,
                path: None,
            });
        }
        let port = port.unwrap_or(scheme_port);
        if !is_web(port) || (scheme.is_some() && port != scheme_port) {
            return Err(format!(
                "methods and paths are read only for http on port 80 and https on 443; write {hosts}:{port}"
            ));
        }
        let path = match path {
            "" | "/**" => None,
            _ => Some(
                path::unambiguous(path)
                    .ok_or_else(|| {
                        format!("servers disagree on what {path} means; write it plainly")
                    })?
                    .into(),
            ),
        };
        Ok(Self {
            hosts,
            port: Some(port),
            method,
            path,
        })
    }
}

/// Where the path begins. The slash of an address range is not it.
fn path_start(text: &str) -> usize {
    let mut slashes = text
        .match_indices('/')
        .map(|(at, _)| at)
        .chain([text.len(); 2]);
    let (first, second) = (
        slashes.next().unwrap_or_default(),
        slashes.next().unwrap_or_default(),
    );
    let address = text[..first].trim_start_matches('[');
    let prefix = text
        .get(first + 1..second)
        .and_then(|rest| rest.split([':', ']']).next())
        .unwrap_or_default();
    let is_range = !prefix.is_empty()
        && prefix.bytes().all(|byte| byte.is_ascii_digit())
        && address.parse::<std::net::IpAddr>().is_ok();
    if is_range { second } else { first }
}

fn hosts_and_port(authority: &str) -> Result<(Hosts, Option<u16>), String> {
    if authority.contains('@') {
        return Err("a rule holds no user name or password; for SSH write HOST:22".into());
    }
    let bare_v6 =
        authority.parse::<std::net::Ipv6Addr>().is_ok() || authority.parse::<IpNet>().is_ok();
    let (hosts, port) = match authority.rsplit_once(':') {
        Some((hosts, port)) if !bare_v6 && !authority.ends_with(']') => {
            let number = port.parse().ok().filter(|number| *number > 0);
            (
                hosts,
                Some(number.ok_or_else(|| format!("{port:?} is not a port from 1 to 65535"))?),
            )
        }
        _ => (authority, None),
    };
    Ok((hosts.parse()?, port))
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a rule can be {MAX_LENGTH} bytes long"));
        }
        let mut words = text.split_whitespace();
        let (method, target) = match [(); 3].map(|()| words.next()) {
            [Some(target), None, _] => (None, target),
            [Some(verb), Some(target), None] if verb.eq_ignore_ascii_case("push") => {
                return target.parse().map(Self::Push);
            }
            [Some(verb), Some(target), None] => {
                let method = METHODS
                    .into_iter()
                    .find(|method| method.eq_ignore_ascii_case(verb));
                (
                    Some(method.ok_or_else(|| {
                        format!("{verb:?} is none of {} and push", METHODS.join(", "))
                    })?),
                    target,
                )
            }
            _ => {
                return Err(
                    "a rule is a host, HOST:PORT, 'METHOD URL' or @group, such as example.com"
                        .into(),
                );
            }
        };
        if let (None, Some(name)) = (method, target.strip_prefix('@')) {
            let group = groups()
                .iter()
                .find(|group| group.name.eq_ignore_ascii_case(name));
            return group.map(Self::Group).ok_or_else(|| {
                let guess =
                    super::did_you_mean(name, groups().iter().map(|group| group.name.as_str()));
                format!("there is no group @{name}. {guess}`corral groups` lists them")
            });
        }
        let scheme = target
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains('/'));
        let (scheme, rest) = scheme.map_or((None, target), |(scheme, rest)| (Some(scheme), rest));
        Traffic::from_url(method, scheme, rest).map(Self::Traffic)
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b' ');
        if !self.is_per_request() {
            write!(out, "{}", self.hosts)?;
            return self.port.iter().try_for_each(|port| write!(out, ":{port}"));
        }
        self.method
            .iter()
            .try_for_each(|method| write!(out, "{method} "))?;
        let scheme = if self.port == Some(HTTP) {
            "http"
        } else {
            "https"
        };
        let path =
            percent_encoding::utf8_percent_encode(self.path.as_deref().unwrap_or("/**"), ESCAPED)
                .to_string();
        // After a single address, a path of digits would be read back as a prefix length.
        let address =
            matches!(self.hosts.single(), Some(Host::Address(address)) if address.is_ipv4());
        let prefix = if address && path[1..].starts_with(|letter: char| letter.is_ascii_digit()) {
            "/32"
        } else {
            ""
        };
        write!(out, "{scheme}://{}{prefix}{path}", self.hosts)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Traffic(traffic) => traffic.fmt(out),
            Self::Group(group) => write!(out, "@{}", group.name),
            Self::Push(push) => push.fmt(out),
        }
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}
