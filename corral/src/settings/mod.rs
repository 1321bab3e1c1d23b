//! Where corral keeps things, and the files that users edit.
//!
//! Runs as the user. All of it lies outside every workspace, so no sandbox can change it.

pub mod choices;
pub mod config;
pub mod layers;
pub mod paths;
mod rule_list;
pub mod rules;
pub mod sandbox;
pub mod trust;

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use crate::policy::did_you_mean;

const MAX_BYTES: usize = 8 << 20;

/// Parses a versioned TOML file. An error has its file and line.
pub fn parse<T: DeserializeOwned>(path: &Path, text: &str, newest_version: u32) -> Result<T> {
    let path = path.display();
    ensure!(
        text.len() <= MAX_BYTES,
        "{path} is over {} MB; shorten it",
        MAX_BYTES >> 20
    );
    let invalid = |error: toml::de::Error| {
        // The message quotes the unknown word, and then the known ones.
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let unknown = quoted
            .next()
            .filter(|_| error.message().starts_with("unknown "));
        let guess = unknown
            .map(|word| did_you_mean(word, quoted))
            .unwrap_or_default();
        anyhow!(
            "{path}: {}\n{guess}Correct that line, or remove it.",
            error.to_string().trim_end()
        )
    };
    let document = toml::de::DeTable::parse(text).map_err(invalid)?;
    let version = document.get_ref().get("version").and_then(|value| {
        let number = value.get_ref().as_integer()?;
        u32::from_str_radix(number.as_str(), number.radix()).ok()
    });
    if let Some(version) = version {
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
