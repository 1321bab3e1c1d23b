//! Creating, starting, stopping and removing a sandbox's container.

use std::{collections::HashMap, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{getegid, geteuid};

use super::{HOME, Place, Session, WORKSPACE, download, network, options::Options, trust};
use crate::{
    engine::{
        Container, Engine,
        image::Recipe,
        spec::{Mount, Spec},
    },
    progress::Progress,
    settings::{config::Config, paths::Paths},
    sys::files,
};

const SCHEMA_LABEL: &str = "corral.schema";
const WORKSPACE_LABEL: &str = "corral.workspace";
/// Whose settings it runs under: Docker shows every user's containers.
const STATE_LABEL: &str = "corral.state";
const SCHEMA: &str = "1";
const HOSTNAME: &str = "sandbox";

pub struct Sandbox {
    pub engine: Engine,
    pub place: Place,
}

/// Each of the user's sandboxes on this engine.
pub async fn all(engine: &Engine, paths: &Paths) -> Result<Vec<Sandbox>> {
    let mut sandboxes = Vec::new();
    for name in engine
        .labelled(&format!("{STATE_LABEL}={}", paths.state.display()))
        .await?
    {
        let folder = engine
            .inspect(&name)
            .await?
            .and_then(|mut container| container.labels.remove(WORKSPACE_LABEL));
        let sandbox = folder.map(|folder| Sandbox {
            engine: engine.clone(),
            place: Place::of(paths.clone(), folder.into()),
        });
        sandboxes.extend(sandbox.filter(|sandbox| sandbox.name() == name));
    }
    Ok(sandboxes)
}

pub(super) fn user() -> String {
    format!("{}:{}", geteuid().as_raw(), getegid().as_raw())
}

impl Sandbox {
    pub fn here() -> Result<Self> {
        Ok(Self {
            engine: Engine::find()?,
            place: Place::here()?,
        })
    }

    pub fn name(&self) -> String {
        format!("corral-{}", self.place.sandbox)
    }

    /// Creates and starts whatever is missing. If a step fails, what was started is stopped.
    pub async fn open(&self) -> Result<Session> {
        let _lock = self.lock().await?;
        let config = Config::load(&self.place.paths)?;
        let existing = self.container().await?;
        let was_running = existing
            .as_ref()
            .is_some_and(|container| container.pid.is_some());
        if !was_running {
            network::require_netd().await?;
        }
        let id = match &existing {
            Some(container) => container.id.clone(),
            None => self.create(&config).await?,
        };
        let open = async {
            let pid = match existing.and_then(|container| container.pid) {
                Some(pid) => pid,
                None => self.start(&id, &config).await?,
            };
            let link = network::Link::attach(&self.place, &self.engine, pid, config.pool).await?;
            trust::prepare(&self.engine, &id, &self.place, &link.attached.authority).await?;
            anyhow::Ok(Session::new(self.engine.clone(), id.clone(), link))
        };
        let opened = open.await;
        if opened.is_err() && !was_running {
            // The first error is the one to report.
            let _ = self.engine.stop(&id).await;
        }
        opened
    }

    /// Replaces the container if the options differ. Its home folder stays.
    pub async fn configure(&self, options: &Options) -> Result<()> {
        let _lock = self.lock().await?;
        if *options != Options::load(&self.place)? {
            self.discard().await?;
            options.save(&self.place)?;
        }
        Ok(())
    }

    /// Returns whether it was running.
    pub async fn stop(&self) -> Result<bool> {
        let _lock = self.lock().await?;
        let Some(container) = self
            .container()
            .await?
            .filter(|container| container.pid.is_some())
        else {
            return Ok(false);
        };
        self.engine.stop(&container.id).await?;
        network::detach(&self.place, false).await?;
        Ok(true)
    }

    /// Returns whether there was a container.
    pub async fn remove(&self) -> Result<bool> {
        let _lock = self.lock().await?;
        let existed = self.discard().await?;
        network::detach(&self.place, true).await?;
        let state = self.place.state();
        if state.exists() {
            fs::remove_dir_all(&state)
                .with_context(|| format!("cannot remove {}", state.display()))?;
        }
        Ok(existed)
    }

    async fn discard(&self) -> Result<bool> {
        let Some(container) = self.container().await? else {
            return Ok(false);
        };
        if container.pid.is_some() {
            self.engine.stop(&container.id).await?;
        }
        self.engine.remove(&container.id).await?;
        Ok(true)
    }

    async fn container(&self) -> Result<Option<Container>> {
        let Some(container) = self.engine.inspect(&self.name()).await? else {
            return Ok(None);
        };
        let is_ours = self
            .labels()
            .iter()
            .all(|(key, value)| key == SCHEMA_LABEL || container.labels.get(key) == Some(value));
        ensure!(
            is_ours,
            "the container {} is not your sandbox for this folder. Rename or remove it with {}",
            self.name(),
            self.engine.kind.name()
        );
        Ok(Some(container))
    }

    fn labels(&self) -> HashMap<String, String> {
        let (folder, state) = (
            self.place.folder.to_string_lossy(),
            self.place.paths.state.to_string_lossy(),
        );
        [
            (SCHEMA_LABEL, SCHEMA),
            (WORKSPACE_LABEL, &folder),
            (STATE_LABEL, &state),
        ]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
    }

    async fn create(&self, config: &Config) -> Result<String> {
        let Options {
            capabilities,
            image,
            ..
        } = Options::load(&self.place)?;
        let recipe = Recipe {
            base: config.base_image.as_deref(),
        };
        if image.is_none() && !self.engine.has_image(&recipe.tag()).await? {
            let progress = Progress::lines("Building the sandbox image");
            self.engine
                .build(&recipe, true, |line| progress.say(line))
                .await?;
        }
        let (state, agents) = (self.place.state(), download::folder(&self.place.paths));
        for folder in [&state.join("home"), &agents] {
            files::create_private_folder(folder)?;
        }
        self.write_network_files(config)?;
        let mount = |source: PathBuf, target: &str, writable| Mount {
            source,
            target: target.into(),
            writable,
        };
        let mounts = vec![
            mount(self.place.folder.clone(), WORKSPACE, true),
            mount(state.join("home"), HOME, true),
            mount(agents, download::INSIDE, false),
            mount(state.join("resolv.conf"), "/etc/resolv.conf", false),
            mount(state.join("hosts"), "/etc/hosts", false),
        ];
        let (name, image) = (self.name(), image.unwrap_or_else(|| recipe.tag()));
        let spec = Spec {
            name,
            hostname: HOSTNAME.into(),
            image,
            labels: self.labels(),
            user: user(),
            mounts,
            capabilities,
            private_folder: state,
        };
        self.engine.create(&spec).await
    }

    async fn start(&self, id: &str, config: &Config) -> Result<u32> {
        self.write_network_files(config)?;
        files::create_private_folder(&download::folder(&self.place.paths))?;
        self.engine.start(id).await?;
        let pid = self
            .engine
            .inspect(id)
            .await?
            .and_then(|container| container.pid);
        pid.context("the container ended as soon as it started. Its image needs /bin/sh and sleep")
    }

    fn write_network_files(&self, config: &Config) -> Result<()> {
        let resolver = format!("nameserver {}\n", config.pool.gateway());
        for (name, text) in [
            ("resolv.conf", resolver),
            (
                "hosts",
                format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"),
            ),
        ] {
            let path = self.place.state().join(name);
            fs::write(&path, text)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o644)))?;
        }
        Ok(())
    }

    /// Outside the sandbox's folder, which is removed under it.
    async fn lock(&self) -> Result<fs::File> {
        let path = self
            .place
            .paths
            .state
            .join("locks")
            .join(self.place.sandbox.as_str());
        tokio::task::spawn_blocking(move || files::lock(&path)).await?
    }
}
