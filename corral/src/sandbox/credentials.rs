//! Which credentials a sandbox has. Only their placeholders go in.

use std::{collections::BTreeMap, env};

use anyhow::Result;

use super::{HOME, Place};
use crate::{
    control::proxy::{Client, Reply, Request},
    policy::Hosts,
    secrets::{
        environment,
        logins::{Format, LoginFile},
        ssh,
        store::Store,
    },
    settings::paths::xdg,
    sys::files,
};

/// This process's, but for those that are not text.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

/// The caller's variables whose hosts corral knows. No other reaches the proxy.
pub fn known_variables() -> Vec<(String, String)> {
    environment::pick_up(variables())
        .secrets
        .into_iter()
        .map(|secret| (secret.name, secret.value.expose().into()))
        .collect()
}

/// The agents' own files, where this user's agents would look for them.
pub fn login_files(place: &Place) -> Vec<LoginFile> {
    let moved = [
        (Format::Codex, "CODEX_HOME", "auth.json"),
        (Format::Opencode, "XDG_DATA_HOME", "opencode/auth.json"),
    ];
    let files = moved.map(|(format, variable, rest)| LoginFile {
        format,
        path: xdg(variable).map_or_else(
            || place.paths.home.join(format.usual_path()),
            |folder| folder.join(rest),
        ),
    });
    // A file that the sandbox can change would let it bring a credential of its own.
    let is_out_of_reach = |file: &LoginFile| {
        let (target, links) = crate::workspace::beneath::trace(&file.path);
        !links
            .iter()
            .chain([&target])
            .any(|path| path.starts_with(&place.folder))
    };
    files.into_iter().filter(is_out_of_reach).collect()
}

/// A command's variables: the placeholders that are not a login file's, and the SSH agent.
pub fn inside(placeholders: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let variables = placeholders.clone().into_iter();
    variables
        .filter(|(name, _)| !name.contains('/'))
        .chain([("SSH_AUTH_SOCK".into(), format!("{HOME}/{}", ssh::SOCKET))])
        .collect()
}

/// What to tell the user about keys that stay out. Each unknown one is named only once.
pub fn hints(place: &Place, placeholders: &BTreeMap<String, String>) -> Result<Vec<String>> {
    let found = environment::pick_up(variables());
    let is_missing = |name: &String| !placeholders.contains_key(name);
    let unusable = found.unusable.iter().filter(|(name, _)| is_missing(name));
    let mut hints: Vec<_> = unusable
        .map(|(name, error)| format!("{name} stays out of the sandbox: {error}"))
        .collect();
    let unbound = found.unbound.into_iter().filter(is_missing).map(|name| {
        let hint = format!(
            "{name} stays out of the sandbox, since its host is unknown. To bind it: printenv {name} | corral secret set {name} --host HOST"
        );
        (name, hint)
    });
    let files = login_files(place);
    let left_out = files
        .iter()
        .flat_map(LoginFile::read)
        .flat_map(|file| file.left_out());
    let left_out = left_out.map(|provider| {
        let hint = format!(
            "opencode's login for {provider} stays out of the sandbox. To give it a key instead: corral secret set NAME --host HOST"
        );
        (format!("opencode/{provider}"), hint)
    });
    let mut once: BTreeMap<_, _> = unbound.chain(left_out).collect();
    if !once.is_empty() {
        let path = place.paths.state.join("hinted");
        let mut told = files::read_if_present(&path)?.unwrap_or_default();
        once.retain(|name, _| !told.lines().any(|line| line == name));
        if !once.is_empty() {
            told.extend(once.keys().map(|name| format!("{name}\n")));
            files::write_private(&path, told.as_bytes())?;
        }
    }
    hints.extend(once.into_values());
    Ok(hints)
}

/// The hosts of each credential that a command started now would have, by its name.
pub async fn hosts(place: &Place) -> Result<BTreeMap<String, Vec<Hosts>>> {
    let mut all = BTreeMap::new();
    if let Some(proxy) = Client::connect(&place.paths.proxy())?
        && let Reply::Credentials(running) = proxy
            .ask(&Request::Credentials {
                sandbox: place.sandbox.to_string(),
            })
            .await?
    {
        all = running;
    }
    all.extend(
        environment::pick_up(variables())
            .secrets
            .into_iter()
            .map(|secret| (secret.name, secret.binding.hosts)),
    );
    for file in login_files(place).iter().flat_map(LoginFile::read) {
        let secrets = file.logins().into_iter().map(|login| login.secret);
        all.extend(secrets.map(|secret| (secret.name, secret.binding.hosts)));
    }
    for scope in [None, Some(&place.project)] {
        all.extend(
            Store(place.paths.secrets(scope))
                .list()?
                .into_iter()
                .map(|(name, stored)| (name, stored.binding.hosts)),
        );
    }
    Ok(all)
}
