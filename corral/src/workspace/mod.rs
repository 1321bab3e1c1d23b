//! The folder that a sandbox works on: what may be mounted, how commits cross, and what the user
//! should look at afterwards.
//!
//! Runs as the user. It distrusts the work tree and the sandbox's git directory: it follows no link
//! in them, runs nothing from them, and never has the host's git open the latter.
#![forbid(unsafe_code)]

pub mod beneath;
mod covers;
mod dependencies;
mod disarm;
mod dotfiles;
mod eligible;
mod events;
mod git;
mod git_config;
mod guard;
mod hidden;
mod hooks;
mod installed;
mod layout;
pub mod leftovers;
mod likely_secrets;
mod mcp;
mod mount_table;
mod mounts;
mod notices;
mod private;
mod ref_watch;
pub mod refs;
mod relied_on;
pub mod review;
mod scrub;
mod settings_file;
mod signing;
mod snapshot;
mod store;
mod sync;
mod targets;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

pub use self::beneath::disk_usage;
pub use self::covers::Cover;
pub use self::dependencies::Dependencies;
pub use self::dotfiles::UserFolders;
pub use self::eligible::OffLimits;
pub use self::guard::{Findings, Guard};
pub use self::hidden::{Hidden, Pattern};
pub use self::layout::{Layout, Repository};
pub use self::mcp::{Dialect, Server};
pub use self::mount_table::MountTable;
pub use self::mounts::Mount;
pub use self::notices::{printable, word as shell_word};
pub use self::ref_watch::RefWatch;
pub use self::signing::Signing;
pub use self::sync::{Inside, Ran};
use crate::sys::files;

/// Where the sandbox sees the folder.
pub const WORKSPACE: &str = "/workspace";
/// Where it sees what the host hands it to read. No such path exists on the host.
const FROM_HOST: &str = "/corral/from-host";

#[derive(Clone, Debug)]
pub struct Workspace {
    root: PathBuf,
    state: PathBuf,
}

impl Workspace {
    /// `root` is a real path that `OffLimits` admitted. `state` is a folder for this workspace
    /// alone, outside it.
    pub fn new(root: PathBuf, state: PathBuf) -> Self {
        Self { root, state }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Works out the mounts and makes what they need. Call it while the sandbox is stopped.
    pub fn open(&self) -> Result<Layout> {
        files::create_private_folder(&self.state)?;
        self.close(&[])?;
        let layout = Layout::discover(&self.root)?;
        store::save(&self.state.join("layout.json"), &layout)?;
        self.furnish(&layout)
            .inspect_err(|_| drop(self.remove_targets()))?;
        files::write_private(&self.open_marker(), b"")?;
        Ok(layout)
    }

    /// What `open` last found.
    pub fn layout(&self) -> Result<Option<Layout>> {
        store::load(&self.state.join("layout.json"))
    }

    /// Whether a sandbox may have written in the folder since the last `close`.
    pub fn is_open(&self) -> bool {
        self.open_marker().exists()
    }

    /// Deals with whatever a sandbox left, once it has stopped or crashed. `unmounted` are the
    /// mount points that the host replaced meanwhile.
    pub fn close(&self, unmounted: &[PathBuf]) -> Result<()> {
        if let Some(layout) = self
            .layout()?
            .filter(|_| self.is_open() && self.root.is_dir())
        {
            let mut guard = Guard::without_watches(&layout, unmounted)?;
            let findings = guard.sweep();
            let left = self.neutralise(&guard, findings)?;
            self.remove_targets()?;
            anyhow::ensure!(left.beyond_reach.is_empty(), self.describe(&left));
        }
        self.remove_targets()?;
        Ok(files::remove_if_present(&self.open_marker())?)
    }

    /// Switches off and reports what the guard found, and returns what is still beyond its reach.
    pub fn neutralise(&self, guard: &Guard, mut findings: Findings) -> Result<Findings> {
        guard.disarm(&mut findings);
        let checkouts: BTreeSet<_> = findings
            .planted
            .iter()
            .map(|path| disarm::checkout_of(path))
            .collect();
        for path in checkouts {
            self.notify(&format!(
                "A new repository appeared in {0}. It works in the sandbox, but is switched off for git \
                 on the host. If you trust it: corral review --restore {0}",
                notices::word(&Path::new(".").join(path).to_string_lossy())
            ))?;
        }
        Ok(findings)
    }

    pub fn describe(&self, left: &Findings) -> String {
        let describe = |(path, error): &(PathBuf, std::io::Error)| {
            let path = printable(&self.root.join(path).to_string_lossy());
            format!(
                "cannot check {path:.300} for repositories ({error}); run no git there, and remove it or make it yours"
            )
        };
        left.beyond_reach
            .iter()
            .take(3)
            .map(describe)
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// When the running sandbox started.
    pub fn opened(&self) -> Result<std::time::SystemTime> {
        Ok(self.open_marker().metadata()?.modified()?)
    }

    pub fn ensure_restorable(&self, path: &Path) -> Result<()> {
        let dir = beneath::Dir::open(&self.root)?.sub(path);
        anyhow::ensure!(
            dir.is_ok_and(|dir| disarm::holds_disarmed(&dir)),
            "{} is not a repository that corral switched off; `corral review` lists those",
            path.display()
        );
        Ok(())
    }

    /// Gives a repository that the guard switched off to the host's git.
    pub fn restore(&self, path: &Path) -> Result<()> {
        disarm::restore(&beneath::Dir::open(&self.root)?, path)
    }

    /// The path and text of each file of this name, outside dependency folders.
    pub fn files_named(&self, name: &str) -> Result<Vec<(PathBuf, String)>> {
        let mut found = Vec::new();
        beneath::Dir::open(&self.root)?.walk("", |folder, dir, entries| {
            entries.retain(|entry| !installed::is_tools_folder(&entry.name));
            let text = dir
                .read(name, 1 << 20)
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok());
            found.extend(text.map(|text| (folder.join(name), text)));
            Ok(())
        })?;
        found.sort();
        Ok(found)
    }

    /// Replaces a file in the folder that the sandbox can only read.
    pub fn hand_in(&self, name: &str, text: &str) -> Result<()> {
        let draft = self.read_only_dir().join(".draft");
        std::fs::write(&draft, text)?;
        Ok(std::fs::rename(draft, self.read_only_dir().join(name))?)
    }

    fn open_marker(&self) -> PathBuf {
        self.state.join("open")
    }

    fn read_only_dir(&self) -> PathBuf {
        self.state.join("from-host")
    }

    /// The folder with the sandbox's git directories.
    fn private_dirs(&self) -> PathBuf {
        self.state.join("git")
    }

    fn private_dir(&self, repository: &Repository) -> PathBuf {
        self.private_dirs().join(&repository.key)
    }

    fn ledger_path(&self, key: &str) -> PathBuf {
        self.state.join("ledgers").join(key)
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
