//! The SSH keys that a project's sandboxes may use. Only their public halves are known here.

use std::{fmt, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::sys::files;

/// The agent's socket, in the sandbox's home folder.
pub const SOCKET: &str = ".ssh-agent";
const VERSION: u32 = 1;

/// A line of a `.pub` file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey {
    kind: String,
    pub blob: Vec<u8>,
    pub comment: String,
}

impl PublicKey {
    /// As `ssh-add -l` shows it.
    pub fn fingerprint(&self) -> String {
        let digest = BASE64_STANDARD_NO_PAD.encode(Sha256::digest(&self.blob));
        format!("SHA256:{digest}")
    }
}

/// Takes a string, in SSH's encoding, off the front of `rest`.
pub fn take_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    let (string, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *rest = after;
    Some(string)
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
        let kind = words.next().unwrap_or_default();
        let blob = words
            .next()
            .and_then(|word| BASE64_STANDARD.decode(word).ok())
            .filter(|blob| take_string(&mut &blob[..]) == Some(kind.as_bytes()))
            .ok_or("it is not an OpenSSH public key")?;
        Ok(Self {
            kind: kind.into(),
            blob,
            comment: words.collect::<Vec<_>>().join(" "),
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blob = BASE64_STANDARD.encode(&self.blob);
        write!(out, "{} {blob} {}", self.kind, self.comment)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = String;

    fn try_from(line: String) -> Result<Self, String> {
        line.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    #[serde(default)]
    keys: Vec<PublicKey>,
}

/// The file that lists a project's chosen keys.
pub struct Chosen(pub PathBuf);

impl Chosen {
    pub fn list(&self) -> Result<Vec<PublicKey>> {
        let Some(text) = files::read_if_present(&self.0)? else {
            return Ok(Vec::new());
        };
        let path = self.0.display();
        let contents: Contents = serde_json::from_str(&text).map_err(|error| {
            anyhow!("{path} is damaged ({error}). Remove it and add the keys again")
        })?;
        ensure!(
            contents.version <= VERSION,
            "{path} is from a newer corral. Upgrade corral"
        );
        Ok(contents.keys)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Vec<PublicKey>) -> T) -> Result<T> {
        let _lock = files::lock(&self.0.with_file_name(".lock"))?;
        let mut keys = self.list()?;
        let outcome = change(&mut keys);
        let contents = Contents {
            version: VERSION,
            keys,
        };
        let text = serde_json::to_vec_pretty(&contents).context("cannot encode the keys")?;
        files::write_private(&self.0, &text).map(|()| outcome)
    }
}
