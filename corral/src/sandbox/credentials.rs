//! Which credentials a sandbox has. Only their placeholders go in.

use std::{collections::BTreeMap, env};

use anyhow::Result;

use super::Place;
use crate::{
    control::proxy::{Client, Reply, Request},
    policy::Hosts,
    secrets::{environment, store::Store},
    sys::files,
};

fn variables() -> impl Iterator<Item = (String, String)> {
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

/// What to tell the user about keys that stay out. Each unknown one is named only once.
pub fn hints(place: &Place, placeholders: &BTreeMap<String, String>) -> Result<Vec<String>> {
    let found = environment::pick_up(variables());
    let mut hints: Vec<_> = found
        .unusable
        .iter()
        .map(|(name, error)| format!("{name} stays out of the sandbox: {error}"))
        .collect();
    let mut unbound = found.unbound;
    unbound.retain(|name| !placeholders.contains_key(name));
    if !unbound.is_empty() {
        let path = place.paths.state.join("hinted");
        let told = files::read_if_present(&path)?.unwrap_or_default();
        unbound.retain(|name| !told.lines().any(|line| line == name));
        if !unbound.is_empty() {
            files::write_private(&path, (told + &unbound.join("\n") + "\n").as_bytes())?;
        }
        let hint = |name| {
            format!(
                "{name} stays out of the sandbox, since its host is unknown. To bind it: printenv {name} | corral secret set {name} --host HOST"
            )
        };
        hints.extend(unbound.iter().map(hint));
    }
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
