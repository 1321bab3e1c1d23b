//! One scope's secrets: a private file that lists them, with each value in the OS keyring or,
//! where there is none, in that file.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{Binding, Value, keyring};
use crate::sys::files;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub binding: Binding,
    pub kept: Kept,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kept {
    /// The key is new for each value, so the list never names a half-changed entry.
    Keyring(String),
    File(Value),
}

impl Kept {
    pub fn value(&self) -> Result<Value> {
        match self {
            Self::Keyring(key) => keyring::get(key),
            Self::File(value) => Ok(value.clone()),
        }
    }

    fn erase(&self) -> Result<()> {
        match self {
            Self::Keyring(key) => keyring::delete(key),
            Self::File(_) => Ok(()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    #[serde(default)]
    secrets: BTreeMap<String, Stored>,
}

pub struct Store(pub PathBuf);

pub fn has_keyring() -> Result<bool> {
    keyring::exists()
}

impl Store {
    pub fn list(&self) -> Result<BTreeMap<String, Stored>> {
        let Some(text) = files::read_if_present(&self.0)? else {
            return Ok(BTreeMap::new());
        };
        let path = self.0.display();
        // serde's own message could quote a value.
        let damaged = |error: serde_json::Error| {
            anyhow!(
                "{path} is damaged at line {}. Mend it, or remove it and set the secrets again",
                error.line()
            )
        };
        let contents: Contents = serde_json::from_str(&text).map_err(damaged)?;
        ensure!(
            contents.version <= VERSION,
            "{path} is from a newer corral. Upgrade corral"
        );
        Ok(contents.secrets)
    }

    /// Returns where the value went.
    pub fn set(
        &self,
        name: &str,
        value: Value,
        binding: Binding,
        may_use_keyring: bool,
    ) -> Result<Kept> {
        let kept = if may_use_keyring && keyring::exists()? {
            let key = format!("{name}/{:016x}", getrandom::u64()?);
            keyring::set(&key, &value)
                .context("nothing was saved (--no-keyring would use a private file)")?;
            Kept::Keyring(key)
        } else {
            Kept::File(value)
        };
        self.replace(
            name,
            Some(Stored {
                binding,
                kept: kept.clone(),
            }),
        )
        // No list names it, so nothing could remove it later.
        .inspect_err(|_| drop(kept.erase()))?;
        Ok(kept)
    }

    /// Returns whether there was such a secret.
    pub fn remove(&self, name: &str) -> Result<bool> {
        self.replace(name, None)
    }

    /// Removes every secret. The list stays for as long as the keyring has a value of its.
    pub fn erase(&self) -> Result<()> {
        for (name, stored) in self.list()? {
            let failed = || format!("{name} is still in the keyring");
            stored.kept.erase().with_context(failed)?;
        }
        Ok(files::remove_if_present(&self.0)?)
    }

    fn replace(&self, name: &str, new: Option<Stored>) -> Result<bool> {
        let _lock = files::lock(&self.0.with_file_name(".lock"))?;
        let mut secrets = self.list()?;
        let old = secrets.remove(name);
        secrets.extend(new.map(|stored| (name.to_owned(), stored)));
        files::write_private(
            &self.0,
            &serde_json::to_vec_pretty(&Contents {
                version: VERSION,
                secrets,
            })?,
        )?;
        // The change must reach running sandboxes even if the keyring is locked.
        if let Some(Err(error)) = old.as_ref().map(|old| {
            old.kept
                .erase()
                .context("its old value is still in the keyring")
        }) {
            tracing::warn!("{name}: {error:#}");
        }
        Ok(old.is_some())
    }
}
