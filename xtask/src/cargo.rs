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

pub fn home() -> PathBuf {
    let usual = env::home_dir().unwrap_or_default().join(".cargo");
    env::var_os("CARGO_HOME").map_or(usual, PathBuf::from)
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

/// Runs a cargo command that builds, and returns the executables that it made.
pub fn executables(arguments: &[&str]) -> Result<Vec<Executable>> {
    made_by(command().args(arguments))
}

pub fn made_by(cargo: &mut Command) -> Result<Vec<Executable>> {
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .read()?;
    Ok(messages
        .lines()
        .filter_map(Executable::from_message)
        .collect())
}

pub struct Executable {
    pub path: PathBuf,
    /// The folder of its `Cargo.toml`.
    pub package: PathBuf,
    pub is_test: bool,
}

impl Executable {
    fn from_message(json: &str) -> Option<Self> {
        let between = |start, end| Some(json.split_once(start)?.1.split_once(end)?.0);
        Some(Self {
            path: between(r#""executable":""#, '"')?.into(),
            package: Path::new(between(r#""manifest_path":""#, '"')?)
                .parent()?
                .into(),
            is_test: between(r#""profile":{"#, '}')?.contains(r#""test":true"#),
        })
    }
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
