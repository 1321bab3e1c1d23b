//! Whether a caller may have a container wired. Only the kernel's word counts.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use rustix::net::{SocketAddrUnix, getpeername, sockopt::socket_peercred};

use crate::sys::{
    cgroup::Cgroup,
    namespace::Namespace,
    process::{self, ProcessId},
};

const ENGINE_SOCKETS: [&[u8]; 2] = [b"/run/docker.sock", b"/var/run/docker.sock"];
const GONE: &str = "the container's process has ended, or its pid now names another";

pub struct Container {
    pub pid: u32,
    pub pidfd: OwnedFd,
    pub network: Namespace,
}

pub fn container(
    caller: u32,
    id: ProcessId,
    engine: Option<&OwnedFd>,
    cgroup: &Cgroup,
) -> Result<Container> {
    let (container, under_programs) = hold(id, || cgroup.holds(id.pid))?;
    ensure_entitled(caller, &container.network, engine)?;
    ensure!(
        under_programs,
        "the container is outside {}, where the programs are. Start netd without --cgroup",
        cgroup.folder.display()
    );
    Ok(container)
}

/// For a helper, whose caller has shown their right by starting it. `id` is the engine's.
pub fn in_vm(pid: u32, id: &str) -> Result<Container> {
    let cgroups = || Ok(std::fs::read_to_string(format!("/proc/{pid}/cgroup"))?);
    let (container, cgroups) = hold(ProcessId::of(pid).context(GONE)?, cgroups)?;
    ensure!(cgroups.contains(id), GONE);
    Ok(container)
}

/// The container, and what `read` found out about that very process.
fn hold<T>(id: ProcessId, read: impl FnOnce() -> Result<T>) -> Result<(Container, T)> {
    let pidfd = id.open().context(GONE)?;
    let network = Namespace::of(id.pid, "net").context(GONE)?;
    let found = read().context(GONE)?;
    // While the pidfd's process runs, its pid cannot have named another in the reads above.
    ensure!(process::is_running(&pidfd), GONE);

    ensure_not_hosts(&network, "net", "network")?;
    Ok((
        Container {
            pid: id.pid,
            pidfd,
            network,
        },
        found,
    ))
}

/// A process can have a network of the caller's and yet the mounts of someone else.
pub fn mounts(caller: u32, container: &Container, engine: Option<&OwnedFd>) -> Result<Namespace> {
    let mounts = Namespace::of(container.pid, "mnt").context(GONE)?;
    ensure!(process::is_running(&container.pidfd), GONE);
    ensure_not_hosts(&mounts, "mnt", "mount")?;
    ensure_entitled(caller, &mounts, engine).map(|()| mounts)
}

fn ensure_not_hosts(namespace: &Namespace, kind: &str, name: &str) -> Result<()> {
    // Some systems hide their first process even from root.
    for host in [Namespace::of("self", kind)?]
        .into_iter()
        .chain(Namespace::of(1, kind))
    {
        ensure!(
            !namespace.is(&host)?,
            "that process is in the host's {name} namespace"
        );
    }
    Ok(())
}

fn ensure_entitled(caller: u32, namespace: &Namespace, engine: Option<&OwnedFd>) -> Result<()> {
    let entitled = match namespace.owner()? {
        Some(owner) if owner != 0 => owner == caller,
        _ => engine.is_some_and(is_rootful_engine),
    };
    ensure!(entitled, "that container belongs to another user");
    Ok(())
}

/// Whoever can connect to Docker is as good as root over its containers already.
fn is_rootful_engine(connection: &OwnedFd) -> bool {
    let address = getpeername(connection)
        .ok()
        .flatten()
        .and_then(|peer| SocketAddrUnix::try_from(peer).ok());
    socket_peercred(connection).is_ok_and(|listener| listener.uid.is_root())
        && address.is_some_and(|address| {
            address
                .path_bytes()
                .is_some_and(|path| ENGINE_SOCKETS.contains(&path))
        })
}
