//! `corral purge`: removes all that corral made for this user, but no commit.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{output, remove};
use crate::{
    control::proxy::Client,
    engine::{Engine, Kind},
    sandbox::{self, Sandbox},
    secrets::store::Store,
    settings::paths::Paths,
    workspace::{leftovers, shell_word},
};

#[derive(Args)]
#[command(after_help = "\
Commits are brought to your repositories first. A ref under refs/corral/ stays, and is named, if it holds work that no branch or tag has.

Examples:
  corral purge
  corral purge --yes && sudo apt purge corral")]
pub struct Purge {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

/// What is there to be removed.
struct Found {
    paths: Paths,
    sandboxes: Vec<Sandbox>,
    images: Vec<(Engine, String)>,
    stores: Vec<Store>,
}

impl Purge {
    pub async fn run(self) -> Result<()> {
        ensure!(
            !rustix::process::geteuid().is_root(),
            "root has no sandboxes. Run this as yourself, without sudo"
        );
        let found = Found::survey(Paths::from_environment()?).await?;
        found.describe()?;
        if !self.yes {
            output::confirm("Remove all of it?", "--yes")?;
        }
        found
            .remove()
            .await
            .context("not all is removed; mend this and run `corral purge` again")?;
        output::say(
            "Removed. To remove the program too: `sudo apt purge corral`, or else \
             `sudo corral netd uninstall` and `cargo uninstall corral`.",
        )
    }
}

impl Found {
    async fn survey(paths: Paths) -> Result<Self> {
        let (mut sandboxes, mut images) = (Vec::new(), Vec::new());
        for kind in [Kind::Podman, Kind::Docker] {
            let is_used = sandbox::has_any_on(kind, &paths);
            let engine = match Engine::of(kind) {
                Ok(engine) => engine,
                // Its sandboxes may hold commits.
                Err(error) if is_used => return Err(error),
                Err(_) => continue,
            };
            sandboxes.extend(sandbox::all(&engine, &paths).await?.0);
            let own = engine.removable_images().await?;
            images.extend(own.into_iter().map(|image| (engine.clone(), image)));
        }
        let stores = entries(&paths.secrets(None).with_file_name(""))
            .filter(|file| file.extension().is_some_and(|end| end == "json"))
            .map(Store)
            .collect();
        Ok(Self {
            paths,
            sandboxes,
            images,
            stores,
        })
    }

    fn describe(&self) -> Result<()> {
        let line = |kind: &str, what: &str| output::say(&format!("  {kind:10}{what}"));
        output::say("This removes:")?;
        for sandbox in &self.sandboxes {
            let folder = sandbox.place.folder.display();
            line("sandbox", &format!("of {folder}, with the agent's history"))?;
        }
        for (engine, image) in &self.images {
            line("image", &format!("{image} ({})", engine.kind.name()))?;
        }
        for store in &self.stores {
            store
                .list()?
                .keys()
                .try_for_each(|name| line("secret", name))?;
        }
        for (kind, folder) in [
            ("rules", &self.paths.config),
            ("log", &self.paths.state),
            ("agents", &self.paths.cache),
        ] {
            line(kind, &format!("and all else in {}", folder.display()))?;
        }
        line(
            "refs",
            "under refs/corral/ whose work is on a branch or tag",
        )
    }

    async fn remove(self) -> Result<()> {
        let Self { paths, .. } = &self;
        remove::all_of(&self.sandboxes).await?;
        if let Some(proxy) = Client::connect(&paths.proxy())? {
            proxy.stop().await?;
        }
        for git_dir in leftovers::noted(&paths.repositories()) {
            for name in leftovers::clear(&git_dir)? {
                let git_dir = shell_word(&git_dir.to_string_lossy());
                output::notice(&format!(
                    "{name} stays, since no branch has its work. To delete it:\n  \
                     git --git-dir {git_dir} update-ref -d {}",
                    shell_word(&name)
                ));
            }
        }
        self.stores.iter().try_for_each(Store::erase)?;
        for (engine, image) in &self.images {
            // On Docker, another user's sandbox may run it.
            if let Err(error) = engine.remove_image(image).await {
                output::notice(&format!("{image} stays: {error:#}"));
            }
        }
        let rescued = paths.rescued();
        if entries(&rescued).next().is_none() {
            delete(&paths.state)?;
        } else {
            let mut rest = entries(&paths.state).filter(|path| *path != rescued);
            rest.try_for_each(|path| delete(&path))?;
            output::notice(&format!(
                "{} stays: it has commits that no repository could take",
                rescued.display()
            ));
        }
        delete(&paths.cache).and_then(|()| delete(&paths.config))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    listed.map(|entry| entry.path())
}

/// A link, such as one into the user's dotfiles, goes without what it leads to.
fn delete(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}
