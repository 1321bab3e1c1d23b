//! A folder, and the sandbox and project that go with it.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    policy::Repository,
    settings::paths::{Id, Paths, xdg},
    sys::programs::host_command,
    workspace::{UserFolders, Workspace},
};

#[derive(Clone)]
pub struct Place {
    pub paths: Paths,
    pub folder: PathBuf,
    pub sandbox: Id,
    /// Shared by all worktrees of a repository.
    pub project: Id,
}

impl Place {
    pub fn here() -> Result<Self> {
        let folder = std::env::current_dir()
            .context("the current folder is gone; change to one that exists")?;
        Ok(Self::of(Paths::from_environment()?, folder))
    }

    pub fn of(paths: Paths, folder: PathBuf) -> Self {
        let git_dir = git(
            &folder,
            &["rev-parse", "--path-format=absolute", "--git-common-dir"],
        );
        let git_dir = git_dir
            .as_deref()
            .and_then(|line| line.strip_suffix(b"\n"))
            .map(|line| Path::new(OsStr::from_bytes(line)));
        let project = git_dir.map_or(&*folder, |git_dir| {
            git_dir
                .parent()
                .filter(|_| git_dir.ends_with(".git"))
                .unwrap_or(git_dir)
        });
        Self {
            sandbox: Id::of(&folder),
            project: Id::of(project),
            paths,
            folder,
        }
    }

    /// The sandbox's own files on the host.
    pub fn state(&self) -> PathBuf {
        self.paths.sandbox(&self.sandbox)
    }

    /// The sandbox's home folder, on the host.
    pub(super) fn home(&self) -> PathBuf {
        self.state().join("home")
    }

    pub fn workspace(&self) -> Workspace {
        Workspace::new(self.folder.clone(), self.state().join("workspace"))
    }

    pub fn user_folders(&self) -> UserFolders {
        let home = self.paths.home.clone();
        UserFolders {
            config: xdg("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")),
            home,
        }
    }

    /// The GitHub remotes of the host's repository.
    pub fn remotes(&self) -> Vec<Repository> {
        let listed = git(
            &self.folder,
            &["config", "--get-regexp", r"^remote\..*\.(push)?url$"],
        )
        .unwrap_or_default();
        String::from_utf8_lossy(&listed)
            .lines()
            .filter_map(|line| Repository::of_remote(line.rsplit(' ').next()?))
            .collect()
    }
}

fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let output = host_command(folder, "git")
        .args(arguments)
        .current_dir(folder)
        .output()
        .ok()?;
    output.status.success().then_some(output.stdout)
}
