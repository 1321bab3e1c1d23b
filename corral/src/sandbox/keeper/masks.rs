//! Puts a mask back on a hidden file as soon as the host has saved it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::target::Target;
use crate::{
    sandbox::{Place, inside::GitShell},
    settings::sandbox::SandboxSettings,
    workspace::{Cover, Hidden, Inside, Layout, beneath::Dir},
};

const REREAD_TIME: Duration = Duration::from_millis(400);

pub struct Masks {
    place: Place,
    layout: Layout,
    target: Target,
    hidden: Hidden,
    last_read: Instant,
}

impl Masks {
    pub fn new(place: &Place, layout: &Layout, target: &Target) -> Result<Self> {
        Ok(Self {
            hidden: place.workspace().hidden()?,
            place: place.clone(),
            layout: layout.clone(),
            target: target.clone(),
            last_read: Instant::now(),
        })
    }

    /// Whether the user has changed the list, so that every path needs another look.
    pub fn has_new_list(&mut self, awaited: bool) -> bool {
        if !awaited && self.last_read.elapsed() < REREAD_TIME {
            return false;
        }
        self.last_read = Instant::now();
        // The next command reports a mistake, and until then the earlier list stands.
        let settings = SandboxSettings::load(&self.place.paths, &self.place.project);
        settings.is_ok_and(|settings| self.hidden.follow(&settings.hide))
    }

    /// What is in the hook folders and bare repositories, which the guard does not enter.
    pub fn unguarded(&self) -> Result<Vec<PathBuf>> {
        let (root, mut paths) = (Dir::open(&self.layout.root)?, Vec::new());
        for top in self.layout.copied.iter().chain(&self.layout.frozen) {
            root.walk(top, |folder, _, entries| {
                paths.extend(entries.iter().map(|entry| folder.join(&entry.name)));
                Ok(())
            })?;
        }
        Ok(paths)
    }

    pub fn restore(&mut self, seen: &[PathBuf]) -> Result<()> {
        let in_vm = self.target.container.in_vm().is_some();
        if self.hidden.is_empty() || (seen.is_empty() && !in_vm) {
            return Ok(());
        }
        let (workspace, root) = (self.place.workspace(), Dir::open(&self.layout.root)?);
        let (mut wanted, before) = (BTreeSet::new(), self.hidden.sightings());
        for path in seen {
            wanted.extend(self.hidden.consider(&self.layout, &root, path)?);
        }
        // A VM's mounts are out of sight, and none follows a file that the host moves.
        let is_there = |path: &Path| self.layout.root.join(path).exists();
        ensure!(
            !in_vm || (self.hidden.sightings() == before && self.hidden.paths().all(is_there)),
            "a hidden file was added, saved, moved or deleted, and in a VM only a start can mask it"
        );
        if wanted.is_empty() {
            return Ok(());
        }
        if in_vm {
            return workspace.save_hidden(&self.hidden);
        }
        let mounts = self.target.mounts()?;
        let missing: Vec<Cover> = wanted
            .into_iter()
            .filter(|cover| !mounts.has_cover(cover))
            .collect();
        workspace.provide_for(&missing)?;
        for cover in &missing {
            let failed = || {
                format!(
                    "{} could not be masked",
                    self.layout.root.join(cover.path()).display()
                )
            };
            self.target.cover(cover).with_context(failed)?;
        }
        workspace.save_hidden(&self.hidden)
    }
}

/// Tells git inside of each mask, once. It waits for the sandbox, so the guard's thread cannot.
pub fn tell_git(
    place: &Place,
    layout: &Layout,
    shell: &GitShell,
    told: &mut BTreeSet<PathBuf>,
) -> Result<()> {
    let workspace = place.workspace();
    let hidden = workspace.hidden()?;
    let new: Vec<_> = hidden
        .paths()
        .filter(|path| !told.contains(*path))
        .collect();
    if let Some(any) = layout.repositories.first().filter(|_| !new.is_empty()) {
        let script = workspace.mask_script(layout, &new)?;
        shell.run(any, &format!("unset GIT_DIR\n{script}"))?;
    }
    told.extend(new.into_iter().map(PathBuf::from));
    Ok(())
}
