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
        let mut folders = workspace.dependencies()?;
        if target.container.in_vm().is_some() {
            folders.note_births(&layout.root);
            workspace.save_dependencies(&folders)?;
        }
        Ok(Self {
            folders,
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
        // A VM's mounts are out of sight, and only a start makes one.
        let (can_mount, top) = (mounts.is_some(), self.layout.root.clone());
        let is_mounted = |path: &Path| match &mounts {
            Some(mounts) => mounts.has(path),
            None => before.is_as_noted(&top, path),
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
            } else if can_mount && is_empty && !self.folders.is_full() {
                self.cover(&path)?;
                self.folders.private.insert(path);
            } else {
                // Either side may have filled it, so neither may lose it.
                self.share(&path)?;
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
                match can_mount {
                    true => self.cover(path)?,
                    false => self.share(path)?,
                }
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

    fn share(&mut self, path: &Path) -> Result<()> {
        self.folders.private.remove(path);
        self.folders.shared.insert(path.into());
        self.workspace.notify(&format!(
            "{} is shared with the host until the sandbox next starts. If the agent filled it, delete it before you run the project.",
            path.display()
        ))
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
