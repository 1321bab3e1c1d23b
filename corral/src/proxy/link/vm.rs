//! In the engine's VM, a helper holds the gateway's sockets, and all comes over its one stream.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
    time::timeout,
};

use crate::{
    control::{
        helper::{Job, Order, Purpose, Report, without_ebpf},
        netd::{REPLY_TIME, Reply},
    },
    engine::{InVm, helper::Streams},
    proxy::{accept, dns, events::Events, packets, quota::Resource, sandbox::Sandbox},
    relay::{Acceptor, Inbox, Stream},
    sys::socket::tcp_pair,
};

const START_TIME: Duration = Duration::from_secs(75);
const WAITING_ORDERS: usize = 1024;
const ENDED: &str = "corral's helper in Docker's VM has ended; try again";

pub struct Client {
    orders: mpsc::Sender<Order>,
    replies: Mutex<mpsc::Receiver<Reply>>,
}

impl Client {
    pub async fn ask(&self, order: Order) -> Result<Reply> {
        let mut replies = self.replies.lock().await;
        let exchange = async {
            self.orders.send(order).await.ok()?;
            replies.recv().await
        };
        let reply = timeout(REPLY_TIME, exchange).await;
        if reply.is_err() {
            // A late reply would be taken for the next one. This ends the link.
            replies.close();
        }
        reply
            .context("Docker's VM does not answer. Restart it")?
            .context(ENDED)
    }

    pub async fn closed(&self) {
        self.orders.closed().await;
    }
}

/// Also returns what the user should know of this VM.
pub async fn wire(
    sandbox: &Arc<Sandbox>,
    container: &InVm,
    events: Events,
    tasks: &mut JoinSet<()>,
) -> Result<(Client, Option<String>)> {
    ensure!(
        container.runs().await?,
        "the sandbox's container has stopped; try again"
    );
    let job = Job::Link {
        container: container.id.clone(),
        pid: container.pid,
        pool: sandbox.pool,
    };
    let start = async {
        let helper = job.start(&container.engine()?).await?;
        let greet = async {
            let mut acceptor = Acceptor::over(helper.streams).await?;
            let (Purpose::Control { without_ebpf }, control) = acceptor.accept().await? else {
                bail!("the helper began with a connection");
            };
            Ok((acceptor, control, without_ebpf))
        };
        let greeted = greet.await;
        greeted.map_err(|error| helper.complaint.error().unwrap_or(error.context(ENDED)))
    };
    let too_slow = |_| anyhow!("corral's helper did not start in time. Restart Docker's VM");
    let (acceptor, control, no_ebpf) = timeout(START_TIME, start).await.map_err(too_slow)??;
    sandbox.processes.set_blind(no_ebpf.is_some());

    let (mut outbox, inbox) = control.into_messages();
    let (orders, mut waiting) = mpsc::channel(WAITING_ORDERS);
    let (replied, replies) = mpsc::channel(1);
    let (sandbox, answers) = (sandbox.clone(), orders.clone());
    tasks.spawn(async move {
        let send_orders = async {
            while let Some(order) = waiting.recv().await {
                outbox.send(&order).await?;
            }
            Ok(())
        };
        let ended = tokio::select! {
            ended = take_reports(&sandbox, inbox, events, &answers, &replied) => ended,
            ended = send_orders => ended,
            ended = take_connections(&sandbox, acceptor) => ended,
            () = replied.closed() => Ok(()),
        };
        tracing::debug!("the link of {} has ended: {ended:?}", sandbox.id);
    });
    let replies = Mutex::new(replies);
    Ok((
        Client { orders, replies },
        no_ebpf.as_deref().map(without_ebpf),
    ))
}

async fn take_reports(
    sandbox: &Sandbox,
    mut inbox: Inbox,
    mut events: Events,
    answers: &mpsc::Sender<Order>,
    replied: &mpsc::Sender<Reply>,
) -> Result<()> {
    loop {
        match inbox.next().await? {
            Report::Reply(reply) => replied.try_send(reply)?,
            Report::Query { peer, bytes } => {
                if let Some(bytes) = dns::answer_datagram(sandbox, &bytes, peer.port()) {
                    // A full queue loses it, as on any network.
                    let _ = answers.try_send(Order::Answer { peer, bytes });
                }
            }
            Report::Event { bytes, process } => {
                let event = bytemuck::try_pod_read_unaligned(&bytes).ok();
                events.take(&event.context("an event is malformed")?, || process);
            }
            Report::Packet { message, lost } => {
                packets::record(&sandbox.recorder, &sandbox.names, message.as_deref(), lost);
            }
        }
    }
}

async fn take_connections(sandbox: &Arc<Sandbox>, mut acceptor: Acceptor<Streams>) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (
            Purpose::Connection {
                source_port,
                target,
            },
            stream,
        ) = acceptor.accept().await?
        else {
            bail!("the helper began twice");
        };
        while connections.try_join_next().is_some() {}
        connections.spawn(serve(sandbox.clone(), stream, target, source_port));
    }
}

/// The proxy's code works on sockets, so the stream is given one.
async fn serve(sandbox: Arc<Sandbox>, stream: Stream, target: SocketAddr, source_port: u16) {
    // For this end of the pair, and the listener that makes it.
    let pair = async {
        Ok::<_, std::io::Error>((
            sandbox.quota.take(Resource::Descriptors, 2)?,
            tcp_pair().await?,
        ))
    };
    match pair.await {
        Ok((_lease, (outer, inner))) => {
            if let Some(work) = accept::admit(&sandbox, target, source_port, inner) {
                tokio::join!(work, stream.carry(outer));
            }
        }
        Err(error) => accept::refuse(&sandbox, target, source_port, error.to_string()),
    }
}
