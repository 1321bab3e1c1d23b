//! What the keeper has netd do in its container.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
};

use crate::{
    control::{keeper::Charge, netd},
    engine::{Engine, Instance, Kind},
    sys::{os, process::ProcessId},
    workspace::{Cover, MountTable, beneath::Dir},
};

const BACKLOG: u32 = 1024;

#[derive(Clone)]
pub struct Target {
    pub container: Instance,
    /// netd asks for proof of access to a rootful engine.
    engine_socket: Option<PathBuf>,
}

impl Target {
    pub fn of(charge: &Charge) -> Result<Self> {
        let engine = (charge.engine == Kind::Docker.name())
            .then(Engine::find)
            .transpose()?;
        Ok(Self {
            container: charge.process.clone(),
            engine_socket: engine.map(|engine| engine.socket),
        })
    }

    pub fn process(&self) -> Result<ProcessId> {
        match self.container {
            Instance::Host(process) => Ok(process),
            Instance::Vm(_) => bail!("corral cannot do that to a running sandbox in a VM"),
        }
    }

    async fn ask(
        &self,
        request: netd::Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Vec<OwnedFd>> {
        let proof = self
            .engine_socket
            .as_ref()
            .map(UnixStream::connect)
            .transpose()?;
        let mut descriptors = descriptors.to_vec();
        descriptors.extend(proof.as_ref().map(AsFd::as_fd));
        netd::Client::connect()?.ask(&request, &descriptors).await
    }

    async fn socket(&self, address: IpAddr) -> Result<TcpSocket> {
        let container = self.process()?;
        let request = netd::Request::Socket {
            container,
            ipv6: address.is_ipv6(),
        };
        let mut sockets = self.ask(request, &[]).await?;
        ensure!(sockets.len() == 1, "netd sent no socket");
        Ok(TcpSocket::from_std_stream(sockets.remove(0).into()))
    }

    /// Connects as a process in the container would, under the same rules.
    pub async fn connect(&self, address: IpAddr, port: u16) -> Result<TcpStream> {
        Ok(self
            .socket(address)
            .await?
            .connect((address, port).into())
            .await?)
    }

    pub async fn listen(&self, address: SocketAddr) -> Result<TcpListener> {
        let socket = self.socket(address.ip()).await?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(socket.listen(BACKLOG)?)
    }

    pub fn mounts(&self) -> Result<MountTable> {
        let container = self.process()?;
        Ok(MountTable::parse(&std::fs::read(format!(
            "/proc/{}/mountinfo",
            container.pid
        ))?))
    }

    /// For use outside the runtime's threads. A path that has gone meanwhile needs no cover.
    pub fn cover(&self, cover: &Cover) -> Result<()> {
        let container = self.process()?;
        let root = Dir::open(Path::new(&format!("/proc/{}/root", container.pid)))?;
        let open = |path: &Path| root.resolve(path.strip_prefix("/").unwrap_or(path), os::HOLD);
        let [source, path] = cover.inside();
        let source = open(&source)?;
        let request = || netd::Request::Cover {
            container,
            writable: cover.is_writable(),
        };
        // A save may replace the file between the look-up and the mount.
        let mut outcome = Ok(());
        for _ in 0..3 {
            let target = match open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                target => target?,
            };
            outcome = Handle::current()
                .block_on(self.ask(request(), &[source.as_fd(), target.as_fd()]))
                .map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}
