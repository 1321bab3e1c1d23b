//! Root's cache of downloads, images and lab storage, shared by every checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Run;

pub const DIR: &str = "/var/cache/corral-dev";

/// The cached file `name`. If it is missing, `make` writes it to the path it is given, while
/// others who want it wait.
pub fn file(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = Path::new(DIR).join(name);
    if path.exists() {
        return Ok(path);
    }
    let folder = path.parent().context("a cached file needs a name")?;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let lock = File::open(folder)?;
    lock.lock()?;
    if !path.exists() {
        let partial = path.with_added_extension("partial");
        make(&partial)?;
        fs::rename(&partial, &path)?;
    }
    Ok(path)
}

/// Fetches `url` once, and keeps it only if it has the given SHA-256.
pub fn download(url: &str, sha256: &str) -> Result<PathBuf> {
    file(&format!("dl/{sha256}"), |partial| {
        fetch(url, sha256, partial)
    })
}

pub fn fetch(url: &str, sha256: &str, to: &Path) -> Result<()> {
    eprintln!("Fetching {url}");
    Command::new("curl")
        .args(["-fsSL", "--retry", "3", url, "-o"])
        .arg(to)
        .show()?;
    let found = Command::new("sha256sum").arg(to).read()?;
    ensure!(
        found.starts_with(sha256),
        "{url} should have SHA-256 {sha256}, but gave {found}"
    );
    Ok(())
}

/// Unpacks a conda package into `folder`. Needs [`crate::install::CONDA`].
pub fn fetch_conda(url: &str, sha256: &str, folder: &Path) -> Result<()> {
    let package = folder.with_added_extension("conda");
    fetch(url, sha256, &package)?;
    let unpack = r#"mkdir -p "$1" && unzip -p "$0" 'pkg-*' | tar -x --zstd -C "$1" && rm "$0""#;
    Command::new("sh")
        .args(["-c", unpack])
        .args([&package, folder])
        .show()
}

/// A short name that changes whenever `text` does.
pub fn key(text: &str) -> Result<String> {
    let sum = Command::new("sh")
        .args(["-c", r#"printf %s "$0" | sha256sum"#, text])
        .read()?;
    Ok(sum.chars().take(12).collect())
}
