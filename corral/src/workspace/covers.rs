//! Paths where the sandbox sees something of its own: dependency folders, and masks over hidden
//! files. Unlike the mounts that protect git, these can be put back while it runs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::beneath::{Dir, split};
use super::hidden::Pattern;
use super::installed::is_tools_folder;
use super::layout::Layout;
use super::{FROM_HOST, Mount, WORKSPACE, Workspace, dependencies, digest, likely_secrets, store};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Dependencies(PathBuf),
    File(PathBuf),
    Folder(PathBuf),
}

impl Cover {
    pub fn path(&self) -> &Path {
        let (Self::Dependencies(path) | Self::File(path) | Self::Folder(path)) = self;
        path
    }

    pub fn is_writable(&self) -> bool {
        matches!(self, Self::Dependencies(_))
    }

    /// In the folder that the sandbox can only read, so that it cannot swap a source for a link.
    pub(super) fn source(&self) -> PathBuf {
        match self {
            Self::Dependencies(path) => {
                Path::new("dependencies").join(&digest(path.as_os_str().as_bytes())[..16])
            }
            Self::File(_) => "empty-file".into(),
            Self::Folder(_) => "empty-folder".into(),
        }
    }

    /// Its source and its target, as the sandbox names them.
    pub fn inside(&self) -> [PathBuf; 2] {
        [
            Path::new(FROM_HOST).join(self.source()),
            Path::new(WORKSPACE).join(self.path()),
        ]
    }
}

impl Workspace {
    /// Finds the covers and makes what they need. Call it after `open`.
    pub fn cover(
        &self,
        layout: &Layout,
        hide: &[Pattern],
        private_dependencies: bool,
    ) -> Result<Vec<Mount>> {
        let (root, mut hidden) = (Dir::open(&self.root)?, self.hidden()?);
        hidden.follow(hide);
        let mut covers = hidden.find(layout, &root)?;
        let (mut folders, mut suspects) = (BTreeSet::new(), Vec::new());
        root.walk("", |folder, _, entries| {
            entries.retain(|entry| !is_tools_folder(&entry.name));
            for entry in entries.iter() {
                if private_dependencies {
                    folders.extend(
                        dependencies::folder_for(&entry.name).map(|name| folder.join(name)),
                    );
                }
                if likely_secrets::has_telling_name(&entry.name) {
                    suspects.push(folder.join(&entry.name));
                }
            }
            Ok(())
        })?;
        self.save_hidden(&hidden)?;
        self.copy_hooks(layout)?;
        suspects.retain(|path| !hidden.holds(path));
        self.list_likely_secrets(&root, suspects)?;
        folders.retain(|path| !hidden.holds(path));
        let private = self.choose_dependencies(layout, folders)?;
        covers.retain(|mask| !mask.path().ancestors().any(|above| private.contains(above)));
        covers.extend(private.into_iter().map(Cover::Dependencies));
        self.provide_for(&covers)?;
        let mount = |cover: &Cover| Mount {
            source: self.read_only_dir().join(cover.source()),
            target: Path::new(WORKSPACE).join(cover.path()),
            writable: cover.is_writable(),
        };
        Ok(covers.iter().map(mount).collect())
    }

    /// Makes the covers' sources, and the dependency folders that the host lacks.
    pub fn provide_for(&self, covers: &[Cover]) -> Result<()> {
        for cover in covers {
            let source = self.read_only_dir().join(cover.source());
            match cover {
                Cover::File(_) => store::write(&source, b"")?,
                _ => fs::create_dir_all(source)?,
            }
        }
        let folders = covers.iter().filter(|cover| cover.is_writable());
        let root = Dir::open(&self.root)?;
        for path in self.note_targets(folders.map(|cover| cover.path().to_owned()))? {
            let (folder, name) = split(&path);
            root.sub(folder)?.make(name.as_ref())?;
        }
        Ok(())
    }
}
