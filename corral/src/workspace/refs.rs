//! The branches, tags and HEAD of either side.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::beneath::Dir;
use super::git::Git;
use super::layout::Repository;

pub const BRANCHES: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";
pub const REMOTES: &str = "refs/remotes/";
const MAX_REFS: usize = 200_000;
const MAX_PACKED_BYTES: u64 = 64 << 20;
const REBASED_BRANCH: [&str; 2] = ["rebase-merge/head-name", "rebase-apply/head-name"];

/// Object names by full ref name.
pub type Refs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Head {
    Branch(String),
    Detached(String),
}

pub struct Side {
    pub refs: Refs,
    pub head: Head,
    /// What a rebase in progress will move when it ends.
    pub rebasing: Option<String>,
}

impl Side {
    pub fn commit(&self) -> Option<&String> {
        match &self.head {
            Head::Branch(name) => self.refs.get(name),
            Head::Detached(commit) => Some(commit),
        }
    }

    pub fn of_host(git: &Git, git_dir: &Path) -> Result<Self> {
        let format = "--format=%(objectname) %(refname) %(symref)";
        let listing = git.run(&["for-each-ref", format, BRANCHES, TAGS, REMOTES])?;
        let lines = listing
            .split(|byte| *byte == b'\n')
            .filter_map(|line| str::from_utf8(line).ok());
        let direct = lines.filter_map(|line| line.strip_suffix(' ')?.split_once(' '));
        let refs = direct.filter(|(_, name)| is_ref_name(name));
        let head = match git.text(&["symbolic-ref", "--quiet", "HEAD"]) {
            Ok(name) => Head::Branch(name),
            Err(_) => Head::Detached(git.text(&["rev-parse", "--verify", "HEAD"])?),
        };
        Ok(Self {
            refs: refs
                .map(|(object, name)| (name.to_owned(), object.to_owned()))
                .collect(),
            head,
            rebasing: rebasing(&Dir::open(git_dir)?),
        })
    }

    pub fn of_sandbox(private: &Dir) -> Result<Self> {
        let refs = read(private, &[BRANCHES, TAGS])?;
        let head = line(private, "HEAD").and_then(|head| match head.strip_prefix("ref: ") {
            Some(name) => (name.starts_with(BRANCHES) && is_ref_name(name))
                .then(|| Head::Branch(name.to_owned())),
            None => is_object_name(&head).then_some(Head::Detached(head)),
        });
        let head = head
            .context("the sandbox's git directory has no usable HEAD; `corral rm` starts afresh")?;
        Ok(Self {
            refs,
            head,
            rebasing: rebasing(private),
        })
    }
}

/// Reads the private directory's files as untrusted text. Loose refs come first, as in git, so that
/// one being packed meanwhile is not missed.
pub fn read(private: &Dir, prefixes: &[&str]) -> Result<Refs> {
    let mut refs = Refs::new();
    let mut seen = 0;
    for start in prefixes {
        private.walk(start, |path, dir, entries| {
            seen += entries.len();
            ensure!(
                seen <= MAX_REFS,
                "the sandbox has more than {MAX_REFS} refs"
            );
            for entry in entries.iter().filter(|entry| entry.kind.is_file()) {
                if let (Some(name), Some(object)) =
                    (path.join(&entry.name).to_str(), line(dir, &entry.name))
                {
                    refs.insert(name.to_owned(), object);
                }
            }
            Ok(())
        })?;
    }
    let packed = match private.read("packed-refs", MAX_PACKED_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        packed => packed.context("cannot read the sandbox's packed-refs")?,
    };
    for (object, name) in String::from_utf8_lossy(&packed)
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            refs.entry(name.to_owned())
                .or_insert_with(|| object.to_owned());
        }
    }
    ensure!(
        refs.len() <= MAX_REFS,
        "the sandbox has more than {MAX_REFS} refs"
    );
    refs.retain(|name, object| is_ref_name(name) && is_object_name(object));

    Ok(refs)
}

/// The branches that other worktrees have checked out, and those that any is rebasing.
pub fn in_use(git: &Git, repository: &Repository, host: &Side) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::from_iter(host.rebasing.clone());
    let Ok(others) = repository.common_dir.join("worktrees").read_dir() else {
        return Ok(names);
    };
    let listing = git.text(&["worktree", "list", "--porcelain"])?;
    let checked_out = listing
        .lines()
        .filter_map(|line| line.strip_prefix("branch "));
    names.extend(
        checked_out
            .filter(|name| host.head != Head::Branch((*name).into()))
            .map(Into::into),
    );
    let git_dirs = others
        .flatten()
        .map(|entry| entry.path())
        .chain([repository.common_dir.clone()]);
    names.extend(git_dirs.filter_map(|git_dir| rebasing(&Dir::open(&git_dir).ok()?)));
    Ok(names)
}

fn line(dir: &Dir, path: impl AsRef<Path>) -> Option<String> {
    Some(
        String::from_utf8(dir.read(path, 4096).ok()?)
            .ok()?
            .trim_end()
            .to_owned(),
    )
}

fn rebasing(git_dir: &Dir) -> Option<String> {
    REBASED_BRANCH.iter().find_map(|path| line(git_dir, path))
}

pub fn is_object_name(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        && text.bytes().any(|byte| byte != b'0')
}

/// git's own rules for a ref's name.
fn is_ref_name(name: &str) -> bool {
    name.len() <= 1024
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\\u{fffd}".contains(c))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
        && name
            .split('/')
            .all(|part| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock"))
}

pub fn short(name: &str) -> &str {
    [BRANCHES, TAGS, REMOTES]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

/// Whether a new ref would change what an option, an object name or one of the user's refs means.
pub fn is_misleading(name: &str, host: &Refs) -> bool {
    let short = short(name);
    let first = short.split('/').next().unwrap_or_default();
    short.starts_with('-')
        || short == "@"
        || short
            .rsplit('/')
            .next()
            .is_some_and(|last| last == "HEAD" || last.ends_with("_HEAD"))
        || is_object_name(short)
        || (first != short && ["refs", "heads", "tags", "remotes"].contains(&first))
        || [BRANCHES, TAGS, REMOTES]
            .iter()
            .any(|prefix| host.contains_key(&format!("{prefix}{short}")))
}
