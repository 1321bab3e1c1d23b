//! What `corral init` chose for one sandbox.

use std::path::PathBuf;

use anyhow::Result;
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
}

impl Default for Options {
    fn default() -> Self {
        Self {
            version: VERSION,
            capabilities: Vec::new(),
            image: None,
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
