//! Removing a sandbox without losing a commit.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::{Sandbox, blueprint, image, inside::GitShell, network};
use crate::{
    engine::Kind,
    settings::config::Config,
    sys::{files, programs::host_command},
    workspace::{Repository, Workspace},
};

pub struct Removed {
    pub existed: bool,
    /// What the user had yet to be told.
    pub notices: Vec<String>,
}

impl Sandbox {
    pub async fn remove(&self) -> Result<Removed> {
        let _lock = self.lock().await?;
        let (container, state) = (self.container_of_any_schema().await?, self.place.state());
        let mut removed = Removed {
            existed: container.is_some() || state.exists(),
            notices: Vec::new(),
        };
        if let Some(container) = &container {
            if container.pid.is_some()
                && (!Self::is_current(container) || self.halt().await.is_err())
            {
                self.engine.stop(&container.id).await?;
            }
            self.engine.remove(&container.id).await?;
        }
        network::detach(&self.place, true).await?;
        if !state.exists() {
            return Ok(removed);
        }
        removed.notices.extend(
            self.wind_down()
                .await
                .err()
                .map(|error| format!("{error:#}")),
        );
        let workspace = self.place.workspace();
        if let Err(error) = self
            .save_commits(&workspace, container.map(|container| container.image))
            .await
        {
            let name = format!(
                "{}-{}",
                self.place.sandbox,
                jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")
            );
            let rescued = self.place.paths.rescued().join(name);
            files::create_private_folder(&rescued)?;
            workspace.move_git_dirs(&rescued)?;
            removed.notices.push(format!(
                "Not every commit could be brought to the host: {error:#}.\nThe sandbox's git directories are kept in {}. \
                 The sandbox wrote their config and hooks, so use only their objects and refs.",
                rescued.display()
            ));
        }
        removed.notices.extend(workspace.take_notices()?);
        // For `corral purge`, which must not keep a damaged sandbox from being removed.
        let _ = workspace.note_repositories(&self.place.paths.repositories());
        self.delete(&state)?;
        Ok(removed)
    }

    async fn save_commits(&self, workspace: &Workspace, image: Option<String>) -> Result<()> {
        let Some(layout) = workspace.layout()? else {
            return Ok(());
        };
        let mut unsaved = layout.repositories.clone();
        unsaved.retain(|repository| workspace.has_unsaved(repository));
        if !unsaved.is_empty() {
            anyhow::ensure!(
                unsaved.iter().all(Repository::is_still_there),
                "the repository is gone"
            );
            let mut mounts = workspace.mounts(&layout);
            mounts.retain(|mount| {
                let needs = |each: &Repository| {
                    mount.target == each.git_dir_inside()
                        || mount.target.starts_with(each.borrowed_inside())
                };
                unsaved.iter().any(needs)
            });
            let image = match image {
                Some(image) => image,
                None => {
                    image::standard(
                        &self.engine,
                        Config::load(&self.place.paths)?.base_image.as_deref(),
                        false,
                    )
                    .await?
                    .id
                }
            };
            // A container of its own, with no network and no work tree: the agent no longer runs.
            let name = format!("{}-saving-{:08x}", self.name(), getrandom::u32()?);
            let spec = blueprint::plain_spec(
                self,
                name,
                image,
                mounts.into_iter().map(blueprint::for_engine).collect(),
            );
            let id = self.engine.create(&spec).await?;
            let save = async {
                self.engine.start(&id).await?;
                let (workspace, shell) = (workspace.clone(), GitShell::new(&id));
                let save_each = move || {
                    unsaved
                        .iter()
                        .map(|repository| workspace.save_all(repository, &shell))
                        .fold(Ok(()), Result::and)
                };
                tokio::task::spawn_blocking(save_each).await?
            };
            let saved = save.await;
            self.engine.stop(&id).await?;
            self.engine.remove(&id).await?;
            saved?;
        }
        workspace.check_strays(&layout)?;
        layout
            .repositories
            .iter()
            .filter(|repository| repository.is_still_there())
            .try_for_each(|repository| workspace.unpin(repository))
    }

    /// The sandbox may have left folders that are read-only, or that belong to its root.
    fn delete(&self, state: &Path) -> Result<()> {
        if fs::remove_dir_all(state).is_ok() {
            return Ok(());
        }
        let (program, arguments) = match self.engine.kind {
            Kind::Podman => ("podman", &["unshare", "rm", "-rf", "--"][..]),
            Kind::Docker => ("chmod", &["-R", "u+rwX", "--"][..]),
        };
        host_command(&self.place.folder, program)
            .args(arguments)
            .arg(state)
            .current_dir("/")
            .output()?;
        match state.exists() {
            true => fs::remove_dir_all(state).with_context(|| {
                format!("cannot remove {0}; run `sudo rm -rf {0}`", state.display())
            }),
            false => Ok(()),
        }
    }
}
