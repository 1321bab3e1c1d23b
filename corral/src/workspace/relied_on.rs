//! The files in a workspace that the host's git reads as config, or runs.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::beneath::trace;
use super::git::{Git, Setting};
use super::layout::{Layout, Repository};

/// The last part of each key whose value is a command.
const COMMAND_KEYS: [&str; 22] = [
    "fsmonitor",
    "sshcommand",
    "editor",
    "pager",
    "askpass",
    "gitproxy",
    "alternaterefscommand",
    "clean",
    "smudge",
    "process",
    "textconv",
    "command",
    "external",
    "driver",
    "cmd",
    "path",
    "program",
    "helper",
    "difffilter",
    "uploadpack",
    "receivepack",
    "defaultkeycommand",
];

/// Each such path, relative to `root`, and whether it is a folder. It need not exist yet.
pub fn within(
    root: &Path,
    git: &Git,
    top: &Path,
    repository: Option<&Repository>,
) -> Result<BTreeMap<PathBuf, bool>> {
    let mut files = BTreeSet::new();
    let mut folders = BTreeSet::new();
    if let Some(Repository {
        git_dir,
        common_dir,
        ..
    }) = repository
    {
        folders.insert(common_dir.join("hooks"));
        files.extend([
            common_dir.join("info/attributes"),
            git_dir.join("config.worktree"),
        ]);
    }
    let mut settings = git.settings(None)?;
    let mut included = BTreeSet::new();
    while let Some(Setting {
        file, key, value, ..
    }) = settings.pop()
    {
        let (section, last) = (
            key.split('.').next(),
            key.rsplit('.').next().unwrap_or_default(),
        );
        if matches!(section, Some("include" | "includeif")) {
            // Whatever its condition: the sandbox can switch branches.
            let path = expand(
                file.as_deref().and_then(Path::parent).unwrap_or(top),
                &value,
            );
            if included.insert(trace(&path).0) && path.is_file() {
                settings.extend(git.settings(Some(&path))?);
            }
            files.insert(path);
        } else if key == "core.hookspath" || key == "init.templatedir" {
            let path = expand(top, &value);
            // husky's stubs in `_` run the scripts beside that folder.
            folders.extend(
                path.parent()
                    .filter(|up| path.ends_with("_") && *up != top)
                    .map(Into::into),
            );
            folders.extend(Some(path).filter(|_| !value.is_empty()));
        } else if section == Some("pager")
            || (section == Some("alias") && value.starts_with('!'))
            || (section != Some("submodule") && COMMAND_KEYS.contains(&last))
        {
            files.extend(scripts(top, &value));
        }
        files.extend(file);
    }
    for hook in folders
        .iter()
        .filter_map(|folder| folder.read_dir().ok())
        .flatten()
        .flatten()
    {
        files.extend(Some(hook.path()).filter(|path| path.is_symlink() && !path.is_dir()));
    }

    let mut found = BTreeMap::new();
    let all = files
        .iter()
        .map(|path| (path, false))
        .chain(folders.iter().map(|path| (path, true)));
    for (path, is_folder) in all {
        let (target, links) = trace(path);
        let Ok(relative) = target.strip_prefix(root) else {
            check_links(root, path, &links, &folders)?;
            continue;
        };
        ensure!(
            !relative.as_os_str().is_empty(),
            "git on the host runs hooks from {} itself, so nothing in it could be shared. Point \
             core.hooksPath at a folder of its own",
            root.display()
        );
        check_links(root, path, &links, &folders)?;
        found.insert(relative.to_owned(), is_folder && !target.is_file());
    }
    Ok(found)
}

pub fn refuse_links(root: &Path, path: &Path) -> Result<()> {
    check_links(root, path, &trace(path).1, &BTreeSet::new())
}

/// A link cannot be a mount point, so it is safe only inside a folder that is covered.
fn check_links(
    root: &Path,
    path: &Path,
    links: &[PathBuf],
    covered: &BTreeSet<PathBuf>,
) -> Result<()> {
    for link in links {
        let Ok(relative) = link.strip_prefix(root) else {
            continue;
        };
        let in_git_dir = relative.iter().any(|name| name == ".git");
        if !in_git_dir
            && !covered
                .iter()
                .any(|folder| link.starts_with(trace(folder).0))
        {
            bail!(
                "git on the host relies on {}, which it reaches through the symbolic link {}. The \
                 sandbox could redirect that link: name the real path in git's config instead",
                path.display(),
                link.display()
            );
        }
    }
    Ok(())
}

fn expand(base: &Path, value: &str) -> PathBuf {
    match (value.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => base.join(value),
    }
}

/// The files that a command line names, and its program if that is a path.
fn scripts(top: &Path, command: &str) -> Vec<PathBuf> {
    let words = shlex::split(command.trim_start_matches('!')).unwrap_or_default();
    let is_program =
        |at: usize, word: &str| at == 0 && word.contains('/') && !word.contains(['$', '=', '`']);
    let paths = words
        .iter()
        .enumerate()
        .map(|(at, word)| (is_program(at, word), expand(top, word)));
    paths
        .filter(|(program, path)| path.is_file() || (*program && !path.exists()))
        .map(|(_, path)| path)
        .collect()
}

impl Layout {
    /// Why the running sandbox's mounts no longer cover all that the repository's config names.
    pub fn unprotected(&self, repository: &Repository) -> Result<Option<String>> {
        let git = repository.git(&self.root);
        let paths = match within(
            &self.root,
            &git,
            &self.root.join(&repository.path),
            Some(repository),
        ) {
            Ok(paths) => paths,
            // A config that git cannot read runs nothing.
            Err(refusal) => return git.settings(None).map(|_| Some(format!("{refusal:#}"))),
        };
        let exposed = paths
            .into_keys()
            .find(|path| !self.covered().any(|covered| path.starts_with(covered)));
        Ok(exposed.map(|path| {
            format!(
                "git on the host now relies on {}, which the sandbox could write; check it",
                path.display()
            )
        }))
    }
}
