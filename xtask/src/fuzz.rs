//! `cargo xtask fuzz`: runs fuzz targets under libFuzzer, one after another.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, project_root};
use crate::command::Run;
use crate::install;

pub fn run(seconds: u32, targets: &[String]) -> Result<()> {
    install::missing(&[install::BUILD])?;
    let mut build = cargo::command();
    build.args([
        "build",
        "--workspace",
        "--features=corral-fuzz/libfuzzer",
        "--bin=fuzz",
    ]);
    let built = cargo::made_by(build.env(
        "RUSTC_WORKSPACE_WRAPPER",
        project_root().join("xtask/fuzz-rustc.sh"),
    ))?;
    let fuzzer = &built.last().context("cargo built no fuzzer")?.path;
    let listed = Command::new(fuzzer).env_remove("FUZZ_TARGET").read()?;
    let known: Vec<_> = listed.lines().map(String::from).collect();
    for target in if targets.is_empty() { &known } else { targets } {
        ensure!(
            known.contains(target),
            "there is no target {target}; choose from {}",
            known.join(", ")
        );
        let folder = project_root().join("target/fuzz").join(target);
        fs::create_dir_all(folder.join("corpus"))?;
        let mut fuzz = Command::new(fuzzer);
        fuzz.args([
            "corpus",
            &format!("-max_total_time={seconds}"),
            "-timeout=10",
            "-verbosity=0",
            "-print_final_stats=1",
        ]);
        eprintln!("Fuzzing {target} for {seconds} s");
        fuzz.env("FUZZ_TARGET", target)
            .current_dir(&folder)
            .show()
            .with_context(|| format!("the input is in {}", folder.display()))?;
    }
    Ok(())
}
