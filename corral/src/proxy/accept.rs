//! Taking a steered connection: who it is for, and whether it is read, relayed or refused.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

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
            accepted = listener.accept() => match accepted.and_then(|(stream, peer)| admit(&sandbox, stream, Source::Tcp(peer.port()))) {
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

fn admit(
    sandbox: &Arc<Sandbox>,
    stream: TcpStream,
    source: Source,
) -> io::Result<Option<impl Future<Output = ()> + use<>>> {
    let target = stream.local_addr()?;
    let (host, port) = (sandbox.names.host_at(target.ip()), target.port());
    let is_dns = host == Host::Address(sandbox.pool.gateway().into()) && port == DNS_PORT;
    let is_stale = matches!(host, Host::Address(IpAddr::V4(address)) if sandbox.pool.range().contains(&address))
        && !is_dns;
    let refusal = match sandbox.quota.take(Resource::Descriptors, 1) {
        Ok(_) if is_stale => {
            Refusal::new("this address stands for no name; look the name up again")
        }
        Ok(lease) => {
            return Ok(Some(handle(
                Connection::new(sandbox.clone(), host, port, source),
                stream,
                is_dns,
                lease,
            )));
        }
        Err(error) => Refusal::new(error.to_string()),
    };
    reset_on_close(&stream, true);
    sandbox.processes.record(
        &sandbox.recorder,
        source,
        Decision::blocked(Layer::Proxy, "tcp", host.to_string().into(), port, refusal),
    );
    Ok(None)
}

async fn handle(connection: Connection, stream: TcpStream, is_dns: bool, _lease: Lease) {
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
        Box::pin(http::serve(Arc::new(connection), stream, views)).await;
    }
}
