//! The gateway's whole firewall as one value.

use std::{
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
};

use corral_common::{DNS_PORT, SANDBOX_V6};
use ipnet::IpNet;

use crate::control::netd::Pool;

/// Where the proxy's transparent listener is. No packet reaches it by this number.
pub const PROXY_PORT: u16 = 15001;
pub const LOG_GROUP: u16 = 1;

const TCP: u8 = libc::IPPROTO_TCP as u8;
const UDP: u8 = libc::IPPROTO_UDP as u8;
const ICMP: u8 = libc::IPPROTO_ICMP as u8;
const ICMPV6: u8 = libc::IPPROTO_ICMPV6 as u8;

#[derive(Clone, Debug, PartialEq)]
pub enum Match {
    Protocol(u8),
    Source(IpAddr),
    Destination(IpNet),
    Port(u16),
    IcmpType(RangeInclusive<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Accept,
    /// To the proxy. Where none listens, the packet goes on to the next rule.
    Steer,
    /// Counted and dropped.
    Ignore,
    /// Counted, logged and answered with a reset.
    Reset,
    /// Counted, logged and answered with an ICMP error.
    Reject,
}

pub type Rule = (Vec<Match>, Action);

/// The rules for every packet that enters the gateway, on any link. The first to match decides.
pub fn rules(pool: Pool, literals: &[IpNet]) -> Vec<Rule> {
    use Match::{Destination, IcmpType, Port, Protocol, Source};
    let sandbox = |towards: &IpNet| match towards {
        IpNet::V4(_) => Source(pool.sandbox().into()),
        IpNet::V6(_) => Source(Ipv6Addr::from(SANDBOX_V6).into()),
    };
    let steered = [IpNet::V4(pool.range())]
        .into_iter()
        .chain(literals.iter().copied());
    let resolver = IpNet::from(IpAddr::V4(pool.gateway()));

    let mut rules: Vec<Rule> = steered
        .map(|range| {
            (
                vec![Protocol(TCP), sandbox(&range), Destination(range)],
                Action::Steer,
            )
        })
        .collect();
    rules.extend([
        (
            vec![
                Protocol(UDP),
                sandbox(&resolver),
                Destination(resolver),
                Port(DNS_PORT),
            ],
            Action::Accept,
        ),
        // Neighbour solicitations and advertisements.
        (vec![Protocol(ICMPV6), IcmpType(135..=136)], Action::Accept),
        // What the sandbox's kernel says unasked: multicast and router discovery, and "port
        // unreachable" for a DNS answer that came late.
        (vec![Protocol(ICMPV6), IcmpType(130..=133)], Action::Ignore),
        (vec![Protocol(ICMPV6), IcmpType(143..=143)], Action::Ignore),
        (
            vec![Protocol(ICMP), Destination(resolver), IcmpType(3..=3)],
            Action::Ignore,
        ),
        (vec![Protocol(TCP)], Action::Reset),
        (vec![], Action::Reject),
    ]);
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tcp_from_the_sandbox_to_the_pool_and_literals_is_steered() {
        let literal: IpNet = "2001:db8::/64".parse().unwrap();
        let rules = rules(Pool::default(), &[literal]);
        let steered: Vec<_> = rules
            .iter()
            .filter(|rule| rule.1 == Action::Steer)
            .map(|rule| rule.0.clone())
            .collect();
        let tcp = |source: &str, range| {
            vec![
                Match::Protocol(TCP),
                Match::Source(source.parse().unwrap()),
                Match::Destination(range),
            ]
        };
        assert_eq!(
            steered,
            [
                tcp("198.18.0.2", "198.18.0.0/15".parse().unwrap()),
                tcp("fd63:6f72:7261:6c00::2", literal)
            ]
        );
    }

    #[test]
    fn the_last_rule_rejects_everything() {
        assert_eq!(
            rules(Pool::default(), &[]).pop(),
            Some((vec![], Action::Reject))
        );
    }
}
