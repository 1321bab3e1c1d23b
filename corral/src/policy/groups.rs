//! Named groups of rules, and the checks that look inside some requests.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{
    decide::Request,
    host::Host,
    rule::{Rule, Traffic},
};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub about: String,
    #[serde(default)]
    pub default: bool,
    /// A model API: on by default once corral holds a credential for it.
    #[serde(default)]
    pub model: bool,
    pub permit: Option<Permit>,
    #[serde(default, deserialize_with = "traffic")]
    pub allow: Vec<Traffic>,
}

/// What a group lets past a [`Check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permit {
    ModelFetch,
    Push,
    PullRequests,
    GithubWrite,
}

fn traffic<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Traffic>, D::Error> {
    let only_traffic = |rule| match rule {
        Rule::Traffic(traffic) => Ok(traffic),
        other => Err(serde::de::Error::custom(format!(
            "a group cannot hold {other}"
        ))),
    };
    Vec::<Rule>::deserialize(input)?
        .into_iter()
        .map(only_traffic)
        .collect()
}

pub fn groups() -> &'static [Group] {
    #[derive(Deserialize)]
    struct File {
        group: Vec<Group>,
    }
    static GROUPS: LazyLock<File> = LazyLock::new(|| {
        toml::from_str(include_str!("groups.toml")).expect("tests read this file")
    });
    &GROUPS.group
}

/// A look at the body of a request that its method and path have already let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    ModelFetch,
    Push,
    GraphQl,
}

impl Check {
    /// Goes by the destination, not by the rule, so that a wider rule does not lift a check.
    pub(super) fn for_request(host: &Host, request: Request<'_>) -> Option<Self> {
        static MODEL_HOSTS: LazyLock<Vec<Host>> = LazyLock::new(|| {
            let rules = groups()
                .iter()
                .filter(|group| group.model)
                .flat_map(|group| &group.allow);
            let mut hosts: Vec<_> = rules.filter_map(|rule| rule.hosts.single()).collect();
            hosts.dedup();
            hosts
        });
        let mentions = |word| {
            percent_decode_str(request.path)
                .decode_utf8_lossy()
                .to_ascii_lowercase()
                .contains(word)
        };
        if host.is_named("github.com") {
            mentions("git-receive-pack")
                .then_some(Self::Push)
                .filter(|_| !matches!(request.method, "GET" | "HEAD"))
        } else if host.is_named("api.github.com") {
            mentions("graphql")
                .then_some(Self::GraphQl)
                .filter(|_| !matches!(request.method, "GET" | "HEAD"))
        } else {
            MODEL_HOSTS.contains(host).then_some(Self::ModelFetch)
        }
    }

    pub fn about(self) -> &'static str {
        match self {
            Self::ModelFetch => "a body that has the provider fetch a URL needs @model-fetch",
            Self::Push => "each pushed ref needs @github-push or a push rule",
            Self::GraphQl => "a mutation needs @github-pr or @github-write",
        }
    }
}
