//! Takes objects from the sandbox as a pack, and checks them in quarantine as a git server would.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::Round;
use crate::workspace::beneath::Dir;
use crate::workspace::git;
use crate::workspace::refs::is_object_name;

const OUTBOX: &str = "corral-outgoing.pack";
const MAX_PACK_BYTES: u64 = 8 << 30;
/// git's own threshold between loose objects and a pack.
const MAX_LOOSE_OBJECTS: u32 = 100;
const MAX_SEPARATE_TRIES: usize = 30;

impl Round<'_> {
    /// Returns the objects that were refused, each with the reason.
    pub(super) fn import(&self, wanted: &BTreeSet<String>) -> Result<BTreeMap<String, String>> {
        let wanted: Vec<_> = wanted.difference(&self.ledger.pins).collect();
        if wanted.is_empty() || self.is_whole(&wanted, None).is_ok() {
            return Ok(BTreeMap::new());
        }
        self.import_large_files()?;
        let Some(shared_reason) = self.transfer(&wanted)? else {
            return Ok(BTreeMap::new());
        };
        // One bad branch must not hold up the others.
        let mut refused = BTreeMap::new();
        for (tries, object) in wanted.iter().enumerate() {
            let separately = wanted.len() > 1 && tries < MAX_SEPARATE_TRIES;
            let reason = if separately {
                self.transfer(&[object])?
            } else {
                Some(shared_reason.clone())
            };
            refused.extend(reason.map(|reason| ((*object).clone(), reason)));
        }
        Ok(refused)
    }

    fn transfer(&self, wanted: &[&String]) -> Result<Option<String>> {
        let known = self.ledger.pins.iter().map(|object| format!("^{object}\n"));
        let range: String = wanted
            .iter()
            .map(|object| format!("{object}\n"))
            .chain(known)
            .collect();
        let script = format!(
            "git pack-objects --quiet --revs --stdout >\"$GIT_DIR/{OUTBOX}\" <<'END'\n{range}END\n"
        );
        let ran = self.run_inside(&script)?;
        let pack = self.private.file(OUTBOX);
        self.private.unlink(OUTBOX.as_ref()).ok();
        if !ran.succeeded {
            return Ok(Some(format!("{:.200}", ran.output.trim())));
        }
        let received = pack
            .context("no pack arrived")
            .and_then(|pack| self.receive(pack, wanted));
        Ok(received
            .err()
            .map(|error| format!("{:.300}", format!("{error:#}"))))
    }

    fn receive(&self, pack: File, wanted: &[&String]) -> Result<()> {
        let objects = self.repository.common_dir.join("objects");
        // git's gc removes a folder of this name that a crash left behind.
        let quarantine = tempfile::Builder::new()
            .prefix("tmp_objdir-corral-")
            .tempdir_in(&objects)?;
        let quarantine = quarantine.path();
        for folder in ["info", "pack"] {
            fs::create_dir(quarantine.join(folder))?;
        }
        fs::write(quarantine.join("info/alternates"), "..\n")?;
        let mut count = [0; 4];
        pack.read_exact_at(&mut count, 8)
            .context("the pack is cut short")?;
        let limit = format!("--max-input-size={MAX_PACK_BYTES}");
        let check = match u32::from_be_bytes(count) {
            ..=MAX_LOOSE_OBJECTS => ["unpack-objects", "-q", "--strict", &limit],
            _ => ["index-pack", "--stdin", "--strict", &limit],
        };
        git::output(
            self.git
                .command(&check)
                .env("GIT_OBJECT_DIRECTORY", quarantine)
                .stdin(pack),
        )?;
        self.is_whole(wanted, Some(quarantine))?;
        release(quarantine, &objects)
    }

    fn is_whole(&self, wanted: &[&String], quarantine: Option<&Path>) -> Result<()> {
        let mut command = self.git.command(&[
            "rev-list",
            "--objects",
            "--quiet",
            "--stdin",
            "--not",
            "--all",
        ]);
        command.envs(quarantine.map(|folder| ("GIT_OBJECT_DIRECTORY", folder)));
        git::feed(
            &mut command,
            wanted
                .iter()
                .map(|object| format!("{object}\n"))
                .collect::<String>(),
        )
        .map(drop)
    }

    /// git-lfs names each object by its SHA-256, so a copy that matches cannot be a forgery.
    pub(super) fn import_large_files(&self) -> Result<()> {
        let store = self.repository.common_dir.join("lfs/objects");
        self.private.walk("lfs/objects", |_, dir, entries| {
            let names = entries
                .iter()
                .filter(|entry| entry.kind.is_file())
                .filter_map(|entry| entry.name.to_str());
            for name in names.filter(|name| name.len() == 64 && is_object_name(name)) {
                let folder = store.join(&name[..2]).join(&name[2..4]);
                if !folder.join(name).exists()
                    && let Err(error) = copy_checked(dir, name, &folder)
                {
                    self.tell(&format!("The large file {name} did not cross: {error:#}."))?;
                }
            }
            Ok(())
        })
    }
}

/// A pack's index goes last, since it is what makes git look at the pack.
fn release(quarantine: &Path, objects: &Path) -> Result<()> {
    let mut files = Vec::new();
    for folder in quarantine.read_dir()? {
        let folder = folder?.file_name();
        if folder != "info" && quarantine.join(&folder).is_dir() {
            fs::create_dir_all(objects.join(&folder))?;
            for file in quarantine.join(&folder).read_dir()? {
                files.push(Path::new(&folder).join(file?.file_name()));
            }
        }
    }
    files.sort_by_key(|file| file.extension().is_some_and(|extension| extension == "idx"));
    for file in files.iter().filter(|file| !objects.join(file).exists()) {
        fs::rename(quarantine.join(file), objects.join(file))?;
    }
    Ok(())
}

fn copy_checked(dir: &Dir, name: &str, folder: &Path) -> Result<()> {
    let mut source = dir.file(name)?;
    ensure!(
        source.metadata()?.len() <= MAX_PACK_BYTES,
        "it is over {} GiB",
        MAX_PACK_BYTES >> 30
    );
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    let mut source = Read::take(&mut source, MAX_PACK_BYTES);
    while let length @ 1.. = source.read(&mut buffer)? {
        hash.update(&buffer[..length]);
        draft.write_all(&buffer[..length])?;
    }
    ensure!(
        hex::encode(hash.finalize()) == name,
        "its content does not match its name"
    );
    draft.as_file().sync_data()?;
    draft.persist(folder.join(name)).map_err(io::Error::from)?;
    Ok(())
}
