//! Credentials that the user's shell already has.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Result, ensure};
use hyper::Uri;
use serde::Deserialize;

use super::{Binding, Secret, Value};
use crate::policy::Host;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub variables: Vec<String>,
    #[serde(default)]
    pub names: Vec<String>,
    pub server: Option<String>,
    pub binding: Binding,
}

pub fn providers() -> &'static [Provider] {
    #[derive(Deserialize)]
    struct File {
        provider: Vec<Provider>,
    }
    static FILE: LazyLock<File> = LazyLock::new(|| {
        toml::from_str(include_str!("providers.toml")).expect("tests read this file")
    });
    &FILE.provider
}

fn provider_for(variable: &str) -> Option<&'static Provider> {
    providers()
        .iter()
        .find(|provider| provider.variables.iter().any(|own| own == variable))
}

/// Where a well-known variable's value may be sent.
pub fn binding_for(variable: &str) -> Option<&'static Binding> {
    provider_for(variable).map(|provider| &provider.binding)
}

/// Where the key of the provider with this name may be sent.
pub fn binding_of(name: &str) -> Option<&'static Binding> {
    providers()
        .iter()
        .find(|provider| provider.names.iter().any(|own| own == name))
        .map(|provider| &provider.binding)
}

#[derive(Default)]
pub struct Found {
    pub secrets: Vec<Secret>,
    /// Keys whose host corral does not know.
    pub unbound: Vec<String>,
    /// Well-known variables with a value that cannot be used, and why.
    pub unusable: Vec<(String, anyhow::Error)>,
}

pub fn pick_up(variables: impl Iterator<Item = (String, String)>) -> Found {
    let variables: BTreeMap<_, _> = variables
        .filter(|(_, text)| !text.trim().is_empty())
        .collect();
    let mut found = Found::default();
    for name in variables.keys().cloned() {
        match provider_for(&name).map(|provider| provider.secret(&name, &variables)) {
            Some(Ok(secret)) => found.secrets.push(secret),
            Some(Err(error)) => found.unusable.push((name, error)),
            None if name.ends_with("_API_KEY") => found.unbound.push(name),
            None => {}
        }
    }
    found
}

impl Provider {
    fn secret(&self, name: &str, variables: &BTreeMap<String, String>) -> Result<Secret> {
        let server = self.server.as_ref();
        if let Some((server, url)) = server.and_then(|server| variables.get_key_value(server)) {
            let url = url.trim().parse::<Uri>().ok();
            let host = url.as_ref().and_then(Uri::host).and_then(Host::parse);
            ensure!(
                host.is_some_and(|host| self.binding.covers(&host)),
                "{server} says that it is for another server. To bind it: printenv {name} | corral secret set {name} --host HOST"
            );
        }
        Ok(Secret {
            name: name.into(),
            value: Value::parse(&variables[name])?,
            binding: self.binding.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::policy::{HTTPS, Policy};

    #[test]
    fn each_known_credential_opens_its_own_hosts() {
        for provider in super::providers() {
            let binding = &provider.binding;
            let policy = Policy::new(&[], |host| binding.covers(host), Default::default());
            let host = binding.hosts[0].single().unwrap();
            assert!(policy.decide(&host, HTTPS, None).is_ok(), "{host}");
        }
    }
}
