//! The files in the sandbox's home that let an agent, ssh or an installer start without asking anything.
//!
//! The sandbox can write this folder, so no link in it is followed, and a file that cannot be
//! written is the sandbox's own loss.

use std::{collections::BTreeMap, io, path::Path};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::RenameFlags;
use serde_json::{Map, Value, json};

use super::{Place, WORKSPACE, credentials};
use crate::{
    policy::{Effect, Rule, is_web},
    secrets::{
        PLACEHOLDER_START,
        logins::{Format, LoginFile},
        ssh::Chosen,
    },
    settings::layers::Layers,
    sys::{files, programs::host_command},
    workspace::beneath::{Dir, split},
};

const MAX_BYTES: u64 = 16 << 20;
/// Claude Code remembers a key that the user has accepted by this many of its last characters.
const KEY_ENDING: usize = 20;
const SSH_PORT: u16 = 22;

/// Writes only what differs, so that a running agent is left alone.
pub fn prepare(place: &Place, placeholders: &BTreeMap<String, String>) -> Result<()> {
    let home = Dir::open(&place.state().join("home"))?;
    for file in credentials::login_files(place) {
        let _ = copy_logins(&home, &file, placeholders);
    }
    let _ = edit(&home, ".claude.json", |state| {
        skip_claude_onboarding(state, placeholders)
    });
    let _ = copy_host_keys(&home, place);
    Ok(())
}

/// Replaces the servers that came from the host before. Those added inside stay.
pub fn give_claude_servers(place: &Place, servers: Value) -> Result<()> {
    const GIVEN: &str = "corralMcpServers";
    let home = Dir::open(&place.state().join("home"))?;
    let servers: Map<_, _> = serde_json::from_value(servers).unwrap_or_default();
    let _ = edit(&home, ".claude.json", |state| {
        let given: Vec<String> = state
            .remove(GIVEN)
            .and_then(|names| serde_json::from_value(names).ok())
            .unwrap_or_default();
        let mut all = state
            .get("mcpServers")
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        all.retain(|name, _| !given.contains(name));
        state.insert(GIVEN.into(), servers.keys().cloned().collect());
        all.extend(servers);
        state.insert("mcpServers".into(), all.into());
    });
    Ok(())
}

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
    let home = Dir::open(&place.state().join("home"))?;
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

fn copy_logins(
    home: &Dir,
    file: &LoginFile,
    placeholders: &BTreeMap<String, String>,
) -> Result<()> {
    let copy = file.read()?.copy(placeholders);
    let is_own = |entry: &Value| !entry.to_string().contains(PLACEHOLDER_START);
    // What was set up inside stays, unless the host has its own.
    Ok(edit(home, file.format.usual_path(), |entries| {
        match file.format {
            Format::Opencode => entries.retain(|_, entry| is_own(entry)),
            Format::Codex if copy.is_empty() && entries.values().all(is_own) => {}
            Format::Codex => entries.clear(),
        }
        entries.extend(copy);
    })?)
}

fn skip_claude_onboarding(state: &mut Map<String, Value>, placeholders: &BTreeMap<String, String>) {
    let mut wanted = json!({
        "hasCompletedOnboarding": true,
        "projects": {WORKSPACE: {"hasTrustDialogAccepted": true}},
    });
    if let Some(key) = placeholders.get("ANTHROPIC_API_KEY") {
        let ending = &key[key.len().saturating_sub(KEY_ENDING)..];
        wanted["customApiKeyResponses"] = json!({"approved": [ending]});
    }
    if let Value::Object(wanted) = wanted {
        merge(state, wanted);
    }
}

fn merge(into: &mut Map<String, Value>, from: Map<String, Value>) {
    for (name, new) in from {
        match (into.entry(name).or_insert(Value::Null), new) {
            (Value::Object(old), Value::Object(new)) => merge(old, new),
            (old, new) => *old = new,
        }
    }
}

/// With a key chosen, ssh inside knows the allowed servers that the user's ssh knows.
fn copy_host_keys(home: &Dir, place: &Place) -> Result<()> {
    let chosen = Chosen(place.paths.ssh_keys(&place.project)).list()?;
    if chosen.is_empty() {
        return Ok(());
    }
    let mut lines = Vec::new();
    let mut layers = Layers::new(&place.paths, &place.project);
    layers.reread(&mut Vec::new())?;
    for statement in layers
        .unsteered(|_| false, jiff::Timestamp::now())
        .statements()
    {
        let (Effect::Allow, Rule::Traffic(rule)) = (statement.effect, &statement.rule) else {
            continue;
        };
        let name = match (rule.hosts.single(), rule.port) {
            (Some(host), Some(SSH_PORT)) => host.to_string(),
            (Some(host), Some(port)) if !is_web(port) => format!("[{host}]:{port}"),
            _ => continue,
        };
        let mut find = host_command(&place.folder, "ssh-keygen");
        find.args(["-q", "-F", &name, "-f"]);
        lines.extend(
            find.arg(place.paths.home.join(".ssh/known_hosts"))
                .output()?
                .stdout,
        );
    }
    // ssh reads this file too, and adds to the other.
    Ok(replace(home, ".ssh/known_hosts2", &lines)?)
}

fn edit(home: &Dir, path: &str, change: impl FnOnce(&mut Map<String, Value>)) -> io::Result<()> {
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

fn replace(home: &Dir, path: &str, bytes: &[u8]) -> io::Result<()> {
    let (folder, name) = split(Path::new(path));
    let (folder, draft) = (
        home.make(folder)?,
        format!(".corral-{}", std::process::id()),
    );
    folder.write(draft.as_ref(), bytes, 0o600)?;
    folder.rename(draft.as_ref(), name, RenameFlags::empty())
}
