//! corral's folders, after the XDG base directory specification.

use std::{
    env, fmt,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Names a sandbox or a project: a readable part, then a hash of its path. Safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(String);

impl Id {
    pub fn of(path: &Path) -> Self {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_ascii_lowercase();
        let words: Vec<_> = name
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let readable: String = if words.is_empty() {
            "folder".into()
        } else {
            words.join("-").chars().take(24).collect()
        };
        Self(format!(
            "{readable}-{}",
            hex::encode(&Sha256::digest(path.as_os_str().as_bytes())[..8])
        ))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A sandbox's or project's name without its hash.
pub fn readable(id: &str) -> &str {
    id.rsplit_once('-').map_or(id, |(name, _)| name)
}

impl TryFrom<String> for Id {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let valid = (1..=64).contains(&text.len())
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(valid, "{text:?} is not a sandbox's or project's name");
        Ok(Self(text))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[derive(Clone, Debug)]
pub struct Paths {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
}

impl Paths {
    pub fn from_environment() -> Result<Self> {
        let home = env::home_dir()
            .filter(|home| home.is_absolute())
            .context("HOME is not set; set it to your home folder")?;
        let folder = |variable, default| {
            xdg(variable)
                .unwrap_or_else(|| home.join(default))
                .join("corral")
        };
        Ok(Self {
            config: folder("XDG_CONFIG_HOME", ".config"),
            state: folder("XDG_STATE_HOME", ".local/state"),
            cache: folder("XDG_CACHE_HOME", ".cache"),
            home,
        })
    }

    /// The folder of a project's settings or, with none, of the global ones.
    pub fn settings(&self, project: Option<&Id>) -> PathBuf {
        project.map_or_else(
            || self.config.clone(),
            |project| self.config.join("projects").join(project.as_str()),
        )
    }

    pub fn policy(&self, project: Option<&Id>) -> PathBuf {
        self.settings(project).join("policy.toml")
    }

    /// Not under `config`, which people check in with their dotfiles.
    pub fn secrets(&self, project: Option<&Id>) -> PathBuf {
        self.state
            .join("secrets")
            .join(format!("{}.json", project.map_or("global", Id::as_str)))
    }

    pub fn ssh_keys(&self, project: &Id) -> PathBuf {
        self.settings(Some(project)).join("ssh-keys.json")
    }

    /// A sandbox's own state. Parts of it are mounted inside.
    pub fn sandbox(&self, sandbox: &Id) -> PathBuf {
        self.state.join("sandboxes").join(sandbox.as_str())
    }

    /// Not under XDG_RUNTIME_DIR, which is emptied at logout while the proxy lives on.
    pub fn proxy(&self) -> PathBuf {
        self.state.join("proxy")
    }

    /// What the proxy remembers of a sandbox: its names, and the seed of its placeholders.
    pub fn proxy_sandbox(&self, sandbox: &Id) -> PathBuf {
        self.proxy().join("sandboxes").join(sandbox.as_str())
    }

    /// Holds the name of the sandbox's project, also while the sandbox is stopped.
    pub fn project_note(&self, sandbox: &Id) -> PathBuf {
        self.proxy_sandbox(sandbox).join("project")
    }

    /// `None` for a sandbox that has been removed.
    pub fn project_of(&self, sandbox: &Id) -> Option<Id> {
        std::fs::read_to_string(self.project_note(sandbox))
            .ok()?
            .try_into()
            .ok()
    }

    /// Notes of the repositories in which removed sandboxes may have left refs.
    pub fn repositories(&self) -> PathBuf {
        self.state.join("repositories")
    }

    /// Git directories of removed sandboxes, whose commits no repository could take.
    pub fn rescued(&self) -> PathBuf {
        self.state.join("rescued")
    }

    pub fn audit(&self) -> PathBuf {
        self.state.join("audit")
    }
}

/// The specification says to ignore a relative path.
pub fn xdg(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}
