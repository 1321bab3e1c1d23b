//! Which mounts a running sandbox still has.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::WORKSPACE;
use super::layout::Layout;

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
