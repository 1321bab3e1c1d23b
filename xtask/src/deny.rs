//! `cargo xtask deny`: checks the dependencies against `deny.toml`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::cargo::{self, project_root};
use crate::command::Run;
use crate::{cache, install};

const VERSION: &str = "0.19.0";
/// conda-forge's build, which saves compiling it.
const BUILT: &str =
    "https://conda.anaconda.org/conda-forge/linux-64/cargo-deny-0.19.0-hb17b654_0.conda";
const BUILT_SHA256: &str = "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8";

pub fn run() -> Result<()> {
    Command::new(program()?)
        .args(["--locked", "check", "licenses", "bans", "sources"])
        .current_dir(project_root())
        .show()
}

fn program() -> Result<PathBuf> {
    let prefix = project_root().join(format!("target/cargo-deny-{VERSION}"));
    let program = prefix.join("bin/cargo-deny");
    let works = || Command::new(&program).arg("--version").succeeds();
    if !works() && env::consts::ARCH == "x86_64" {
        install::missing(&[install::CONDA])?;
        fs::create_dir_all(&prefix)?;
        if let Err(error) = cache::fetch_conda(BUILT, BUILT_SHA256, &prefix) {
            eprintln!("{error:#}");
        }
    }
    if !works() {
        eprintln!("Building cargo-deny {VERSION}; this takes a few minutes, once");
        cargo::command()
            .args(["install", "--quiet", "--locked", "--force", "cargo-deny"])
            .args(["--version", VERSION, "--root"])
            .arg(&prefix)
            .show()?;
    }
    Ok(program)
}
