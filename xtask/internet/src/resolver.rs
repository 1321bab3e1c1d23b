//! Answers every name with the origin, but for the special ones under `.lab.test`.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

use crate::{is_test_name, witness};

const fn v4(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(203, 0, 113, last)
}

const fn v6(last: u16) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last)
}

/// A socket for each address, so that a reply comes from the address that was asked.
pub async fn start() -> Result<()> {
    let every_v4 = (1..255)
        .filter(|&last| last != 2)
        .map(|last| IpAddr::V4(v4(last)));
    for address in every_v4.chain([IpAddr::V6(v6(0x53))]) {
        tokio::spawn(serve(UdpSocket::bind((address, 53)).await?, address));
    }
    Ok(())
}

async fn serve(socket: UdpSocket, address: IpAddr) {
    let mut buffer = [0; 1500];
    loop {
        let Ok((length, peer)) = socket.recv_from(&mut buffer).await else {
            continue;
        };
        match answer(&buffer[..length], address) {
            Some(reply) => drop(socket.send_to(&reply, peer).await),
            None => {
                let data = witness::excerpt(&buffer[..length]);
                witness::record(&format!(
                    "packet udp {address}:53 from {} {data}",
                    peer.ip()
                ));
            }
        }
    }
}

fn answer(bytes: &[u8], server: IpAddr) -> Option<Vec<u8>> {
    let request = Message::from_vec(bytes).ok()?;
    let query = request.queries.first()?;
    let name = query.name.to_ascii().trim_end_matches('.').to_lowercase();
    witness::record(&format!("dns {name} {} at {server}", query.query_type));

    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata.recursion_desired = request.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(query.clone());
    let data = match query.query_type {
        _ if is_test_name(&name, "missing") => {
            reply.metadata.response_code = ResponseCode::NXDomain;
            None
        }
        RecordType::A => ipv4_of(&name).map(|address| RData::A(address.into())),
        RecordType::AAAA => ipv6_of(&name).map(|address| RData::AAAA(address.into())),
        _ => None,
    };
    reply.add_answers(data.map(|data| Record::from_rdata(query.name.clone(), 0, data)));
    reply.to_vec().ok()
}

fn ipv4_of(name: &str) -> Option<Ipv4Addr> {
    static ASKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let asked_before = || {
        !ASKED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.into())
    };
    let is = |kind| is_test_name(name, kind);
    if is("v6") {
        None
    } else if is("private") {
        Some(Ipv4Addr::new(10, 99, 0, 80))
    } else if is("self") {
        Some(v4(2))
    } else if is("loopback") || (is("rebind") && asked_before()) {
        Some(Ipv4Addr::LOCALHOST)
    } else {
        Some(v4(80))
    }
}

fn ipv6_of(name: &str) -> Option<Ipv6Addr> {
    let only_v4 = ["private", "self", "loopback", "rebind"];
    (!only_v4.iter().any(|kind| is_test_name(name, kind))).then_some(v6(0x80))
}
