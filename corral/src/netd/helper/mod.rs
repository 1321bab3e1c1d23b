//! netd in a helper container, for one sandbox in an engine's VM.
//!
//! Its caller is whoever holds its standard streams, which only the engine can give out. It sees
//! placeholders and no secret, and copies the sandbox's traffic without parsing it.

mod link;

use std::{
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::AsFd,
    sync::Arc,
};

use anyhow::{Context, Result};
use tokio::{
    io::{Join, join},
    net::{TcpStream, unix::pipe},
};

use super::{
    CAPABILITIES, authorise,
    ebpf::{Programs, Reports},
    nftables::Netfilter,
    ruleset,
};
use crate::{
    control::{helper::Job, netd::Pool},
    relay::Acceptor,
    sys::{capabilities, cgroup::Cgroup, memory, privilege},
};

const NFTABLES: &str = "the kernel of Docker's VM lacks the nftables that corral needs, so no \
    sandbox starts. Update Docker Desktop, Colima or OrbStack";

pub fn run(job: Job) -> Result<()> {
    privilege::raise_open_files()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    match job {
        Job::Link {
            container,
            pid,
            pool,
        } => {
            capabilities::keep_only(&CAPABILITIES)?;
            let container = authorise::in_vm(pid, &container)?;
            let ebpf = attach(pid);
            memory::release();
            runtime.block_on(link::serve(container, pool, ebpf))
        }
        Job::Ports { .. } => runtime.block_on(serve_ports()),
        Job::Mounts { pid, .. } => {
            Ok(io::stdout().write_all(&std::fs::read(format!("/proc/{pid}/mountinfo"))?)?)
        }
        Job::Probe => {
            // In this container's own empty network, and on its own cgroup.
            let rules = ruleset::rules(Pool::default(), &[]);
            let filter = Netfilter::open().context(NFTABLES)?;
            filter
                .replace_rules(&rules)
                .and_then(|()| filter.into_packet_log())
                .context(NFTABLES)?;
            if let Err(error) = attach(std::process::id()) {
                write!(io::stdout(), "{}", error.root_cause())?;
            }
            Ok(())
        }
    }
}

/// To the container's own cgroup, which holds all its processes and which it cannot leave.
fn attach(pid: u32) -> Result<(Arc<Programs>, Reports)> {
    Programs::attach(&Cgroup::of(pid)?)
}

fn standard_streams() -> io::Result<Join<pipe::Receiver, pipe::Sender>> {
    Ok(join(
        pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?,
        pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?,
    ))
}

async fn serve_ports() -> Result<()> {
    let mut acceptor = Acceptor::over(standard_streams()?).await?;
    while let Ok((port, stream)) = acceptor.accept::<u16>().await {
        tokio::spawn(async move {
            // Node.js takes "localhost" to mean ::1.
            let addresses = [
                IpAddr::from(Ipv4Addr::LOCALHOST),
                Ipv6Addr::LOCALHOST.into(),
            ];
            let server = TcpStream::connect(&addresses.map(|ip| (ip, port).into())[..]).await?;
            server.set_nodelay(true)?;
            stream.carry(server).await;
            io::Result::Ok(())
        });
    }
    Ok(())
}
