//! Access to a folder that the sandbox can write: no call follows a link, leaves the folder or
//! blocks on a FIFO.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use crate::sys::os;

pub struct Dir(OwnedFd);

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Dir {
    /// `path` itself must be beyond the sandbox's reach.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(fs::open(path, flags, Mode::empty())?))
    }

    pub fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() {
            Path::new(".")
        } else {
            path
        };
        os::open_beneath(self, path, flags | OFlags::CLOEXEC)
    }

    pub fn sub(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.resolve(path.as_ref(), OFlags::DIRECTORY).map(Self)
    }

    pub fn make(&self, path: &Path) -> io::Result<Self> {
        path.iter().try_fold(self.sub("")?, |dir, name| {
            match fs::mkdirat(&dir, name, Mode::from(0o755)) {
                Ok(()) | Err(Errno::EXIST) => dir.sub(name),
                Err(error) => Err(error.into()),
            }
        })
    }

    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::Dir::read_from(self)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => self.kind(name),
                kind => Some(kind),
            };
            if let Some(kind) = kind.filter(|_| name != "." && name != "..") {
                entries.push(Entry {
                    name: name.to_owned(),
                    kind,
                });
            }
        }
        Ok(entries)
    }

    /// `name` is one component, as in every call that takes a name.
    pub fn stat(&self, name: impl AsRef<OsStr>) -> Option<Stat> {
        fs::statat(self, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    pub fn kind(&self, name: impl AsRef<OsStr>) -> Option<FileType> {
        self.stat(name)
            .map(|stat| FileType::from_raw_mode(stat.st_mode))
    }

    pub fn has(&self, name: impl AsRef<OsStr>) -> bool {
        self.stat(name).is_some()
    }

    pub fn link_target(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let target = fs::readlinkat(self, name.as_ref(), Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let file = File::from(self.resolve(path.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(bytes)
    }

    /// Replaces whatever is at `name`, other than a folder, with a new file.
    pub fn write(&self, name: &OsStr, bytes: &[u8], mode: fs::RawMode) -> io::Result<()> {
        self.unlink(name)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(fs::openat(self, name, flags, Mode::from(mode & 0o777))?).write_all(bytes)
    }

    pub fn link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    pub fn unlink(&self, name: &OsStr) -> io::Result<()> {
        match fs::unlinkat(self, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr, flags: RenameFlags) -> io::Result<()> {
        Ok(fs::renameat_with(self, from, self, to, flags)?)
    }

    /// A path to this very folder, for calls that take no descriptor.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Visits `start` and every readable folder below it. `visit` prunes by removing entries.
    pub fn walk(
        &self,
        start: impl AsRef<Path>,
        mut visit: impl FnMut(&Path, &Dir, &mut Vec<Entry>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut queue = vec![start.as_ref().to_owned()];
        while let Some(path) = queue.pop() {
            let Ok(dir) = self.sub(&path) else { continue };
            let Ok(mut entries) = dir.entries() else {
                continue;
            };
            visit(&path, &dir, &mut entries)?;
            let folders = entries.iter().filter(|entry| entry.kind.is_dir());
            queue.extend(folders.map(|entry| path.join(&entry.name)));
        }
        Ok(())
    }
}

/// A relative path as its folder and its last name.
pub fn split(path: &Path) -> (&Path, &OsStr) {
    (
        path.parent().unwrap_or(Path::new("")),
        path.file_name().unwrap_or_default(),
    )
}

/// Where an absolute path leads, whether or not it exists, and every link on the way.
pub fn trace(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    const MAX_LINKS: usize = 40;
    let mut rest: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let (mut at, mut links) = (PathBuf::new(), Vec::new());
    while let Some(name) = rest.pop() {
        if name == ".." {
            at.pop();
        } else if name != "." {
            at.push(name);
            if let Some(target) = at.read_link().ok().filter(|_| links.len() < MAX_LINKS) {
                links.push(at.clone());
                at.pop();
                rest.extend(target.iter().rev().map(Into::into));
            }
        }
    }
    (at, links)
}

/// The bytes that a folder and all below it take on the disk.
pub fn disk_usage(folder: &Path) -> u64 {
    let mut blocks = 0;
    let count = |_: &Path, dir: &Dir, entries: &mut Vec<Entry>| {
        blocks += entries
            .iter()
            .filter_map(|entry| dir.stat(&entry.name))
            .map(|stat| stat.st_blocks)
            .sum::<i64>();
        Ok(())
    };
    Dir::open(folder)
        .ok()
        .and_then(|top| top.walk("", count).ok());
    blocks.unsigned_abs() * 512
}
