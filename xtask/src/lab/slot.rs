//! Numbered slots, so that several labs run at once and each finds its images again.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Engine;
use crate::cache;

const SLOTS: u32 = 32;
/// Names the slot at which the search starts.
pub const FIRST_SLOT: &str = "LAB_FIRST_SLOT";

pub struct Slot {
    pub number: u32,
    /// Holds the engines' storage, which is kept between runs.
    pub folder: PathBuf,
    _lock: File,
}

impl Slot {
    /// Takes the lowest free slot: it is the likeliest to hold the image already.
    pub fn claim() -> Result<Self> {
        let first = std::env::var(FIRST_SLOT).map_or(Ok(0), |text| text.parse())?;
        for number in first..SLOTS {
            let folder = Path::new(cache::DIR).join(format!("lab{number}"));
            fs::create_dir_all(&folder)?;
            let lock = File::open(&folder)?;
            if lock.try_lock().is_ok() {
                return Ok(Self {
                    number,
                    folder,
                    _lock: lock,
                });
            }
        }
        bail!("{SLOTS} labs are running already; wait for one to end")
    }

    /// Holds what lasts for one run: homes, logs and the witness.
    pub fn scratch(&self) -> PathBuf {
        self.folder.join("now")
    }

    pub fn bin(&self) -> PathBuf {
        self.scratch().join("bin")
    }

    pub fn clear_scratch(&self) -> Result<()> {
        match fs::remove_dir_all(self.scratch()) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot empty {}", self.scratch().display()))
            }
            _ => Ok(fs::create_dir(self.scratch())?),
        }
    }

    /// Returns whether the engine's last user ended without emptying it.
    pub fn mark_in_use(&self, engine: Engine) -> Result<bool> {
        let abandoned = self.marker(engine).exists();
        fs::write(self.marker(engine), "")?;
        Ok(abandoned)
    }

    pub fn mark_empty(&self, engine: Engine) -> Result<()> {
        Ok(fs::remove_file(self.marker(engine))?)
    }

    fn marker(&self, engine: Engine) -> PathBuf {
        self.folder.join(format!("{}-in-use", engine.name()))
    }
}
