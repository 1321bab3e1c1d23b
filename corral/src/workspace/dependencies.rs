//! Which `node_modules` and `.venv` folders the sandbox has to itself.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Access, AtFlags};
use serde::{Deserialize, Serialize};

use super::beneath::{Dir, split};
use super::installed::in_dependencies;
use super::layout::{Layout, birth};
use super::{Workspace, disarm, git, store};

const MAX_PRIVATE: usize = 500;
const MANIFESTS: [(&str, &str); 5] = [
    ("package.json", "node_modules"),
    ("pyproject.toml", ".venv"),
    ("requirements.txt", ".venv"),
    ("setup.py", ".venv"),
    ("Pipfile", ".venv"),
];

/// What has been decided since the sandbox started.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dependencies {
    pub private: BTreeSet<PathBuf>,
    pub shared: BTreeSet<PathBuf>,
    /// The host's folder under each mount, where the mounts themselves are out of sight.
    #[serde(default)]
    births: BTreeMap<PathBuf, String>,
}

pub(super) fn folder_for(manifest: &OsStr) -> Option<&'static str> {
    MANIFESTS
        .iter()
        .find(|(name, _)| manifest == *name)
        .map(|(_, folder)| *folder)
}

impl Dependencies {
    /// The dependency folder that `path` is, or is the manifest of.
    pub fn folder_of(path: &Path) -> Option<PathBuf> {
        let name = path.file_name()?;
        let (_, folder) = MANIFESTS
            .iter()
            .find(|(manifest, folder)| name == *manifest || name == *folder)?;
        Some(path.with_file_name(folder))
    }

    pub fn has_manifest(root: &Dir, folder: &Path) -> bool {
        let (above, name) = split(folder);
        root.sub(above).is_ok_and(|dir| {
            MANIFESTS
                .iter()
                .any(|(manifest, folder)| name == *folder && dir.has(manifest))
        })
    }

    /// Removes the host's folder if it is empty, which also ends the mount on it.
    pub fn release(root: &Dir, folder: &Path) -> bool {
        let (above, name) = split(folder);
        root.sub(above)
            .is_ok_and(|dir| rustix::fs::unlinkat(&dir, name, AtFlags::REMOVEDIR).is_ok())
    }

    /// Only the first call after a start counts.
    pub fn note_births(&mut self, root: &Path) {
        if self.births.is_empty() {
            let born = |path: &PathBuf| Some((path.clone(), birth(&root.join(path)).ok()?));
            self.births = self.private.iter().filter_map(born).collect();
        }
    }

    pub fn is_as_noted(&self, root: &Path, folder: &Path) -> bool {
        birth(&root.join(folder)).is_ok_and(|born| self.births.get(folder) == Some(&born))
    }

    pub fn is_full(&self) -> bool {
        self.private.len() >= MAX_PRIVATE
    }
}

impl Workspace {
    pub fn dependencies(&self) -> Result<Dependencies> {
        Ok(store::load(&self.state.join("dependencies.json"))?.unwrap_or_default())
    }

    pub fn save_dependencies(&self, dependencies: &Dependencies) -> Result<()> {
        if self.dependencies()? == *dependencies {
            return Ok(());
        }
        store::save(&self.state.join("dependencies.json"), dependencies)
    }

    pub(super) fn choose_dependencies(
        &self,
        layout: &Layout,
        folders: BTreeSet<PathBuf>,
    ) -> Result<BTreeSet<PathBuf>> {
        let mut chosen = self.of_the_project(layout, folders.clone())?;
        for repository in layout.repositories.iter().filter(|_| !folders.is_empty()) {
            // git inside would take committed files that it cannot see for deleted.
            let list = ["ls-files", "-z", "--", "*node_modules/*", "*.venv/*"];
            let tracked = repository.git(&self.root).run(&list)?;
            for file in git::fields(&tracked).map(|name| repository.path.join(git::path(name))) {
                for above in file.ancestors() {
                    chosen.remove(above);
                }
            }
        }
        let mut chosen = Vec::from_iter(chosen);
        for path in chosen.extract_if(.., |path| {
            self.root
                .join(path)
                .symlink_metadata()
                .is_ok_and(|found| !found.is_dir())
        }) {
            self.notify(&format!(
                "{} is not a plain folder, so the sandbox has none of its own, and may replace it.",
                path.display()
            ))?;
        }
        chosen.sort_by_key(|path| path.iter().count());
        if let Some(first) = chosen.get(MAX_PRIVATE) {
            self.notify(&format!("Only {MAX_PRIVATE} dependency folders can be private. {} and those deeper are shared with the host.", first.display()))?;
        }
        let private: BTreeSet<_> = chosen.into_iter().take(MAX_PRIVATE).collect();
        self.save_dependencies(&Dependencies {
            shared: &folders - &private,
            private: private.clone(),
            ..Dependencies::default()
        })?;
        Ok(private)
    }

    /// Leaves out those of build output and of the sandbox's own worktrees: a mount would keep
    /// them from being deleted, and the host has no use for them.
    pub fn of_the_project(
        &self,
        layout: &Layout,
        mut folders: BTreeSet<PathBuf>,
    ) -> Result<BTreeSet<PathBuf>> {
        let root = Dir::open(&self.root)?;
        folders.retain(|path| {
            path.to_str().is_some()
                && !in_dependencies(path)
                && !layout.covered().any(|covered| path.starts_with(covered))
                && !disarm::is_in_own_worktree(&root, path)
                && Dependencies::has_manifest(&root, path)
                && (root.sub(path).is_ok()
                    || rustix::fs::access(self.root.join(split(path).0), Access::WRITE_OK).is_ok())
        });
        for repository in &layout.repositories {
            let own = folders
                .iter()
                .filter_map(|path| layout.repository_of(split(path).0));
            let own =
                own.filter(|(owner, path)| *owner == repository && !path.as_os_str().is_empty());
            let asked: Vec<u8> = own
                .flat_map(|(_, path)| [b"./", path.as_os_str().as_bytes(), b"\0"].concat())
                .collect();
            if asked.is_empty() {
                continue;
            }
            let ignored = repository.git(&self.root).ignored(&asked)?;
            let ignored: BTreeSet<_> = git::fields(&ignored)
                .map(|name| {
                    repository
                        .path
                        .join(git::path(name.strip_prefix(b"./").unwrap_or(name)))
                })
                .collect();
            folders.retain(|path| !ignored.contains(split(path).0));
        }
        Ok(folders)
    }
}
