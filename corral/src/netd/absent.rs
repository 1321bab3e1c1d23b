//! In place of netd, on a system that runs no containers itself. corral starts it in Docker's VM.

use std::path::Path;

use anyhow::{Result, bail};

fn refuse() -> Result<()> {
    bail!("there is nothing to run or install here: corral starts netd in Docker's VM by itself")
}

pub fn run(_cgroup: Option<&Path>) -> Result<()> {
    refuse()
}

pub mod helper {
    pub fn run(_job: crate::control::helper::Job) -> anyhow::Result<()> {
        super::refuse()
    }
}

pub mod service {
    pub fn install() -> anyhow::Result<()> {
        super::refuse()
    }

    pub fn uninstall() -> anyhow::Result<()> {
        super::refuse()
    }
}
