//! Naming any path to an engine. podman turns both of the API's forms back into text, and would read
//! a comma in one, or a colon in the other, as the start of an option.

use std::{
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use bollard::models::{Mount as EngineMount, MountType};
use sha2::{Digest, Sha256};

use super::Kind;
use crate::sys::files;

#[derive(Clone, Debug)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// The API's `Mounts` and `Binds`. `links` is a folder for sources that need a plainer name.
pub(super) fn describe(
    kind: Kind,
    mounts: &[Mount],
    links: &Path,
) -> Result<(Vec<EngineMount>, Vec<String>)> {
    let fits_fields = |path: &Path| !path.to_string_lossy().contains([',', '"', '=', '\n', '\r']);
    let fits_colons = |path: &Path| !path.to_string_lossy().contains(':');
    let (mut structured, mut joined) = (Vec::new(), Vec::new());
    for Mount {
        source,
        target,
        writable,
    } in mounts
    {
        let fit = |source: &Path, fits: &dyn Fn(&Path) -> bool| fits(source) && fits(target);
        let mut source = source.clone();
        if kind == Kind::Podman && !fit(&source, &fits_fields) && !fit(&source, &fits_colons) {
            let link = links.join(hex::encode(
                &Sha256::digest(source.as_os_str().as_bytes())[..8],
            ));
            files::create_private_folder(links)?;
            files::remove_if_present(&link)?;
            symlink(&source, &link)?;
            source = link;
        }
        if kind == Kind::Docker || fit(&source, &fits_fields) {
            structured.push(EngineMount {
                typ: Some(MountType::BIND),
                source: Some(source.to_string_lossy().into()),
                target: Some(target.to_string_lossy().into()),
                read_only: Some(!writable),
                ..Default::default()
            });
        } else if fit(&source, &fits_colons) {
            joined.push(format!(
                "{}:{}:{}",
                source.display(),
                target.display(),
                if *writable { "rw" } else { "ro" }
            ));
        } else {
            bail!(
                "podman cannot mount at {}, which has both a colon and a comma, quote or `=`. Rename it",
                target.display()
            );
        }
    }
    Ok((structured, joined))
}
