//! Keeps dependency folders private as manifests come and go, and as the host deletes its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::target::Target;
use crate::workspace::{Cover, Dependencies, Layout, Workspace, beneath::Dir};

/// So that neither `rm -r` of a whole package nor a save of its manifest meets a change of ours.
const CALM_TIME: Duration = Duration::from_millis(900);

pub struct Tender {
    workspace: Workspace,
    layout: Layout,
    target: Target,
    folders: Dependencies,
    /// Since when a folder has been without its manifest, or the other way round.
    unpaired: BTreeMap<PathBuf, Instant>,
}

impl Tender {
    pub fn new(workspace: &Workspace, layout: &Layout, target: &Target) -> Result<Self> {
        Ok(Self {
            folders: workspace.dependencies()?,
            workspace: workspace.clone(),
            layout: layout.clone(),
            target: target.clone(),
            unpaired: BTreeMap::new(),
        })
    }

    pub fn is_private(&self, path: &Path) -> bool {
        self.folders.private.contains(path)
    }

    /// `named` are the folders that something has happened to, or to whose manifest.
    pub fn tend(&mut self, mut named: BTreeSet<PathBuf>, awaited: bool) -> Result<()> {
        named.retain(|path| {
            !self.folders.private.contains(path) && !self.folders.shared.contains(path)
        });
        if named.is_empty() && self.folders.private.is_empty() {
            return Ok(());
        }
        let before = self.folders.clone();
        let (root, mounts) = (
            Dir::open(&self.layout.root)?,
            self.target
                .process()
                .ok()
                .map(|_| self.target.mounts())
                .transpose()?,
        );
        // A VM's mounts are out of sight.
        let is_mounted = |path: &Path| {
            mounts
                .as_ref()
                .map_or(before.private.contains(path), |mounts| mounts.has(path))
        };
        let hidden = if named.is_empty() {
            Default::default()
        } else {
            self.workspace.hidden()?
        };
        named.retain(|path| !hidden.holds(path));
        for path in self.workspace.of_the_project(&self.layout, named)? {
            let is_empty = match root.sub(&path).and_then(|dir| dir.entries()) {
                Ok(entries) => entries.is_empty(),
                Err(error) => error.kind() == std::io::ErrorKind::NotFound,
            };
            if is_mounted(&path) {
                self.folders.private.insert(path);
            } else if is_empty && !self.folders.is_full() {
                self.cover(&path)?;
                self.folders.private.insert(path);
            } else {
                // Either side may have filled it, so neither may lose it.
                self.workspace.notify(&format!(
                    "{} is shared with the host until the sandbox next starts. If the agent filled it, delete it before you run the project.",
                    path.display()
                ))?;
                self.folders.shared.insert(path);
            }
        }
        for path in before.private.iter().filter(|path| {
            root.sub(path).is_err() || !is_mounted(path) || !Dependencies::has_manifest(&root, path)
        }) {
            let (exists, has_manifest) = (
                root.sub(path).is_ok(),
                Dependencies::has_manifest(&root, path),
            );
            let since = *self
                .unpaired
                .entry(path.clone())
                .or_insert_with(Instant::now);
            let is_calm = awaited || since.elapsed() >= CALM_TIME;
            if has_manifest && (exists || is_calm) {
                self.cover(path)?;
                self.unpaired.remove(path);
            } else if !has_manifest && (!exists || (is_calm && Dependencies::release(&root, path)))
            {
                self.folders.private.remove(path);
            }
        }
        self.unpaired.retain(|path, _| {
            self.folders.private.contains(path)
                && root.sub(path).is_ok() != Dependencies::has_manifest(&root, path)
        });
        if self.folders == before {
            Ok(())
        } else {
            self.workspace.save_dependencies(&self.folders)
        }
    }

    /// One that fails is tried again at the next round.
    fn cover(&self, path: &Path) -> Result<()> {
        let cover = [Cover::Dependencies(path.into())];
        let covered = self
            .workspace
            .provide_for(&cover)
            .and_then(|()| self.target.cover(&cover[0]));
        covered.or_else(|error| match Dir::open(&self.layout.root) {
            Ok(root) if Dependencies::has_manifest(&root, path) && self.target.container.is_running() => {
                self.workspace.notify(&format!("{} is shared with the host for now; `corral stop` mends that. The cause: {error:#}", path.display()))
            }
            _ => Ok(()),
        })
    }
}
