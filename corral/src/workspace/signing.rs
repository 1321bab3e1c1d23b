//! Whether the host's git signs.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Workspace;
use super::layout::Layout;

/// What the user's git signs, and with which key.
#[derive(Default)]
pub struct Signing {
    pub commits: bool,
    pub tags: bool,
    /// The text of the public key, if it is an SSH key's.
    pub key: String,
}

impl Workspace {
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
