//! Makes the sandbox's own git directory, before the sandbox can touch it.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::git::{self, Git};
use super::layout::Repository;
use super::refs::{Head, Side};
use super::sync::Ledger;
use super::{Workspace, git_config, store};

pub fn create(workspace: &Workspace, repository: &Repository) -> Result<()> {
    let (private, ledger_path) = (
        workspace.private_dir(repository),
        workspace.ledger_path(&repository.key),
    );
    if private.exists() {
        return Ok(());
    }
    let git = repository.git(&workspace.root);
    let host = Side::of_host(&git, &repository.git_dir)?;
    let draft = tempfile::tempdir_in(&workspace.state)?;
    let dir = draft.path();
    for folder in [
        "objects/info",
        "objects/pack",
        "refs/heads",
        "refs/tags",
        "info",
        "hooks",
    ] {
        fs::create_dir_all(dir.join(folder))?;
    }
    let borrowed = repository.borrowed_inside().join("objects");
    fs::write(
        dir.join("objects/info/alternates"),
        format!("{}\n", borrowed.display()),
    )?;
    let head = match &host.head {
        Head::Branch(name) => format!("ref: {name}\n"),
        Head::Detached(commit) => format!("{commit}\n"),
    };
    fs::write(dir.join("HEAD"), head)?;
    let packed: String = host
        .refs
        .iter()
        .map(|(name, object)| format!("{object} {name}\n"))
        .collect();
    fs::write(dir.join("packed-refs"), packed)?;
    let format = "--format=%(if)%(symref)%(then)%(refname) %(symref)%(end)";
    let defaults = git.text(&["for-each-ref", format, "refs/remotes/*/HEAD"])?;
    for (name, target) in defaults.lines().filter_map(|line| line.split_once(' ')) {
        store::write(&dir.join(name), format!("ref: {target}\n").as_bytes())?;
    }

    let config = git_config::of_repository(&git)?;
    let mut text = String::from("[core]\n\trepositoryformatversion = 1\n\tbare = false\n");
    let object_format = git.text(&["rev-parse", "--show-object-format"])?;
    if object_format != "sha1" {
        writeln!(text, "[extensions]\n\tobjectformat = {object_format}")?;
    }
    fs::write(dir.join("config"), text + &git_config::render(&config))?;

    let (common, own) = (&repository.common_dir, &repository.git_dir);
    let copies = [
        (common, "shallow"),
        (common, "info/exclude"),
        (common, "info/attributes"),
        (own, "info/sparse-checkout"),
    ];
    for (from, name) in copies
        .into_iter()
        .filter(|(from, name)| from.join(name).is_file())
    {
        fs::copy(from.join(name), dir.join(name))?;
    }
    let index = dir.join("index");
    copy_index(&git, repository, &index)?;
    // Staged content is borrowed too. An index with conflicts has no tree, and goes unpinned.
    if let Ok(tree) = git::output(git.command(&["write-tree"]).env("GIT_INDEX_FILE", &index)) {
        git.run(&[
            "update-ref",
            &format!("{}index", repository.own_refs()),
            &git::text(&tree),
        ])?;
    }

    let shallow = fs::read_to_string(dir.join("shallow")).unwrap_or_default();
    let mut ledger = Ledger::starting_from(&host, config, shallow);
    ledger.pin(&git, repository, &host)?;
    store::save(&ledger_path, &ledger)?;
    fs::create_dir_all(workspace.private_dirs())?;
    Ok(fs::rename(draft.keep(), private)?)
}

/// A copy keeps the recorded file times, so the first `git status` inside reads no file.
pub fn copy_index(git: &Git, repository: &Repository, index: &Path) -> Result<()> {
    let source = repository.git_dir.join("index");
    if !source.exists() {
        return Ok(());
    }
    let written = source.metadata()?.modified()?;
    fs::copy(&source, index)?;
    // git distrusts entries as new as the index itself, and must go on doing so.
    fs::File::open(index)?.set_modified(written)?;
    let mut files = repository.git_dir.read_dir()?.flatten();
    if files.any(|file| {
        file.file_name()
            .to_string_lossy()
            .starts_with("sharedindex.")
    }) {
        git::output(
            git.command(&["update-index", "--no-split-index"])
                .env("GIT_INDEX_FILE", index),
        )?;
    }
    Ok(())
}
