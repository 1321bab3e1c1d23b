//! `cargo xtask package`: the Debian package. `xtask/debian/` has its fixed parts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{self, project_root};
use crate::command::Run;
use crate::install;

const NEEDS: &[install::Need] = &[("dpkg-shlibdeps", "dpkg-dev"), ("strip", "binutils")];

#[derive(clap::Args)]
pub struct Options {
    /// Package this corral instead of making a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where the package goes [default: target/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    install::missing(&[install::BUILD])?;
    let binary = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => {
            let built = cargo::executables(&["build", "--locked", "--release", "-p", "corral"])?;
            built
                .into_iter()
                .next()
                .context("cargo built nothing")?
                .path
        }
    };
    let out = options.out.clone();
    let package = make(&binary, &out.unwrap_or(project_root().join("target")))?;
    println!("{}", package.display());
    Ok(())
}

/// Returns the package's path.
pub fn make(binary: &Path, out: &Path) -> Result<PathBuf> {
    install::missing(&[NEEDS])?;
    let out = std::path::absolute(out)?;
    let stage = out.join("corral-package");
    let _ = fs::remove_dir_all(&stage);
    fs::create_dir_all(&stage).with_context(|| format!("cannot write to {}", out.display()))?;
    fs::write(stage.join("crates"), notices()?)?;
    let made = Command::new(project_root().join("xtask/debian/build.sh"))
        .args([binary, &out])
        .current_dir(&stage)
        .read();
    fs::remove_dir_all(&stage)?;
    Ok(made?.trim().into())
}

/// The licences of the crates that are linked in, each text once.
fn notices() -> Result<String> {
    let tree = cargo::command()
        .args(["tree", "--locked", "-p", "corral", "--prefix=none"])
        .args(["--edges=normal,no-proc-macro", "--format={p} {l}"])
        .read()?;
    let from_registry = tree.lines().filter(|line| !line.starts_with("corral"));
    let crates: BTreeSet<_> = from_registry
        .map(|line| line.trim_end_matches(" (*)"))
        .collect();
    let registries: Vec<_> = entries(&cargo::home().join("registry/src")).collect();
    let mut texts = BTreeMap::<String, BTreeSet<&str>>::new();
    for line in &crates {
        let (name, rest) = line.split_once(" v").context("cargo tree has changed")?;
        let folder = format!("{name}-{}", rest.split(' ').next().unwrap_or(rest));
        for file in registries
            .iter()
            .flat_map(|own| entries(&own.join(&folder)))
        {
            let base = file.file_name().unwrap_or_default().to_ascii_uppercase();
            let begins = |start| base.to_string_lossy().starts_with(start);
            if ["LICEN", "COPYING", "NOTICE"].into_iter().any(begins) && file.is_file() {
                let text = String::from_utf8_lossy(&fs::read(file)?).trim().to_owned();
                texts.entry(text).or_default().insert(name);
            }
        }
    }
    let mut all = Vec::from_iter(crates.iter().copied()).join("\n");
    for (text, names) in texts {
        all += &format!("\n\n==== {}\n\n{text}", Vec::from_iter(names).join(", "));
    }
    Ok(all + "\n")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    listed.map(|entry| entry.path())
}
