//! Serves a port of the host's at the sandbox's own `localhost`.
//!
//! Each connection is made anew from within the sandbox's network, to `host.corral.internal`, so
//! the proxy decides on it and logs it like any other.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use corral_common::DNS_PORT;
use hickory_proto::{
    op::{Message, Query},
    rr::RecordType,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    runtime::Handle,
    sync::OnceCell,
    task::JoinSet,
};

use super::{ports, target::Target};
use crate::{policy::Name, workspace::Workspace};

const LOOKUP_TIME: Duration = Duration::from_secs(10);

pub struct Localhost {
    route: Arc<Route>,
    /// Dropping a port's tasks ends its listeners and connections.
    open: BTreeMap<u16, JoinSet<()>>,
    refused: BTreeSet<u16>,
}

struct Route {
    target: Target,
    resolver: Ipv4Addr,
    /// A name keeps its address for as long as the sandbox exists.
    host: OnceCell<IpAddr>,
}

impl Localhost {
    pub fn new(target: &Target, resolver: Ipv4Addr) -> Self {
        let route = Route {
            target: target.clone(),
            resolver,
            host: OnceCell::new(),
        };
        Self {
            route: Arc::new(route),
            open: BTreeMap::new(),
            refused: BTreeSet::new(),
        }
    }

    pub fn is_possible(&self) -> bool {
        self.route.target.process().is_ok()
    }

    /// For use outside the runtime's threads. A port that is taken is tried again at the next call.
    pub fn serve(&mut self, wanted: &BTreeSet<u16>, workspace: &Workspace) -> Result<()> {
        self.open.retain(|port, _| wanted.contains(port));
        for &port in wanted {
            if self.open.contains_key(&port) {
                continue;
            }
            let listen = |address: IpAddr| {
                Handle::current().block_on(self.route.target.listen((address, port).into()))
            };
            match listen(Ipv4Addr::LOCALHOST.into()) {
                Ok(listener) => {
                    let mut tasks = JoinSet::new();
                    // The kernel may have no IPv6.
                    for listener in [listener].into_iter().chain(listen(Ipv6Addr::LOCALHOST.into())) {
                        let route = self.route.clone();
                        tasks.spawn(ports::accept(listener, move |client| route.clone().relay(client, port)));
                    }
                    self.open.insert(port, tasks);
                    self.refused.remove(&port);
                }
                Err(_) if !self.is_possible() && self.refused.insert(port) => workspace.notify(&format!(
                    "--as-localhost has no effect in Docker's VM. Use {}:{port} there.",
                    Name::USER_HOST
                ))?,
                Err(error) if self.refused.insert(port) => workspace.notify(&format!(
                    "localhost:{port} in the sandbox does not lead to the host yet: {error:#}. {}:{port} does.",
                    Name::USER_HOST
                ))?,
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Route {
    async fn relay(self: Arc<Self>, client: TcpStream, port: u16) -> Result<()> {
        let look_up = async || tokio::time::timeout(LOOKUP_TIME, self.look_up()).await?;
        let host = *self.host.get_or_try_init(look_up).await?;
        ports::join(client, self.target.connect(host, port).await?).await
    }

    async fn look_up(&self) -> Result<IpAddr> {
        let mut query = Message::query();
        query.add_query(Query::query(Name::USER_HOST.parse()?, RecordType::A));
        let query = query.to_vec()?;
        let mut stream = self.target.connect(self.resolver.into(), DNS_PORT).await?;
        stream
            .write_all(&[&u16::try_from(query.len())?.to_be_bytes()[..], &query].concat())
            .await?;
        let mut answer = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut answer).await?;
        let records = Message::from_vec(&answer)?.answers;
        records
            .iter()
            .find_map(|record| record.data.ip_addr())
            .context("the host has no address")
    }
}
