//! The empty files and folders that corral makes in a workspace, to mount something over them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rustix::fs::AtFlags;

use super::beneath::{Dir, split};
use super::layout::Layout;
use super::{Workspace, store};

impl Workspace {
    /// A path that does not exist can be covered only by making it. Returns those, once they are
    /// listed, so that a crash leaves nothing unaccounted for.
    pub(super) fn note_targets(
        &self,
        paths: impl Iterator<Item = PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let mut missing: Vec<_> = paths
            .filter(|path| self.root.join(path).symlink_metadata().is_err())
            .collect();
        missing.sort();
        if !missing.is_empty() {
            let record = self.state.join("targets.json");
            let mut all: BTreeSet<PathBuf> = store::load(&record)?.unwrap_or_default();
            all.extend(missing.iter().cloned());
            store::save(&record, &all)?;
        }
        Ok(missing)
    }

    pub(super) fn make_targets(&self, layout: &Layout) -> Result<()> {
        let missing = self.note_targets(layout.pinned().into_iter().chain(layout.covered()))?;
        let root = Dir::open(&self.root)?;
        for path in missing {
            let (folder, name) = split(&path);
            match layout.frozen.contains(&path) {
                true => root.sub(folder)?.write(name, b"", 0o644)?,
                false => drop(root.make(&path)?),
            }
        }
        Ok(())
    }

    /// Removes the mount targets that are still empty.
    pub(super) fn remove_targets(&self) -> Result<()> {
        let record = self.state.join("targets.json");
        let Some(targets) = store::load::<Vec<PathBuf>>(&record)? else {
            return Ok(());
        };
        for (folder, name) in targets.iter().rev().map(|path| split(path)) {
            let Ok(dir) = Dir::open(&self.root).and_then(|root| root.sub(folder)) else {
                continue;
            };
            if dir.read(name, 0).is_ok() {
                dir.unlink(name)?;
            } else {
                rustix::fs::unlinkat(&dir, name, AtFlags::REMOVEDIR).ok();
            }
        }
        Ok(fs::remove_file(record)?)
    }
}
