//! The files in the sandbox's home that let an agent or ssh start without asking anything. One
//! that cannot be written is the sandbox's own loss.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{
    Place, SSH_PORT, WORKSPACE, credentials,
    home::{edit, replace},
};
use crate::{
    policy::{Effect, Rule, is_web},
    secrets::{
        PLACEHOLDER_START,
        logins::{Format, LoginFile},
        ssh::Chosen,
    },
    settings::layers::Layers,
    sys::programs::host_command,
    workspace::beneath::Dir,
};

/// Claude Code remembers a key that the user has accepted by this many of its last characters.
const KEY_ENDING: usize = 20;

/// Writes only what differs, so that a running agent is left alone.
pub fn prepare(place: &Place, placeholders: &BTreeMap<String, String>) -> Result<()> {
    let home = Dir::open(&place.home())?;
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
    let home = Dir::open(&place.home())?;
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
