//! One sandbox's gateway: a thread that lives in the gateway's namespace, from wiring to removal.

use std::{
    net::{Ipv4Addr, UdpSocket},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use corral_common::{DNS_PORT, MAX_LITERALS};
use ipnet::IpNet;

use super::{
    admission::Slot,
    authorise::Container,
    ebpf::{Guarded, Programs},
    link::Links,
    nftables::Netfilter,
    ruleset::{self, PROXY_PORT},
};
use crate::{
    control::{
        self,
        netd::{Pool, Reply, Request},
        status::Layers,
    },
    sys::{channel::Channel, namespace, poll, socket_options},
};

/// Between two changes on one channel, so that a caller cannot keep the kernel's locks busy.
const CHANGE_INTERVAL: Duration = Duration::from_millis(5);

pub struct Order {
    pub container: Container,
    pub pool: Pool,
    pub _slot: Slot,
}

/// Only an engine's VM may do without `programs`. The reply then has no pipe of events.
pub fn spawn(order: Order, caller: OwnedFd, programs: Option<Arc<Programs>>) {
    let pid = order.container.pid;
    let run = move || -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let channel = Channel::from_descriptor(caller)?;
            let served = serve(&order, &channel, programs.as_ref()).await;
            if let Err(error) = &served {
                // A caller that has left needs no answer.
                let _ = control::send(&channel, &Reply::Refused(format!("{error:#}")), &[]).await;
            }
            served
        })
    };
    let report = move || match run() {
        Ok(()) => tracing::info!(pid, "unwired"),
        Err(error) => tracing::warn!(pid, "{error:#}"),
    };
    if let Err(error) = std::thread::Builder::new()
        .name(format!("gw-{pid}"))
        .spawn(report)
    {
        tracing::warn!(pid, "cannot start a thread: {error}");
    }
}

/// Guards the sandbox, links it, and undoes both in the opposite order whatever happens.
async fn serve(order: &Order, channel: &Channel, programs: Option<&Arc<Programs>>) -> Result<()> {
    let begun = Instant::now();
    order
        .container
        .network
        .enter_network()
        .context("cannot enter the container's network")?;
    let cookie = socket_options::namespace_cookie()
        .context("this kernel has no namespace cookies. Boot Linux 6.1 or later")?;
    let inside = Links::open()?;
    namespace::enter_new_network().context("cannot make the gateway's namespace")?;
    let gateway = Links::open()?;

    let guarded = programs.map(|programs| programs.guard(cookie, order.pool));
    let (mut guarded, events) = guarded.transpose()?.unzip();
    let served = async {
        inside.require_empty().await?;
        let netfilter = Netfilter::open()?;
        netfilter.replace_rules(&ruleset::rules(order.pool, &[]))?;
        let listener = socket_options::transparent_listener(PROXY_PORT)
            .context("cannot open the gateway's listener")?;
        let dns = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, DNS_PORT))
            .context("cannot open the gateway's DNS port")?;
        let packets = Netfilter::open()?.into_packet_log()?;
        gateway
            .connect(&inside, &order.container.network, order.pool)
            .await?;
        let mut descriptors = vec![listener.as_fd(), dns.as_fd(), packets.as_fd()];
        descriptors.extend(events.as_ref().map(AsFd::as_fd));
        control::send(channel, &Reply::Done, &descriptors).await?;
        // The proxy's copies are to be the only ones, so that nothing listens once it dies.
        drop((listener, dns, packets, events));
        tracing::info!(
            pid = order.container.pid,
            microseconds = begun.elapsed().as_micros(),
            "wired"
        );

        let ended = poll::register_copy(&order.container.pidfd)?;
        tokio::select! {
            _ = ended.readable() => Ok(()),
            served = answer(channel, order.pool, &netfilter, &mut guarded) => served,
        }
    }
    .await;
    gateway.disconnect().await;
    served.and(guarded.map_or(Ok(()), Guarded::release))
}

async fn answer(
    channel: &Channel,
    pool: Pool,
    netfilter: &Netfilter,
    guarded: &mut Option<Guarded>,
) -> Result<()> {
    let mut rules = ruleset::rules(pool, &[]);
    while let Some((request, _)) = control::receive(channel).await? {
        let reply = match request {
            Request::Literals(ranges) => {
                ensure!(
                    ranges.len() <= MAX_LITERALS as usize,
                    "a sandbox can have {MAX_LITERALS} address rules; join some into ranges"
                );
                let ranges = IpNet::aggregate(&ranges);
                rules = ruleset::rules(pool, &ranges);
                netfilter.replace_rules(&rules)?;
                if let Some(guarded) = guarded {
                    guarded.set_literals(&ranges)?;
                }
                Reply::Done
            }
            Request::Layers => Reply::Layers(Layers {
                ebpf: guarded.as_ref().is_some_and(Guarded::is_in_force),
                nftables: Netfilter::count_rules().is_ok_and(|count| count == rules.len()),
            }),
            _ => bail!("this channel has wired a container already"),
        };
        let answered =
            tokio::time::timeout(Duration::from_secs(2), control::send(channel, &reply, &[])).await;
        answered.context("the caller does not read its replies")??;
        tokio::time::sleep(CHANGE_INTERVAL).await;
    }
    Ok(())
}
