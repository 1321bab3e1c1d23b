//! `cargo xtask ebpf`: builds the eBPF object that corral embeds, the same on every machine.
//!
//! Paths end up in the object, through BTF and symbol hashes. So the sources are copied to one
//! fixed folder, next to the linker and the standard library's source, and are built there.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, project_root};
use crate::command::Run;
use crate::{cache, install, root};

const OBJECT: &str = "corral/src/netd/corral-ebpf.o";
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "/usr/lib/llvm-22";
/// conda-forge's package of rust-src, which needs no rustup.
const RUST_SRC: &str = "https://conda.anaconda.org/conda-forge/noarch/rust-src-1.95.0-unix_1.conda";
const RUST_SRC_SHA256: &str = "a7b1e29ef7ed01394b4df8a74dc26a75b51107cad1a9a3140b784ae12e78c97e";

const NEEDS: &[install::Need] = &[("/usr/lib/llvm-22/lib/libLLVM.so", "llvm-22-dev")];

/// The part of the cache that builds write to, which belongs to the caller.
pub fn own_folder() -> Result<PathBuf> {
    let folder = Path::new(cache::DIR).join("ebpf");
    let uid = fs::metadata("/proc/self")?.uid();
    if !fs::metadata(&folder).is_ok_and(|folder| folder.uid() == uid) {
        root::command("mkdir").arg("-p").arg(&folder).show()?;
        root::command("chown")
            .args(["-R", &uid.to_string()])
            .arg(&folder)
            .show()?;
    }
    Ok(folder)
}

pub fn run(check: bool) -> Result<()> {
    install::missing(&[install::BUILD, install::CONDA, NEEDS])?;
    let folder = own_folder()?;
    let lock = File::open(&folder)?;
    lock.lock()?;

    let built = fs::read(build(&folder)?)?;
    let object = project_root().join(OBJECT);
    if fs::read(&object).is_ok_and(|old| old == built) {
        eprintln!("{OBJECT} matches its source");
        return Ok(());
    }
    ensure!(
        !check,
        "{OBJECT} does not match its source; run `cargo xtask ebpf` and commit it"
    );
    fs::write(&object, built).with_context(|| format!("cannot write {OBJECT}"))?;
    eprintln!("Wrote {OBJECT}");
    Ok(())
}

fn build(folder: &Path) -> Result<PathBuf> {
    let source = folder.join("source");
    let copy = r#"rm -rf "$0" && mkdir "$0" && tar -c --exclude=target "$@" | tar -xm -C "$0""#;
    Command::new("sh")
        .args(["-c", copy])
        .arg(&source)
        .args(["Cargo.toml", "corral-common", "corral-ebpf"])
        .current_dir(project_root())
        .show()?;

    let flags = [
        format!("-Clinker={}", linker(folder)?.display()),
        "-Clink-arg=--btf".to_owned(),
        format!("--remap-path-prefix={}=/cargo", cargo::home().display()),
        format!("--remap-path-prefix={}=/corral", folder.display()),
    ];
    pinned_cargo()?
        .args([
            "build",
            "--quiet",
            "--locked",
            "--release",
            "--target=bpfel-unknown-none",
        ])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(folder.join("target"))
        .current_dir(source.join("corral-ebpf"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Cargo's only way to take the library's source from outside the toolchain.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source()?)
        .show()?;

    // The kernel reads BTF, which stays. DWARF is most of the size.
    let stripped = folder.join("corral-ebpf.o");
    Command::new(format!("{LLVM}/bin/llvm-objcopy"))
        .arg("--strip-debug")
        .arg(folder.join("target/bpfel-unknown-none/release/corral-ebpf"))
        .arg(&stripped)
        .show()?;
    Ok(stripped)
}

pub fn pinned_cargo() -> Result<Command> {
    if cargo::command()
        .arg("--version")
        .read()?
        .starts_with(&format!("cargo {RUST} "))
    {
        return Ok(cargo::command());
    }
    let mut rustup = Command::new("rustup");
    rustup
        .args(["run", "--install", RUST, "cargo"])
        .env_remove("RUSTC")
        .env_remove("CARGO");
    Ok(rustup)
}

fn linker(folder: &Path) -> Result<PathBuf> {
    let prefix = folder.join(format!("bpf-linker-{LINKER}"));
    let linker = prefix.join("bin/bpf-linker");
    if !linker.exists() {
        eprintln!("Building bpf-linker {LINKER}; this takes a minute or two, once");
        cargo::command()
            .args([
                "install",
                "--quiet",
                "--locked",
                "bpf-linker",
                "--version",
                LINKER,
            ])
            .args(["--no-default-features", "--features=llvm-22", "--root"])
            .arg(&prefix)
            .current_dir(folder)
            .env("LLVM_PREFIX", LLVM)
            .env("PATH", format!("{LLVM}/bin:{}", env::var("PATH")?))
            .show()?;
    }
    Ok(linker)
}

pub fn library_source() -> Result<PathBuf> {
    let unpacked = cache::file(&format!("ebpf/rust-src/{RUST}"), |partial| {
        cache::fetch_conda(RUST_SRC, RUST_SRC_SHA256, partial)
    })?;
    Ok(unpacked.join("lib/rustlib/src/rust/library"))
}
