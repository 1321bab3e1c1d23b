//! What a browser is started with in place of the token, since any user can read a command line.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use subtle::ConstantTimeEq;

use crate::sys::files;

const LIFETIME: Duration = Duration::from_secs(120);

fn file(proxy_folder: &Path) -> PathBuf {
    proxy_folder.join("dashboard-ticket")
}

/// Replaces any earlier one.
pub fn issue(proxy_folder: &Path) -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random)?;
    let ticket = hex::encode(random);
    files::write_private(&file(proxy_folder), ticket.as_bytes())?;
    Ok(ticket)
}

/// True at most once for each.
pub(super) fn redeem(proxy_folder: &Path, given: &[u8]) -> bool {
    let file = file(proxy_folder);
    let written = fs::metadata(&file).and_then(|file| file.modified());
    written.is_ok_and(|time| time.elapsed().unwrap_or_default() < LIFETIME)
        && fs::read(&file).is_ok_and(|ticket| ticket.ct_eq(given).into())
        && fs::remove_file(&file).is_ok()
}
