//! `corral ssh`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use super::{
    output::{self, Out},
    policy,
};
use crate::{
    engine::Engine,
    sandbox::Place,
    secrets::ssh::{Chosen, PublicKey},
    sys::programs::host_command,
};

const MAX_KEY_BYTES: u64 = 64 * 1024;

#[derive(Subcommand)]
#[command(after_help = "\
Examples:
  corral ssh add ~/.ssh/id_ed25519.pub
  corral allow git.example.com:22")]
pub enum Ssh {
    /// Let this project's sandboxes sign with a key that your SSH agent holds
    #[command(after_help = "Examples:\n  corral ssh add ~/.ssh/id_ed25519.pub")]
    Add {
        /// The key's .pub file
        key: PathBuf,
    },
    /// List the chosen keys
    #[command(after_help = "Examples:\n  corral ssh list")]
    List,
    /// Take a key away, also from running sandboxes
    #[command(after_help = "Examples:\n  corral ssh rm ~/.ssh/id_ed25519.pub")]
    Rm {
        /// Its .pub file, fingerprint or comment
        key: String,
    },
}

impl Ssh {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        let chosen = Chosen(place.paths.ssh_keys(&place.project));
        let done = match self {
            Self::List => return list(&chosen.list()?),
            Self::Add { key } => add(&place, &chosen, &key)?,
            Self::Rm { key } => remove(&chosen, &key)?,
        };
        policy::put_in_force(&place).await?;
        done.lines().try_for_each(output::say)
    }
}

/// Given the private key's file, it reads the public one beside it.
fn read(path: &Path) -> Result<PublicKey> {
    let beside = path.with_added_extension("pub");
    let (path, mut line) = (if beside.exists() { &beside } else { path }, String::new());
    File::open(path)
        .and_then(|file| file.take(MAX_KEY_BYTES).read_to_string(&mut line))
        .map_err(anyhow::Error::from)
        .and_then(|_| line.parse().map_err(anyhow::Error::msg))
        .with_context(|| format!("cannot use {}; name a key's .pub file", path.display()))
}

fn add(place: &Place, chosen: &Chosen, path: &Path) -> Result<String> {
    ensure!(
        !Engine::is_in_vm(),
        "a socket cannot be shared with Docker's VM, so the sandbox can have no SSH agent. Use HTTPS, with `corral secret set`"
    );
    let key = read(path)?;
    chosen.change(|keys| {
        keys.retain(|other| other.blob != key.blob);
        keys.push(key.clone());
    })?;
    let held = host_command(&place.folder, "ssh-add").arg("-L").output();
    let held = held.map(|output| output.stdout).unwrap_or_default();
    let is_this = |line: &str| {
        line.parse()
            .is_ok_and(|own: PublicKey| own.blob == key.blob)
    };
    if !String::from_utf8_lossy(&held).lines().any(is_this) {
        output::notice("your SSH agent does not hold this key yet. Load it with ssh-add");
    }
    Ok(format!(
        "This project's sandboxes can now sign with {}.\n\
         To let them reach a server: corral allow HOST:22\n\
         There they can do all that the key can, since push rules cannot see into SSH.",
        key.fingerprint()
    ))
}

fn remove(chosen: &Chosen, name: &str) -> Result<String> {
    let blob = read(name.as_ref()).ok().map(|key| key.blob);
    let is_named = |key: &mut PublicKey| {
        Some(&key.blob) == blob.as_ref() || key.fingerprint() == name || key.comment == name
    };
    let removed = chosen.change(|keys| keys.extract_if(.., is_named).count())?;
    ensure!(
        removed > 0,
        "this project has no key {name}; see `corral ssh list`"
    );
    Ok(format!("Removed {name}."))
}

fn list(keys: &[PublicKey]) -> Result<()> {
    if keys.is_empty() {
        output::notice("no SSH key is chosen; `corral ssh add` chooses one");
        return Ok(());
    }
    let row = |key: &PublicKey| [key.fingerprint(), key.comment.clone()];
    let mut out = Out::new();
    out.table(
        ["KEY", "COMMENT"],
        &keys.iter().map(row).collect::<Vec<_>>(),
    )?;
    out.flush()
}
