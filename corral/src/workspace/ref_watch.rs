//! Tells which repositories may have something to sync, at no cost while nothing changes.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use crate::sys::inotify::{ReadFlags, WatchFlags};
use anyhow::Result;

use super::Workspace;
use super::beneath::Dir;
use super::events::Events;
use super::layout::Layout;

/// What matters at the top of a git directory, besides names that end in `HEAD`.
const TELLING_NAMES: [&str; 8] = [
    "refs",
    "packed-refs",
    "config",
    "shallow",
    "rebase-merge",
    "rebase-apply",
    "BISECT_LOG",
    "worktrees",
];
const MAX_FOLDERS: usize = 10_000;

pub struct RefWatch {
    events: Events,
    /// For each repository, the git directories on both sides.
    git_dirs: Vec<[PathBuf; 3]>,
    watches: HashMap<i32, Watched>,
    complete: bool,
}

#[derive(Default)]
struct Watched {
    repositories: BTreeSet<usize>,
    is_top: bool,
}

impl AsFd for RefWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl RefWatch {
    pub fn new(workspace: &Workspace, layout: &Layout) -> Result<Self> {
        let git_dirs = layout.repositories.iter().map(|repository| {
            [
                repository.git_dir.clone(),
                repository.common_dir.clone(),
                workspace.private_dir(repository),
            ]
        });
        let mut watch = Self {
            events: Events::new()?,
            git_dirs: git_dirs.collect(),
            watches: HashMap::new(),
            complete: true,
        };
        (0..watch.git_dirs.len()).for_each(|repository| watch.cover(repository));
        Ok(watch)
    }

    /// False once the kernel has refused a watch. Then `changed` names all, and needs a timer.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Positions in the layout's list of repositories.
    pub fn changed(&mut self) -> Result<BTreeSet<usize>> {
        let (mut changed, mut grown) = (BTreeSet::new(), BTreeSet::new());
        let mut lost_track = !self.complete;
        for event in self.events.drain()? {
            lost_track |= event.flags.contains(ReadFlags::QUEUE_OVERFLOW);
            if event.flags.contains(ReadFlags::IGNORED) {
                self.watches.remove(&event.watch);
            }
            let Some(watched) = self.watches.get(&event.watch) else {
                continue;
            };
            let name = event.name.to_string_lossy();
            let telling =
                !watched.is_top || name.ends_with("HEAD") || TELLING_NAMES.contains(&&*name);
            if telling && !name.ends_with(".lock") && name != "FETCH_HEAD" {
                changed.extend(&watched.repositories);
                if event.flags.contains(ReadFlags::ISDIR) {
                    grown.extend(&watched.repositories);
                }
            }
        }
        if lost_track {
            changed.extend(0..self.git_dirs.len());
            grown.clone_from(&changed);
        }
        grown
            .into_iter()
            .for_each(|repository| self.cover(repository));
        Ok(changed)
    }

    fn cover(&mut self, repository: usize) {
        let mask = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::MOVED_FROM
            | WatchFlags::DELETE
            | WatchFlags::CLOSE_WRITE;
        for git_dir in &self.git_dirs[repository] {
            let Ok(top) = Dir::open(git_dir) else {
                continue;
            };
            let mut queue = vec![PathBuf::new()];
            while let Some(path) = queue.pop() {
                let Ok(dir) = top.sub(&path) else { continue };
                let watch = self.events.watch(&dir.handle(), mask);
                let Some(watch) = watch.ok().filter(|_| self.watches.len() < MAX_FOLDERS) else {
                    self.complete = false;
                    return;
                };
                let watched = self.watches.entry(watch).or_default();
                watched.repositories.insert(repository);
                watched.is_top = path.as_os_str().is_empty();
                if watched.is_top {
                    queue.extend(["refs".into(), "reftable".into(), "hooks".into()]);
                } else {
                    let folders = dir
                        .entries()
                        .unwrap_or_default()
                        .into_iter()
                        .filter(|entry| entry.kind.is_dir());
                    queue.extend(
                        folders
                            .map(|entry| path.join(entry.name))
                            .filter(|path| path != "refs/corral"),
                    );
                }
            }
        }
    }
}
