//! Saves uncommitted work as a commit under `refs/corral/snapshots/`, leaving HEAD, the index and
//! the work tree as they are.

use anyhow::Result;

use super::beneath::{Dir, split};
use super::git::{self, Git};
use super::{Repository, Workspace, likely_secrets, private};

pub(super) const SNAPSHOTS: &str = "refs/corral/snapshots/";
const MAX_FILE_BYTES: i64 = 100 << 20;

impl Workspace {
    /// Returns the snapshot's ref, or `None` where everything is committed.
    pub fn snapshot(&self, repository: &Repository) -> Result<Option<String>> {
        let git = repository.git(&self.root);
        let scratch = tempfile::tempdir_in(&self.state)?;
        let index = scratch.path().join("index");
        private::copy_index(&git, repository, &index)?;
        let on_copy = |args: &[&str], input: &[u8]| {
            git::feed(git.command(args).env("GIT_INDEX_FILE", &index), input)
        };
        // An index with conflicts has no tree.
        let staged = on_copy(&["write-tree"], b"")
            .ok()
            .map(|tree| git::text(&tree));
        let (modified, untracked) = std::thread::scope(|scope| {
            let untracked =
                scope.spawn(|| on_copy(&["ls-files", "-z", "--others", "--exclude-standard"], b""));
            (
                on_copy(
                    &["diff-files", "-z", "--name-only", "--ignore-submodules=all"],
                    b"",
                ),
                untracked.join(),
            )
        });
        let untracked = untracked.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let paths = self.savable(repository, &[modified?, untracked].concat())?;
        let tree = match &staged {
            Some(tree) if paths.is_empty() => tree.clone(),
            _ => {
                on_copy(
                    &[
                        "update-index",
                        "--add",
                        "--remove",
                        "--replace",
                        "-z",
                        "--stdin",
                    ],
                    &paths,
                )?;
                git::text(&on_copy(&["write-tree"], b"")?)
            }
        };

        let head = git.text(&["rev-parse", "--quiet", "--verify", "HEAD"]).ok();
        let committed = git
            .text(&["rev-parse", "--quiet", "--verify", "HEAD^{tree}"])
            .or_else(|_| git.empty_tree())?;
        let staged = staged.filter(|staged| *staged != committed && *staged != tree);
        if tree == committed && staged.is_none() {
            return Ok(None);
        }
        let subject = format!(
            "Uncommitted work, with the index at {:.12}",
            staged.as_ref().unwrap_or(&tree)
        );
        let earlier = git.text(&[
            "for-each-ref",
            "--format=%(tree) %(subject) %(refname)",
            SNAPSHOTS,
        ])?;
        if let Some(name) = earlier
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{tree} {subject} ")))
        {
            return Ok(Some(name.into()));
        }
        let mut parents = Vec::from_iter(head);
        if let Some(staged) = staged {
            parents.push(commit(&git, &staged, &parents, "Staged work")?);
        }
        let snapshot = commit(&git, &tree, &parents, &subject)?;
        let name = format!(
            "{SNAPSHOTS}{}-{snapshot:.7}",
            jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")
        );
        git.run(&["update-ref", &name, &snapshot])?;
        Ok(Some(name))
    }

    /// Leaves out nested repositories, what git cannot store, files that would bloat it, and
    /// secrets: the sandbox can read every object, also once the file is hidden.
    fn savable(&self, repository: &Repository, listing: &[u8]) -> Result<Vec<u8>> {
        let top = Dir::open(&self.root)?.sub(&repository.path)?;
        let (hidden, mut paths) = (self.hidden()?, Vec::new());
        for name in git::fields(listing).filter(|name| !name.ends_with(b"/")) {
            let path = git::path(name);
            if hidden.holds(&repository.path.join(path)) {
                continue;
            }
            let (folder, file) = split(path);
            let problem = match top
                .sub(folder)
                .ok()
                .and_then(|dir| Some((dir.stat(file)?, dir.kind(file)?)))
            {
                Some((stat, _)) if stat.st_size > MAX_FILE_BYTES => Some("it is over 100 MiB"),
                Some((_, kind)) if kind.is_symlink() || kind.is_dir() => None,
                Some(_) if likely_secrets::is_likely(&top, path) => Some("it may hold a secret"),
                Some(_) => top.file(path).err().map(|_| "it cannot be read"),
                None => None,
            };
            match problem {
                Some(why) => self.notify(&format!(
                    "{} is not in the snapshot: {why}.",
                    repository.path.join(path).display()
                ))?,
                None => paths.extend([name, b"\0"].concat()),
            }
        }
        Ok(paths)
    }
}

fn commit(git: &Git, tree: &str, parents: &[String], message: &str) -> Result<String> {
    let mut command = git.command(&["commit-tree", "--no-gpg-sign", "-m", message, tree]);
    command.args(parents.iter().flat_map(|parent| ["-p", parent]));
    command
        .env("GIT_AUTHOR_NAME", "corral")
        .env("GIT_AUTHOR_EMAIL", "corral@localhost");
    git::output(&mut command).map(|name| git::text(&name))
}
