//! Which mounts a running sandbox still has.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::WORKSPACE;
use super::covers::Cover;
use super::layout::Layout;

/// The mount points in a process's `mountinfo`, each with the source of its topmost mount.
pub struct MountTable(HashMap<String, String>);

impl MountTable {
    pub fn parse(mountinfo: &[u8]) -> Self {
        let listing = String::from_utf8_lossy(mountinfo);
        Self(
            listing
                .split('\n')
                .filter_map(|line| {
                    let mut fields = line.split(' ').skip(3);
                    let source = fields.next()?;
                    Some((fields.next()?.into(), source.into()))
                })
                .collect(),
        )
    }

    /// `path` is relative to the workspace.
    pub fn has(&self, path: &Path) -> bool {
        self.source_of(path).is_some()
    }

    /// A path that git relies on has a mount of another kind already.
    pub fn has_cover(&self, cover: &Cover) -> bool {
        let own = format!("/{}", cover.source().display());
        self.source_of(cover.path())
            .is_some_and(|source| source.trim_end_matches("//deleted").ends_with(&own))
    }

    fn source_of(&self, path: &Path) -> Option<&String> {
        let escape = |c: char| {
            if " \t\n\\".contains(c) {
                format!("\\{:03o}", c as u32)
            } else {
                c.into()
            }
        };
        let inside = Path::new(WORKSPACE).join(path);
        self.0.get(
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
