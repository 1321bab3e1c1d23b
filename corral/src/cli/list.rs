//! `corral list` and `corral df`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{
    output::{self, Out},
    remove::{AT_ONCE, every_sandbox},
};
use crate::{
    engine::Engine,
    sandbox::{Sandbox, keeper},
    settings::{paths::Paths, sandbox::Size},
    workspace::disk_usage,
};

#[derive(Args)]
pub struct Listing {
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    workspace: PathBuf,
    workspace_gone: bool,
    state: &'static str,
    engine: &'static str,
    /// The host's port for each of the sandbox's.
    ports: BTreeMap<u16, u16>,
}

#[derive(Serialize)]
struct Usage {
    kind: &'static str,
    name: String,
    bytes: u64,
}

impl Listing {
    pub async fn list(self) -> Result<()> {
        let row = async |sandbox: Sandbox| {
            let state = match sandbox.container_of_any_schema().await {
                Ok(Some(container)) if !Sandbox::is_current(&container) => "other-version",
                Ok(Some(container)) if container.pid.is_some() => "running",
                Ok(Some(_)) => "stopped",
                Ok(None) => "no-container",
                Err(_) => "unusable",
            };
            let status = keeper::status(&sandbox.place).await.ok().flatten();
            Row {
                name: sandbox.name(),
                workspace_gone: !sandbox.place.folder.is_dir(),
                workspace: sandbox.place.folder,
                state,
                engine: sandbox.engine.kind.name(),
                ports: status.map(|status| status.ports).unwrap_or_default(),
            }
        };
        let rows = stream::iter(every_sandbox().await?)
            .map(row)
            .buffered(AT_ONCE);
        let rows: Vec<_> = rows.collect().await;
        if rows.is_empty() && !self.json {
            return output::say(
                "You have no sandboxes. `corral dev` makes one for the current folder.",
            );
        }
        self.print(&rows, ["NAME", "STATE", "PORTS", "FOLDER"], |row| {
            let ports: Vec<_> = row
                .ports
                .iter()
                .map(|(inside, host)| format!("{host}:{inside}"))
                .collect();
            let gone = if row.workspace_gone { " (gone)" } else { "" };
            [
                row.name.clone(),
                row.state.into(),
                ports.join(" "),
                format!("{}{gone}", row.workspace.display()),
            ]
        })
    }

    pub async fn df(self) -> Result<()> {
        let (engine, paths) = (Engine::find()?, Paths::from_environment()?);
        let mut rows = Vec::new();
        let mut add = |kind, name: String, bytes| rows.push(Usage { kind, name, bytes });
        for sandbox in every_sandbox().await? {
            if let Ok(Some(container)) = sandbox.container_of_any_schema().await {
                add(
                    "container",
                    sandbox.name(),
                    engine.written_bytes(&container.id).await?,
                );
            }
            add(
                "home and git",
                sandbox.name(),
                disk_usage(&sandbox.place.state()),
            );
        }
        for (name, bytes) in engine.own_images().await? {
            add("image", name, bytes);
        }
        for (kind, folder) in [
            ("downloads", paths.cache.clone()),
            ("log", paths.audit()),
            ("rescued git", paths.rescued()),
        ] {
            if folder.exists() {
                add(kind, folder.display().to_string(), disk_usage(&folder));
            }
        }
        self.print(&rows, ["KIND", "SIZE", "NAME"], |row| {
            [
                row.kind.into(),
                Size(row.bytes).to_string(),
                row.name.clone(),
            ]
        })
    }

    fn print<T: Serialize, const N: usize>(
        &self,
        rows: &[T],
        heading: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let mut out = Out::new();
        if self.json {
            rows.iter().try_for_each(|row| out.json(row))?;
        } else {
            out.table(heading, &rows.iter().map(cells).collect::<Vec<_>>())?;
        }
        out.flush()
    }
}
