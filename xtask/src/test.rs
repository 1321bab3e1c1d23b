//! `cargo xtask test`: every test, then the check that each promise was tested.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, Executable, project_root};
use crate::command::Run;
use crate::promises::{self, Results};
use crate::{install, root};

/// Each lab that runs at once needs its own copy of the images.
const MOST_LABS: usize = 4;

pub fn run(all: bool, filter: Option<&str>) -> Result<()> {
    use install::{BASE_IMAGE, BUILD, DESKTOP, DOCKER, LAB, PODMAN, PROJECT, SERVERS};
    let servers = if all { SERVERS } else { &[] };
    install::missing(&[
        BUILD, BASE_IMAGE, LAB, PODMAN, DOCKER, DESKTOP, PROJECT, servers,
    ])?;
    let binaries = cargo::binaries(false)?;
    let threads = std::thread::available_parallelism()?.get().min(MOST_LABS);

    let mut results = Results::default();
    let mut failed = Vec::new();
    for tests in build()? {
        let mut command = if needs_root(&tests) {
            root::command(&tests.path)
        } else {
            Command::new(&tests.path)
        };
        command
            .args(filter)
            .args(all.then_some("--include-ignored"))
            .arg(format!("--test-threads={threads}"))
            .current_dir(&tests.package)
            .env(cargo::BINARIES, &binaries);
        if !run_and_record(&mut command, &mut results)? {
            failed.push(tests.package.display().to_string());
        }
    }
    ensure!(
        failed.is_empty(),
        "tests failed in {}",
        failed.join(" and ")
    );
    match filter {
        Some(filter) => ensure!(results.any_passed(), "no test that matches `{filter}` ran"),
        None => {
            cargo::command()
                .args(["test", "--quiet", "--workspace", "--doc"])
                .show()?;
            let document = std::fs::read_to_string(project_root().join("SECURITY.md"));
            let count = promises::check(&document.context("cannot read SECURITY.md")?, &results)?;
            println!("The tests of all {count} promises in SECURITY.md ran and passed.");
        }
    }
    Ok(())
}

/// The test executables, the quick ones first.
pub fn build() -> Result<Vec<Executable>> {
    let mut tests = cargo::executables(&["test", "--workspace", "--no-run"])?;
    tests.retain(|executable| executable.is_test);
    tests.sort_by_key(|tests| (needs_root(tests), tests.path.clone()));
    Ok(tests)
}

pub fn needs_root(tests: &Executable) -> bool {
    tests.package == project_root().join("tests")
}

fn run_and_record(command: &mut Command, results: &mut Results) -> Result<bool> {
    let mut child = command
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run the tests")?;
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        results.record(&line);
    }
    Ok(child.wait()?.success())
}
