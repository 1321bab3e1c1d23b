//! Taking a steered connection: who it is for, and whether it is read, relayed or refused.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use corral_common::DNS_PORT;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{
    connection::Connection,
    dns,
    events::Source,
    http,
    names::Standing,
    pace::Paced,
    questions,
    quota::{Lease, Resource},
    sandbox::Sandbox,
    tunnel,
};
use crate::{
    audit::{Decision, Layer},
    policy::{Host, Refusal, is_web},
    sys::socket::reset_on_close,
};

pub async fn serve(sandbox: Arc<Sandbox>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted.and_then(|(stream, peer)| Ok(admit(&sandbox, stream.local_addr()?, peer.port(), stream))) {
                Ok(Some(work)) => drop(connections.spawn(work)),
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!("{}: cannot accept: {error}", sandbox.id);
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            },
        }
    }
}

/// The work of serving it, unless it is refused.
pub fn admit(
    sandbox: &Arc<Sandbox>,
    target: SocketAddr,
    source_port: u16,
    stream: TcpStream,
) -> Option<impl Future<Output = ()> + use<>> {
    let (host, port) = (sandbox.names.host_at(target.ip()), target.port());
    let is_dns = host == Host::Address(sandbox.pool.gateway().into()) && port == DNS_PORT;
    let is_stale = matches!(host, Host::Address(IpAddr::V4(address)) if sandbox.pool.range().contains(&address))
        && !is_dns;
    let reason = match sandbox.quota.take(Resource::Descriptors, 1) {
        Ok(_) if is_stale => "this address stands for no name; look the name up again".into(),
        Ok(lease) => {
            return Some(handle(
                Connection::new(sandbox.clone(), host, port, Source::Tcp(source_port)),
                stream,
                is_dns,
                lease,
            ));
        }
        Err(error) => error.to_string(),
    };
    reset_on_close(&stream, true);
    refuse(sandbox, target, source_port, reason);
    None
}

/// Logs a connection that is not served at all.
pub fn refuse(sandbox: &Sandbox, target: SocketAddr, source_port: u16, reason: String) {
    let host = sandbox.names.host_at(target.ip()).to_string();
    let decision = Decision::blocked(
        Layer::Proxy,
        "tcp",
        host.into(),
        target.port(),
        Refusal::new(reason),
    );
    sandbox
        .processes
        .record(&sandbox.recorder, Source::Tcp(source_port), decision);
}

async fn handle(connection: Connection, stream: TcpStream, is_dns: bool, lease: Lease) {
    let Connection {
        sandbox,
        host,
        port,
        ..
    } = &connection;
    if is_dns {
        // Its end is the only way that this returns.
        let _ = dns::serve_stream(sandbox, stream, connection.source).await;
        return;
    }
    let mut views = sandbox.views.subscribe();
    if questions::is_needed(&sandbox.view().policy, host, *port) {
        Box::pin(questions::hold(&connection, &mut views)).await;
    }
    let tunnel = views
        .borrow_and_update()
        .policy
        .decide(host, *port, None)
        .map(|grant| grant.tunnel);
    if let (Ok(_), Host::Name(name)) = (&tunnel, host) {
        sandbox.names.address_of(name, Standing::Dialled);
    }
    // Boxed, so that an open connection takes the memory of only its own kind.
    if tunnel.unwrap_or(!is_web(*port)) {
        Box::pin(tunnel::relay(&connection, stream, views)).await;
    } else {
        Box::pin(http::serve(
            Arc::new(connection),
            Paced::new(stream, lease),
            views,
        ))
        .await;
    }
}
