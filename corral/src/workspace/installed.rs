//! The folders that git and installers fill, which most walks of a workspace pass over.

use std::ffi::OsStr;
use std::path::Path;

const DEPENDENCY_FOLDERS: [&str; 5] = ["node_modules", ".venv", "venv", ".tox", "__pypackages__"];

pub fn is_dependency_folder(name: impl AsRef<OsStr>) -> bool {
    DEPENDENCY_FOLDERS.iter().any(|own| name.as_ref() == *own)
}

/// Whether one of the folders above `path` is such a folder.
pub fn in_dependencies(path: &Path) -> bool {
    path.iter().rev().skip(1).any(is_dependency_folder)
}

/// A dependency folder, or git's.
pub fn is_tools_folder(name: &OsStr) -> bool {
    name == ".git" || is_dependency_folder(name)
}
