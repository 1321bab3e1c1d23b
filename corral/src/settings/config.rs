//! `config.toml`: settings for all of a user's sandboxes.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::paths::Paths;
use crate::{control::netd::Pool, sys::files};

const VERSION: u32 = 1;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub version: u32,
    pub pool: Pool,
    pub log_megabytes: u32,
    /// Replaces the pinned Debian under the sandbox image.
    pub base_image: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: VERSION,
            pool: Pool::default(),
            log_megabytes: 512,
            base_image: None,
        }
    }
}

impl Config {
    pub fn load(paths: &Paths) -> Result<Self> {
        let path = paths.config.join("config.toml");
        let config: Self = super::parse(
            &path,
            &files::read_if_present(&path)?.unwrap_or_default(),
            VERSION,
        )?;
        ensure!(
            config.log_megabytes > 0,
            "{}: log_megabytes must be 1 or more",
            path.display()
        );
        Ok(config)
    }

    /// Sets one key and keeps the rest of the file, comments included.
    pub fn set(paths: &Paths, key: &str, value: &str) -> Result<()> {
        let path = paths.config.join("config.toml");
        Self::load(paths)?;
        let text =
            files::read_if_present(&path)?.unwrap_or_else(|| format!("version = {VERSION}\n"));
        let mut document: toml_edit::DocumentMut = text.parse()?;
        document[key] = toml_edit::value(value);
        files::write_private(&path, document.to_string().as_bytes())
    }
}
