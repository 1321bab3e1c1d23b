//! `cargo xtask cross`: `cargo check` for the platforms that this machine cannot build for.
//!
//! The standard library is checked from source, so no other toolchain is needed. Nothing is linked,
//! so the C compiler is a stand-in and the dependencies' C goes unchecked.

use anyhow::Result;

use crate::cargo::project_root;
use crate::command::Run;
use crate::{ebpf, install};

pub const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "aarch64-unknown-linux-gnu"];

pub fn run(targets: &[String]) -> Result<()> {
    install::missing(&[install::BUILD, install::CONDA])?;
    ebpf::own_folder()?;
    let root = project_root();
    let (folder, stand_in) = (root.join("target/cross"), root.join("xtask/no-cc.sh"));
    for target in targets {
        eprintln!("Checking {target}");
        let mut cargo = ebpf::pinned_cargo()?;
        cargo
            .args(["check", "--locked", "--package=corral", "--all-targets"])
            .args(["-Zbuild-std=std", "--target", target])
            .current_dir(root)
            .env("CARGO_TARGET_DIR", &folder)
            .env("CARGO_BUILD_BUILD_DIR", &folder)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", ebpf::library_source()?)
            .env("PKG_CONFIG_ALLOW_CROSS", "1");
        for tool in ["CC", "CXX"] {
            cargo.env(format!("{tool}_{target}"), &stand_in);
        }
        cargo.env(format!("AR_{target}"), "ar").show()?;
    }
    Ok(())
}
