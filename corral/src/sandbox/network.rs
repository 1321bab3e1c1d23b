//! Having the proxy serve a sandbox, and bringing the proxy back if it dies meanwhile.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use hyper_util::client::proxy::matcher::Matcher;

use super::{Place, credentials};
use crate::{
    control::{
        helper::{Job, without_ebpf},
        netd::{self, Pool},
        proxy::{self, Attached, Client, Registration, Reply, Request, UpstreamProxy, WRONG_REPLY},
    },
    engine::{Engine, Instance, Kind},
    progress::Progress,
    settings::paths::Paths,
    sys::os,
};

const RETRY_TIME: Duration = Duration::from_millis(200);

pub async fn require_host_netd() -> Result<()> {
    netd::Client::connect()?
        .ask(&netd::Request::Hello, &[])
        .await
        .map(drop)
}

/// In a VM, readies what the proxy needs to start netd there.
pub async fn require_netd(engine: &Engine) -> Result<()> {
    if !engine.in_vm {
        return require_host_netd().await;
    }
    engine.check_vm().await?;
    let mut progress = None;
    let start = || Progress::lines("Building corral's helper for Docker's VM");
    let say = |line: &str| progress.get_or_insert_with(start).say(line);
    engine.helper_image(say).await.map(drop)
}

/// Fails if the VM's kernel cannot enforce. Returns what to tell the user if it has no eBPF.
pub async fn probe_vm(engine: &Engine) -> Result<Option<String>> {
    require_netd(engine).await?;
    let cause = Job::Probe.start(engine).await?.output().await?;
    Ok((!cause.is_empty()).then(|| without_ebpf(&String::from_utf8_lossy(&cause))))
}

/// A sandbox with both kernel layers in place and its rules in force.
pub struct Link {
    pub attached: Attached,
    folder: PathBuf,
    registration: Registration,
    proxy: Client,
}

impl Link {
    pub async fn attach(
        place: &Place,
        engine: &Engine,
        container: Instance,
        pool: Pool,
    ) -> Result<Self> {
        let registration = Registration {
            sandbox: place.sandbox.to_string(),
            project: place.project.to_string(),
            container,
            boot: os::boot_id()?,
            pool,
            engine_socket: (engine.kind == Kind::Docker).then(|| engine.socket.clone()),
            remotes: place.remotes(),
            upstream: upstream_proxy()?,
            logins: credentials::login_files(place),
            ssh_agent: env::var("SSH_AUTH_SOCK").ok().map(Into::into),
        };
        let folder = place.paths.proxy();
        let (proxy, attached) = attach(&folder, &registration).await?;
        Ok(Self {
            attached,
            folder,
            registration,
            proxy,
        })
    }

    /// Never returns. The caller's variables live only in the proxy's memory, so each new proxy
    /// is given them again.
    pub async fn keep_up(&self) -> std::convert::Infallible {
        self.proxy.closed().await;
        while self.registration.container.is_running() {
            // The keeper goes first, since its variables are the older ones.
            tokio::time::sleep(RETRY_TIME).await;
            if let Ok((proxy, _)) = attach(&self.folder, &self.registration).await {
                proxy.closed().await;
            }
        }
        std::future::pending().await
    }
}

/// Never returns. Replaces a proxy that has crashed, for an agent that no terminal is attached to.
pub(super) async fn revive_proxy(place: Place) {
    let folder = place.paths.proxy();
    let revive = async || {
        let saved = fs::read(
            place
                .paths
                .proxy_sandbox(&place.sandbox)
                .join(proxy::REGISTRATION),
        )?;
        attach(&folder, &serde_json::from_slice(&saved)?).await
    };
    loop {
        if let Ok(Some(proxy)) = Client::connect(&folder) {
            proxy.closed().await;
        }
        // One that was told to stop takes its socket with it.
        if !proxy::socket(&folder).exists() || revive().await.is_err() {
            tokio::time::sleep(RETRY_TIME).await;
        }
    }
}

async fn attach(
    folder: &std::path::Path,
    registration: &Registration,
) -> Result<(Client, Attached)> {
    let proxy = Client::connect_or_start(folder).await?;
    let request = Request::Attach {
        registration: Box::new(registration.clone()),
        variables: credentials::known_variables(),
    };
    match proxy.ask(&request).await? {
        Reply::Attached(attached) => Ok((proxy, attached)),
        _ => bail!(WRONG_REPLY),
    }
}

/// With `forget`, the sandbox's names and placeholders go too.
pub async fn detach(place: &Place, forget: bool) -> Result<()> {
    if let Some(proxy) = Client::connect(&place.paths.proxy())? {
        proxy
            .ask(&Request::Detach {
                sandbox: place.sandbox.to_string(),
            })
            .await?;
    }
    let folder = place.paths.proxy_sandbox(&place.sandbox);
    if forget && folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}

/// Puts changed rules and secrets in force in every running sandbox. Returns what could not be read.
pub async fn reload(paths: &Paths) -> Result<Vec<String>> {
    let Some(proxy) = Client::connect(&paths.proxy())? else {
        return Ok(Vec::new());
    };
    match proxy.ask(&Request::Reload).await? {
        Reply::Reloaded(faults) => Ok(faults),
        _ => bail!(WRONG_REPLY),
    }
}

/// A value that cannot be read is an error: ignoring it would go round the user's own proxy.
fn upstream_proxy() -> Result<UpstreamProxy> {
    let first = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
            .unwrap_or_default()
    };
    let proxy = UpstreamProxy {
        https: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
        http: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
        except: first(&["no_proxy", "NO_PROXY"]),
    };
    let checked = Matcher::builder()
        .https(&proxy.https)
        .http(&proxy.http)
        .build_strict();
    checked.context("https_proxy, http_proxy or all_proxy is not a proxy's URL. Set it to http://HOST:PORT, or unset it")?;
    Ok(proxy)
}
