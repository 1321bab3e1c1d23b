//! Both sides played by plain git on one work tree.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{Inside, Ran};
use crate::workspace::review::Status;
use crate::workspace::{Repository, Workspace};

struct Pair {
    workspace: Workspace,
    repository: Repository,
    _top: tempfile::TempDir,
}

fn sh(folder: &std::path::Path, git_dir: Option<PathBuf>, script: &str) -> Ran {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("exec 2>&1\n{script}")])
        .current_dir(folder);
    command
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .envs(git_dir.map(|dir| ("GIT_DIR", dir)));
    for variable in [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
    ] {
        command.env(variable, "tester");
    }
    let output = command.output().unwrap();
    Ran {
        succeeded: output.status.success(),
        output: String::from_utf8_lossy(&output.stdout).trim_end().into(),
    }
}

const HELPERS: &str = "set -e; add() { echo $1 >$1; git add $1; git commit -qm $1; }\n";

impl Inside for Pair {
    fn run(&self, repository: &Repository, script: &str) -> Result<Ran> {
        Ok(sh(
            &self.workspace.root,
            Some(self.workspace.private_dir(repository)),
            script,
        ))
    }
}

impl Pair {
    fn new(setup: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().canonicalize().unwrap().join("a: b, é");
        fs::create_dir(&root).unwrap();
        let ran = sh(&root, None, &format!("{HELPERS}git init -qb main; {setup}"));
        assert!(ran.succeeded, "{}", ran.output);
        let workspace = Workspace::new(root.clone(), top.path().join("state"));
        let repository = workspace.open().unwrap().repositories.remove(0);
        workspace.start_review().unwrap();
        let alternates = workspace
            .private_dir(&repository)
            .join("objects/info/alternates");
        fs::write(alternates, root.join(".git/objects").to_str().unwrap()).unwrap();
        Self {
            workspace,
            repository,
            _top: top,
        }
    }

    #[track_caller]
    fn host(&self, script: &str) -> String {
        let ran = sh(&self.workspace.root, None, &format!("{HELPERS}{script}"));
        assert!(ran.succeeded, "{}", ran.output);
        ran.output
    }

    #[track_caller]
    fn sandbox(&self, script: &str) -> String {
        let ran = self
            .run(&self.repository, &format!("{HELPERS}{script}"))
            .unwrap();
        assert!(ran.succeeded, "{}", ran.output);
        ran.output
    }

    /// Returns what the user is told, and checks that a second round has nothing to add.
    #[track_caller]
    fn sync(&self) -> String {
        self.workspace.sync(&self.repository, self).unwrap();
        let told = self.workspace.take_notices().unwrap().join("\n");
        self.workspace.sync(&self.repository, self).unwrap();
        assert_eq!(self.workspace.take_notices().unwrap(), [""; 0]);
        told
    }

    #[track_caller]
    fn both(&self, script: &str, expected: &str) {
        assert_eq!([self.host(script), self.sandbox(script)], [expected; 2]);
    }

    #[track_caller]
    fn subject_of_kept(&self, told: &str) -> String {
        let kept = told
            .split_whitespace()
            .find(|word| word.starts_with(super::KEPT))
            .expect(told);
        self.host(&format!("git log -1 --format=%s {kept}"))
    }
}

const STATE: &str = "git status --short --branch; git log --format=%s";

#[test]
fn commits_branches_tags_and_head_cross_both_ways_from_an_empty_repository() {
    let pair = Pair::new("");
    pair.sandbox(
        "add a; git checkout -qb topic/x; add b; git tag -am v1 v1; git config core.pager evil",
    );
    pair.host("echo s >staged; git add staged");
    assert_eq!(pair.sync(), "");
    assert_eq!(pair.host(STATE), "## topic/x\nA  staged\nb\na");
    assert_eq!(pair.host("git describe; git config core.pager || :"), "v1");
    pair.host("git commit -qm s; git checkout -q main; git rm -q a; add c; git remote add origin https://u:pw@example.com/r");
    assert_eq!(pair.sync(), "");
    pair.both(STATE, "## main\nc\na");
    assert_eq!(
        pair.sandbox("git remote get-url origin"),
        "https://example.com/r"
    );
    pair.sandbox("git checkout -q --detach; add d");
    pair.sync();
    pair.both(STATE, "## HEAD (no branch)\nd\nc\na");
}

#[test]
fn rewrites_deletions_and_conflicts_leave_every_commit_reachable() {
    let pair = Pair::new("add a; git branch mine; git tag v1; add b");
    pair.sandbox("git commit -q --amend -m amended");
    assert_eq!(pair.subject_of_kept(&pair.sync()), "b");
    pair.both(STATE, "## main\namended\na");

    pair.sandbox("add c");
    pair.host("add d");
    assert_eq!(pair.subject_of_kept(&pair.sync()), "c");
    pair.both(STATE, "## main\n?? c\nd\namended\na");

    pair.sandbox("git branch -qD mine; git tag -f v1; git checkout -qb own; add e; git checkout -q main; git branch v1");
    let told = pair.sync();
    assert!(
        ["deleted mine", "moved the tag v1", "could confuse"]
            .iter()
            .all(|text| told.contains(text)),
        "{told}"
    );
    assert_eq!(pair.host("git log --no-walk --format=%s mine v1"), "a");
    pair.sandbox("git branch -qD own; git branch own/next");
    assert_eq!(pair.subject_of_kept(&pair.sync()), "e");
    assert_eq!(
        pair.host("git branch --format='%(refname:short)'"),
        "main\nmine\nown/next"
    );
}

#[test]
fn a_gitlink_waits_for_the_user_and_a_bad_object_never_arrives() {
    let pair = Pair::new("add a");
    pair.sandbox(
        r#"printf '[submodule "s"]\npath = sub\nurl = https://example.com/s\nignore = all\n' >.gitmodules
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub .gitmodules; git commit -qm link
        tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD~^{tree}) | git mktree)
        git branch bad $(git commit-tree -m bad $tree); git branch good $(git commit-tree -m good -p HEAD~ HEAD~^{tree})"#,
    );
    let told = pair.sync();
    assert!(
        told.contains("submodule sub") && told.contains("bad failed git's checks"),
        "{told}"
    );
    assert_eq!(
        pair.host("git ls-files; git branch --format='%(subject)'"),
        "a\ngood\na"
    );
    pair.host(&format!(
        "! git cat-file -e {}",
        pair.sandbox("git rev-parse bad")
    ));
    let (_, commit, _) = pair
        .workspace
        .waiting_gitlinks(&pair.repository)
        .unwrap()
        .remove(0);
    pair.workspace
        .accept_gitlinks(&pair.repository, commit)
        .unwrap();
    pair.sync();
    assert_eq!(pair.host("git ls-files"), ".gitmodules\na\nsub");
    assert!(pair.workspace.save_all(&pair.repository, &pair).is_err());
}

#[test]
fn a_branch_in_another_worktree_stays_where_it_is() {
    let pair = Pair::new("add a; git worktree add -q ../other");
    pair.sandbox("git checkout -q other; add b");
    assert_eq!(pair.subject_of_kept(&pair.sync()), "b");
    assert_eq!(pair.host(STATE), "## HEAD (no branch)\nb\na");
    assert_eq!(pair.host(&format!("cd ../other; {STATE}")), "## other\na");
}

#[test]
fn a_gc_on_either_side_loses_nothing_and_stashes_outlive_the_sandbox() {
    let tags = "for n in $(seq 310); do echo create refs/tags/t$n $(git commit-tree -m $n HEAD^{tree}); done | git update-ref --stdin";
    let pair = Pair::new(&format!("add a; {tags}; git checkout -qb doomed; add b"));
    pair.sandbox("echo work >b; git stash -q; git update-ref refs/own t7");
    pair.host("git checkout -q main; git branch -qD doomed; git tag -d t7");
    pair.sync();
    let gc = "git reflog expire --expire=now HEAD; git gc -q --prune=now; git fsck --no-dangling";
    pair.both(gc, "");
    assert!(pair.workspace.has_unsaved(&pair.repository));
    pair.workspace.save_all(&pair.repository, &pair).unwrap();
    pair.workspace.unpin(&pair.repository).unwrap();
    assert_eq!(
        pair.host(&format!(
            "{gc}; git show $(git for-each-ref --format='%(refname):b' 'refs/corral/*/*/stash-0'); git log -1 --format=%s $(git for-each-ref --format='%(refname)' 'refs/corral/*/*/own')"
        )),
        "work\n7"
    );
}

#[test]
fn a_snapshot_holds_staged_unstaged_and_untracked_work_and_review_names_what_runs() {
    let pair = Pair::new("add a; add Makefile");
    assert_eq!(pair.workspace.snapshot(&pair.repository).unwrap(), None);
    pair.host("echo staged >a; git add a; echo unstaged >a; echo 'evil\x1b\u{e0041}' >Makefile; echo new >run; chmod +x run; ln -s /etc out");
    let status = pair.host("git status --short");
    let name = pair.workspace.snapshot(&pair.repository).unwrap().unwrap();
    assert_eq!(
        pair.host(&format!("git show {name}^2:a {name}:a {name}:run")),
        "staged\nunstaged\nnew"
    );
    assert_eq!(pair.host("git status --short"), status);
    assert_eq!(
        pair.workspace.snapshot(&pair.repository).unwrap(),
        Some(name)
    );

    let review = pair.workspace.review().unwrap().unwrap();
    let listed: Vec<_> = review
        .changes
        .iter()
        .map(|change| (&*change.path, change.status))
        .collect();
    assert_eq!(
        listed,
        [
            ("Makefile", Status::Changed),
            ("out", Status::New),
            ("run", Status::New)
        ]
    );
    assert_eq!(
        review.changes[0].diff().unwrap()[1..],
        ["-Makefile", r"+evil\u{1b}\u{e0041}"]
    );
    pair.workspace.accept(&review).unwrap();
    assert!(pair.workspace.review().unwrap().unwrap().changes.is_empty());
}
