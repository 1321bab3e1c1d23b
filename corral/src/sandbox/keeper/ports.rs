//! Brings servers on the sandbox's loopback to the host's. Connections go inward only.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, TcpListener},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpStream,
    task::{AbortHandle, JoinSet},
};

use super::target::Target;
use crate::{
    control::{helper::Job, keeper::Charge},
    engine::{InVm, Instance},
    relay::Opener,
    sandbox::Place,
    sys::files,
};

const MAX_CONNECTIONS: usize = 1024;
const BUFFER: usize = 64 << 10;

pub struct Ports {
    record: PathBuf,
    container: Instance,
    target: Way,
    /// The host's port and its relay, by the port inside.
    open: Mutex<BTreeMap<u16, (u16, AbortHandle)>>,
}

#[derive(Clone)]
enum Way {
    Host(Target),
    Vm(InVm, Arc<Helper>),
}

/// The way to the sandbox's loopback in a VM, and the task that carries it. A connection starts it.
type Helper = tokio::sync::Mutex<Option<(Opener, AbortHandle)>>;

/// For the keeper that follows one that died. It means nothing once the container has stopped.
#[derive(Serialize, Deserialize)]
struct Record {
    container: Instance,
    ports: BTreeMap<u16, u16>,
}

impl Ports {
    pub fn resume(place: &Place, charge: &Charge, target: &Target) -> Result<Self> {
        let target = match &charge.process {
            Instance::Host(_) => Way::Host(target.clone()),
            Instance::Vm(container) => Way::Vm(container.clone(), Arc::default()),
        };
        let ports = Self {
            record: place.state().join("ports.json"),
            container: charge.process.clone(),
            target,
            open: Mutex::default(),
        };
        let record = files::read_if_present(&ports.record)?
            .and_then(|text| serde_json::from_str::<Record>(&text).ok());
        for (inside, host) in record
            .filter(|record| record.container == charge.process)
            .map(|record| record.ports)
            .unwrap_or_default()
        {
            ports.publish(inside, host)?;
        }
        Ok(ports)
    }

    pub fn list(&self) -> BTreeMap<u16, u16> {
        let open = self.open.lock().expect("no holder panics");
        open.iter()
            .map(|(inside, (host, _))| (*inside, *host))
            .collect()
    }

    pub fn publish(&self, inside: u16, host: u16) -> Result<()> {
        if self
            .list()
            .get(&inside)
            .is_some_and(|current| *current == host || host == inside)
        {
            return Ok(());
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host))
            .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let listener = listener.context("cannot listen on the host's loopback")?;
        listener.set_nonblocking(true)?;
        let host = listener.local_addr()?.port();
        let target = self.target.clone();
        let relay = tokio::spawn(accept(
            tokio::net::TcpListener::from_std(listener)?,
            move |client| relay(client, target.clone(), inside),
        ));
        if let Some((_, earlier)) = self
            .open
            .lock()
            .expect("no holder panics")
            .insert(inside, (host, relay.abort_handle()))
        {
            earlier.abort();
        }
        self.save()
    }

    pub fn unpublish(&self, inside: u16) -> Result<()> {
        let relay = self.open.lock().expect("no holder panics").remove(&inside);
        relay
            .with_context(|| format!("port {inside} is not published"))?
            .1
            .abort();
        self.save()
    }

    fn save(&self) -> Result<()> {
        let record = Record {
            container: self.container.clone(),
            ports: self.list(),
        };
        files::write_private(&self.record, &serde_json::to_vec(&record)?)
    }
}

pub async fn accept<F>(listener: tokio::net::TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut relays = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while relays.try_join_next().is_some() {}
        match accepted {
            Ok((client, _)) if relays.len() < MAX_CONNECTIONS => drop(relays.spawn(serve(client))),
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn relay(client: TcpStream, target: Way, port: u16) -> Result<()> {
    let target = match target {
        Way::Host(target) => target,
        Way::Vm(container, helper) => {
            return relay_into_vm(client, &container, &helper, port).await;
        }
    };
    let server = match target.connect(Ipv4Addr::LOCALHOST.into(), port).await {
        Ok(server) => server,
        // Node.js takes "localhost" to mean ::1.
        Err(_) => target.connect(Ipv6Addr::LOCALHOST.into(), port).await?,
    };
    join(client, server).await
}

pub async fn join(mut client: TcpStream, mut server: TcpStream) -> Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await?;
    Ok(())
}

async fn relay_into_vm(
    client: TcpStream,
    container: &InVm,
    helper: &Helper,
    port: u16,
) -> Result<()> {
    let mut helper = helper.lock().await;
    let (opener, transport) = match helper
        .take()
        .filter(|(_, transport)| !transport.is_finished())
    {
        Some(running) => running,
        None => {
            let job = Job::Ports {
                container: container.id.clone(),
            };
            let (opener, transport) =
                Opener::over(job.start(&container.engine()?).await?.streams).await?;
            (opener, tokio::spawn(transport).abort_handle())
        }
    };
    *helper = Some((opener.clone(), transport));
    drop(helper);
    client.set_nodelay(true)?;
    opener.open(port).await?.carry(client).await;
    Ok(())
}
