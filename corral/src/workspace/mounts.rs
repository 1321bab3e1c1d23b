//! What is mounted where, and the folders and mount targets that this takes.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::AtFlags;
use serde::{Deserialize, Serialize};

use super::beneath::{Dir, split, trace};
use super::layout::{Layout, Repository};
use super::{FROM_HOST, WORKSPACE, Workspace, digest, private, store};

const MAX_HOOK_BYTES: u64 = 16 << 20;
/// As deep as git follows them.
const MAX_ALTERNATE_DEPTH: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

impl Workspace {
    /// Parents come before what is mounted in them.
    pub fn mounts(&self, layout: &Layout) -> Vec<Mount> {
        let inside = |path: &Path| Path::new(WORKSPACE).join(path);
        let mut mounts = Vec::new();
        let mut add = |source: PathBuf, target: PathBuf, writable: bool| {
            mounts.push(Mount {
                source,
                target,
                writable,
            })
        };
        add(self.root.clone(), WORKSPACE.into(), true);
        add(self.read_only_dir(), FROM_HOST.into(), false);
        for path in layout.pinned() {
            add(self.root.join(&path), inside(&path), true);
        }
        for path in &layout.frozen {
            add(self.root.join(path), inside(path), false);
        }
        for path in &layout.copied {
            add(self.own_folder("hooks", path), inside(path), true);
        }
        for path in &layout.vacant {
            add(self.own_folder("inside", path), inside(path), true);
        }
        for repository in &layout.repositories {
            add(
                self.private_dir(repository),
                repository.git_dir_inside(),
                true,
            );
            if repository.linked {
                add(
                    self.gitfile(repository),
                    inside(&repository.path.join(".git")),
                    false,
                );
            }
            let borrowed = repository.borrowed_inside();
            for (source, target) in object_stores(
                &repository.common_dir.join("objects"),
                &borrowed.join("objects"),
                0,
            ) {
                add(source, target, false);
            }
            // git-lfs looks for its objects beside each borrowed store.
            let large_files = repository.common_dir.join("lfs/objects");
            if large_files.is_dir() {
                add(large_files, borrowed.join("lfs/objects"), false);
            }
        }
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        mounts.dedup();
        mounts
    }

    /// Makes everything that `mounts` names.
    pub(super) fn furnish(&self, layout: &Layout) -> Result<()> {
        fs::create_dir_all(self.read_only_dir())?;
        let from_host = Dir::open(&self.read_only_dir())?;
        if !from_host.has("workspace") {
            from_host.link("workspace".as_ref(), WORKSPACE.as_ref())?;
        }
        for repository in &layout.repositories {
            private::create(self, repository)?;
            let pointer = format!("gitdir: {}\n", repository.git_dir_inside().display());
            store::write(&self.gitfile(repository), pointer.as_bytes())?;
            let attributes =
                Dir::open(&self.root)?.read(repository.path.join(".gitattributes"), 1 << 20);
            if attributes.is_ok_and(|text| String::from_utf8_lossy(&text).contains("filter=lfs")) {
                fs::create_dir_all(repository.common_dir.join("lfs/objects"))?;
            }
        }
        for path in &layout.vacant {
            fs::create_dir_all(self.own_folder("inside", path))?;
        }
        self.make_targets(layout)?;
        self.copy_hooks(layout)
    }

    /// Brings each hook that changed on the host to the sandbox's copy.
    pub fn copy_hooks(&self, layout: &Layout) -> Result<()> {
        layout
            .repositories
            .iter()
            .try_for_each(|repository| self.copy_own_hooks(repository))?;
        let record = self.state.join("hooks.json");
        let before: Vec<(PathBuf, PathBuf, String)> = store::load(&record)?.unwrap_or_default();
        let mut now = Vec::new();
        for hooks in &layout.copied {
            fs::create_dir_all(self.own_folder("hooks", hooks))?;
            let copy = Dir::open(&self.own_folder("hooks", hooks))?;
            let Ok(original) = Dir::open(&self.root)?.sub(hooks) else {
                continue;
            };
            original.walk("", |path, dir, entries| {
                for entry in entries
                    .iter()
                    .filter(|entry| !entry.kind.is_dir() && entry.name.to_str().is_some())
                {
                    let (link, content) = (
                        dir.link_target(&entry.name),
                        dir.read(&entry.name, MAX_HOOK_BYTES).ok(),
                    );
                    let mode = dir.stat(&entry.name).map_or(0o644, |stat| stat.st_mode);
                    let stamp = format!(
                        "{mode} {link:?} {}",
                        digest(content.as_deref().unwrap_or_default())
                    );
                    let file = (hooks.clone(), path.join(&entry.name), stamp);
                    if !before.contains(&file) {
                        // The sandbox may have put anything in the way, and then keeps it.
                        copy.make(path)
                            .and_then(|to| match (link, content) {
                                (Some(target), _) => to
                                    .unlink(&entry.name)
                                    .and_then(|()| to.link(&entry.name, &target)),
                                (None, content) => {
                                    to.write(&entry.name, &content.unwrap_or_default(), mode)
                                }
                            })
                            .ok();
                    }
                    now.push(file);
                }
                Ok(())
            })?;
            for (_, path, _) in before.iter().filter(|old| {
                old.0 == *hooks && !now.iter().any(|new| (&new.0, &new.1) == (&old.0, &old.1))
            }) {
                copy.sub(split(path).0)
                    .and_then(|dir| dir.unlink(split(path).1))
                    .ok();
            }
        }
        if now == before {
            Ok(())
        } else {
            store::save(&record, &now)
        }
    }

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

    fn make_targets(&self, layout: &Layout) -> Result<()> {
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

    fn own_folder(&self, kind: &str, path: &Path) -> PathBuf {
        self.state
            .join(kind)
            .join(&digest(path.as_os_str().as_bytes())[..12])
    }

    fn gitfile(&self, repository: &Repository) -> PathBuf {
        self.state.join("gitfiles").join(&repository.key)
    }
}

/// An object store and those it borrows from, each placed where git inside will look for it.
fn object_stores(source: &Path, target: &Path, depth: usize) -> Vec<(PathBuf, PathBuf)> {
    let mut stores = vec![(trace(source).0, target.to_owned())];
    let alternates = fs::read_to_string(source.join("info/alternates")).unwrap_or_default();
    for line in alternates
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if depth < MAX_ALTERNATE_DEPTH && source.join(line).is_dir() {
            let mut place = PathBuf::new();
            for name in &target.join(line) {
                if name == ".." {
                    place.pop();
                } else {
                    place.push(name);
                }
            }
            stores.extend(object_stores(&source.join(line), &place, depth + 1));
        }
    }
    stores
}

/// The mount points in a process's `mountinfo`.
pub struct MountTable(HashSet<String>);

impl MountTable {
    pub fn parse(mountinfo: &[u8]) -> Self {
        let listing = String::from_utf8_lossy(mountinfo);
        Self(
            listing
                .split('\n')
                .filter_map(|line| line.split(' ').nth(4))
                .map(Into::into)
                .collect(),
        )
    }

    /// `path` is relative to the workspace.
    pub fn has(&self, path: &Path) -> bool {
        let escape = |c: char| {
            if " \t\n\\".contains(c) {
                format!("\\{:03o}", c as u32)
            } else {
                c.into()
            }
        };
        let inside = Path::new(WORKSPACE).join(path);
        self.0.contains(
            &inside
                .to_string_lossy()
                .chars()
                .map(escape)
                .collect::<String>(),
        )
    }
}

impl Layout {
    /// The mount points that a container lacks.
    pub fn missing_from(&self, mounts: &MountTable) -> Vec<PathBuf> {
        self.covered()
            .chain(self.pinned())
            .filter(|path| !mounts.has(path))
            .collect()
    }
}
