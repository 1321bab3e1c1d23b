//! Logging the packets that nftables rejected.

use std::{net::IpAddr, os::fd::OwnedFd, sync::Arc};

use corral_common::DNS_PORT;
use etherparse::{LaxNetSlice, LaxSlicedPacket};
use rustix::net::{RecvFlags, recv};
use tokio::io::{Interest, unix::AsyncFd};

use super::names::Names;
use crate::{
    audit::{Decision, Layer, Process, Recorder},
    policy::{Host, Refusal, Traffic},
    sys::socket,
};

/// A netlink header, then netfilter's.
const HEADERS: usize = 20;

pub fn protocol_name(number: u16) -> &'static str {
    match i32::from(number) {
        libc::IPPROTO_TCP => "tcp",
        libc::IPPROTO_UDP => "udp",
        libc::IPPROTO_ICMP => "icmp",
        libc::IPPROTO_ICMPV6 => "icmpv6",
        libc::IPPROTO_SCTP => "sctp",
        libc::IPPROTO_MPTCP => "mptcp",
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

pub(super) async fn log(recorder: Arc<Recorder>, names: Names, socket: AsyncFd<OwnedFd>) {
    let mut message = vec![0; 4096];
    let mut dropped = 0u32;
    loop {
        let receive = |socket: &OwnedFd| Ok(recv(socket, &mut message[..], RecvFlags::DONTWAIT)?.0);
        // An error says that the buffer overflowed.
        if let Ok(length) = socket.async_io(Interest::READABLE, receive).await {
            let decision = match destination(&message[..length]) {
                Some((protocol, address, port)) => {
                    let host = names.host_at(address);
                    Decision::blocked(
                        Layer::Nftables,
                        protocol,
                        host.to_string().into(),
                        port,
                        refusal(protocol, &host, port),
                    )
                }
                None => Decision::blocked(
                    Layer::Nftables,
                    "ip",
                    "".into(),
                    0,
                    Refusal::new("the packet is malformed"),
                ),
            };
            recorder.record(decision, &Process::default());
        }
        let total = socket::dropped_messages(&socket).unwrap_or(dropped);
        if total != dropped {
            recorder.record_lost(
                Layer::Nftables,
                "packets came faster than they could be reported",
                total.wrapping_sub(dropped).into(),
            );
            dropped = total;
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// The protocol, address and port of the packet in an NFLOG message.
pub fn destination(message: &[u8]) -> Option<(&'static str, IpAddr, u16)> {
    let mut attributes = message.get(HEADERS..)?;
    let packet = loop {
        let [a, b, c, d] = *attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if i32::from(u16::from_ne_bytes([c, d])) == libc::NFULA_PAYLOAD {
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
