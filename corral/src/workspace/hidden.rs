//! The files that the `hide` list keeps from the sandbox, each behind an empty, read-only mask.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Error, Result, ensure};
use glob::MatchOptions;
use serde::{Deserialize, Serialize};

use super::beneath::{Dir, split, trace};
use super::covers::Cover;
use super::installed::{in_dependencies, is_tools_folder};
use super::layout::{Layout, birth};
use super::{Workspace, store};

const MAX_HIDDEN: usize = 1000;
const MAX_SAVES: usize = 100 * MAX_HIDDEN;

/// An entry of the list, read as a line of `.gitignore` is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    glob: glob::Pattern,
    is_anchored: bool,
    is_exception: bool,
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim().to_owned();
        let path = text.trim_start_matches('!').trim_end_matches('/');
        let body = path.trim_start_matches("./").trim_start_matches('/');
        let is_plain = |part| matches!(part, Component::Normal(_));
        ensure!(
            !body.is_empty()
                && !path.starts_with("~/")
                && !body.contains(char::is_control)
                && Path::new(body).components().all(is_plain),
            "{text:?} is not a path in the workspace, such as .env or config/*.key"
        );
        Ok(Self {
            glob: glob::Pattern::new(body)
                .map_err(|error| anyhow::anyhow!("{text:?} is not a pattern: {}", error.msg))?,
            is_anchored: path.contains('/'),
            is_exception: text.starts_with('!'),
            text,
        })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn matches(&self, path: &Path) -> bool {
        let subject = if self.is_anchored {
            path.as_os_str()
        } else {
            split(path).1
        }
        .to_string_lossy();
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        // Brackets are common in real folders' names.
        self.glob.as_str() == subject || self.glob.matches_with(&subject, options)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hidden {
    patterns: Vec<Pattern>,
    /// Each masked path, and the entry that it is hidden for.
    known: BTreeMap<PathBuf, Pattern>,
    /// The same by each file's birth, since the sandbox can rename a folder above a mask.
    births: BTreeMap<String, Pattern>,
}

impl Hidden {
    /// Returns whether the list has changed.
    pub fn follow(&mut self, patterns: &[Pattern]) -> bool {
        if self.patterns == patterns {
            return false;
        }
        self.patterns = patterns.into();
        let excepted = |path: &Path| {
            patterns
                .iter()
                .rfind(|own| own.matches(path))
                .is_some_and(|own| own.is_exception)
        };
        self.known
            .retain(|path, pattern| patterns.contains(pattern) && !excepted(path));
        self.births
            .retain(|_, pattern| self.known.values().any(|own| own == pattern));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Grows with each new file, also in the place of a known one, and with each new path.
    pub fn sightings(&self) -> usize {
        self.births.len() + self.known.len()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.known.keys().map(PathBuf::as_path)
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|path| self.known.contains_key(path) || self.pattern_for(path).is_some())
    }

    fn pattern_for(&self, path: &Path) -> Option<&Pattern> {
        let last = self.patterns.iter().rfind(|pattern| pattern.matches(path));
        last.filter(|pattern| !pattern.is_exception && !path.as_os_str().is_empty())
    }

    /// The mask that this path calls for, if any. A link's is over what it leads to.
    pub fn consider(&mut self, layout: &Layout, root: &Dir, path: &Path) -> Result<Option<Cover>> {
        let stat = |path: &Path| root.sub(split(path).0).ok()?.stat(split(path).1);
        let moved = || {
            self.known
                .keys()
                .find(|old| old.file_name() == path.file_name())?;
            self.births.get(&birth(&layout.root.join(path)).ok()?)
        };
        let listed = self.pattern_for(path).filter(|_| !is_tools_own(path));
        let Some(pattern) = listed.or(self.known.get(path)).or_else(moved).cloned() else {
            return Ok(None);
        };
        let target = trace(&layout.root.join(path)).0;
        let Some((path, stat)) = target
            .strip_prefix(&layout.root)
            .ok()
            .and_then(|path| Some((path, stat(path)?)))
        else {
            return Ok(None);
        };
        let Ok(born) = birth(&target) else {
            return Ok(None);
        };
        let is_unseen = (is_tools_own(path) && !self.births.contains_key(&born))
            || layout.vacant.iter().any(|vacant| path.starts_with(vacant))
            || path
                .ancestors()
                .skip(1)
                .any(|above| self.known.contains_key(above));
        if is_unseen {
            return Ok(None);
        }
        let shown = layout.root.join(path);
        let shown = shown.display();
        ensure!(
            path.to_str().is_some(),
            "cannot hide {shown}: its name is not UTF-8. Rename it"
        );
        let cover = match rustix::fs::FileType::from_raw_mode(stat.st_mode) {
            kind if kind.is_file() => Cover::File(path.into()),
            kind if kind.is_dir() => Cover::Folder(path.into()),
            _ => return Ok(None),
        };
        ensure!(
            matches!(cover, Cover::File(_))
                || !layout.covered().any(|covered| covered.starts_with(path)),
            "cannot hide {shown}, since it holds a repository or git's hooks. Name the files in it instead"
        );
        self.births.insert(born, pattern.clone());
        self.known.insert(path.into(), pattern);
        ensure!(
            self.known.len() <= MAX_HIDDEN && self.births.len() <= MAX_SAVES,
            "the `hide` list matches more than {MAX_HIDDEN} files. Name their folders instead"
        );
        Ok(Some(cover))
    }

    /// The masks for a workspace whose sandbox is stopped. Forgets the files that are gone.
    pub(super) fn find(&mut self, layout: &Layout, root: &Dir) -> Result<Vec<Cover>> {
        let (mut masks, mut present) = (BTreeSet::new(), BTreeSet::new());
        // Only a file that has gone missing is worth a search through dependencies.
        for is_thorough in [false, true] {
            if self.patterns.is_empty() || (is_thorough && self.births.len() == present.len()) {
                break;
            }
            root.walk("", |folder, _, entries| {
                for entry in entries.iter() {
                    masks.extend(self.consider(layout, root, &folder.join(&entry.name))?);
                }
                entries.retain(|entry| is_thorough || !is_tools_folder(&entry.name));
                Ok(())
            })?;
            present.extend(
                masks
                    .iter()
                    .filter_map(|mask| birth(&layout.root.join(mask.path())).ok()),
            );
        }
        let paths: BTreeSet<_> = masks.iter().map(|mask| mask.path().to_owned()).collect();
        self.known.retain(|path, _| paths.contains(path));
        self.births.retain(|born, _| present.contains(born));
        masks.retain(|mask| {
            !mask
                .path()
                .ancestors()
                .skip(1)
                .any(|above| paths.contains(above))
        });
        Ok(masks.into_iter().collect())
    }
}

/// The list is not for what git and installers keep.
fn is_tools_own(path: &Path) -> bool {
    path.iter().any(|name| name == ".git") || in_dependencies(path)
}

impl Workspace {
    /// What the sandbox, as last started, must not see.
    pub fn hidden(&self) -> Result<Hidden> {
        Ok(store::load(&self.state.join("hidden.json"))?.unwrap_or_default())
    }

    pub fn has_match(&self, pattern: &Pattern) -> Result<bool> {
        let mut found = pattern.is_exception;
        Dir::open(&self.root)?.walk("", |folder, _, entries| {
            found |= entries
                .iter()
                .any(|entry| pattern.matches(&folder.join(&entry.name)));
            entries.retain(|entry| !found && !is_tools_folder(&entry.name));
            Ok(())
        })?;
        Ok(found)
    }

    pub fn save_hidden(&self, hidden: &Hidden) -> Result<()> {
        if self.hidden()? == *hidden {
            return Ok(());
        }
        store::save(&self.state.join("hidden.json"), hidden)
    }

    /// A script for each repository inside, after which git there neither commits a mask nor
    /// reports one as a change. It also tells the user of content that git has already.
    pub fn mask_script(&self, layout: &Layout, masks: &[&Path]) -> Result<String> {
        let mut script = String::new();
        for mask in masks {
            let Some((repository, path)) = layout.repository_of(mask) else {
                continue;
            };
            let (git, path) = (repository.git(&self.root), path.to_string_lossy());
            let [folder, git_dir, name, line] = [
                &*repository.folder_inside().to_string_lossy(),
                &repository.git_dir_inside().to_string_lossy(),
                &path,
                &format!("/{}", glob::Pattern::escape(&path)),
            ]
            .map(super::notices::word);
            script += &format!(
                "(cd {folder} || exit; excluded={git_dir}/info/exclude\n\
                 grep -qsxF -e {line} $excluded || printf '\\n%s\\n' {line} >>$excluded\n\
                 git --literal-pathspecs ls-files -z -- {name} | git update-index -z --skip-worktree --stdin)\n"
            );
            let tracked = git.run(&["--literal-pathspecs", "ls-files", "--", &path])?;
            let is_stored = || {
                let content = Dir::open(&self.root)
                    .ok()?
                    .read(mask, 1 << 20)
                    .ok()
                    .filter(|bytes| !bytes.is_empty())?;
                let object =
                    super::git::text(&git.feed(&["hash-object", "--stdin"], content).ok()?);
                git.run(&["cat-file", "-e", &object]).ok()
            };
            if !tracked.is_empty() || is_stored().is_some() {
                self.notify(&format!(
                    "{} is hidden, but git has stored it, and the sandbox can read all that git has. Replace the secrets that were in it.",
                    mask.display()
                ))?;
            }
        }
        Ok(script)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_read_as_in_gitignore() {
        let mut hidden = Hidden::default();
        let list = [
            ".env*",
            "!.env.example",
            "./top.key",
            "certs/",
            "app/[id]/token",
            "deploy/**/*.pem",
        ];
        hidden.follow(&list.map(|text| text.to_owned().try_into().unwrap()));
        for path in [
            "a/b/.env.local",
            "top.key",
            "a/certs/x",
            "app/[id]/token",
            "deploy/a/b/c.pem",
        ] {
            assert!(hidden.holds(path.as_ref()), "{path}");
        }
        for path in ["", ".env.example", "a/top.key", "c.pem"] {
            assert!(!hidden.holds(path.as_ref()), "{path}");
        }
        for text in ["", ".", "../x", "~/.aws", "a**b"] {
            assert!(Pattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
