//! Where the `docker` command would go: `DOCKER_HOST`, or else the current context.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::sys::{files, os};

pub fn docker_socket() -> Result<PathBuf> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let folder = variable("DOCKER_CONFIG").map_or_else(
        || env::home_dir().unwrap_or_default().join(".docker"),
        PathBuf::from,
    );
    resolve(variable("DOCKER_HOST"), variable("DOCKER_CONTEXT"), &folder)
}

fn resolve(host: Option<String>, context: Option<String>, folder: &Path) -> Result<PathBuf> {
    if let Some(host) = host {
        return local(&host).context(
            "DOCKER_HOST names a remote engine, which cannot mount your folder. Unset it",
        );
    }
    // The `docker` command, too, carries on without a file that it cannot read.
    let current = || text_at(&folder.join("config.json"), "/currentContext");
    let name = context.or_else(current).unwrap_or_default();
    if ["", "default"].contains(&name.as_str()) {
        return Ok(os::DOCKER_SOCKET.into());
    }
    let key = hex::encode(Sha256::digest(&name));
    let meta = folder.join("contexts/meta").join(key).join("meta.json");
    let host = text_at(&meta, "/Endpoints/docker/Host").with_context(|| {
        format!("Docker has no context {name:?}. Choose one with `docker context use`")
    })?;
    local(&host).with_context(|| {
        format!(
            "Docker's context {name:?} is a remote engine, which cannot mount your folder. \
             Choose another with `docker context use`"
        )
    })
}

fn local(host: &str) -> Option<PathBuf> {
    host.strip_prefix("unix://").map(Into::into)
}

fn text_at(file: &Path, pointer: &str) -> Option<String> {
    let json: Value = serde_json::from_str(&files::read_if_present(file).ok()??).ok()?;
    json.pointer(pointer)?.as_str().map(Into::into)
}
