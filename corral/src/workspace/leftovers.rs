//! The refs that outlive a sandbox: snapshots and kept commits.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::git::{self, Git};
use super::snapshot::SNAPSHOTS;
use super::sync::KEPT;
use super::{Workspace, digest};
use crate::sys::files;

const USERS_REFS: [&str; 3] = ["--branches", "--tags", "--remotes"];

impl Workspace {
    /// Leaves a file in `notes` for each of its repositories.
    pub fn note_repositories(&self, notes: &Path) -> Result<()> {
        for repository in self.layout()?.iter().flat_map(|own| &own.repositories) {
            let git_dir = repository.common_dir.as_os_str().as_bytes();
            files::write_private(&notes.join(digest(git_dir)), git_dir)?;
        }
        Ok(())
    }
}

/// The noted git directories that are still there.
pub fn noted(notes: &Path) -> Vec<PathBuf> {
    let files = notes.read_dir().into_iter().flatten().flatten();
    files
        .filter_map(|file| Some(git::path(&std::fs::read(file.path()).ok()?).to_owned()))
        .filter(|git_dir| git_dir.join("HEAD").is_file())
        .collect()
}

/// Deletes those whose work is on one of the user's own refs, and returns the others.
pub fn clear(git_dir: &Path) -> Result<Vec<String>> {
    let git = Git::new(git_dir.parent().unwrap_or(git_dir), git_dir, Some(git_dir));
    let format = "--format=%(objectname) %(objecttype) %(refname)";
    let listed = git.text(&["for-each-ref", format, SNAPSHOTS, KEPT])?;
    if listed.is_empty() {
        return Ok(Vec::new());
    }
    let trees = |revisions: &[&str]| {
        git.text(
            &[
                &["rev-list", "--no-commit-header", "--format=%T"],
                revisions,
            ]
            .concat(),
        )
    };
    let committed = trees(&USERS_REFS)?;
    let committed: HashSet<_> = committed.lines().collect();
    let mut staying = Vec::new();
    for line in listed.lines() {
        let [object, kind, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        // A snapshot's commits are corral's own, so only their files matter.
        let is_spare = kind == "commit"
            && trees(&[&[object, "--not"][..], &USERS_REFS].concat())?
                .lines()
                .all(|tree| name.starts_with(SNAPSHOTS) && committed.contains(tree));
        if is_spare {
            git.run(&["update-ref", "-d", name, object])?;
        } else {
            staying.push(name.into());
        }
    }
    Ok(staying)
}
