//! Which container is a folder's sandbox. None is touched before its name and labels agree.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::PathBuf,
};

use anyhow::{Result, ensure};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::Place;
use crate::{
    engine::{Container, Engine, Kind},
    settings::{self, paths::Paths},
    sys::files,
};

const SCHEMA_LABEL: &str = "corral.schema";
const WORKSPACE_LABEL: &str = "corral.workspace";
/// Whose settings it runs under: Docker shows every user's containers.
const STATE_LABEL: &str = "corral.state";
const SCHEMA: &str = "1";
const RECORD: &str = "sandbox.toml";
const RECORD_VERSION: u32 = 1;

pub struct Sandbox {
    pub engine: Engine,
    pub place: Place,
}

/// Lets a sandbox's files be found when its container has gone.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    folder: PathBuf,
    engine: String,
}

impl Record {
    fn load(state: &std::path::Path) -> Result<Option<Self>> {
        let path = state.join(RECORD);
        files::read_if_present(&path)?
            .map(|text| settings::parse(&path, &text, RECORD_VERSION))
            .transpose()
    }
}

/// Each of the user's sandboxes on this engine, and the names of containers that only claim to be.
pub async fn all(engine: &Engine, paths: &Paths) -> Result<(Vec<Sandbox>, Vec<String>)> {
    let sandbox = |folder| Sandbox {
        engine: engine.clone(),
        place: Place::of(paths.clone(), folder),
    };
    let (mut folders, mut impostors) = (BTreeSet::new(), Vec::new());
    for (name, mut labels) in engine
        .labelled(&format!("{STATE_LABEL}={}", paths.state.display()))
        .await?
    {
        match labels.remove(WORKSPACE_LABEL).map(PathBuf::from) {
            Some(folder) if name_of(&settings::paths::Id::of(&folder)) == name => {
                folders.extend([folder])
            }
            _ => impostors.push(name),
        }
    }
    folders.extend(recorded(engine.kind, paths));
    Ok((folders.into_iter().map(sandbox).collect(), impostors))
}

/// The folders whose sandboxes were made on this engine.
fn recorded(engine: Kind, paths: &Paths) -> impl Iterator<Item = PathBuf> {
    let states = fs::read_dir(paths.state.join("sandboxes"));
    (states.into_iter().flatten().flatten())
        .filter_map(|state| Record::load(&state.path()).ok().flatten())
        .filter(move |record| record.engine == engine.name())
        .map(|record| record.folder)
}

pub fn has_any_on(engine: Kind, paths: &Paths) -> bool {
    recorded(engine, paths).next().is_some()
}

fn name_of(sandbox: &settings::paths::Id) -> String {
    format!("corral-{sandbox}")
}

/// The ids inside that own the user's files. Docker Desktop for Linux shows those files as root's.
pub(super) fn ids(engine: &Engine) -> (u32, u32) {
    match engine.in_vm && engine.socket.ends_with(".docker/desktop/docker.sock") {
        true => (0, 0),
        false => (geteuid().as_raw(), getegid().as_raw()),
    }
}

pub(super) fn user(engine: &Engine) -> String {
    let (uid, gid) = ids(engine);
    format!("{uid}:{gid}")
}

impl Sandbox {
    pub fn here() -> Result<Self> {
        Ok(Self {
            engine: Engine::find()?,
            place: Place::here()?,
        })
    }

    pub fn name(&self) -> String {
        name_of(&self.place.sandbox)
    }

    /// The container, if this version of corral can run it.
    pub(super) async fn container(&self) -> Result<Option<Container>> {
        let container = self.container_of_any_schema().await?;
        ensure!(
            container.as_ref().is_none_or(Self::is_current),
            "{} was made by another version of corral. Run `corral rm` in {}; your commits are kept",
            self.name(),
            self.place.folder.display()
        );
        Ok(container)
    }

    pub async fn container_of_any_schema(&self) -> Result<Option<Container>> {
        if let Some(Record { engine, .. }) = Record::load(&self.place.state())? {
            ensure!(
                engine == self.engine.kind.name(),
                "this folder's sandbox is on {engine}. Set CORRAL_ENGINE={engine} to use it or to remove it"
            );
        }
        let Some(container) = self.engine.inspect(&self.name()).await? else {
            return Ok(None);
        };
        let labels = self.labels();
        ensure!(
            labels.iter().all(|(key, value)| key == SCHEMA_LABEL || container.labels.get(key) == Some(value)),
            "the container {} is not your sandbox for this folder. Rename or remove it with {}",
            self.name(),
            self.engine.kind.name()
        );
        Ok(Some(container))
    }

    pub fn is_current(container: &Container) -> bool {
        container
            .labels
            .get(SCHEMA_LABEL)
            .is_some_and(|schema| schema == SCHEMA)
    }

    pub(super) fn labels(&self) -> HashMap<String, String> {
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

    pub(super) fn record(&self) -> Result<()> {
        let path = self.place.state().join(RECORD);
        if path.exists() {
            return Ok(());
        }
        let record = Record {
            version: RECORD_VERSION,
            folder: self.place.folder.clone(),
            engine: self.engine.kind.name().into(),
        };
        files::write_private(&path, toml::to_string(&record)?.as_bytes())
    }

    /// Outside the sandbox's folder, which is removed under it.
    pub(super) async fn lock(&self) -> Result<fs::File> {
        let locks = self.place.paths.state.join("locks");
        files::wait_for_lock(&locks.join(self.place.sandbox.as_str())).await
    }
}
