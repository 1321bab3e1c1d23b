//! One pass over a workspace that notes everything in it that can run on the host.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::kinds::{DEPENDENCIES, EXECUTABLE, Kinds, OUTWARD_LINK, REPOSITORY};
use crate::workspace::beneath::{Dir, Entry, trace};
use crate::workspace::installed::is_dependency_folder;
use crate::workspace::{Hidden, digest, disarm, printable};

const MAX_TEXT_BYTES: u64 = 256 << 10;
/// Past this, changes are still found, but shown without a diff.
const MAX_TOTAL_TEXT_BYTES: usize = 64 << 20;

pub type Survey = BTreeMap<String, Item>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub kind: String,
    /// Differs whenever the content does.
    pub stamp: String,
    pub text: Option<String>,
}

struct Surveyor<'a> {
    root: &'a Path,
    top: &'a Dir,
    hidden: &'a Hidden,
    kinds: Kinds,
    found: Survey,
    text_bytes: usize,
}

pub fn take(root: &Path, hidden: &Hidden) -> Result<Survey> {
    let top = Dir::open(root)?;
    let mut surveyor = Surveyor {
        root,
        top: &top,
        hidden,
        kinds: Kinds::default(),
        found: Survey::new(),
        text_bytes: 0,
    };
    let mut bundles: BTreeMap<PathBuf, BTreeMap<PathBuf, Vec<u8>>> = BTreeMap::new();
    top.walk("", |path, dir, entries| {
        if disarm::holds_disarmed(dir) {
            surveyor.note(&path.join(""), REPOSITORY, String::new(), None);
        }
        entries.retain(|entry| entry.name != ".git" && !entry.name.as_bytes().starts_with(b".git.sandbox"));
        let is_bundle = |above: &&Path| {
            bundles.contains_key(*above)
                || above.file_name().is_some_and(is_dependency_folder)
                // Build tools mark their output folders so.
                || (*above == path && !path.as_os_str().is_empty() && dir.has("CACHEDIR.TAG") && path.ends_with("target"))
        };
        match path.ancestors().filter(is_bundle).last().map(Path::to_owned) {
            Some(bundle) => drop(bundles.entry(bundle).or_default().insert(path.into(), stamp_of_folder(dir, entries))),
            None => surveyor.visit(path, dir, entries),
        }
        Ok(())
    })?;
    for (bundle, folders) in bundles {
        let stamps: Vec<_> = folders.into_values().flatten().collect();
        if !stamps.is_empty() {
            surveyor.note(&bundle.join(""), DEPENDENCIES, digest(&stamps), None);
        }
    }
    Ok(surveyor.found)
}

impl Surveyor<'_> {
    fn visit(&mut self, folder: &Path, dir: &Dir, entries: &[Entry]) {
        let of_folder = self.kinds.of_folder(folder);
        for Entry {
            name,
            kind: file_type,
        } in entries.iter().filter(|entry| !entry.kind.is_dir())
        {
            let named = of_folder.or_else(|| self.kinds.find(&name.to_string_lossy()));
            if file_type.is_symlink() {
                let named = named.or_else(|| self.kinds.of_folder(name.as_ref()));
                self.visit_link(&folder.join(name), dir, named);
            } else if let Some(stat) = dir.stat(name)
                && let Some(kind) = named.or((stat.st_mode & 0o111 != 0).then_some(EXECUTABLE))
            {
                let (stamp, text) = self.content(dir, name.as_ref(), &stat);
                self.note(&folder.join(name), kind, stamp, text);
            }
        }
    }

    /// A link with a telling name lends that name to whatever it leads to.
    fn visit_link(&mut self, path: &Path, dir: &Dir, named: Option<&str>) {
        let name = path.file_name().unwrap_or_default();
        let Some(target) = dir.link_target(name).filter(|_| {
            !name
                .to_str()
                .is_some_and(|name| disarm::is_diverted(dir, name))
        }) else {
            return;
        };
        let mut text = format!("-> {}\n", target.display());
        let mut stamp = text.clone();
        let end = trace(&self.root.join(path)).0;
        let kind = match (end.strip_prefix(self.root), named) {
            (Err(_), _) => OUTWARD_LINK,
            (Ok(inner), _) if inner.iter().any(|name| name == ".git") => OUTWARD_LINK,
            (Ok(inner), Some(kind)) => {
                if let Ok(stat) = self
                    .top
                    .file(inner)
                    .and_then(|file| Ok(rustix::fs::fstat(file)?))
                {
                    let content = self.content(self.top, inner, &stat);
                    stamp += &content.0;
                    text += &content
                        .1
                        .filter(|_| !self.hidden.holds(inner))
                        .unwrap_or_default();
                } else if let Ok(folder) = self.top.sub(inner) {
                    stamp += &digest(&stamp_of_folder(
                        &folder,
                        &folder.entries().unwrap_or_default(),
                    ));
                }
                kind
            }
            (Ok(_), None) => return,
        };
        self.note(path, kind, stamp, Some(text));
    }

    fn content(&mut self, dir: &Dir, path: &Path, stat: &Stat) -> (String, Option<String>) {
        let is_small = stat.st_size as u64 <= MAX_TEXT_BYTES;
        let Some(Ok(bytes)) = is_small.then(|| dir.read(path, MAX_TEXT_BYTES)) else {
            return (stamp_of_file(stat), None);
        };
        let stamp = format!("{} {}", stat.st_mode & 0o100, digest(&bytes));
        let shown = self.text_bytes < MAX_TOTAL_TEXT_BYTES && !bytes.starts_with(b"\x7fELF");
        self.text_bytes += if shown { bytes.len() } else { 0 };
        (
            stamp,
            shown.then(|| String::from_utf8_lossy(&bytes).into_owned()),
        )
    }

    fn note(&mut self, path: &Path, kind: &str, stamp: String, text: Option<String>) {
        // The debug form keeps names apart that differ only in bytes that are not UTF-8.
        let name = path
            .to_str()
            .filter(|name| !name.contains('\\'))
            .map_or_else(|| format!("{path:?}"), printable);
        self.found.insert(
            name,
            Item {
                kind: kind.into(),
                stamp,
                text: text.filter(|_| !self.hidden.holds(path)),
            },
        );
    }
}

/// No process can set a file's change time.
fn stamp_of_file(stat: &Stat) -> String {
    format!(
        "{} {} {}.{}",
        stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec
    )
}

fn stamp_of_folder(dir: &Dir, entries: &[Entry]) -> Vec<u8> {
    let files = entries.iter().filter(|entry| !entry.kind.is_dir());
    let mut stamps: Vec<_> = files
        .filter_map(|entry| {
            Some(format!(
                "{:?} {}",
                entry.name,
                stamp_of_file(&dir.stat(&entry.name)?)
            ))
        })
        .collect();
    stamps.sort();
    if stamps.is_empty() {
        Vec::new()
    } else {
        Sha256::digest(stamps.concat()).to_vec()
    }
}
