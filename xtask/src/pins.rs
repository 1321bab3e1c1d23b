//! The downloads that `images/pins.toml` pins for this processor.

use anyhow::{Context, Result};

const PINS: &str = include_str!("../../images/pins.toml");

pub struct Pin {
    pub url: &'static str,
    pub sha256: &'static str,
}

pub fn for_this_machine() -> Result<Vec<Pin>> {
    let mut pins = Vec::new();
    for table in PINS.split("\n[[download]]").skip(1) {
        if field(table, "platform")?.starts_with(std::env::consts::ARCH) {
            pins.push(Pin {
                url: field(table, "url")?,
                sha256: field(table, "sha256")?,
            });
        }
    }
    Ok(pins)
}

fn field(table: &'static str, key: &str) -> Result<&'static str> {
    table
        .lines()
        .find_map(|line| {
            line.strip_prefix(key)?
                .strip_prefix(" = \"")?
                .strip_suffix('"')
        })
        .with_context(|| format!("a download in images/pins.toml has no line `{key} = \"…\"`"))
}
