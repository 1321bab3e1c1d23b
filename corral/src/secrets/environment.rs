//! Credentials that the user's shell already has.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{Binding, Secret, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub variables: Vec<String>,
    pub opencode: Option<String>,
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

/// Where a well-known variable's value may be sent.
pub fn binding_for(variable: &str) -> Option<&'static Binding> {
    providers()
        .iter()
        .find(|provider| provider.variables.iter().any(|own| own == variable))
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
    let mut found = Found::default();
    for (name, text) in variables.filter(|(_, text)| !text.trim().is_empty()) {
        match binding_for(&name).map(|binding| (binding.clone(), Value::parse(&text))) {
            Some((binding, Ok(value))) => found.secrets.push(Secret {
                name,
                value,
                binding,
            }),
            Some((_, Err(error))) => found.unusable.push((name, error)),
            None if name.ends_with("_API_KEY") => found.unbound.push(name),
            None => {}
        }
    }
    found
}
