//! Reading other tools' settings into a plan of secrets, placeholder settings and rules.
//!
//! Runs as the user, and only reads. A file in the workspace may name a registry, but never says which secret goes there.

pub mod npm;
pub mod python;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use url::Url;

use super::{Binding, Secret, Value, environment};
use crate::{
    policy::{HTTPS, Host, Rule},
    sys::files,
};

/// Where the user's settings are.
pub struct Sources {
    pub home: PathBuf,
    pub config: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// The path and text of each of the workspace's files that the tool reads.
    pub projects: Vec<(PathBuf, String)>,
}

#[derive(Default)]
pub struct Plan {
    /// Each with where it was found.
    pub secrets: Vec<(Secret, String)>,
    pub rules: Vec<Rule>,
    /// For the sandbox's home folder.
    pub files: BTreeMap<&'static str, String>,
    /// What is left out or needs a look, and why.
    pub remarks: Vec<String>,
}

impl Sources {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables
            .get(name)
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }
}

/// A missing file is an empty one.
pub fn read(path: &Path) -> Result<String> {
    let text = files::read_if_present(path)?.unwrap_or_default();
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The URL without its login, which is how it is shown and copied.
fn bare(url: &Url) -> Url {
    let mut bare = url.clone();
    let _ = (bare.set_username(""), bare.set_password(None));
    bare.set_query(None);
    bare
}

/// `None` also for what only a URL takes for a host, such as a name with a quote in it.
fn host_of(url: &Url) -> Option<Host> {
    Host::parse(url.host_str()?)
}

fn login_in(url: &Url) -> Option<(String, String)> {
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    Some((
        decode(url.username()),
        decode(url.password().unwrap_or_default()),
    ))
    .filter(|login| *login != Default::default())
}

impl Plan {
    /// Allows reading from `url`'s host, under `path`.
    fn allow_reading(&mut self, url: &Url, path: &str) -> Result<()> {
        let host = host_of(url).context("it has no host name")?.bracketed();
        let rule = match url.port() {
            None => format!(
                "GET {}://{host}{}/**",
                url.scheme(),
                path.trim_end_matches('/')
            ),
            Some(port) => anyhow::bail!(
                "no rule can limit port {port} to reading. To allow all of it: corral allow {host}:{port}"
            ),
        };
        let rule = rule.parse().map_err(anyhow::Error::msg)?;
        if !self.rules.contains(&rule) {
            self.rules.push(rule);
        }
        Ok(())
    }

    /// Returns the secret's name, which is `wanted` unless another value has that.
    pub fn add_secret(
        &mut self,
        wanted: &str,
        value: &str,
        url: &Url,
        header: &str,
        origin: &str,
    ) -> Result<String> {
        ensure!(
            url.scheme() == "https" && url.port_or_known_default() == Some(HTTPS),
            "corral puts a credential in only over HTTPS on port 443"
        );
        let host = host_of(url).context("it has no host name")?;
        let value = Value::parse(value)?;
        let wanted = wanted.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let names = (1..).map(|number| {
            if number == 1 {
                wanted.clone()
            } else {
                format!("{wanted}_{number}")
            }
        });
        let mut names = names.filter(|name| {
            self.secrets
                .iter()
                .all(|(own, _)| own.name != *name || own.value == value)
        });
        let name = names.next().context("no name is free")?;
        let at = self
            .secrets
            .iter()
            .position(|(own, _)| own.name == name)
            .unwrap_or_else(|| {
                // A well-known variable goes on serving its own hosts.
                let empty = Binding {
                    hosts: Vec::new(),
                    headers: Vec::new(),
                    parameters: Vec::new(),
                };
                let binding = environment::binding_for(&name).cloned().unwrap_or(empty);
                self.secrets.push((
                    Secret {
                        name: name.clone(),
                        value,
                        binding,
                    },
                    origin.into(),
                ));
                self.secrets.len() - 1
            });
        let binding = &mut self.secrets[at].0.binding;
        if !binding.covers(&host) {
            binding.hosts.push((&host).into());
        }
        if !binding.headers.iter().any(|own| own == header) {
            binding.headers.push(header.into());
        }
        Ok(name)
    }

    fn add_line(&mut self, file: &'static str, line: &str) {
        let text = self.files.entry(file).or_default();
        if !text.lines().any(|own| own == line) {
            *text += &format!("{line}\n");
        }
    }

    /// One registry that cannot be imported does not keep the others out.
    pub fn attempt(&mut self, what: &str, step: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = step(self) {
            self.remarks
                .push(format!("{what} is not imported in full: {error:#}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projects_file_chooses_neither_a_secret_nor_the_words_of_a_command() {
        let home = tempfile::tempdir().unwrap();
        let npmrc = "registry=https://a'$(x)'.test/\n//$(x).test/:_authToken=${T}\n@a:registry=https://b.test";
        let pyproject = r#"tool.uv.index = [{url = "https://a'$(x)'.test"}, {name = "own", url = "https://b.test"}]"#;
        let sources = Sources {
            home: home.path().into(),
            config: home.path().into(),
            variables: [("UV_INDEX_OWN_PASSWORD".into(), "hunter2".into())].into(),
            projects: [npmrc, pyproject]
                .map(|text| ("file".into(), text.into()))
                .into(),
        };
        for plan in [npm::plan, python::plan].map(|plan| plan(&sources).unwrap()) {
            let remarks = plan.remarks.concat();
            assert!(
                remarks.contains("b.test") && !remarks.contains("$("),
                "{remarks}"
            );
            assert_eq!(plan.secrets, []);
        }
    }
}
