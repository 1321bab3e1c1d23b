//! What happens to a host that no rule mentions, and which requests are captured.

use std::{collections::HashSet, fmt, sync::LazyLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Host, Hosts, Rule, groups};

/// The reason with which the log marks what only learn mode allowed.
pub const LEARNED: &str = "learn mode";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Block what no rule allows
    #[default]
    Enforce,
    /// Hold a connection that no rule mentions, and ask
    Ask,
    /// For a while, allow and log public hosts that no rule mentions
    Learn,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Capture {
    /// The model APIs and GitHub.
    #[default]
    Minimal,
    All,
    None,
    #[serde(untagged)]
    Custom(Vec<Hosts>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Steering {
    /// Never `Learn`: that lasts only until `learn_until`, and then this is back.
    pub lasting_mode: Mode,
    pub learn_until: Option<Timestamp>,
    pub capture: Capture,
}

impl Steering {
    pub fn mode(&self) -> Mode {
        self.learn_until.map_or(self.lasting_mode, |_| Mode::Learn)
    }
}

impl Capture {
    pub fn covers(&self, host: &Host) -> bool {
        static MINIMAL: LazyLock<HashSet<Host>> = LazyLock::new(|| {
            let chosen = groups()
                .iter()
                .filter(|group| group.model || group.name.starts_with("github"));
            chosen
                .flat_map(|group| &group.allow)
                .filter_map(|rule| rule.hosts.single())
                .collect()
        });
        match self {
            Self::Minimal => MINIMAL.contains(host),
            Self::All => true,
            Self::None => false,
            Self::Custom(list) => list.iter().any(|hosts| hosts.contains(host)),
        }
    }
}

impl Hosts {
    /// Reads a host, a wildcard or a pasted URL.
    pub fn of_site(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Rule::Traffic(traffic) => Ok(traffic.hosts),
            other => Err(format!(
                "{other} is not a host; write one such as api.example.com"
            )),
        }
    }
}

pub(super) fn is_model_api(host: &Host) -> bool {
    let models = groups().iter().filter(|group| group.model);
    models
        .flat_map(|group| &group.allow)
        .any(|rule| rule.hosts.contains(host))
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Capture {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Custom(list) => {
                out.write_str("custom")?;
                list.iter().try_for_each(|hosts| write!(out, " {hosts}"))
            }
            preset => preset.serialize(out),
        }
    }
}
