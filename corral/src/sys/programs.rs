//! Running a program of the host's, never one that a sandbox left in its workspace. direnv and
//! package managers put a project's own folders on PATH.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

pub fn host_command(workspace: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path(workspace));
    command
}

pub fn search_path(workspace: &Path) -> OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    // `/` holds everything, and is no workspace.
    let within = |entry: &Path| workspace.parent().is_some() && entry.starts_with(workspace);
    let outside = env::split_paths(&path).filter(|entry| {
        entry.is_absolute()
            && !within(entry)
            && entry.canonicalize().is_ok_and(|real| !within(&real))
    });
    env::join_paths(outside).unwrap_or_default()
}

/// For a caller that has no workspace: the current folder, unless it holds the home folder.
pub fn likely_workspace() -> PathBuf {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let holds_home = |here: &Path| home.as_ref().is_some_and(|home| home.starts_with(here));
    let here = env::current_dir().ok().filter(|here| !holds_home(here));
    here.unwrap_or_else(|| "/".into())
}
