//! Building the workspace, and finding what was built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::command::Run;

/// Names a folder with `corral` and `lab-internet` to use as they are, instead of building.
pub const BINARIES: &str = "LAB_BINARIES";

pub fn project_root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(project_root());
    // The cargo that started us set these. Build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Runs a cargo command that builds, and returns its JSON messages about executables.
pub fn executables(arguments: &[&str]) -> Result<Vec<Executable>> {
    let messages = command()
        .args(arguments)
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .read()?;
    let executable = |message: &str| {
        let (path, _) = message.split_once(r#""executable":""#)?.1.split_once('"')?;
        let (profile, _) = message.split_once(r#""profile":{"#)?.1.split_once('}')?;
        Some(Executable {
            path: path.into(),
            is_test: profile.contains(r#""test":true"#),
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

pub struct Executable {
    pub path: PathBuf,
    pub is_test: bool,
}

/// The folder that holds up-to-date `corral` and `lab-internet` binaries.
pub fn binaries(release: bool) -> Result<PathBuf> {
    if let Some(folder) = env::var_os(BINARIES) {
        return Ok(std::path::absolute(folder)?);
    }
    let profile = if release { "release" } else { "dev" };
    let built = executables(&["build", "--workspace", "--profile", profile])?;
    let corral = built
        .iter()
        .find(|executable| executable.path.ends_with("corral"));
    let folder = corral.and_then(|corral| corral.path.parent());
    Ok(folder.context("cargo built no corral binary")?.to_owned())
}
