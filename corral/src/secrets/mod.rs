//! Credentials: where they are kept, how they enter a request, and how they are kept out of
//! responses and logs.
//!
//! Runs as the user. It distrusts every request, and every response too: a server may send a
//! credential back.

pub mod environment;
pub mod import;
mod inject;
mod keyring;
pub mod logins;
mod places;
pub mod redact;
mod scrub;
mod sieve;
pub mod ssh;
pub mod store;

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use inject::{Credential, Credentials, Injected};
pub use places::{is_credential_header, is_credential_parameter};
pub use scrub::{Scrubber, Stream};

use crate::policy::{Host, Hosts};

pub const PLACEHOLDER_START: &str = "corral-placeholder-";

/// Where a secret may be sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub hosts: Vec<Hosts>,
    /// With no header and no parameter named: any that is usual for a credential.
    #[serde(default)]
    pub headers: Vec<String>,
    #[serde(default)]
    pub parameters: Vec<String>,
}

impl Binding {
    pub fn covers(&self, host: &Host) -> bool {
        self.hosts.iter().any(|hosts| hosts.contains(host))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    pub value: Value,
    pub binding: Binding,
}

/// A real credential. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Value(String);

impl Value {
    pub const MAX_LENGTH: usize = 8192;

    /// Takes the value as typed, pasted or read from a file.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            !text.is_empty(),
            "the value is empty. Type it at the prompt, or pipe it in"
        );
        // A shorter one would be found, and replaced, all over ordinary responses.
        ensure!(
            text.len() >= 4,
            "the value is under 4 characters; check that all of it was pasted"
        );
        ensure!(
            text.len() <= Self::MAX_LENGTH,
            "the value is over {} characters; give the credential alone",
            Self::MAX_LENGTH
        );
        ensure!(
            !text.contains(char::is_control),
            "the value has a line break or control character, so it cannot go in a header; give the credential alone"
        );
        Ok(Self(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Value(..)")
    }
}
