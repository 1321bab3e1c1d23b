//! Watches a workspace for what mounts cannot prevent: a repository that appears where there was
//! none, and a mount that vanishes because the host replaced the path under it.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::sys::inotify::{ReadFlags, WatchFlags};
use anyhow::Result;
use rustix::fs::{Access, OFlags};

use super::beneath::{Dir, trace};
use super::events::Events;
use super::installed::in_dependencies;
use super::layout::{Layout, Repository};
use super::{disarm, git, relied_on};
use crate::sys::os;

const TELLING_NAMES: [&str; 5] = [".git", "HEAD", "objects", "refs", "commondir"];
/// What git reads from any folder of a work tree.
const READ_BY_GIT: [&str; 4] = [".gitignore", ".gitattributes", ".gitmodules", ".mailmap"];
/// For a whole round of `disarm`, however many repositories the sandbox plants.
const FILE_SERVER_TIME: Duration = Duration::from_millis(100);

pub struct Guard {
    root_path: PathBuf,
    root: Dir,
    covered: BTreeSet<PathBuf>,
    own_git_dirs: Vec<PathBuf>,
    /// Each mount point, held open so that its inode number is not reused.
    anchors: Vec<(PathBuf, OwnedFd)>,
    events: Events,
    watching: bool,
    folders: HashMap<i32, PathBuf>,
    /// Folders with a `.git` file that the user's own git made; its content can still change.
    adopted: BTreeSet<PathBuf>,
    complete: bool,
    in_vm: bool,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Folders that git would take for a repository.
    pub planted: BTreeSet<PathBuf>,
    /// Folders that git could enter but the guard cannot see into or change, and why.
    pub beyond_reach: Vec<(PathBuf, io::Error)>,
    /// What has arrived or been written or, after a sweep, all there is. Parents come first, and
    /// the insides of dependency folders are left out.
    pub seen: Vec<PathBuf>,
    pub swept: bool,
}

impl AsFd for Guard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Guard {
    /// Sees nothing until the first `sweep`.
    pub fn new(layout: &Layout, in_vm: bool) -> Result<Self> {
        let root = Dir::open(&layout.root)?;
        let points = layout
            .covered()
            .chain(layout.pinned())
            .chain([PathBuf::new()]);
        let hold = |path: PathBuf| root.resolve(&path, os::HOLD).ok().map(|held| (path, held));
        Ok(Self {
            root_path: layout.root.clone(),
            covered: layout.covered().collect(),
            own_git_dirs: layout
                .repositories
                .iter()
                .map(|each| each.common_dir.clone())
                .collect(),
            anchors: points.filter_map(hold).collect(),
            events: Events::new()?,
            watching: true,
            folders: HashMap::new(),
            adopted: BTreeSet::new(),
            complete: true,
            in_vm,
            root,
        })
    }

    /// For a last sweep, in which what the host `unmounted` no longer counts as covered.
    pub(super) fn without_watches(layout: &Layout, unmounted: &[PathBuf]) -> Result<Self> {
        let mut guard = Self {
            watching: false,
            ..Self::new(layout, false)?
        };
        guard.covered.retain(|path| {
            !unmounted
                .iter()
                .any(|lost| path.starts_with(lost) && lost.parent().is_some())
        });
        Ok(guard)
    }

    /// False once the kernel has refused a watch. Then `check` sweeps, and must be called on a timer.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn sweep(&mut self) -> Findings {
        self.sweep_below(vec![PathBuf::new()])
    }

    pub fn sweep_below(&mut self, paths: Vec<PathBuf>) -> Findings {
        let mut findings = Findings {
            swept: true,
            ..Findings::default()
        };
        paths
            .into_iter()
            .for_each(|path| self.scan(path, false, &mut findings));
        findings
    }

    /// What has appeared since the last call.
    pub fn check(&mut self) -> Result<Findings> {
        let mut findings = Findings::default();
        let mut suspects = self.adopted.clone();
        let mut lost_track = !self.complete;
        for event in self.events.drain()? {
            lost_track |= event.flags.contains(ReadFlags::QUEUE_OVERFLOW);
            if event.flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.watch);
            }
            let Some(folder) = self.folders.get(&event.watch).cloned() else {
                continue;
            };
            let arrived = event
                .flags
                .intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            let path = folder.join(&event.name);
            if (arrived || event.flags.contains(ReadFlags::CLOSE_WRITE)) && !in_dependencies(&path)
            {
                findings.seen.push(path.clone());
            }
            if event.flags.contains(ReadFlags::ISDIR) {
                // A folder that could not be entered may have become open.
                if arrived || (event.flags.contains(ReadFlags::ATTRIB) && self.is_unwatched(&path))
                {
                    self.scan(
                        path,
                        event.flags.contains(ReadFlags::MOVED_TO),
                        &mut findings,
                    );
                }
            }
            if TELLING_NAMES
                .iter()
                .chain(&READ_BY_GIT)
                .any(|name| event.name.eq_ignore_ascii_case(name))
            {
                suspects.insert(folder);
            }
        }
        if lost_track {
            return Ok(self.sweep());
        }
        for path in suspects {
            match self.enter(&path) {
                Ok(Some(dir)) => {
                    remove_traps(&dir);
                    self.inspect(&path, &dir, &mut findings);
                }
                Ok(None) => drop(self.adopted.remove(&path)),
                Err(error) => findings.beyond_reach.push((path, error)),
            }
        }
        Ok(findings)
    }

    /// Switches off each planted repository; those that resist move to `beyond_reach`.
    pub fn disarm(&self, findings: &mut Findings) {
        let mut deadline = Instant::now();
        if self.in_vm {
            deadline += FILE_SERVER_TIME;
        }
        findings.planted.retain(|path| {
            let attempt = self.root.sub(path).and_then(|dir| {
                open_up(&dir, 0o700);
                if self.has_gitfile(path, &dir) {
                    disarm::divert(&dir, path, ".git", deadline)?;
                }
                if disarm::is_git_dir(&dir) {
                    disarm::disarm_git_dir(&dir, path, deadline)?;
                }
                Ok(())
            });
            let Err(error) = attempt else { return true };
            if !is_gone(&error) {
                findings.beyond_reach.push((path.clone(), error));
            }
            false
        });
    }

    /// The mount points that the host has replaced or removed, so that their mounts are gone.
    pub fn unmounted(&self) -> Vec<PathBuf> {
        let intact = |path: &Path, held: &OwnedFd| {
            let (now, then) = (
                rustix::fs::lstat(self.root_path.join(path)),
                rustix::fs::fstat(held),
            );
            matches!((now, then), (Ok(now), Ok(then)) if (now.st_dev, now.st_ino) == (then.st_dev, then.st_ino))
        };
        let lost = self
            .anchors
            .iter()
            .filter(|(path, held)| !intact(path, held));
        lost.map(|(path, _)| path.clone()).collect()
    }

    fn is_unwatched(&self, path: &Path) -> bool {
        let watch = self
            .root
            .sub(path)
            .and_then(|dir| self.events.watch(&dir.handle(), self.mask(path)));
        !watch.is_ok_and(|watch| self.folders.contains_key(&watch))
    }

    fn mask(&self, path: &Path) -> WatchFlags {
        let arrivals = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::ATTRIB
            | WatchFlags::CLOSE_WRITE;
        match self
            .anchors
            .iter()
            .any(|(anchor, _)| anchor.parent() == Some(path))
        {
            true => arrivals | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVE_SELF,
            false => arrivals,
        }
    }

    fn scan(&mut self, start: PathBuf, moved: bool, findings: &mut Findings) {
        let mut queue = vec![start];
        while let Some(path) = queue.pop() {
            if self.covered.contains(&path) {
                continue;
            }
            let listed = self.enter(&path).and_then(|dir| {
                let Some(dir) = dir else {
                    return Ok(Vec::new());
                };
                // Watch first, then list: nothing can arrive unseen in between.
                match self
                    .watching
                    .then(|| self.events.watch(&dir.handle(), self.mask(&path)))
                {
                    Some(Ok(watch)) => drop(self.folders.insert(watch, path.clone())),
                    _ => self.complete = false,
                }
                self.inspect(&path, &dir, findings);
                if moved {
                    // At worst the repository stays broken inside.
                    disarm::follow_move(&dir, &path).ok();
                }
                let entries = dir.entries()?;
                if entries.iter().any(|entry| entry.kind.is_fifo()) {
                    remove_traps(&dir);
                }
                Ok(entries)
            });
            match listed {
                Ok(entries) => {
                    if self.watching && !in_dependencies(&path.join("any")) {
                        findings
                            .seen
                            .extend(entries.iter().map(|entry| path.join(&entry.name)));
                    }
                    let folders = entries.iter().filter(|entry| entry.kind.is_dir());
                    queue.extend(folders.map(|entry| path.join(&entry.name)));
                }
                Err(error) if is_gone(&error) => {}
                Err(error) => findings.beyond_reach.push((path, error)),
            }
        }
    }

    /// `None` for a folder that is gone, or that the user's git could not enter either.
    fn enter(&self, path: &Path) -> io::Result<Option<Dir>> {
        let denied = match self.root.sub(path) {
            Ok(dir) if dir.has(".") => return Ok(Some(dir)),
            Ok(_) => io::ErrorKind::PermissionDenied.into(),
            Err(error) if is_gone(&error) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
            Err(error) => return Err(error),
        };
        // Closing a folder must not hide what is made below it through an open descriptor.
        let mut above = PathBuf::new();
        for name in [Path::new("").as_os_str()].into_iter().chain(path) {
            above.push(name);
            if let Ok(held) = self.root.resolve(&above, os::HOLD | OFlags::DIRECTORY) {
                open_up(&held, 0o500);
            }
        }
        match self.root.sub(path) {
            Ok(dir) if dir.has(".") => Ok(Some(dir)),
            _ if rustix::fs::access(self.root_path.join(path), Access::EXEC_OK).is_ok() => {
                Err(denied)
            }
            _ => Ok(None),
        }
    }

    fn has_gitfile(&self, path: &Path, dir: &Dir) -> bool {
        disarm::has_gitfile(dir) && !self.covered.contains(&path.join(".git"))
    }

    fn inspect(&mut self, path: &Path, dir: &Dir, findings: &mut Findings) {
        let gitfile = self.has_gitfile(path, dir);
        if gitfile && self.is_users_own(path, dir) {
            // Any write, also through another name for the file, wakes `check`.
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::DONT_FOLLOW;
            self.complete &= self
                .events
                .watch(&dir.handle().join(".git"), writes)
                .is_ok();
            self.adopted.insert(path.to_owned());
        } else if gitfile {
            self.adopted.remove(path);
            findings.planted.insert(path.to_owned());
        }
        if disarm::is_git_dir(dir) {
            findings.planted.insert(path.to_owned());
        }
    }

    /// Whether `git worktree add` on the host made this checkout: its git directory, which the
    /// sandbox cannot write, points back at it, and git runs nothing from among its files.
    fn is_users_own(&self, path: &Path, dir: &Dir) -> bool {
        let folder = self.root_path.join(path);
        let read = || dir.read(".git", 4096).unwrap_or_default();
        let claims_folder = |git_dir: &Path| {
            let back = std::fs::read(git_dir.join("gitdir")).unwrap_or_default();
            trace(&git_dir.join(git::path(back.trim_ascii_end()))).0 == folder.join(".git")
        };
        let worktrees = self.own_git_dirs.iter().filter_map(|common| {
            Some(
                common
                    .join("worktrees")
                    .read_dir()
                    .ok()?
                    .flatten()
                    .map(move |entry| (common, entry.path())),
            )
        });
        let Some((common_dir, git_dir)) = worktrees
            .flatten()
            .find(|(_, git_dir)| claims_folder(git_dir))
        else {
            return false;
        };
        // git writes the file just after creating it.
        let content = Some(read()).filter(|content| !content.is_empty());
        let named = |content: Vec<u8>| {
            content
                .strip_prefix(b"gitdir: ")
                .is_some_and(|rest| git::path(rest.trim_ascii_end()) == git_dir)
        };
        if !content.is_none_or(named) {
            return false;
        }
        let (path, common_dir) = (path.to_owned(), common_dir.clone());
        let repository = Repository {
            path,
            git_dir,
            common_dir,
            linked: true,
            key: String::new(),
            birth: String::new(),
        };
        let main = git::Git::new(
            &self.root_path,
            &repository.common_dir,
            Some(&repository.common_dir),
        );
        relied_on::within(&folder, &main, &folder, Some(&repository))
            .is_ok_and(|paths| paths.is_empty())
    }
}

/// A FIFO under one of these names holds no data, and would hold the host's git for ever.
fn remove_traps(dir: &Dir) {
    for name in READ_BY_GIT {
        if dir.kind(name).is_some_and(|kind| kind.is_fifo()) {
            dir.unlink(name.as_ref()).ok();
        }
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
    )
}

/// Gives the owner `bits` on a folder, if it is ours.
fn open_up(folder: &impl AsFd, bits: u32) {
    os::add_permissions(folder, bits).ok();
}
