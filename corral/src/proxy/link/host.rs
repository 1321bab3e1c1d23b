//! On this kernel, netd hands over the gateway's own sockets.

use std::{
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    net::{TcpListener, UdpSocket},
    task::JoinSet,
};

use crate::{
    control::netd::{ALREADY_WIRED, Client, EventPipe, Request},
    proxy::{
        accept, dns,
        events::{self, Events},
        packets,
        sandbox::Sandbox,
        ssh_agent,
    },
    sys::{process::ProcessId, socket::PacketLog},
};

pub async fn wire(
    sandbox: &Arc<Sandbox>,
    container: ProcessId,
    engine_socket: Option<&Path>,
    events: Events,
    tasks: &mut JoinSet<()>,
) -> Result<Client> {
    let request = Request::Wire {
        container,
        pool: sandbox.pool,
    };
    let ask = async || {
        let netd = Client::connect()?;
        let open = |path| {
            UnixStream::connect(path)
                .context("cannot open Docker's socket. Start Docker, then run `corral proxy stop`")
        };
        let proof = engine_socket.map(open).transpose()?;
        let descriptors = netd
            .ask(&request, proof.as_ref().map(AsFd::as_fd).as_slice())
            .await?;
        anyhow::Ok((netd, descriptors))
    };
    let mut asked = ask().await;
    // netd may still be taking down the link of a proxy that has just ended.
    for _ in 0..50 {
        if !asked
            .as_ref()
            .is_err_and(|error| error.to_string().contains(ALREADY_WIRED))
        {
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        asked = ask().await;
    }
    let (netd, descriptors) = asked?;
    let [listener, resolver, rejected, reports] = descriptors
        .try_into()
        .map_err(|_| anyhow!("netd sent the wrong descriptors"))?;
    let resolver = std::net::UdpSocket::from(resolver);
    resolver.set_nonblocking(true)?;

    tasks.spawn(accept::serve(
        sandbox.clone(),
        TcpListener::from_std(listener.into())?,
    ));
    tasks.spawn(dns::serve(sandbox.clone(), UdpSocket::from_std(resolver)?));
    tasks.spawn(ssh_agent::serve(sandbox.clone()));
    tasks.spawn(packets::log(
        sandbox.recorder.clone(),
        sandbox.names.clone(),
        PacketLog::new(rejected)?,
    ));
    tasks.spawn(events::read(events, EventPipe::new(reports)?));
    Ok(netd)
}
