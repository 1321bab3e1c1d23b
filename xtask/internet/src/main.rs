//! The lab's internet: a resolver, an origin for every name, and a witness to all that arrives.
//!
//! It runs as root in the lab's second network namespace, whose addresses and rules
//! `xtask/src/lab/network.rs` sets up. Its argument is the folder that holds `witness` and `www`.
//! It writes `ca.pem` there once it is ready.

mod accept;
mod authority;
mod files;
mod git;
mod github;
mod mcp;
mod message;
mod models;
mod oauth;
mod probes;
mod resolver;
mod routes;
mod stray;
mod websocket;
mod witness;

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[tokio::main]
async fn main() -> Result<()> {
    let folder = std::env::args_os()
        .nth(1)
        .context("usage: lab-internet FOLDER")?;
    std::env::set_current_dir(folder)?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;

    witness::open()?;
    stray::start().context("cannot watch for stray packets")?;
    resolver::start()
        .await
        .context("cannot start the resolver")?;
    let authority = Arc::new(authority::Authority::new()?);
    accept::start(&authority).context("cannot start the origin")?;

    fs::write("company-ca.pem", authority.untrusted_pem())?;
    fs::write("ca.pem.partial", authority.pem())?;
    fs::rename("ca.pem.partial", "ca.pem")?;
    std::future::pending().await
}

/// Whether `name` is `KIND….lab.test`, one of the names with a behaviour of their own.
fn is_test_name(name: &str, kind: &str) -> bool {
    name.starts_with(kind) && name.ends_with(".lab.test")
}
