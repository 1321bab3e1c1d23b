//! What the CLI asks of the proxy. Only the user's own processes can reach its socket.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    netd::Pool,
    status::{Door, Layers, Question},
};
use crate::{
    engine::Instance,
    policy::Repository,
    secrets::logins::LoginFile,
    sys::{channel::Channel, daemon, files, os},
};

const START_TIME: Duration = Duration::from_secs(30);
/// Longer than the keyring's and netd's own limits, so that their errors get through.
const REPLY_TIME: Duration = Duration::from_secs(90);

/// The file in which the proxy saves a sandbox's [`Registration`].
pub const REGISTRATION: &str = "registration.json";

pub const WRONG_REPLY: &str = "the proxy gave the wrong kind of answer; run `corral proxy stop`";

pub fn socket(folder: &Path) -> PathBuf {
    folder.join("socket")
}

/// All that the proxy needs to serve a running sandbox, and to take it up again after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub sandbox: String,
    pub project: String,
    pub container: Instance,
    pub boot: String,
    pub pool: Pool,
    /// A rootful engine's socket. Being able to open it is what netd asks for.
    pub engine_socket: Option<PathBuf>,
    /// The GitHub remotes of the host's repository.
    pub remotes: Vec<Repository>,
    pub upstream: UpstreamProxy,
    /// The agents' own files on the host.
    #[serde(default)]
    pub logins: Vec<LoginFile>,
    /// The user's `SSH_AUTH_SOCK`.
    #[serde(default)]
    pub ssh_agent: Option<PathBuf>,
}

/// The user's own `https_proxy`, `http_proxy` and `no_proxy`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UpstreamProxy {
    pub https: String,
    pub http: String,
    pub except: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Serves the sandbox, with the credentials from the caller's environment.
    Attach {
        registration: Box<Registration>,
        variables: Vec<(String, String)>,
    },
    /// Stops serving a sandbox.
    Detach {
        sandbox: String,
    },
    /// Rereads rules and secrets. They are in force when this is answered.
    Reload,
    /// The names of the credentials that a running sandbox has, with their hosts.
    Credentials {
        sandbox: String,
    },
    Flush,
    /// The running sandboxes, with their kernel layers.
    Layers,
    /// What ask mode holds, oldest first, and at most so many.
    Questions {
        most: usize,
    },
    /// Refuses what one question holds, and adds no rule.
    Dismiss {
        sandbox: String,
        rule: String,
    },
    /// Starts the dashboard, unless it is served already.
    Dashboard,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Attached(Attached),
    Credentials(BTreeMap<String, Vec<crate::policy::Hosts>>),
    /// For each sandbox, how many decisions the disk would not take.
    Flushed(HashMap<String, u64>),
    Layers(BTreeMap<String, Layers>),
    Questions(Vec<Question>),
    Dashboard(Door),
    /// With what could not be read.
    Reloaded(Vec<String>),
    Done,
    Failed(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attached {
    /// The certificate of corral's CA, as PEM.
    pub authority: String,
    /// By the credential's name.
    pub placeholders: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

const VERSION: u32 = 1;
const UPGRADE: &str = "Run `corral proxy stop`; the next command starts this version's proxy";

protocol!(Request, Reply);

pub struct Client(Channel);

impl Client {
    /// `None` if no proxy runs. `folder` is the proxy's own.
    pub fn connect(folder: &Path) -> Result<Option<Self>> {
        Ok(super::connect(&socket(folder))
            .context("cannot reach the proxy")?
            .map(Self))
    }

    pub async fn connect_or_start(folder: &Path) -> Result<Self> {
        if let Some(client) = Self::connect(folder)? {
            return Ok(client);
        }
        let _starting = files::wait_for_lock(&folder.join("start.lock")).await?;
        if let Some(client) = Self::connect(folder)? {
            return Ok(client);
        }
        let log = folder.join("log");
        let mut command = Command::new(daemon::own_program()?);
        let mut proxy =
            daemon::spawn(command.arg("proxy"), &log).context("cannot start the proxy")?;
        let wait = async {
            loop {
                if let Some(client) = Self::connect(folder)? {
                    // If it ends before this process does, it must not stay a zombie.
                    std::thread::spawn(move || proxy.wait());
                    return Ok(client);
                }
                if proxy.try_wait()?.is_some() {
                    bail!(
                        "the proxy did not start: {}",
                        files::read_if_present(&log)?.unwrap_or_default().trim()
                    );
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(START_TIME, wait)
            .await
            .with_context(|| format!("the proxy did not start in time; see {}", log.display()))?
    }

    pub async fn ask(&self, request: &Request) -> Result<Reply> {
        const ENDED: &str = "the proxy ended; try again";
        super::send(&self.0, request, &[]).await.context(ENDED)?;
        let reply = timeout(REPLY_TIME, super::receive(&self.0))
            .await
            .context("the proxy does not answer. Run `corral proxy stop`")?;
        match reply?.context(ENDED)?.0 {
            Reply::Failed(reason) => bail!(reason),
            reply => Ok(reply),
        }
    }

    pub fn pid(&self) -> Result<u32> {
        Ok(self.0.peer()?.pid)
    }

    /// Ends the proxy by signal, which works whatever its version, and waits for it.
    pub async fn stop(self) -> Result<()> {
        Ok(os::terminate(self.pid()?, Duration::from_secs(10)).await?)
    }

    /// Returns once the proxy has gone.
    pub async fn closed(&self) {
        let _ = self.0.receive().await;
    }
}
