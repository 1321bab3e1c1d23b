//! Finds the repositories in a workspace and the paths that the host's git relies on.
//!
//! It believes what it finds, so it runs only while the sandbox is stopped and after the guard has
//! dealt with whatever the sandbox left.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::beneath::{Dir, split};
use super::disarm::{is_diverted, is_git_dir, is_in_own_worktree};
use super::git::{self, Git};
use super::installed::is_dependency_folder;
use super::{WORKSPACE, digest, relied_on};

const MAX_REPOSITORIES: usize = 200;

/// A checkout whose commits cross. Paths named `path` are relative to the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub path: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
    /// `.git` is a file, as in a linked worktree or a submodule.
    pub linked: bool,
    /// Names its private git directory and its refs under `refs/corral/`.
    pub key: String,
    pub(super) birth: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub root: PathBuf,
    pub repositories: Vec<Repository>,
    /// The top of the repository that the workspace is only a part of.
    pub enclosing: Option<PathBuf>,
    /// Config files, scripts and bare repositories: read-only inside.
    pub frozen: BTreeSet<PathBuf>,
    /// Hook folders: the sandbox has its own copy.
    pub copied: BTreeSet<PathBuf>,
    /// Where git would look for a repository and finds none: the sandbox has its own folder.
    pub vacant: BTreeSet<PathBuf>,
}

impl Repository {
    pub(super) fn git(&self, root: &Path) -> Git {
        Git::new(root, &root.join(&self.path), Some(&self.git_dir))
    }

    /// The prefix of the refs that last only as long as the sandbox.
    pub(super) fn own_refs(&self) -> String {
        format!("refs/corral/sandboxes/{}/", self.key)
    }

    /// False once it has been deleted, or replaced by another clone.
    pub fn is_still_there(&self) -> bool {
        self.git_dir.is_dir() && birth(&self.common_dir).is_ok_and(|birth| birth == self.birth)
    }

    pub fn folder_inside(&self) -> PathBuf {
        Path::new(WORKSPACE).join(&self.path)
    }

    pub fn git_dir_inside(&self) -> PathBuf {
        match self.linked {
            true => Path::new("/corral/git").join(&self.key),
            false => self.folder_inside().join(".git"),
        }
    }

    pub fn borrowed_inside(&self) -> PathBuf {
        Path::new("/corral/borrowed").join(&self.key)
    }

    /// `None` if git does not take the folder's `.git` for a repository with a work tree.
    pub(super) fn open(root: &Path, path: &Path) -> Result<Option<Self>> {
        let folder = root.join(path);
        let dot_git = folder.join(".git");
        let git = Git::new(root, &folder, None);
        let mut resolve = git.command(&["rev-parse", "--resolve-git-dir"]);
        if !resolve
            .arg(&dot_git)
            .output()
            .context(git::MISSING)?
            .status
            .success()
        {
            return Ok(None);
        }
        let ask = |question: &str| -> Result<PathBuf> {
            let answer = git.run(&["rev-parse", question]).with_context(|| {
                format!(
                    "{} is not a checkout that git can use. Run corral in one of its worktrees",
                    folder.display()
                )
            })?;
            let answer = answer.strip_suffix(b"\n").unwrap_or(&answer);
            Ok(folder.join(git::path(answer)).canonicalize()?)
        };
        let top = ask("--show-toplevel")?;
        ensure!(
            top == folder,
            "the repository in {} has its work tree elsewhere (core.worktree). Run corral in {}",
            folder.display(),
            top.display()
        );
        let (git_dir, common_dir) = (ask("--git-dir")?, ask("--git-common-dir")?);
        // A fresh clone in the same place has other objects, so it must not inherit the key.
        let birth = birth(&common_dir)?;
        let identity = format!("{root:?} {path:?} {birth}");
        let key = digest(identity.as_bytes())[..8].to_owned();
        Ok(Some(Self {
            path: path.to_owned(),
            git_dir,
            common_dir,
            linked: !dot_git.is_dir(),
            key,
            birth,
        }))
    }
}

impl Layout {
    pub fn discover(root: &Path) -> Result<Self> {
        let mut layout = Self {
            root: root.to_owned(),
            ..Self::default()
        };
        for folder in root.ancestors() {
            ensure!(
                !Dir::open(folder).is_ok_and(|dir| is_git_dir(&dir)),
                "{} is a git directory, which cannot be shared safely. Run corral in a checkout",
                folder.display()
            );
        }
        Dir::open(root)?.walk("", |path, dir, entries| {
            if is_git_dir(dir) {
                layout.frozen.insert(path.to_owned());
                entries.clear();
            } else if dir.has(".git") {
                layout.add_checkout(path, dir)?;
                entries.retain(|entry| entry.name != ".git");
            }
            Ok(())
        })?;
        layout.repositories.sort_by(|a, b| a.path.cmp(&b.path));

        for repository in layout.repositories.clone() {
            let git = repository.git(root);
            layout.protect(&git, &root.join(&repository.path), Some(&repository))?;
            layout.add_gitlinks(&git, &repository.path)?;
            // The host's next install will have git run these.
            let husky = repository.path.join(".husky");
            if Dir::open(root)?.sub(&husky).is_ok() {
                layout.copied.insert(husky);
            }
        }
        if !layout.has_checkout(Path::new("")) {
            layout.add_surroundings()?;
        }
        layout.drop_covered();
        if let Some(path) = layout.covered().find(|path| path.to_str().is_none()) {
            bail!(
                "cannot protect {}: its name is not UTF-8. Rename it",
                root.join(path).display()
            );
        }
        Ok(layout)
    }

    fn add_checkout(&mut self, path: &Path, dir: &Dir) -> Result<()> {
        let dot_git = path.join(".git");
        if is_diverted(dir, ".git")
            || dir
                .sub(".git")
                .is_ok_and(|git| is_diverted(&git, "objects"))
        {
            return Ok(());
        }
        ensure!(
            dir.link_target(".git").is_none(),
            "{} is a symbolic link, which no mount can protect. Replace it with a file that says \
             `gitdir: PATH`, or with the folder itself",
            self.root.join(&dot_git).display()
        );
        match Repository::open(&self.root, path) {
            Ok(Some(repository)) => self.repositories.push(repository),
            Err(error) if path.as_os_str().is_empty() => return Err(error),
            // An empty folder is another sandbox's mount target.
            _ if dir
                .sub(".git")
                .and_then(|git| git.entries())
                .is_ok_and(|all| all.is_empty()) => {}
            _ => drop(self.frozen.insert(dot_git)),
        }
        ensure!(
            self.repositories.len() <= MAX_REPOSITORIES,
            "{} holds more than {MAX_REPOSITORIES} repositories. Run corral in one of them",
            self.root.display()
        );
        Ok(())
    }

    /// For a workspace that is not the top of a checkout.
    fn add_surroundings(&mut self) -> Result<()> {
        let root = self.root.clone();
        if !self.frozen.contains(Path::new(".git")) {
            self.vacant.insert(".git".into());
        }
        for top in root
            .ancestors()
            .skip(1)
            .filter(|top| top.join(".git").exists())
        {
            if let Ok(Some(repository)) = Repository::open(top, Path::new("")) {
                self.protect(&repository.git(top), top, Some(&repository))?;
                self.add_gitlinks(&Git::new(&root, &root, None), Path::new(""))?;
                self.enclosing = Some(top.to_owned());
                return Ok(());
            }
        }
        self.protect(&Git::new(&root, Path::new("/"), None), Path::new("/"), None)
    }

    fn protect(&mut self, git: &Git, top: &Path, repository: Option<&Repository>) -> Result<()> {
        for (path, is_folder) in relied_on::within(&self.root, git, top, repository)? {
            if is_folder {
                &mut self.copied
            } else {
                &mut self.frozen
            }
            .insert(path);
        }
        Ok(())
    }

    /// `git status` enters every submodule, so one that is not checked out must stay so.
    fn add_gitlinks(&mut self, git: &Git, base: &Path) -> Result<()> {
        let index = git.run(&["ls-files", "--stage", "-z"])?;
        for at in memchr::memmem::find_iter(&index, b"160000 ") {
            let entry = git::fields(&index[at..])
                .next()
                .filter(|_| at == 0 || index[at - 1] == 0);
            let Some(name) = entry.and_then(|entry| entry.splitn(2, |byte| *byte == b'\t').nth(1))
            else {
                continue;
            };
            let path = base.join(git::path(name));
            if self.has_checkout(&path) || path.as_os_str().as_bytes() == b"./" {
                continue;
            }
            let full = self.root.join(&path);
            relied_on::refuse_links(&self.root, &full)?;
            let occupied =
                full.is_file() || full.read_dir().is_ok_and(|mut all| all.next().is_some());
            if occupied {
                &mut self.frozen
            } else {
                &mut self.vacant
            }
            .insert(path);
        }
        Ok(())
    }

    /// The innermost repository that has this path, and the path within it.
    pub(super) fn repository_of<'a>(&self, path: &'a Path) -> Option<(&Repository, &'a Path)> {
        self.repositories
            .iter()
            .rev()
            .find_map(|repository| Some((repository, path.strip_prefix(&repository.path).ok()?)))
    }

    /// False for what is gone, what the sandbox cannot have written, and its own worktrees.
    pub fn may_run_on_host(&self, root: &Dir, path: &Path) -> bool {
        let (folder, name) = split(path);
        let kind = root.sub(folder).ok().and_then(|dir| dir.kind(name));
        kind.is_some_and(|kind| !kind.is_dir() || is_dependency_folder(name))
            && !self.covered().any(|covered| path.starts_with(covered))
            && !is_in_own_worktree(root, path)
    }

    fn has_checkout(&self, path: &Path) -> bool {
        self.repositories
            .iter()
            .any(|repository| repository.path == path)
    }

    /// A path under another mount needs none of its own.
    fn drop_covered(&mut self) {
        let covered: BTreeSet<_> = self.covered().collect();
        let exposed = |path: &PathBuf| {
            !path
                .ancestors()
                .skip(1)
                .any(|above| covered.contains(above))
        };
        self.repositories
            .retain(|repository| exposed(&repository.path.join(".git")));
        let dot_gits: Vec<_> = self
            .repositories
            .iter()
            .map(|each| each.path.join(".git"))
            .collect();
        self.frozen
            .retain(|path| exposed(path) && !dot_gits.contains(path));
        self.copied
            .retain(|path| exposed(path) && !self.frozen.contains(path));
        self.vacant.retain(|path| {
            exposed(path) && !self.frozen.contains(path) && !self.copied.contains(path)
        });
    }

    /// Every path whose content on the host the sandbox cannot write.
    pub fn covered(&self) -> impl Iterator<Item = PathBuf> {
        let dot_gits = self
            .repositories
            .iter()
            .map(|repository| repository.path.join(".git"));
        dot_gits.chain(
            self.frozen
                .iter()
                .chain(&self.copied)
                .chain(&self.vacant)
                .cloned(),
        )
    }

    /// The folders above those. Renaming one would free the path, so they are mount points too.
    pub fn pinned(&self) -> BTreeSet<PathBuf> {
        let above = |path: PathBuf| {
            path.ancestors()
                .skip(1)
                .map(Path::to_owned)
                .collect::<Vec<_>>()
        };
        self.covered()
            .flat_map(above)
            .filter(|path| !path.as_os_str().is_empty())
            .collect()
    }
}

/// Tells a folder or file from a later one of the same name.
pub(super) fn birth(folder: &Path) -> std::io::Result<String> {
    let made = folder.metadata()?;
    let time = made
        .created()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Ok(format!(
        "{} {}",
        made.ino(),
        time.unwrap_or_default().as_nanos()
    ))
}
