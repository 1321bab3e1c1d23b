//! `corral netd`, `corral proxy`, `corral keep` and `corral helper`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use crate::{
    control::proxy::Client, dashboard, netd, proxy, sandbox::keeper, settings::paths::Paths,
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Netd {
    #[command(subcommand)]
    service: Option<Service>,
    /// Attach to this cgroup2 folder instead of the root; only containers beneath it are served
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Service {
    /// Run netd as a systemd service, from a copy of this binary; also upgrades it
    #[command(after_help = "Examples:\n  sudo corral netd install")]
    Install,
    /// Remove that service and its copy
    #[command(after_help = "Examples:\n  sudo corral netd uninstall")]
    Uninstall,
}

impl Netd {
    pub fn run(self) -> Result<()> {
        match self.service {
            None => netd::run(self.cgroup.as_deref()),
            Some(Service::Install) => netd::service::install()
                .and_then(|()| super::output::say("netd is running, and will start at boot.")),
            Some(Service::Uninstall) => {
                netd::service::uninstall().and_then(|()| super::output::say("netd is removed."))
            }
        }
    }
}

#[derive(Args)]
pub struct Proxy {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// End the proxy. Sandboxes have no network until a command in one starts it again
    #[command(after_help = "Examples:\n  corral proxy stop")]
    Stop,
}

impl Proxy {
    pub fn run(self) -> Result<()> {
        let paths = Paths::from_environment()?;
        let Some(Action::Stop) = self.action else {
            ensure!(
                !rustix::process::geteuid().is_root(),
                "the proxy does not run as root. Run it as an ordinary user"
            );
            return proxy::run(paths, dashboard::start);
        };
        super::block_on(async {
            match Client::connect(&paths.proxy())? {
                Some(proxy) => proxy.stop().await,
                None => Ok(()),
            }
        })
    }
}

/// Started for each running sandbox.
#[derive(Args)]
pub struct Keep {
    /// The container, as JSON
    charge: String,
}

impl Keep {
    pub async fn run(self) -> Result<()> {
        keeper::run(serde_json::from_str(&self.charge)?).await
    }
}

/// Runs in a container in the engine's VM.
#[derive(Args)]
pub struct Helper {
    /// What to do, as JSON
    job: String,
}

impl Helper {
    pub fn run(self) -> Result<()> {
        netd::helper::run(serde_json::from_str(&self.job)?)
    }
}
