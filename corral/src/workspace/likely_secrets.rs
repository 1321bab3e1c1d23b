//! Files in a workspace that probably hold a credential.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::beneath::{Dir, split, trace};
use super::{Workspace, notices, scrub, store};

const MAX_BYTES: u64 = 1 << 20;
const MOST_SHOWN: usize = 20;
const SETTINGS: [&str; 14] = [
    ".envrc",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    "pip.conf",
    "uv.toml",
    ".mcp.json",
    "opencode.json",
    "settings.local.json",
    "credentials.json",
    "credentials.toml",
    "secrets.yml",
    "secrets.yaml",
    "secrets.toml",
];
const STORES: [&str; 6] = [
    ".env",
    ".dev.vars",
    ".netrc",
    ".pgpass",
    ".git-credentials",
    "master.key",
];
const SAMPLES: [&str; 5] = [".example", ".sample", ".template", ".dist", ".defaults"];

/// Whether the name alone suffices, or `None` if it says nothing.
fn by_name(name: &str) -> Option<bool> {
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    if ends(&SAMPLES) {
        None
    } else if STORES.contains(&name)
        || name.starts_with(".env.")
        || ends(&[".p12", ".pfx", ".tfstate"])
    {
        Some(true)
    } else {
        let is_key = ["id_rsa", "id_ecdsa", "id_ed25519"].contains(&name)
            || name.starts_with("service-account");
        (is_key || SETTINGS.contains(&name) || ends(&[".env", ".pem", ".key", ".tfvars"]))
            .then_some(false)
    }
}

pub(super) fn has_telling_name(name: &OsStr) -> bool {
    name.to_str().and_then(by_name).is_some()
}

pub(super) fn is_likely(root: &Dir, path: &Path) -> bool {
    is_likely_as(root, path, path)
}

fn is_likely_as(root: &Dir, name: &Path, path: &Path) -> bool {
    split(name)
        .1
        .to_str()
        .and_then(by_name)
        .is_some_and(|suffices| {
            let content = root.read(path, MAX_BYTES).unwrap_or_default();
            let text = String::from_utf8_lossy(&content);
            !text.trim().is_empty() && (suffices || scrub::holds_credential(&text))
        })
}

impl Workspace {
    /// Only at a sandbox's first start.
    pub(super) fn list_likely_secrets(&self, root: &Dir, mut suspects: Vec<PathBuf>) -> Result<()> {
        let marker = self.state.join("secrets-listed");
        if marker.exists() {
            return Ok(());
        }
        suspects.retain(|path| {
            let target = trace(&self.root.join(path)).0;
            target
                .strip_prefix(&self.root)
                .is_ok_and(|target| is_likely_as(root, path, target))
        });
        suspects.sort_by_key(|path| (path.iter().count(), path.clone()));
        let words: Vec<_> = suspects
            .iter()
            .take(MOST_SHOWN)
            .map(|path| notices::word(&Path::new(".").join(path).to_string_lossy()))
            .collect();
        if !words.is_empty() {
            let more = match suspects.len() - words.len() {
                0 => String::new(),
                more => format!(", and {more} more"),
            };
            self.notify(&format!("The agent can read these files, which may hold secrets{more}. To mask them: corral hide {}", words.join(" ")))?;
        }
        store::write(&marker, b"")
    }
}
