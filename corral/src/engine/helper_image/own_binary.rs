//! On Linux, the running program and its libraries will do as they are.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::sys::libraries;

/// Also after an upgrade has replaced the file.
const PROGRAM: &str = "/proc/self/exe";

/// Changes with the program, and costs no reading of it.
pub fn digest() -> Result<[u8; 32]> {
    let file = fs::metadata(PROGRAM)?;
    let identity = (file.ino(), file.size(), file.mtime(), file.mtime_nsec());
    Ok(Sha256::digest(format!("{identity:?}")).into())
}

pub fn files() -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = vec![("root/corral".into(), fs::read(PROGRAM)?)];
    let mut folders = Vec::new();
    for library in libraries::loaded() {
        let bytes =
            fs::read(&library).with_context(|| format!("cannot read {}", library.display()))?;
        files.push((format!("root{}", library.display()), bytes));
        folders.extend(library.parent().map(|folder| folder.display().to_string()));
    }
    let search_path = serde_json::to_string(&folders.join(":"))?;
    let recipe = format!("FROM scratch\nENV LD_LIBRARY_PATH={search_path}\nCOPY root /\n");
    files.push(("Dockerfile".into(), recipe.into()));
    Ok(files)
}
