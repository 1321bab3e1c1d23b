//! Logging the packets that nftables rejected.

use std::{net::IpAddr, sync::Arc};

use corral_common::DNS_PORT;
use etherparse::{LaxNetSlice, LaxSlicedPacket};

use super::names::Names;
use crate::{
    audit::{Decision, Layer, Process, Recorder},
    policy::{Host, Refusal, Traffic},
    sys::{linux_abi, socket::PacketLog},
};

/// A netlink header, then netfilter's.
const HEADERS: usize = 20;

pub fn protocol_name(number: u16) -> &'static str {
    match i32::from(number) {
        linux_abi::IPPROTO_TCP => "tcp",
        linux_abi::IPPROTO_UDP => "udp",
        linux_abi::IPPROTO_ICMP => "icmp",
        linux_abi::IPPROTO_ICMPV6 => "icmpv6",
        linux_abi::IPPROTO_SCTP => "sctp",
        linux_abi::IPPROTO_MPTCP => "mptcp",
        _ => "ip",
    }
}

/// Why a kernel layer refused a destination.
pub fn refusal(protocol: &str, host: &Host, port: u16) -> Refusal {
    match (protocol, host) {
        ("udp", _) if port == DNS_PORT => Refusal::new("only corral's own resolver can be asked"),
        ("tcp", Host::Address(_)) if port > 0 => {
            Refusal::allowed_by("no rule allows this address", Traffic::to(host, port), "")
        }
        ("tcp", _) => {
            Refusal::new("the packet is part of no connection from the sandbox's address")
        }
        _ => Refusal::new("only TCP can be allowed"),
    }
}

pub(super) async fn log(recorder: Arc<Recorder>, names: Names, mut packets: PacketLog) {
    loop {
        let (message, lost) = packets.next().await;
        record(&recorder, &names, message, lost);
    }
}

pub(super) fn record(recorder: &Arc<Recorder>, names: &Names, message: Option<&[u8]>, lost: u32) {
    if let Some(message) = message {
        let (protocol, host, port, refusal) = match destination(message) {
            Some((protocol, address, port)) => {
                let host = names.host_at(address);
                (
                    protocol,
                    host.to_string(),
                    port,
                    refusal(protocol, &host, port),
                )
            }
            None => (
                "ip",
                String::new(),
                0,
                Refusal::new("the packet is malformed"),
            ),
        };
        let decision = Decision::blocked(Layer::Nftables, protocol, host.into(), port, refusal);
        recorder.record(decision, &Process::default());
    }
    if lost > 0 {
        recorder.record_lost(
            Layer::Nftables,
            "packets came faster than they could be reported",
            lost.into(),
        );
    }
}

/// The protocol, address and port of the packet in an NFLOG message.
pub fn destination(message: &[u8]) -> Option<(&'static str, IpAddr, u16)> {
    let mut attributes = message.get(HEADERS..)?;
    let packet = loop {
        let [a, b, c, d] = *attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if i32::from(u16::from_ne_bytes([c, d])) == linux_abi::NFULA_PAYLOAD {
            break LaxSlicedPacket::from_ip(value).ok()?;
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    };
    let network = packet.net?;
    let address = match &network {
        LaxNetSlice::Ipv4(ip) => ip.header().destination_addr().into(),
        LaxNetSlice::Ipv6(ip) => ip.header().destination_addr().into(),
        _ => return None,
    };
    let payload = network.ip_payload_ref()?;
    let protocol = protocol_name(payload.ip_number.0.into());
    let port = match payload.payload {
        [_, _, high, low, ..] if matches!(protocol, "tcp" | "udp") && !payload.fragmented => {
            u16::from_be_bytes([*high, *low])
        }
        _ => 0,
    };
    Some((protocol, address, port))
}
