//! Relaying a connection as bytes.

use std::{io, sync::Arc, task::Poll};

use tokio::{net::TcpStream, sync::watch};

use super::{
    connection::{Connection, REVOKED},
    dial::Dialled,
    pace::Pace,
    quota::Resource,
    sandbox::View,
    tls,
};
use crate::{
    audit::Direction,
    policy::{HTTPS, Host, Refusal},
    sys::{socket::reset_on_close, splice},
};

pub async fn relay(
    connection: &Connection,
    client: TcpStream,
    mut views: watch::Receiver<Arc<View>>,
) {
    let Connection {
        sandbox,
        host,
        port,
        ..
    } = connection;
    // Until both sides have ended well, any end is a reset, even the proxy's own.
    reset_on_close(&client, true);
    let view = views.borrow_and_update().clone();
    let grant = match view.policy.decide(host, *port, None) {
        Ok(grant) => grant,
        Err(refusal) => return connection.refuse("tcp", refusal),
    };
    let mut entry = connection.begin("tcp", grant.rule.label().clone()).await;
    let (private, meter) = (grant.private, entry.meter());
    let dialler = view.upstream.dialler(private);
    let Dialled {
        stream: server,
        address,
        lease: _lease,
        ..
    } = match entry.during(dialler.connect(host, *port, false)).await {
        Ok(dialled) => dialled,
        Err(failure) => return failure.explain(grant.rule, &mut entry),
    };
    drop((entry, view, dialler));
    reset_on_close(&server, true);

    let pipe = || sandbox.quota.take(Resource::Descriptors, 2);
    let ends = [&client, &server].map(|socket| (socket, Pace::default()));
    let moved = |direction: Direction, bytes| {
        let (from, to) = (&ends[direction as usize], &ends[1 - direction as usize]);
        if bytes > 0 {
            from.1.has_read(from.0, bytes);
            to.1.end_stretch(to.0);
            meter.count(direction, bytes);
        }
    };
    let sent = |bytes| moved(Direction::Sent, bytes);
    let received = |bytes| moved(Direction::Received, bytes);
    let lulls = std::future::poll_fn(|context| {
        for (socket, pace) in &ends {
            pace.watch_for_lull(socket, context);
        }
        Poll::Pending
    });
    let outward = async {
        if *port == HTTPS {
            sent(pass_hello(connection, &client, &server).await?);
        }
        splice::forward(&client, &server, pipe, sent).await
    };
    let revoked = async {
        while views.changed().await.is_ok() {
            let policy = views.borrow_and_update().policy.clone();
            let holds = policy
                .decide(host, *port, None)
                .is_ok_and(|grant| grant.tunnel && (grant.private || !private));
            if !holds
                || address
                    .is_some_and(|address| policy.denial(&Host::Address(address), *port).is_some())
            {
                break;
            }
        }
    };
    tokio::select! {
        biased;
        () = revoked => connection.refuse("tcp", Refusal::new(REVOKED)),
        ended = async { tokio::try_join!(outward, splice::forward(&server, &client, pipe, received)) } => {
            reset_on_close(&client, ended.is_err());
            reset_on_close(&server, ended.is_err());
        }
        () = lulls => {}
    }
}

/// If the client speaks TLS, its first message must be for the host that it dialled. Returns
/// how many bytes were passed on.
async fn pass_hello(
    connection: &Connection,
    client: &TcpStream,
    server: &TcpStream,
) -> io::Result<usize> {
    const HANDSHAKE_RECORD: u8 = 22;
    let mut first = [0];
    if client.peek(&mut first).await? == 0 || first != [HANDSHAKE_RECORD] {
        return Ok(0);
    }
    let hello = match tls::read_hello(client, &connection.host).await {
        Ok(hello) => hello,
        Err(refusal) => {
            connection.refuse("tls", refusal);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    };
    let mut rest = &hello[..];
    while !rest.is_empty() {
        server.writable().await?;
        match server.try_write(rest) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => rest = &rest[written?..],
        }
    }
    Ok(hello.len())
}
