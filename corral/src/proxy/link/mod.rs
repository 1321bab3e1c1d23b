//! A sandbox's link, as the proxy holds it. Wherever netd runs, what comes over the link enters
//! the same code; only the way here differs.

mod host;
mod vm;

use std::sync::Arc;

use anyhow::{Result, bail};
use ipnet::IpNet;
use tokio::task::JoinSet;

use super::{events::Events, sandbox::Sandbox};
use crate::{
    control::{
        helper::Order,
        netd::{self, Reply, Request},
        proxy::Registration,
        status::Layers,
    },
    engine::Instance,
};

/// Dropping it closes every socket in the gateway, and netd removes the veth.
pub struct Link {
    netd: Netd,
    literals: Vec<IpNet>,
    /// For whoever starts a command in the sandbox.
    pub warning: Option<String>,
    _tasks: JoinSet<()>,
}

enum Netd {
    Host(netd::Client),
    Vm(vm::Client),
}

impl Link {
    pub async fn open(sandbox: &Arc<Sandbox>, registration: &Registration) -> Result<Self> {
        let mut tasks = JoinSet::new();
        let events = Events::new(
            sandbox.recorder.clone(),
            sandbox.names.clone(),
            sandbox.processes.clone(),
        );
        let (netd, warning) = match &registration.container {
            Instance::Host(process) => {
                let engine_socket = registration.engine_socket.as_deref();
                let netd = host::wire(sandbox, *process, engine_socket, events, &mut tasks).await?;
                (Netd::Host(netd), None)
            }
            Instance::Vm(container) => {
                let (netd, warning) = vm::wire(sandbox, container, events, &mut tasks).await?;
                (Netd::Vm(netd), warning)
            }
        };
        Ok(Self {
            netd,
            literals: Vec::new(),
            warning,
            _tasks: tasks,
        })
    }

    pub async fn set_literals(&mut self, literals: Vec<IpNet>) -> Result<()> {
        if literals != self.literals {
            self.ask(Request::Literals(literals.clone())).await?;
            self.literals = literals;
        }
        Ok(())
    }

    pub async fn layers(&self) -> Result<Layers> {
        match self.ask(Request::Layers).await? {
            Reply::Layers(layers) => Ok(layers),
            _ => bail!("netd gave the wrong kind of answer"),
        }
    }

    /// Returns once what the kernel has reported is here, where that has far to come.
    pub async fn flush(&self) {
        if let Netd::Vm(netd) = &self.netd {
            let _ = netd.ask(Order::Flush).await;
        }
    }

    /// Returns once netd has gone or the container has ended.
    pub async fn closed(&self) {
        match &self.netd {
            Netd::Host(netd) => netd.closed().await,
            Netd::Vm(netd) => netd.closed().await,
        }
    }

    async fn ask(&self, request: Request) -> Result<Reply> {
        match &self.netd {
            Netd::Host(netd) => Ok(netd.exchange(&request, &[]).await?.0),
            Netd::Vm(netd) => netd.ask(Order::Ask(request)).await,
        }
    }
}
