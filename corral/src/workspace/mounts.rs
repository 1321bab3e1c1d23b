//! What is mounted where, and the folders that this takes.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::beneath::{Dir, trace};
use super::layout::{Layout, Repository};
use super::{FROM_HOST, WORKSPACE, Workspace, digest, private, store};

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

    pub(super) fn own_folder(&self, kind: &str, path: &Path) -> PathBuf {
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
