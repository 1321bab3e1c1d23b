//! Which folders may be a workspace.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::beneath::trace;

const PICK_ANOTHER: &str = "Run corral in a project's own folder.";
const INSTALL_A_COPY: &str = "An agent that can rewrite corral can leave the sandbox. Install a copy \
    from another checkout (`git clone . ~/corral-release && cargo install --locked --path \
    ~/corral-release/corral`) and run that.";

/// The places that a workspace must stay clear of.
pub struct OffLimits {
    home: PathBuf,
    places: Vec<Place>,
}

struct Place {
    path: PathBuf,
    what: &'static str,
    advice: &'static str,
}

impl OffLimits {
    pub fn of_this_user(engine_sockets: &[PathBuf]) -> Result<Self> {
        let home = env::home_dir().context("cannot find your home folder; set HOME")?;
        let mut limits = Self::around(&home);
        for variable in [
            "XDG_RUNTIME_DIR",
            "XDG_STATE_HOME",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
        ] {
            if let Some(path) = env::var_os(variable) {
                limits.add(
                    path,
                    "where programs keep your settings and state",
                    PICK_ANOTHER,
                );
            }
        }
        let cache = env::var_os("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
        limits.add(
            cache.join("corral"),
            "corral's checked downloads",
            PICK_ANOTHER,
        );
        for socket in engine_sockets {
            limits.add(socket, "a container engine's socket", PICK_ANOTHER);
        }
        limits.add(
            env::current_exe()?,
            "the running corral program",
            INSTALL_A_COPY,
        );
        let source = Path::new(env!("CARGO_MANIFEST_DIR"));
        if let Some(tree) = source
            .parent()
            .filter(|_| source.join("Cargo.toml").exists())
        {
            limits.add(
                tree,
                "the source that this corral was built from",
                INSTALL_A_COPY,
            );
        }
        Ok(limits)
    }

    fn around(home: &Path) -> Self {
        let mut limits = Self {
            home: trace(home).0,
            places: Vec::new(),
        };
        for path in ["/proc", "/sys", "/dev", "/run"] {
            limits.add(path, "a part of the running system", PICK_ANOTHER);
        }
        for name in [".ssh", ".gnupg"] {
            limits.add(home.join(name), "your private keys", PICK_ANOTHER);
        }
        for name in crate::sys::os::SETTINGS_FOLDERS {
            limits.add(
                home.join(name),
                "where programs keep your settings and state",
                PICK_ANOTHER,
            );
        }
        limits
    }

    fn add(&mut self, path: impl AsRef<Path>, what: &'static str, advice: &'static str) {
        if path.as_ref().is_absolute() {
            // A link on the way counts too: whoever can replace it chooses where the path leads.
            let (target, links) = trace(path.as_ref());
            let paths = links.into_iter().chain([target]);
            self.places
                .extend(paths.map(|path| Place { path, what, advice }));
        }
    }

    /// The folder's real path, if it may be a workspace.
    pub fn admit(&self, folder: &Path) -> Result<PathBuf> {
        let root = folder
            .canonicalize()
            .with_context(|| format!("cannot open {}", folder.display()))?;
        let shown = root.display();
        ensure!(root.is_dir(), "{shown} is not a folder. {PICK_ANOTHER}");
        ensure!(
            root.to_str().is_some(),
            "{shown} cannot be a workspace: container engines take only UTF-8 paths. Rename it."
        );
        ensure!(
            !self.home.starts_with(&root),
            "{shown} cannot be a workspace: it holds your whole home folder. {PICK_ANOTHER}"
        );
        for Place { path, what, advice } in &self.places {
            let relation = match (root.starts_with(path), path.starts_with(&root)) {
                (true, true) => "is",
                (true, false) => "is inside",
                (false, true) => "contains",
                (false, false) => continue,
            };
            bail!(
                "{shown} cannot be a workspace: it {relation} {}, {what}. {advice}",
                path.display()
            );
        }
        Ok(root)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn refuses_what_holds_or_is_in_a_sensitive_place_through_any_link() {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().join("home");
        for folder in [
            "dotfiles/ssh/keys",
            ".config/app",
            "project: a, é",
            ".configure",
        ] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        symlink("dotfiles/ssh", home.join(".ssh")).unwrap();
        symlink(".config/app", home.join("innocent")).unwrap();
        let limits = OffLimits::around(&home);
        for folder in [
            "/",
            "/proc/self",
            "..",
            ".",
            "dotfiles",
            "dotfiles/ssh/keys",
            "innocent",
        ] {
            let error = limits.admit(&home.join(folder)).unwrap_err().to_string();
            assert!(error.contains("cannot be a workspace"), "{folder}: {error}");
        }
        for folder in ["project: a, é", ".configure"] {
            limits.admit(&home.join(folder)).unwrap();
        }
    }

    #[test]
    fn refuses_corrals_own_source_and_says_how_to_install_a_copy() {
        let limits = OffLimits::of_this_user(&[]).unwrap();
        let error = limits
            .admit(Path::new(env!("CARGO_MANIFEST_DIR")))
            .unwrap_err();
        assert!(error.to_string().contains("cargo install"), "{error}");
    }
}
