//! Answering look-ups from the table of names. No query is ever passed on.

use std::{io, sync::Arc, time::Duration};

use corral_common::DNS_PORT;
use hickory_proto::{
    op::{Message, MessageType, OpCode, ResponseCode},
    rr::{DNSClass, RData, Record, RecordType},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::{events::Source, names::Standing, sandbox::Sandbox};
use crate::{
    audit::{Decision, Layer},
    control::netd::MAX_QUERY,
    policy::{Host, Name, Refusal},
};

const TIME_TO_LIVE: u32 = 60;
const IDLE_TIME: Duration = Duration::from_secs(10);

pub(super) async fn serve(sandbox: Arc<Sandbox>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY];
    loop {
        let Ok((length, peer)) = socket.recv_from(&mut query).await else {
            continue;
        };
        if let Some(answer) = answer_datagram(&sandbox, &query[..length], peer.port()) {
            // A full buffer loses it, as on any network.
            let _ = socket.try_send_to(&answer, peer);
        }
    }
}

pub(super) fn answer_datagram(
    sandbox: &Sandbox,
    query: &[u8],
    source_port: u16,
) -> Option<Vec<u8>> {
    let (answer, decision) = answer(sandbox, query);
    sandbox
        .processes
        .record(&sandbox.recorder, Source::Udp(source_port), decision);
    answer
}

pub(super) async fn serve_stream(
    sandbox: &Sandbox,
    mut stream: TcpStream,
    source: Source,
) -> io::Result<()> {
    let process = sandbox.processes.behind(source).await;
    let mut exchange = async || {
        let mut query = vec![0; usize::from(stream.read_u16().await?).min(MAX_QUERY)];
        stream.read_exact(&mut query).await?;
        let (answer, decision) = answer(sandbox, &query);
        sandbox.recorder.record(decision, &process);
        let answer = answer.ok_or(io::ErrorKind::InvalidData)?;
        stream
            .write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())
            .await
    };
    loop {
        timeout(IDLE_TIME, exchange()).await??;
    }
}

fn answer(sandbox: &Sandbox, query: &[u8]) -> (Option<Vec<u8>>, Decision) {
    let blocked = |name: &str, reason| {
        Decision::blocked(
            Layer::Dns,
            "dns",
            name.into(),
            DNS_PORT,
            Refusal::new(reason),
        )
    };
    let mut decision = None;
    let answer = reply(query, |text| {
        let Some(name) = Name::parse(text) else {
            decision = Some(blocked(text, "not a host name"));
            return None;
        };
        let view = sandbox.view();
        let rule = view.policy.any_for(&Host::Name(name.clone()));
        decision = Some(match rule {
            Some(rule) => Decision::allowed(
                Layer::Dns,
                "dns",
                name.as_str().into(),
                DNS_PORT,
                rule.label().clone(),
            ),
            None => blocked(
                name.as_str(),
                "no rule allows it; the look-up did not leave",
            ),
        });
        // A blocked name gets an address too, so that the refusal can say why.
        Some(
            sandbox
                .names
                .address_of(&name, rule.map_or(Standing::Blocked, |_| Standing::Allowed)),
        )
    });
    (
        answer,
        decision.unwrap_or_else(|| blocked("", "not a DNS query")),
    )
}

/// The reply to a query, given the address of its name. `None` for what is no query.
pub fn reply(
    query: &[u8],
    address_of: impl FnOnce(&str) -> Option<std::net::Ipv4Addr>,
) -> Option<Vec<u8>> {
    let request = Message::from_vec(query).ok()?;
    let head = &request.metadata;
    let ([question], MessageType::Query, OpCode::Query) =
        (&request.queries[..], head.message_type, head.op_code)
    else {
        return None;
    };
    let mut reply = Message::response(head.id, head.op_code);
    reply.metadata.recursion_desired = head.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(question.clone());
    match address_of(&question.name.to_ascii()) {
        None => reply.metadata.response_code = ResponseCode::NXDomain,
        Some(address)
            if question.query_type == RecordType::A && question.query_class == DNSClass::IN =>
        {
            reply.add_answer(Record::from_rdata(
                question.name.clone(),
                TIME_TO_LIVE,
                RData::A(address.into()),
            ));
        }
        // No data, not NXDOMAIN: musl would take that to mean that there is no A record either.
        Some(_) => {}
    }
    reply.to_vec().ok()
}
