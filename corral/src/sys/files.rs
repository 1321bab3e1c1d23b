//! Private files, replaced whole or not at all.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result};

pub fn create_private_folder(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces the file, or the one it links to, durably and with mode 0600.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = path.parent().context("a file needs a folder")?;
    create_private_folder(folder)?;
    let write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(contents)?;
        draft.as_file().sync_data()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn read_if_present(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Opens a file that exists only to be locked.
pub fn open_lock(path: &Path) -> Result<File> {
    create_private_folder(path.parent().context("a file needs a folder")?)?;
    let opened = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for the lock, which lasts until the file is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let file = open_lock(path)?;
    file.lock()?;
    Ok(file)
}

/// As [`lock`], without holding up the runtime.
pub async fn wait_for_lock(path: &Path) -> Result<File> {
    let file = open_lock(path)?;
    if file.try_lock().is_ok() {
        return Ok(file);
    }
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}
