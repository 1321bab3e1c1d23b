//! Installing what corral is compared with.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::{cache, install, root};

const NEEDS: &[install::Need] = &[
    ("nginx", "nginx-light"),
    ("/usr/lib/squid/security_file_certgen", "squid-openssl"),
    ("haproxy", "haproxy"),
    ("wrk", "wrk"),
    ("h2load", "nghttp2-client"),
    ("openssl", "openssl"),
    ("npm", "npm"),
    ("bwrap", "bubblewrap"),
    ("socat", "socat"),
    ("rg", "ripgrep"),
];

pub struct Peers {
    pub mitmdump: PathBuf,
    pub sandbox_runtime: PathBuf,
}

pub fn install() -> Result<Peers> {
    install::missing(&[NEEDS])?;
    let folder = PathBuf::from(cache::DIR).join("peers");
    let peers = Peers {
        mitmdump: folder.join("mitmproxy/bin/mitmdump"),
        sandbox_runtime: folder.join("node_modules/.bin/srt"),
    };
    if !peers.mitmdump.exists() {
        Command::new("micromamba")
            .arg("--version")
            .read()
            .context("mitmproxy 12 comes from conda-forge; install micromamba")?;
        root::command("micromamba")
            .args(["create", "-qy", "-c", "conda-forge", "mitmproxy=12", "-p"])
            .arg(folder.join("mitmproxy"))
            .show()?;
    }
    if !peers.sandbox_runtime.exists() {
        root::command("npm")
            .args([
                "install",
                "--silent",
                "@anthropic-ai/sandbox-runtime@0.0.78",
                "--prefix",
            ])
            .arg(&folder)
            .show()?;
    }
    Ok(peers)
}
