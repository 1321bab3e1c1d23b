//! `config.toml`: settings for all of a user's sandboxes.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::paths::Paths;
use crate::{
    audit::{Limits, forward},
    control::netd::Pool,
    sys::files,
};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub version: u32,
    pub pool: Pool,
    pub log_megabytes: u32,
    pub capture_megabytes: u32,
    pub capture_body_kilobytes: u32,
    pub capture_days: u32,
    /// How long ask mode holds a connection.
    pub ask_seconds: u32,
    pub notify_blocks: bool,
    /// Of files in a workspace that the host runs.
    pub notify_changes: bool,
    /// Replaces the pinned Debian under the sandbox image.
    pub base_image: Option<String>,
    pub forward: forward::Settings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: VERSION,
            pool: Pool::default(),
            log_megabytes: 512,
            capture_megabytes: 256,
            capture_body_kilobytes: 1024,
            capture_days: 7,
            ask_seconds: 60,
            notify_blocks: true,
            notify_changes: true,
            base_image: None,
            forward: forward::Settings::default(),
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
        ensure!(
            config.capture_body_kilobytes <= 16_384,
            "{}: capture_body_kilobytes can be up to 16384",
            path.display()
        );
        Ok(config)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            log_megabytes: self.log_megabytes,
            capture_megabytes: self.capture_megabytes,
            capture_body_kilobytes: self.capture_body_kilobytes,
            capture_days: self.capture_days,
        }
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
