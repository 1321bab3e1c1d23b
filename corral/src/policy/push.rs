//! Rules for pushes to GitHub.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::glob;

/// `owner/name`, in lower case and without `.git`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository(String);

impl Repository {
    pub fn parse(path: &str) -> Option<Self> {
        normalise(path).filter(|path| !path.contains('*')).map(Self)
    }

    /// The repository that a remote's URL names, if it is on GitHub.
    pub fn of_remote(url: &str) -> Option<Self> {
        let url = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (authority, path) = match url.split_once('/') {
            Some((authority, path)) if path.trim_end_matches('/').contains('/') => {
                (authority, path)
            }
            _ => url.split_once(':')?,
        };
        let host = authority.rsplit('@').next()?.split(':').next()?;
        ["github.com", "ssh.github.com"]
            .contains(&&*host.to_ascii_lowercase())
            .then(|| Self::parse(path))?
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

fn normalise(path: &str) -> Option<String> {
    let path = path.trim_matches('/').to_ascii_lowercase();
    let path = path.strip_suffix(".git").unwrap_or(&path);
    let is_part = |part: &str| {
        !matches!(part, "" | "." | "..")
            && !part.ends_with(".git")
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.*".contains(&byte))
    };
    path.split_once('/')
        .filter(|(owner, name)| is_part(owner) && is_part(name))
        .map(|_| path.into())
}

/// `OWNER/NAME`, or `OWNER/NAME:BRANCH`; each part may hold wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    repositories: String,
    /// A branch, or a full ref such as `refs/tags/v*`.
    pub(super) refs: Option<String>,
}

impl Push {
    pub(super) fn covers(&self, repository: &Repository, full_ref: &str) -> bool {
        let covers_ref = |refs: &String| match refs.starts_with("refs/") {
            true => glob::matches(refs, full_ref),
            false => full_ref
                .strip_prefix("refs/heads/")
                .is_some_and(|branch| glob::matches(refs, branch)),
        };
        glob::matches(&self.repositories, &repository.0)
            && self.refs.as_ref().is_none_or(covers_ref)
    }
}

impl FromStr for Push {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.strip_prefix("https://").unwrap_or(text);
        let text = text.strip_prefix("github.com/").unwrap_or(text);
        let (repositories, refs) = text
            .split_once(':')
            .map_or((text, None), |(left, refs)| (left, Some(refs)));
        match normalise(repositories) {
            Some(repositories) if refs != Some("") => Ok(Self {
                repositories,
                refs: refs.map(Into::into),
            }),
            _ => Err("a push rule reads 'push OWNER/REPO' or 'push OWNER/REPO:BRANCH'".into()),
        }
    }
}

impl fmt::Display for Push {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "push {}", self.repositories)?;
        self.refs.iter().try_for_each(|refs| write!(out, ":{refs}"))
    }
}
