//! The small files in which corral remembers a workspace. The sandbox cannot reach them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sys::files;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    data: T,
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = files::read_if_present(path)? else {
        return Ok(None);
    };
    let file: Versioned<T> = serde_json::from_str(&text)
        .with_context(|| format!("{} is damaged or from a newer corral", path.display()))?;
    ensure!(
        file.version == VERSION,
        "{} is from a newer corral; upgrade this one",
        path.display()
    );
    Ok(Some(file.data))
}

pub fn save<T: Serialize>(path: &Path, data: &T) -> Result<()> {
    files::write_private(
        path,
        &serde_json::to_vec(&Versioned {
            version: VERSION,
            data,
        })?,
    )
}

/// For files that can be made again, so need not wait for the disk.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
