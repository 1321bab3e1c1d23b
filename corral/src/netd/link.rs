//! The veth between a sandbox and its gateway, with its addresses and routes.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result, bail};
use corral_common::{GATEWAY_V6, SANDBOX_V6};
use futures_util::TryStreamExt;
use rtnetlink::{
    Handle, LinkUnspec, LinkVeth, RouteMessageBuilder,
    packet_route::{
        address::AddressHeaderFlags,
        link::{InfoData, InfoVeth, LinkAttribute, LinkFlags, LinkMessage},
        route::{RouteScope, RouteType},
    },
};

use crate::{control::netd::Pool, sys::namespace::Namespace};

const LOOPBACK_INDEX: u32 = 1;
const INSIDE_NAME: &str = "eth0";
const GATEWAY_NAME: &str = "sandbox";
/// Fixed, like the addresses, so that a rewired sandbox finds all as it was.
const INSIDE_MAC: [u8; 6] = *b"\x02corr\x02";
const GATEWAY_MAC: [u8; 6] = *b"\x02corr\x01";
const MTU: u32 = 65520;
/// The kernel puts these in every namespace once their module is loaded. They lead nowhere.
const FALLBACK_TUNNELS: [&str; 9] = [
    "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0",
];

/// The links of the namespace that the thread was in when this was opened.
pub struct Links(Handle);

impl Links {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) =
            rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Fails if the namespace has any way out. A veth that a dead netd left is removed.
    pub async fn require_empty(&self) -> Result<()> {
        for link in self.list().await? {
            if link
                .attributes
                .contains(&LinkAttribute::Address(INSIDE_MAC.into()))
            {
                // It may be vanishing by itself. The second listing is what counts.
                let _ = self.0.link().del(link.header.index).execute().await;
            }
        }
        for link in self.list().await? {
            let name = name_of(&link);
            let inert = FALLBACK_TUNNELS.contains(&name)
                && !link.header.flags.contains(LinkFlags::Up)
                && !link
                    .attributes
                    .iter()
                    .any(|attribute| matches!(attribute, LinkAttribute::LinkNetNsId(_)));
            if !inert && !link.header.flags.contains(LinkFlags::Loopback) {
                bail!(
                    "the container has a link of its own, {name:?}. Run `corral stop`, then try again"
                );
            }
        }
        Ok(())
    }

    /// Joins this namespace, the gateway, to the sandbox's.
    pub async fn connect(&self, inside: &Self, sandbox: &Namespace, pool: Pool) -> Result<()> {
        let peer = LinkUnspec::new_with_name(INSIDE_NAME)
            .address(INSIDE_MAC.into())
            .mtu(MTU)
            .setns_by_fd(sandbox.as_raw_fd());
        let veth = LinkVeth::new(GATEWAY_NAME, INSIDE_NAME)
            .address(GATEWAY_MAC.into())
            .mtu(MTU)
            .set_info_data(InfoData::Veth(InfoVeth::Peer(peer.build())));
        let added = self.0.link().add(veth.build()).execute().await;
        added.context("cannot make a veth. Run `sudo modprobe veth`")?;
        self.raise("lo").await?;
        let indexes = (
            self.raise(GATEWAY_NAME).await?,
            inside.raise(INSIDE_NAME).await?,
        );

        let (gateway, sandbox) = (pool.gateway().into(), pool.sandbox().into());
        self.route_family(inside, indexes, gateway, sandbox)
            .await
            .context("cannot set addresses and routes")?;
        let (gateway, sandbox) = (
            Ipv6Addr::from(GATEWAY_V6).into(),
            Ipv6Addr::from(SANDBOX_V6).into(),
        );
        if let Err(error) = self.route_family(inside, indexes, gateway, sandbox).await {
            // Names work over IPv4 alone; only rules for IPv6 literals need this.
            tracing::info!("the sandbox has no IPv6: {error:#}");
        }
        // rtnetlink reports success for a request whose socket failed, so both must still answer.
        self.index_of(GATEWAY_NAME).await?;
        inside.index_of(INSIDE_NAME).await.map(drop)
    }

    /// Removes the veth, if there is one. Otherwise it goes when the gateway's last socket closes.
    pub async fn disconnect(&self) {
        if let Ok(index) = self.index_of(GATEWAY_NAME).await {
            let _ = self.0.link().del(index).execute().await;
        }
    }

    async fn route_family(
        &self,
        inside: &Self,
        (near, far): (u32, u32),
        gateway: IpAddr,
        sandbox: IpAddr,
    ) -> Result<()> {
        let (prefix, any): (u8, IpAddr) = match gateway {
            IpAddr::V4(_) => (30, Ipv4Addr::UNSPECIFIED.into()),
            IpAddr::V6(_) => (126, Ipv6Addr::UNSPECIFIED.into()),
        };
        for (links, index, address) in [(self, near, gateway), (inside, far, sandbox)] {
            let mut request = links.0.address().add(index, address, prefix);
            request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            request.execute().await?;
        }
        let everything = || RouteMessageBuilder::<IpAddr>::new().destination_prefix(any, 0);
        // To the gateway every address is its own, so it never forwards a packet.
        let local = everything()?
            .kind(RouteType::Local)
            .scope(RouteScope::Host)
            .output_interface(LOOPBACK_INDEX);
        self.0.route().add(local.build()).execute().await?;
        inside
            .0
            .route()
            .add(
                everything()?
                    .gateway(gateway)?
                    .output_interface(far)
                    .build(),
            )
            .replace()
            .execute()
            .await?;
        Ok(())
    }

    async fn raise(&self, name: &str) -> Result<u32> {
        let index = self.index_of(name).await?;
        let raised = self
            .0
            .link()
            .set(LinkUnspec::new_with_index(index).up().build())
            .execute()
            .await;
        raised.with_context(|| format!("cannot bring {name} up"))?;
        Ok(index)
    }

    async fn index_of(&self, name: &str) -> Result<u32> {
        let link = self
            .0
            .link()
            .get()
            .match_name(name)
            .execute()
            .try_next()
            .await?;
        Ok(link
            .with_context(|| format!("{name} has vanished"))?
            .header
            .index)
    }

    async fn list(&self) -> Result<Vec<LinkMessage>> {
        self.0
            .link()
            .get()
            .execute()
            .try_collect()
            .await
            .context("cannot list the container's links")
    }
}

fn name_of(link: &LinkMessage) -> &str {
    let name = link
        .attributes
        .iter()
        .find_map(|attribute| match attribute {
            LinkAttribute::IfName(name) => Some(name.as_str()),
            _ => None,
        });
    name.unwrap_or_default()
}
