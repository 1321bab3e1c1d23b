//! For a system other than Linux, lists the workspace's files for corral to carry. The engine's VM
//! builds the helper from them.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

/// Cargo wants every member of the workspace, also those that it does not build.
const PARTS: [&str; 7] = [
    "Cargo.toml",
    "Cargo.lock",
    "corral",
    "corral-common",
    "images",
    "tests",
    "xtask",
];
const GENERATED: [&str; 3] = ["target", "node_modules", "__pycache__"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        return Ok(());
    }
    let (root, mut entries) = (Path::new("..").canonicalize()?, Vec::new());
    for part in PARTS {
        println!("cargo::rerun-if-changed=../{part}");
        list(&root, Path::new(part), &mut entries)?;
    }
    entries.sort();
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(folder.join("source.rs"), format!("&[{}]", entries.concat()))
}

fn list(root: &Path, name: &Path, entries: &mut Vec<String>) -> io::Result<()> {
    let path = root.join(name);
    if path.is_file() {
        entries.push(format!("({name:?}, include_bytes!({path:?})),\n"));
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let child = entry?.file_name();
        let is_hidden = child.as_encoded_bytes().starts_with(b".");
        if !is_hidden && !GENERATED.iter().any(|generated| child == *generated) {
            list(root, &name.join(child), entries)?;
        }
    }
    Ok(())
}
