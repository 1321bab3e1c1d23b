//! Rootless podman and Docker, through their common API: containers, commands and images.
//!
//! Runs as the user, never as root. It trusts the engine, and distrusts all that comes out of a
//! container.

mod context;
pub mod exec;
mod file_modes;
mod find;
pub mod helper;
mod helper_image;
pub mod image;
mod instance;
mod interact;
pub mod limits;
mod mounts;
mod seccomp;
pub mod shell;
pub mod spec;
mod storage;
mod terminal;

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, Result, bail};
use bollard::{
    Docker,
    errors::Error,
    query_parameters::{
        CreateContainerOptions, InspectContainerOptions, ListContainersOptions,
        RemoveContainerOptions, StopContainerOptions,
    },
};

pub use instance::{InVm, Instance, Watch};
use spec::Spec;
pub use terminal::is_interactive;

const STOP_SECONDS: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Podman,
    Docker,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }
}

#[derive(Clone)]
pub struct Engine {
    pub kind: Kind,
    pub socket: PathBuf,
    /// Whether its containers run on another kernel than corral does.
    pub in_vm: bool,
    api: Docker,
}

pub struct Container {
    pub id: String,
    pub image: String,
    pub labels: HashMap<String, String>,
    /// Of its first process, in the engine's kernel, while it runs.
    pub pid: Option<u32>,
    /// When it was last started.
    pub started: String,
}

/// `None` where the engine has no such thing.
fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        result => result.map(Some),
    }
}

impl Engine {
    pub async fn inspect(&self, name: &str) -> Result<Option<Container>> {
        let details = found(self.api.inspect_container(name, None).await)
            .with_context(|| self.failed("look at the container"))?;
        Ok(details.map(|details| Container {
            id: details.id.unwrap_or_default(),
            image: details.image.unwrap_or_default(),
            labels: details
                .config
                .and_then(|config| config.labels)
                .unwrap_or_default(),
            started: details
                .state
                .as_ref()
                .and_then(|state| state.started_at.clone())
                .unwrap_or_default(),
            pid: details
                .state
                .filter(|state| state.running == Some(true))
                .and_then(|state| state.pid?.try_into().ok()),
        }))
    }

    /// Its version and its storage driver.
    pub async fn describe(&self) -> Result<(String, String)> {
        let info = self
            .api
            .info()
            .await
            .with_context(|| self.failed("describe itself"))?;
        Ok((
            info.server_version.unwrap_or_default(),
            info.driver.unwrap_or_default(),
        ))
    }

    /// The name and labels of each container that has this label.
    pub async fn labelled(&self, label: &str) -> Result<Vec<(String, HashMap<String, String>)>> {
        let filters = Some(HashMap::from([("label".into(), vec![label.into()])]));
        let listed = self
            .api
            .list_containers(Some(ListContainersOptions {
                all: true,
                filters,
                ..Default::default()
            }))
            .await;
        let names = listed
            .with_context(|| self.failed("list containers"))?
            .into_iter()
            .filter_map(|container| Some((container.names?.pop()?, container.labels?)));
        Ok(names
            .map(|(name, labels)| (name.trim_start_matches('/').into(), labels))
            .collect())
    }

    /// What the container has written outside its mounts.
    pub async fn written_bytes(&self, id: &str) -> Result<u64> {
        let details = self
            .api
            .inspect_container(id, Some(InspectContainerOptions { size: true }))
            .await;
        Ok(details
            .with_context(|| self.failed("measure the container"))?
            .size_rw
            .unwrap_or(0)
            .unsigned_abs())
    }

    pub async fn create(&self, spec: &Spec) -> Result<String> {
        let options = CreateContainerOptions {
            name: Some(spec.name.clone()),
            ..Default::default()
        };
        let created = self
            .api
            .create_container(
                Some(options),
                spec.body(self.kind, &seccomp::option(self.kind, spec)?)?,
            )
            .await;
        let failed = self.failed("create the container");
        match created {
            Err(error) if self.in_vm && error.to_string().contains("mount") => bail!(
                "{failed}: {error}\nDocker's VM must be able to write this folder and your home \
                 folder. Add them to the folders that it shares"
            ),
            created => Ok(created.context(failed)?.id),
        }
    }

    pub async fn start(&self, id: &str) -> Result<()> {
        self.api
            .start_container(id, None)
            .await
            .map(drop)
            .with_context(|| self.failed("start the container"))
    }

    pub async fn stop(&self, id: &str) -> Result<()> {
        let options = StopContainerOptions {
            t: Some(STOP_SECONDS),
            ..Default::default()
        };
        found(self.api.stop_container(id, Some(options)).await)
            .map(drop)
            .with_context(|| self.failed("stop the container"))
    }

    pub async fn kill(&self, id: &str) -> Result<()> {
        let killed = self.api.kill_container(id, None).await;
        killed
            .map(drop)
            .with_context(|| self.failed("kill the container"))
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        found(self.api.remove_container(id, Some(options)).await)
            .with_context(|| self.failed("remove the container"))?;
        self.remove_helpers(id).await
    }

    fn failed(&self, what: &str) -> String {
        format!("{} could not {what}", self.kind.name())
    }
}
