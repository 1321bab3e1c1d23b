//! Where corral keeps things, and the files that users edit.
//!
//! Runs as the user. All of it lies outside every workspace, so no sandbox can change it.

pub mod config;
pub mod paths;
pub mod rules;
pub mod sandbox;

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, de::DeserializeOwned};

const MAX_BYTES: usize = 8 << 20;

/// Parses a versioned TOML file. An error has its file and line.
pub fn parse<T: DeserializeOwned>(path: &Path, text: &str, newest_version: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let path = path.display();
    ensure!(
        text.len() <= MAX_BYTES,
        "{path} is over {} MB; shorten it",
        MAX_BYTES >> 20
    );
    let invalid = |error: toml::de::Error| anyhow!("{path}: {}", error.to_string().trim_end());
    let document = toml::de::DeTable::parse(text).map_err(invalid)?;
    if let Ok(Versioned { version }) =
        Versioned::deserialize(toml::Deserializer::from(document.clone()))
    {
        ensure!(
            version <= newest_version,
            "{path} has format version {version}, from a newer corral. Upgrade corral"
        );
    }
    T::deserialize(toml::Deserializer::from(document)).map_err(|mut error| {
        error.set_input(Some(text));
        invalid(error)
    })
}
