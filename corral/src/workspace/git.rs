//! The host's git, run so that it starts no hook, monitor or transfer.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Resource;

use crate::sys::{os, programs::search_path};

pub const MISSING: &str = "cannot run git; install it (sudo apt install git)";
const MAX_MEMORY_BYTES: u64 = 4 << 30;
const MAX_CPU_SECONDS: u64 = 600;
const IGNORE_TIME: Duration = Duration::from_secs(5);
const INERT: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.allow=never",
    "core.fsync=committed,reference",
];

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    git_dir: Option<PathBuf>,
    search_path: OsString,
}

/// One line of git's configuration.
pub struct Setting {
    pub scope: String,
    pub file: Option<PathBuf>,
    pub key: String,
    pub value: String,
}

impl Git {
    /// Git in `folder`, which finds the repository itself unless `git_dir` names it.
    pub fn new(workspace: &Path, folder: &Path, git_dir: Option<&Path>) -> Self {
        Self {
            folder: folder.to_owned(),
            git_dir: git_dir.map(Into::into),
            search_path: search_path(workspace),
        }
    }

    fn bare_command(&self) -> Command {
        let mut command = Command::new("git");
        for (name, _) in env::vars_os() {
            if name.as_bytes().starts_with(b"GIT_") && !name.as_bytes().starts_with(b"GIT_CONFIG_")
            {
                command.env_remove(name);
            }
        }
        command.env("PATH", &self.search_path).env("LC_ALL", "C");
        command
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_NO_LAZY_FETCH", "1");
        command
            .env("GIT_COMMITTER_NAME", "corral")
            .env("GIT_COMMITTER_EMAIL", "corral@localhost");
        if let Some(git_dir) = &self.git_dir {
            command
                .env("GIT_DIR", git_dir)
                .env("GIT_WORK_TREE", &self.folder);
        }
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.bare_command();
        command
            .args(INERT.iter().flat_map(|setting| ["-c", setting]))
            .args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        output(&mut self.command(args))
    }

    pub fn text(&self, args: &[&str]) -> Result<String> {
        self.run(args).map(|bytes| text(&bytes))
    }

    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        feed(&mut self.command(args), input)
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", older, newer])
            .is_ok()
    }

    pub fn empty_tree(&self) -> Result<String> {
        self.text(&["hash-object", "-t", "tree", "--stdin"])
    }

    /// Those of the NUL-ended `paths` that git ignores. A FIFO named `.gitignore` would hold it for ever.
    pub fn ignored(&self, paths: &[u8]) -> Result<Vec<u8>> {
        let mut answer = os::nameless_file()?;
        let mut command = self.command(&["check-ignore", "--no-index", "-z", "--stdin"]);
        let mut git = command
            .stdin(file_of(paths)?)
            .stdout(answer.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;
        let begun = Instant::now();
        while git.try_wait()?.is_none() {
            if begun.elapsed() > IGNORE_TIME {
                git.kill()?;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        let mut listed = Vec::new();
        answer.rewind()?;
        answer.read_to_end(&mut listed)?;
        Ok(listed)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The configuration in force, or that of one file.
    pub fn settings(&self, file: Option<&Path>) -> Result<Vec<Setting>> {
        let mut command = self.bare_command();
        command.args(["config", "--list", "-z", "--show-scope", "--show-origin"]);
        if let Some(file) = file {
            command.arg("--file").arg(file);
        }
        let listing = output(&mut command)?;
        let fields: Vec<_> = listing.split(|byte| *byte == 0).collect();
        let settings = fields.chunks_exact(3).map(|line| {
            let pair = String::from_utf8_lossy(line[2]);
            let (key, value) = pair.split_once('\n').unwrap_or((&pair, "true"));
            Setting {
                scope: text(line[0]),
                file: line[1]
                    .strip_prefix(b"file:")
                    .map(|file| self.folder.join(path(file))),
                key: key.to_owned(),
                value: value.to_owned(),
            }
        });
        Ok(settings.collect())
    }
}

pub fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
    output(command.stdin(file_of(input.as_ref())?))
}

/// Unlike a pipe, it needs no writer while git runs.
fn file_of(input: &[u8]) -> Result<File> {
    let mut file = os::nameless_file()?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(file)
}

pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    // A few small objects from the sandbox can describe an enormous tree.
    let limits = [
        (Resource::Data, MAX_MEMORY_BYTES),
        (Resource::Cpu, MAX_CPU_SECONDS),
    ];
    let git = os::spawn_limited(
        command.stdout(Stdio::piped()).stderr(Stdio::piped()),
        limits,
    );
    let git = git.context(MISSING)?;
    let Output {
        status,
        stdout,
        stderr,
    } = git.wait_with_output()?;
    ensure!(
        status.success() || !stderr.is_empty(),
        "git ended with {status}"
    );
    ensure!(
        status.success(),
        "git: {}",
        text(&stderr).lines().take(3).collect::<Vec<_>>().join("; ")
    );
    Ok(stdout)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end().to_owned()
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The fields of output made with `-z`.
pub fn fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}
