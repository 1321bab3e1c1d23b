//! The one form of a name that is matched, logged, given credentials and dialled.

use std::{
    borrow::{Borrow, Cow},
    fmt,
    net::IpAddr,
    str::FromStr,
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Lower-case ASCII labels, with no final dot, that no resolver could read as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    /// How a sandbox names the user's own loopback.
    pub const USER_HOST: &str = "host.corral.internal";

    /// Reads a name from the wire: only letter case and one final dot may differ.
    pub fn parse(text: &str) -> Option<Self> {
        let mut text = Cow::from(text.strip_suffix('.').unwrap_or(text));
        if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            text.to_mut().make_ascii_lowercase();
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // inet_aton takes `1.2.3`, `0x7f` and the like for addresses.
        let last = text.rsplit('.').next()?;
        let numeric = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        (text.len() <= 253 && !numeric && text.split('.').all(is_label)).then(|| Self(text.into()))
    }

    /// Reads a name that the user typed, which may be an international one.
    fn typed(text: &str) -> Result<Self, String> {
        let name = idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::EMPTY)
            .ok()
            .and_then(|ascii| Self::parse(&ascii));
        name.ok_or_else(|| format!("{text:?} is not a host name or address"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For `a.b.c`: `b.c`, then `c`.
    pub(super) fn parents(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..])
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

impl Host {
    /// Reads the host of a URL or `Host` header, without its port.
    pub fn parse(text: &str) -> Option<Self> {
        let bare = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(text);
        match bare.parse::<IpAddr>() {
            Ok(address) => Some(Self::Address(address.to_canonical())),
            Err(_) => Name::parse(text).map(Self::Name),
        }
    }

    /// As it stands in a URL.
    pub fn bracketed(&self) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]"),
            host => host.to_string(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        matches!(self, Self::Name(own) if own.as_str() == name)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(out),
            Self::Address(address) => address.fmt(out),
        }
    }
}

/// The hosts that a rule or a credential is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Hosts {
    Exact(Name),
    /// `*.example.com`: every name under it, at any depth, but not itself.
    Below(Name),
    Range(IpNet),
}

impl Hosts {
    pub fn contains(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exact(exact), Host::Name(name)) => exact == name,
            (Self::Below(top), Host::Name(name)) => {
                name.parents().any(|parent| parent == top.as_str())
            }
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }

    /// The host, if there is just one.
    pub fn single(&self) -> Option<Host> {
        match self {
            Self::Exact(name) => Some(Host::Name(name.clone())),
            Self::Range(range) if range.network() == range.broadcast() => {
                Some(Host::Address(range.addr()))
            }
            _ => None,
        }
    }
}

impl From<&Host> for Hosts {
    fn from(host: &Host) -> Self {
        match host {
            Host::Name(name) => Self::Exact(name.clone()),
            Host::Address(address) => Self::Range((*address).into()),
        }
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Range(address.to_canonical().into()));
        }
        if let Ok(range) = bare.parse::<IpNet>() {
            // The kernel layers keep IPv4 in this corner of IPv6.
            let mapped: IpNet = "::ffff:0:0/96".parse().expect("a constant");
            if range.contains(&mapped) || mapped.contains(&range) {
                return Err(format!(
                    "{range} overlaps IPv4-mapped addresses; use 2000::/3 or an IPv4 range"
                ));
            }
            return Ok(Self::Range(range.trunc()));
        }
        match text.strip_prefix("*.") {
            Some(top) => Name::typed(top).map(Self::Below),
            None if text.contains('*') => Err(format!(
                "{text:?}: a wildcard is a whole first label, as in *.example.com"
            )),
            None if text.eq_ignore_ascii_case("host") => {
                Name::typed(Name::USER_HOST).map(Self::Exact)
            }
            None => Name::typed(text).map(Self::Exact),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.single()) {
            (_, Some(host)) if host.is_named(Name::USER_HOST) => out.write_str("host"),
            // With its final dot, a machine that is really called "host" is not the short form.
            (_, Some(host)) if host.is_named("host") => out.write_str("host."),
            (_, Some(host)) => out.write_str(&host.bracketed()),
            (Self::Range(IpNet::V6(range)), _) => write!(out, "[{range}]"),
            (Self::Range(range), _) => range.fmt(out),
            (Self::Exact(name) | Self::Below(name), _) => write!(out, "*.{name}"),
        }
    }
}

impl TryFrom<String> for Hosts {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Hosts> for String {
    fn from(hosts: Hosts) -> Self {
        hosts.to_string()
    }
}
