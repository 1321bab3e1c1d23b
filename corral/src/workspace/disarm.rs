//! Makes a repository that the sandbox planted invisible to the host's git, and undoes that.
//!
//! The part that git cannot do without (`objects`, or a `.git` file) is swapped, in one step, for a
//! link that leads back to it only inside the sandbox. So the agent's clone goes on working there,
//! nothing is deleted, and the host sees an ordinary folder.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::fs::RenameFlags;

use super::FROM_HOST;
use super::beneath::Dir;

/// What the sandbox's git should ignore.
pub const ASIDE_PATTERN: &str = ".git.sandbox*";

/// Judged by names alone, since the sandbox can change any content unseen, through a mapping.
pub fn is_git_dir(dir: &Dir) -> bool {
    dir.has("HEAD")
        && (dir.has("commondir")
            || (dir.has("refs") && dir.has("objects") && !is_diverted(dir, "objects")))
}

pub fn is_diverted(dir: &Dir, name: &str) -> bool {
    dir.link_target(name)
        .is_some_and(|target| target.starts_with(FROM_HOST))
}

pub fn has_gitfile(dir: &Dir) -> bool {
    dir.kind(".git").is_some_and(|kind| !kind.is_dir()) && !is_diverted(dir, ".git")
}

/// As a bare repository, or as a checkout.
pub fn holds_disarmed(dir: &Dir) -> bool {
    is_disarmed(dir) || dir.sub(".git").is_ok_and(|git_dir| is_disarmed(&git_dir))
}

/// Whether `path` is in a worktree that the sandbox made, which only its own git can use.
pub fn is_in_own_worktree(root: &Dir, path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1);
    folders.any(|above| root.sub(above).is_ok_and(|dir| is_diverted(&dir, ".git")))
}

fn is_disarmed(dir: &Dir) -> bool {
    is_diverted(dir, ".git") || is_diverted(dir, "objects") || dir.has("HEAD.sandbox")
}

/// The folder that the user knows a repository by.
pub fn checkout_of(git_dir: &Path) -> &Path {
    git_dir
        .parent()
        .filter(|_| git_dir.ends_with(".git"))
        .unwrap_or(git_dir)
}

pub fn disarm_git_dir(dir: &Dir, path: &Path, deadline: Instant) -> io::Result<()> {
    if dir.has("commondir") {
        set_aside(dir, "HEAD".as_ref(), "sandbox").map(drop)
    } else {
        divert(dir, path, "objects", deadline)
    }
}

/// Waits, until `deadline` at most, for `name` to have something in it.
///
/// A VM's file server makes an entry, then looks it up by name for its answer. If that finds our
/// link, the VM's kernel fails the call with EIO. Content shows that the call has returned.
pub fn divert(dir: &Dir, path: &Path, name: &str, deadline: Instant) -> io::Result<()> {
    while Instant::now() < deadline && is_empty(dir, name) {
        std::thread::sleep(Duration::from_millis(1));
    }
    let aside = free_name(dir, name.as_ref(), "sandbox")?;
    dir.link(&aside, &way_back(path, &aside))?;
    dir.rename(&aside, name.as_ref(), RenameFlags::EXCHANGE)
        .or_else(|_| {
            // NFS and some FUSE file systems cannot exchange.
            dir.unlink(&aside)?;
            dir.rename(name.as_ref(), &aside, RenameFlags::empty())?;
            dir.link(name.as_ref(), &way_back(path, &aside))
        })
}

fn is_empty(dir: &Dir, name: &str) -> bool {
    match dir.sub(name) {
        Ok(folder) => folder.entries().is_ok_and(|entries| entries.is_empty()),
        Err(_) => dir.stat(name).is_some_and(|stat| stat.st_size == 0),
    }
}

/// Keeps a disarmed repository working inside after its folder has moved.
pub fn follow_move(dir: &Dir, path: &Path) -> io::Result<()> {
    for name in [".git", "objects"] {
        if let Some(aside) = aside_of(dir, name) {
            let wanted = way_back(path, &aside);
            if dir.link_target(name).as_ref() != Some(&wanted) {
                dir.unlink(name.as_ref())?;
                dir.link(name.as_ref(), &wanted)?;
            }
        }
    }
    Ok(())
}

pub fn set_aside(dir: &Dir, name: &OsStr, suffix: &str) -> io::Result<OsString> {
    let aside = free_name(dir, name, suffix)?;
    dir.rename(name, &aside, RenameFlags::empty())?;
    Ok(aside)
}

/// Gives the repository at `path` to the host's git.
pub fn restore(root: &Dir, path: &Path) -> Result<()> {
    let mut restored = false;
    for dir in [root.sub(path), root.sub(path.join(".git"))]
        .into_iter()
        .flatten()
    {
        for name in [".git", "objects"] {
            if let Some(aside) = aside_of(&dir, name).filter(|aside| dir.has(aside)) {
                dir.unlink(name.as_ref())?;
                dir.rename(&aside, name.as_ref(), RenameFlags::empty())?;
                restored = true;
            }
        }
        if dir.has("HEAD.sandbox") && !dir.has("HEAD") {
            dir.rename(
                "HEAD.sandbox".as_ref(),
                "HEAD".as_ref(),
                RenameFlags::empty(),
            )?;
            restored = true;
        }
    }
    ensure!(
        restored,
        "{} is not a repository that corral switched off; `corral review` lists those",
        path.display()
    );
    Ok(())
}

fn aside_of(dir: &Dir, name: &str) -> Option<OsString> {
    let target = dir
        .link_target(name)
        .filter(|target| target.starts_with(FROM_HOST))?;
    target.file_name().map(Into::into)
}

fn way_back(path: &Path, aside: &OsStr) -> PathBuf {
    Path::new(FROM_HOST)
        .join("workspace")
        .join(path)
        .join(aside)
}

fn free_name(dir: &Dir, name: &OsStr, suffix: &str) -> io::Result<OsString> {
    let numbered = |number: u32| {
        let mut aside = name.to_owned();
        aside.push(if number == 1 {
            format!(".{suffix}")
        } else {
            format!(".{suffix}{number}")
        });
        aside
    };
    let free = (1..=20).map(numbered).find(|aside| !dir.has(aside));
    free.ok_or_else(|| io::Error::other("it is put back as fast as it is switched off"))
}
