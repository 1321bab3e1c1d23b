//! The privileged helper: it gives a container its one link, with both kernel layers in place.
//!
//! Runs as root with five capabilities. It distrusts every caller and every container, never
//! sees a secret, and reads no packet. It stores nothing: when it or the proxy dies, the links
//! go too, and the proxy asks for them again.

mod admission;
mod authorise;
mod cover;
mod ebpf;
mod gateway;
pub mod helper;
mod link;
mod loopback;
mod nftables;
mod ruleset;
pub mod service;

use std::{
    fs::{self, Permissions},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use caps::Capability;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    control::{
        self,
        netd::{Reply, Request, SOCKET},
    },
    sys::{
        capabilities,
        cgroup::Cgroup,
        channel::{Channel, Listener},
        files, memory, privilege,
    },
};
use admission::Admission;
use ebpf::Programs;

const CAPABILITIES: [Capability; 4] = [
    // Links, routes and nftables.
    Capability::CAP_NET_ADMIN,
    // Entering and making namespaces; eBPF maps.
    Capability::CAP_SYS_ADMIN,
    // Opening the namespace of another user's process.
    Capability::CAP_SYS_PTRACE,
    // The gateway's DNS port.
    Capability::CAP_NET_BIND_SERVICE,
];
/// Entering a container's mounts, which a helper in a VM never does.
const FOR_COVERS: [Capability; 1] = [Capability::CAP_SYS_CHROOT];
const FIRST_MESSAGE_TIME: Duration = Duration::from_secs(2);

struct Netd {
    cgroup: Cgroup,
    programs: Arc<Programs>,
    admission: Admission,
}

enum Granted {
    Nothing,
    Socket(OwnedFd),
    Wiring(gateway::Order),
}

/// Serves until a signal. `cgroup` is where the programs go; containers must be beneath it.
pub fn run(cgroup: Option<&Path>) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "netd needs root. Run `sudo corral netd`"
    );
    let socket = Path::new(SOCKET);
    let lock = files::open_lock(&socket.with_file_name("netd.lock"))?;
    ensure!(
        lock.try_lock().is_ok(),
        "netd is already running; `corral doctor` checks it"
    );
    fs::set_permissions(socket.with_file_name(""), Permissions::from_mode(0o755))?;

    privilege::raise_open_files()?;
    capabilities::keep_only(&[&CAPABILITIES[..], &FOR_COVERS].concat())
        .context("netd lacks a capability. Run it as root, outside any container")?;
    let cgroup = Cgroup::find(cgroup)?;
    let (programs, reports) = Programs::attach(&cgroup)?;
    // Loading parsed the kernel's BTF, which is most of what netd ever allocates.
    memory::release();
    let netd = Arc::new(Netd {
        cgroup,
        programs,
        admission: Admission::default(),
    });

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let listener = Listener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        tracing::info!(
            "listening on {SOCKET}, with programs on {}",
            netd.cgroup.folder.display()
        );
        service::notify_ready();
        tokio::select! {
            () = accept(&listener, &netd) => Ok(()),
            failed = reports.forward() => failed,
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    });
    files::remove_if_present(socket)?;
    served
}

async fn accept(listener: &Listener, netd: &Arc<Netd>) {
    loop {
        match listener.accept().await {
            Ok(channel) => drop(tokio::spawn(greet(channel, netd.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a caller: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Answers a caller's first message. Only an authorised caller costs more than this task.
async fn greet(channel: Channel, netd: Arc<Netd>) {
    let reply = match first_request(&channel, &netd).await {
        Ok(Granted::Wiring(order)) => {
            return gateway::spawn(
                order,
                channel.into_descriptor(),
                Some(netd.programs.clone()),
            );
        }
        Ok(Granted::Socket(socket)) => {
            return drop(control::send(&channel, &Reply::Done, &[socket.as_fd()]).await);
        }
        Ok(Granted::Nothing) => Reply::Done,
        Err(error) => {
            tracing::debug!("refused a caller: {error:#}");
            Reply::Refused(format!("{error:#}"))
        }
    };
    // A caller that has left needs no answer.
    let _ = control::send(&channel, &reply, &[]).await;
}

async fn first_request(channel: &Channel, netd: &Netd) -> Result<Granted> {
    let caller = channel.peer()?.uid.as_raw();
    let _waiting = netd.admission.call(caller)?;
    let message = tokio::time::timeout(FIRST_MESSAGE_TIME, control::receive(channel)).await;
    match message
        .context("no request came in time")??
        .context("no request came")?
    {
        (Request::Hello, _) => Ok(Granted::Nothing),
        (Request::Socket { container, ipv6 }, proof) => {
            let container = authorise::container(caller, container, proof.first(), &netd.cgroup)?;
            loopback::socket(container, ipv6).await.map(Granted::Socket)
        }
        (
            Request::Cover {
                container,
                writable,
            },
            descriptors,
        ) => {
            let mut descriptors = descriptors.into_iter();
            let (source, target) = descriptors
                .next()
                .zip(descriptors.next())
                .context("a cover needs a source and a target")?;
            let proof = descriptors.next();
            let container = authorise::container(caller, container, proof.as_ref(), &netd.cgroup)?;
            let mounts = authorise::mounts(caller, &container, proof.as_ref())?;
            let _slot = netd.admission.sandbox(caller)?;
            cover::mount(mounts, source, target, writable)
                .await
                .map(|()| Granted::Nothing)
        }
        (Request::Literals(_) | Request::Layers, _) => bail!("this channel has wired no container"),
        (Request::Wire { container, pool }, proof) => Ok(Granted::Wiring(gateway::Order {
            container: authorise::container(caller, container, proof.first(), &netd.cgroup)?,
            pool,
            _slot: netd.admission.sandbox(caller)?,
        })),
    }
}
