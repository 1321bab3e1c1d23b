//! The part of the user's git configuration that goes into the sandbox: known preferences, with no
//! credential and no signing.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::git::{Git, Setting};
use super::scrub;

/// Each key's values, in order.
pub type Config = BTreeMap<String, Vec<String>>;

const SECTIONS: [&str; 31] = [
    "add",
    "advice",
    "alias",
    "am",
    "apply",
    "author",
    "blame",
    "branch",
    "checkout",
    "color",
    "column",
    "commit",
    "committer",
    "diff",
    "fetch",
    "filter",
    "format",
    "grep",
    "help",
    "lfs",
    "log",
    "merge",
    "pretty",
    "pull",
    "push",
    "rebase",
    "remote",
    "rerere",
    "status",
    "submodule",
    "tag",
];
const KEYS: [&str; 17] = [
    "user.name",
    "user.email",
    "init.defaultbranch",
    "core.autocrlf",
    "core.eol",
    "core.safecrlf",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
    "core.quotepath",
    "core.whitespace",
    "core.commentchar",
    "core.abbrev",
    "core.precomposeunicode",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
];
/// These need a key, a file or a program that only the host has.
const HOST_ONLY: [&str; 7] = [
    "gpgsign",
    "forcesignannotated",
    "template",
    "external",
    "proxy",
    "storage",
    "showsignature",
];

pub fn of_repository(git: &Git) -> Result<Config> {
    let mut settings = git.settings(None)?;
    for setting in settings
        .iter_mut()
        .filter(|setting| setting.key == "core.hookspath")
    {
        if let Ok(relative) = Path::new(&setting.value).strip_prefix(git.folder()) {
            setting.value = relative.to_string_lossy().into();
        }
    }
    Ok(filter(settings, &["local", "worktree"]))
}

pub fn of_user(settings: Vec<Setting>) -> Config {
    filter(settings, &["global"])
}

fn filter(settings: Vec<Setting>, scopes: &[&str]) -> Config {
    let mut config = Config::new();
    for Setting {
        scope, key, value, ..
    } in settings
    {
        let section = key.split('.').next().unwrap_or_default();
        let last = key.rsplit('.').next().unwrap_or_default();
        let wanted = KEYS.contains(&&*key)
            || (SECTIONS.contains(&section) && !HOST_ONLY.contains(&last))
            || (key == "core.hookspath" && !value.starts_with(['/', '~']))
            || key.starts_with("url.https://");
        let value = scrub::without_userinfo(&value);
        let secret = (section != "alias" && scrub::is_secret_name(last))
            || scrub::text(&key) != key
            || scrub::text(&value) != value;
        if scopes.contains(&&*scope) && wanted && !secret {
            config.entry(key).or_default().push(value);
        }
    }
    config
}

pub fn render(config: &Config) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    };
    let (mut text, mut open) = (String::new(), "");
    for (key, values) in config {
        let Some((group, name)) = key.rsplit_once('.') else {
            continue;
        };
        if group != open {
            text += &match group.split_once('.') {
                Some((section, subsection)) => format!("[{section} {}]\n", quoted(subsection)),
                None => format!("[{group}]\n"),
            };
            open = group;
        }
        text.extend(
            values
                .iter()
                .map(|value| format!("\t{name} = {}\n", quoted(value))),
        );
    }
    text
}
