//! Brings servers on the sandbox's loopback to the host's. Connections go inward only.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    os::{fd::AsFd, unix::net::UnixStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpSocket, TcpStream},
    task::{AbortHandle, JoinSet},
};

use crate::{
    control::{helper::Job, keeper::Charge, netd},
    engine::{Engine, InVm, Instance, Kind},
    relay::Opener,
    sandbox::Place,
    sys::{files, process::ProcessId},
};

const MAX_CONNECTIONS: usize = 1024;
const BUFFER: usize = 64 << 10;

pub struct Ports {
    record: PathBuf,
    container: Instance,
    target: Target,
    /// The host's port and its relay, by the port inside.
    open: Mutex<BTreeMap<u16, (u16, AbortHandle)>>,
}

#[derive(Clone)]
enum Target {
    Host(OnHost),
    Vm(InVm, Arc<Helper>),
}

/// The way to the sandbox's loopback in a VM, and the task that carries it. A connection starts it.
type Helper = tokio::sync::Mutex<Option<(Opener, AbortHandle)>>;

#[derive(Clone)]
struct OnHost {
    container: ProcessId,
    /// netd asks for proof of access to a rootful engine.
    engine_socket: Option<PathBuf>,
}

/// For the keeper that follows one that died. It means nothing once the container has stopped.
#[derive(Serialize, Deserialize)]
struct Record {
    container: Instance,
    ports: BTreeMap<u16, u16>,
}

impl Ports {
    pub fn resume(place: &Place, charge: &Charge) -> Result<Self> {
        let target = match &charge.process {
            Instance::Host(container) => Target::Host(OnHost {
                container: *container,
                engine_socket: (charge.engine == Kind::Docker.name())
                    .then(Engine::find)
                    .transpose()?
                    .map(|engine| engine.socket),
            }),
            Instance::Vm(container) => Target::Vm(container.clone(), Arc::default()),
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
        let relay = tokio::spawn(accept(
            tokio::net::TcpListener::from_std(listener)?,
            self.target.clone(),
            inside,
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

async fn accept(listener: tokio::net::TcpListener, target: Target, port: u16) {
    let mut relays = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while relays.try_join_next().is_some() {}
        match accepted {
            Ok((client, _)) if relays.len() < MAX_CONNECTIONS => {
                drop(relays.spawn(relay(client, target.clone(), port)))
            }
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn relay(mut client: TcpStream, target: Target, port: u16) -> Result<()> {
    let target = match target {
        Target::Host(target) => target,
        Target::Vm(container, helper) => {
            return relay_into_vm(client, &container, &helper, port).await;
        }
    };
    let mut server = match target.connect(Ipv4Addr::LOCALHOST.into(), port).await {
        Ok(server) => server,
        // Node.js takes "localhost" to mean ::1.
        Err(_) => target.connect(Ipv6Addr::LOCALHOST.into(), port).await?,
    };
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

impl OnHost {
    async fn connect(&self, address: IpAddr, port: u16) -> Result<TcpStream> {
        let proof = self
            .engine_socket
            .as_ref()
            .map(UnixStream::connect)
            .transpose()?;
        let proof = Vec::from_iter(proof.as_ref().map(AsFd::as_fd));
        let request = netd::Request::Socket {
            container: self.container,
            ipv6: address.is_ipv6(),
        };
        let mut sockets = netd::Client::connect()?.ask(&request, &proof).await?;
        ensure!(sockets.len() == 1, "netd sent no socket");
        Ok(TcpSocket::from_std_stream(sockets.remove(0).into())
            .connect((address, port).into())
            .await?)
    }
}
