//! The hooks in the host's git directory, and whether the host signs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::beneath::{Dir, trace};
use super::layout::{Layout, Repository};
use super::{WORKSPACE, Workspace, digest, scrub, store};

const MAX_HOOK_BYTES: u64 = 1 << 20;

/// What the user's git signs, and with which key.
#[derive(Default)]
pub struct Signing {
    pub commits: bool,
    pub tags: bool,
    /// The text of the public key, if it is an SSH key's.
    pub key: String,
}

impl Workspace {
    /// Brings each hook in `.git/hooks` that changed on the host to the sandbox's git directory.
    pub(super) fn copy_own_hooks(&self, repository: &Repository) -> Result<()> {
        let record = self
            .state
            .join("hooks")
            .join(format!("{}.json", repository.key));
        let before: Vec<(String, String)> = store::load(&record)?.unwrap_or_default();
        let (folder, mut now) = (repository.common_dir.join("hooks"), Vec::new());
        // The sandbox may have put anything in the way, and then keeps it.
        let Ok(copy) = Dir::open(&self.private_dir(repository))?.make("hooks".as_ref()) else {
            return Ok(());
        };
        let names = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        for name in names.filter(|name| !name.ends_with(".sample")) {
            let (target, links) = trace(&folder.join(&name));
            let is_shared = |path: &PathBuf| {
                path.starts_with(&self.root) && !path.starts_with(&repository.common_dir)
            };
            let link = links
                .iter()
                .chain([&target])
                .find(|path| is_shared(path))
                .and_then(|path| path.strip_prefix(&self.root).ok());
            let file = target
                .metadata()
                .ok()
                .filter(|file| link.is_none() && file.is_file() && file.len() <= MAX_HOOK_BYTES);
            let content = file
                .as_ref()
                .and_then(|_| fs::read(&target).ok())
                .unwrap_or_default();
            let mode = rustix::fs::stat(&target).map_or(0, |stat| stat.st_mode);
            let hook = (
                name.clone(),
                format!("{mode} {link:?} {}", digest(&content)),
            );
            if !before.contains(&hook) {
                copy.unlink(name.as_ref()).ok();
                if let Some(link) = link {
                    copy.link(name.as_ref(), &Path::new(WORKSPACE).join(link))
                        .ok();
                } else if scrub::holds_token(&String::from_utf8_lossy(&content)) {
                    self.notify(&format!("Your git hook {name} does not run in the sandbox, since it holds a credential."))?;
                } else if !content.is_empty() {
                    copy.write(name.as_ref(), &content, mode).ok();
                }
            }
            now.push(hook);
        }
        for (gone, _) in before
            .iter()
            .filter(|old| now.iter().all(|new| new.0 != old.0))
        {
            copy.unlink(gone.as_ref()).ok();
        }
        now.sort();
        if now == before {
            Ok(())
        } else {
            store::save(&record, &now)
        }
    }

    pub fn signing(&self, layout: &Layout, home: &Path) -> Result<Signing> {
        let mut signing = Signing::default();
        let Some(repository) = layout.repositories.first() else {
            return Ok(signing);
        };
        for setting in repository.git(&self.root).settings(None)? {
            let is_on = ["true", "yes", "on", "1"].contains(&&*setting.value.to_lowercase());
            match &*setting.key {
                "commit.gpgsign" => signing.commits = is_on,
                "tag.gpgsign" => signing.tags = is_on,
                "user.signingkey" => signing.key = setting.value,
                _ => {}
            }
        }
        let file = home.join(format!(
            "{}.pub",
            signing
                .key
                .trim_start_matches("~/")
                .trim_end_matches(".pub")
        ));
        if file.is_file() {
            signing.key = fs::read_to_string(file).unwrap_or_default();
        }
        Ok(signing)
    }
}
