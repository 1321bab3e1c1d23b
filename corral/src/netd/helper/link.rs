//! Holds the gateway's sockets in the proxy's place, and passes on all that comes to them.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{
    net::{TcpListener, UdpSocket},
    sync::Mutex,
    time::sleep,
};

use crate::{
    control::{
        helper::{Order, Purpose, Report},
        netd::{Client, EventPipe, MAX_QUERY, Pool, Reply, SETTLE_TIME},
    },
    netd::{
        admission::Slot,
        authorise::Container,
        ebpf::{Programs, Reports},
        gateway,
    },
    relay::{Inbox, Opener, Outbox},
    sys::{
        channel::Channel,
        process,
        socket::{PacketLog, reset_on_close},
    },
};

/// While it waits for room, the kernel's buffers fill, and count what they lose.
struct Reporter(Mutex<Outbox>);

impl Reporter {
    async fn send(&self, report: Report) -> Result<()> {
        self.0.lock().await.send(&report).await
    }
}

/// Returns when the stream or the container has ended. The link goes with this process.
pub async fn serve(
    container: Container,
    pool: Pool,
    ebpf: Result<(Arc<Programs>, Reports)>,
) -> Result<()> {
    let without_ebpf = ebpf
        .as_ref()
        .err()
        .map(|error| error.root_cause().to_string());
    let (programs, reports) = ebpf.ok().unzip();
    let (near, far) = Channel::pair()?;
    let order = gateway::Order {
        container,
        pool,
        _slot: Slot::default(),
    };
    gateway::spawn(order, far.into_descriptor(), programs);
    let netd = Client::over(near);
    let mut descriptors = netd.reply().await?.1.into_iter();
    let mut next = || descriptors.next().context("a descriptor is missing");
    let listener = TcpListener::from_std(next()?.into())?;
    let resolver = std::net::UdpSocket::from(next()?);
    resolver.set_nonblocking(true)?;
    let (resolver, packets) = (UdpSocket::from_std(resolver)?, PacketLog::new(next()?)?);

    let (opener, transport) = Opener::over(super::standard_streams()?).await?;
    tokio::spawn(transport);
    let control = opener
        .clone()
        .open(Purpose::Control { without_ebpf })
        .await?;
    let (outbox, inbox) = control.into_messages();
    let reporter = Reporter(Mutex::new(outbox));
    tokio::select! {
        biased;
        ended = obey(inbox, &netd, &resolver, &reporter) => ended,
        // Before the connections, so that the proxy learns of each one's process first.
        ended = pass_events(reports.zip(next().ok()), &reporter) => ended,
        ended = pass_queries(&resolver, &reporter) => ended,
        ended = pass_packets(packets, &reporter) => ended,
        ended = tokio::spawn(pass_connections(listener, opener)) => Ok(ended?),
    }
}

async fn obey(
    mut inbox: Inbox,
    netd: &Client,
    resolver: &UdpSocket,
    reporter: &Reporter,
) -> Result<()> {
    loop {
        let order = tokio::select! {
            order = inbox.next() => order?,
            // The container has ended, and its last refusals may still be on their way.
            () = netd.closed() => break,
        };
        let reply = match order {
            Order::Answer { peer, bytes } => {
                // A full buffer loses it, as on any network.
                let _ = resolver.try_send_to(&bytes, peer);
                continue;
            }
            Order::Ask(request) => netd.exchange(&request, &[]).await?.0,
            Order::Flush => {
                sleep(SETTLE_TIME).await;
                Reply::Done
            }
        };
        reporter.send(Report::Reply(reply)).await?;
    }
    sleep(SETTLE_TIME * 10).await;
    Ok(())
}

async fn pass_connections(listener: TcpListener, opener: Opener) {
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        reset_on_close(&socket, true);
        let opener = opener.clone();
        tokio::spawn(async move {
            let purpose = Purpose::Connection {
                source_port: peer.port(),
                target: socket.local_addr()?,
            };
            opener.open(purpose).await?.carry(socket).await;
            anyhow::Ok(())
        });
    }
}

async fn pass_queries(resolver: &UdpSocket, reporter: &Reporter) -> Result<()> {
    let mut query = [0; MAX_QUERY];
    loop {
        if let Ok((length, peer)) = resolver.recv_from(&mut query).await {
            let bytes = query[..length].into();
            reporter.send(Report::Query { peer, bytes }).await?;
        }
    }
}

async fn pass_packets(mut packets: PacketLog, reporter: &Reporter) -> Result<()> {
    loop {
        let (message, lost) = packets.next().await;
        let message = message.map(Into::into);
        reporter.send(Report::Packet { message, lost }).await?;
    }
}

/// Pids mean something only in this kernel, so each process is looked up here.
async fn pass_events(ebpf: Option<(Reports, OwnedFd)>, reporter: &Reporter) -> Result<()> {
    let Some((reports, pipe)) = ebpf else {
        return std::future::pending().await;
    };
    let mut pipe = EventPipe::new(pipe)?;
    let pass = async {
        while let Some(event) = pipe.next().await {
            let process = process::describe(event.pid, event.thread, &event.thread_name);
            let bytes = bytemuck::bytes_of(&event).into();
            reporter.send(Report::Event { bytes, process }).await?;
        }
        std::future::pending::<Result<()>>().await
    };
    tokio::try_join!(reports.forward(), pass)?;
    bail!("the kernel's events have ended")
}
