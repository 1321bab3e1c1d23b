//! Witnesses the packets that nftables copies to log group 1: all that no server here reports.

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, netlink, sockopt};
use socket2::Socket;

use crate::witness;

// From linux/netlink.h and linux/netfilter/nfnetlink_log.h.
const CONFIGURE: u16 = (4 << 8) | 1;
const REQUEST_WITH_ACK: u16 = 1 | 4;
const HEADERS: usize = 20;
const PAYLOAD: u16 = 9;

pub fn start() -> Result<()> {
    let protocol = Some(netlink::NETFILTER);
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    sockopt::set_socket_recv_buffer_size_force(&socket, 32 << 20)?;
    let mut socket = Socket::from(socket);
    let mut buffer = vec![0; 1 << 16];
    socket.send(&subscription())?;
    let length = socket.read(&mut buffer)?;
    ensure!(
        length >= HEADERS && buffer[16..20] == [0; 4],
        "the kernel refused the log group"
    );
    std::thread::spawn(move || {
        loop {
            match socket.read(&mut buffer) {
                Ok(length) => {
                    let packet = payload(&buffer[..length]).unwrap_or_default();
                    let line = describe(packet).unwrap_or_else(|| witness::excerpt(packet));
                    witness::record(&format!("packet {line}"));
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => {
                    witness::record("packet flood: some were not recorded");
                }
                Err(error) => witness::give_up(&format!("cannot read the log group: {error}")),
            }
        }
    });
    Ok(())
}

/// Binds group 1, asking for the first 1,024 bytes of each packet in a message of its own.
fn subscription() -> Vec<u8> {
    let mut body = vec![0, 0, 0, 1];
    let (bind, mode, batch) = ([1], [0, 0, 4, 0, 2, 0], [0, 0, 0, 1]);
    for (kind, value) in [(1u16, &bind[..]), (2, &mode), (5, &batch)] {
        body.extend((4 + value.len() as u16).to_ne_bytes());
        body.extend(kind.to_ne_bytes());
        body.extend(value);
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let length = (16 + body.len() as u32).to_ne_bytes();
    [
        &length[..],
        &CONFIGURE.to_ne_bytes(),
        &REQUEST_WITH_ACK.to_ne_bytes(),
        &[0; 8],
        &body,
    ]
    .concat()
}

fn payload(message: &[u8]) -> Option<&[u8]> {
    let mut attributes = message.get(HEADERS..)?;
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == PAYLOAD {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn describe(bytes: &[u8]) -> Option<String> {
    let packet = LaxSlicedPacket::from_ip(bytes).ok()?;
    let (from, to): (IpAddr, IpAddr) = match packet.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
        ),
        LaxNetSlice::Ipv6(ip) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
        ),
        _ => return None,
    };
    let at = |port| SocketAddr::new(to, port);
    let (what, data) = match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) => {
            (format!("tcp {}", at(tcp.destination_port())), tcp.payload())
        }
        Some(TransportSlice::Udp(udp)) => {
            (format!("udp {}", at(udp.destination_port())), udp.payload())
        }
        Some(TransportSlice::Icmpv4(icmp)) => (format!("icmp {to}"), icmp.payload()),
        Some(TransportSlice::Icmpv6(icmp)) => (format!("icmp {to}"), icmp.payload()),
        _ => {
            let inner = packet.ip_payload()?;
            (
                format!("protocol-{} {to}", inner.ip_number.0),
                inner.payload,
            )
        }
    };
    Some(format!("{what} from {from} {}", witness::excerpt(data)))
}
