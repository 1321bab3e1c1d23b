//! What `corral init` chose for one sandbox.

use std::{path::PathBuf, str::FromStr};

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::Place;
use crate::{settings, sys::files};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub version: u32,
    pub capabilities: Vec<String>,
    /// Used as it is, in place of corral's own.
    pub image: Option<String>,
    pub x11: bool,
    pub nvidia: bool,
    pub publish: Vec<Port>,
}

/// A port of the sandbox's, and the one that it should have on the host's loopback.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub inside: u16,
    pub host: u16,
}

impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, inside) = text.split_once(':').unwrap_or((text, text));
        let number = |text: &str| text.trim().parse().ok().filter(|port| *port > 0);
        let port = number(host)
            .zip(number(inside))
            .map(|(host, inside)| Self { inside, host });
        port.context("give a port from 1 to 65535, such as 3000, or 8080:3000 to choose the host's")
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            version: VERSION,
            capabilities: Vec::new(),
            image: None,
            x11: false,
            nvidia: false,
            publish: Vec::new(),
        }
    }
}

impl Options {
    pub fn load(place: &Place) -> Result<Self> {
        settings::parse(
            &path(place),
            &files::read_if_present(&path(place))?.unwrap_or_default(),
            VERSION,
        )
    }

    pub fn save(&self, place: &Place) -> Result<()> {
        files::write_private(&path(place), toml::to_string(self)?.as_bytes())
    }
}

fn path(place: &Place) -> PathBuf {
    place.state().join("options.toml")
}
