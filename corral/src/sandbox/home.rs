//! Writing files in the sandbox's home folder. The sandbox can write it too, so no link in it is
//! followed.

use std::{collections::BTreeMap, io, path::Path};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::RenameFlags;
use serde_json::{Map, Value};

use super::Place;
use crate::{
    sys::files,
    workspace::beneath::{Dir, split},
};

const MAX_BYTES: u64 = 16 << 20;

/// The settings' `[files]`. One is written only when it changes, so the sandbox's own edits last.
pub fn write_files(
    place: &Place,
    texts: &BTreeMap<String, String>,
    placeholders: &BTreeMap<String, String>,
) -> Result<()> {
    let wanted: BTreeMap<_, _> = texts
        .iter()
        .map(|(name, text)| (name.clone(), fill(text, placeholders)))
        .collect();
    let record = place.state().join("files.json");
    let written: BTreeMap<String, String> = files::read_if_present(&record)?
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    if written == wanted {
        return Ok(());
    }
    let home = Dir::open(&place.home())?;
    for name in written.keys().filter(|name| !wanted.contains_key(*name)) {
        let (folder, name) = split(Path::new(name));
        let _ = home.sub(folder).and_then(|folder| folder.unlink(name));
    }
    for (name, text) in wanted
        .iter()
        .filter(|(name, text)| written.get(*name) != Some(text))
    {
        if let Err(error) = replace(&home, name, text.as_bytes()) {
            place
                .workspace()
                .notify(&format!("Cannot write ~/{name} in the sandbox: {error}"))?;
        }
    }
    files::write_private(&record, &serde_json::to_vec(&wanted)?)
}

/// `${NAME}` is a placeholder, and `${base64 TEXT}` is for the tools that want a login so.
fn fill(text: &str, placeholders: &BTreeMap<String, String>) -> String {
    let mut text = text.to_owned();
    for (name, placeholder) in placeholders {
        text = text.replace(&format!("${{{name}}}"), placeholder);
    }
    let mut parts = text.split("${base64 ");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |filled, part| {
        let (plain, rest) = part.split_once('}').unwrap_or((part, ""));
        filled + &BASE64_STANDARD.encode(plain) + rest
    })
}

/// Changes a JSON file. One that ends up empty is removed.
pub fn edit(
    home: &Dir,
    path: &str,
    change: impl FnOnce(&mut Map<String, Value>),
) -> io::Result<()> {
    let old: Map<_, _> = match home.read(path, MAX_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(error),
        bytes => serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default(),
    };
    let mut new = old.clone();
    change(&mut new);
    if new == old {
        Ok(())
    } else if new.is_empty() {
        let (folder, name) = split(Path::new(path));
        home.sub(folder)?.unlink(name)
    } else {
        replace(home, path, &serde_json::to_vec_pretty(&new)?)
    }
}

pub fn replace(home: &Dir, path: &str, bytes: &[u8]) -> io::Result<()> {
    let (folder, name) = split(Path::new(path));
    let (folder, draft) = (
        home.make(folder)?,
        format!(".corral-{}", std::process::id()),
    );
    folder.write(draft.as_ref(), bytes, 0o600)?;
    folder.rename(draft.as_ref(), name, RenameFlags::empty())
}
