//! The files in which opencode and Codex keep their keys and logins on the host.
//!
//! The agent's own file stays the only store, so the host's CLI and corral cannot drift apart.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::{Binding, Secret, Value, environment};
use crate::sys::files;

/// Where a ChatGPT login is renewed, and the public client that both agents sign in as.
pub const TOKEN_URL: &str = "https://auth.openai.com/oauth/token";
pub const CLIENT_ID: &str = "app_EMoamEEZ73f0CkXaXp7hrann";

const CODEX_KEY: &str = "codex/key";
const CODEX_LOGIN: &str = "codex/login";
const OPENAI_CLAIMS: &str = "https://api.openai.com/auth";
/// Codex's own rule for a token that does not say when it ends.
const CODEX_TOKEN_LIFE: SignedDuration = SignedDuration::from_hours(8 * 24);
/// Keeps an agent in the sandbox from renewing a placeholder: the year 2100.
const NEVER: Timestamp = Timestamp::constant(4_102_444_800, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Opencode,
    Codex,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoginFile {
    pub format: Format,
    pub path: PathBuf,
}

/// A file's contents. No `Debug`: they are real credentials.
pub struct Document {
    format: Format,
    json: Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    /// Its name has a slash, so it is no variable's.
    pub secret: Secret,
    pub renewal: Option<Renewal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Renewal {
    /// Works once.
    pub token: Value,
    pub expires: Timestamp,
}

/// The token endpoint's answer.
#[derive(Deserialize)]
pub struct Renewed {
    pub access_token: String,
    refresh_token: Option<String>,
    id_token: Option<String>,
    expires_in: Option<u32>,
}

impl Format {
    /// Under a home folder.
    pub fn usual_path(self) -> &'static str {
        match self {
            Self::Opencode => ".local/share/opencode/auth.json",
            Self::Codex => ".codex/auth.json",
        }
    }
}

impl LoginFile {
    /// A missing file is an empty one.
    pub fn read(&self) -> Result<Document> {
        let text = files::read_if_present(&self.path)?.unwrap_or_else(|| "{}".into());
        // serde's own message could quote a value.
        let entries: Map<_, _> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| {
                anyhow!(
                    "{} is damaged at line {}. Log in again with the agent on the host",
                    self.path.display(),
                    error.line()
                )
            })?;
        Ok(Document {
            format: self.format,
            json: entries.into(),
        })
    }

    pub fn write(&self, document: &Document) -> Result<()> {
        files::write_private(&self.path, &serde_json::to_vec_pretty(&document.json)?)
    }
}

impl Document {
    pub fn logins(&self) -> Vec<Login> {
        match self.format {
            Format::Codex => codex_logins(&self.json),
            Format::Opencode => entries(&self.json)
                .filter_map(|(provider, entry)| opencode_login(provider, entry))
                .collect(),
        }
    }

    /// opencode's providers that corral cannot bind to a host.
    pub fn left_out(&self) -> Vec<String> {
        entries(&self.json)
            .filter(|(provider, entry)| {
                self.format == Format::Opencode && opencode_login(provider, entry).is_none()
            })
            .map(|(provider, _)| provider.clone())
            .collect()
    }

    /// The file for the sandbox. It is built from named fields, so no unknown one gets in.
    pub fn copy(&self, placeholders: &BTreeMap<String, String>) -> Map<String, Json> {
        match self.format {
            Format::Codex => codex_copy(&self.json, placeholders),
            Format::Opencode => entries(&self.json)
                .filter_map(|(provider, entry)| {
                    let shown = placeholders.get(&opencode_name(provider))?;
                    Some((provider.clone(), opencode_copy(entry, shown)))
                })
                .collect(),
        }
    }

    /// Puts new tokens wherever `used` stands, and returns whether it stood anywhere.
    pub fn renew(&mut self, used: &Value, new: &Renewed, now: Timestamp) -> bool {
        let (entry, access, refresh) = match self.format {
            Format::Codex => ("tokens", "access_token", "refresh_token"),
            Format::Opencode => ("openai", "access", "refresh"),
        };
        if value(&self.json[entry][refresh]).as_ref() != Some(used) {
            return false;
        }
        let tokens = &mut self.json[entry];
        tokens[access] = json!(new.access_token);
        if let Some(token) = &new.refresh_token {
            tokens[refresh] = json!(token);
        }
        if self.format == Format::Opencode {
            let life = i64::from(new.expires_in.unwrap_or(3600));
            tokens["expires"] = json!(now.as_millisecond() + 1000 * life);
            return true;
        }
        if let Some(token) = &new.id_token {
            tokens["id_token"] = json!(token);
        }
        self.json["last_refresh"] = json!(now);
        true
    }
}

fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

fn value(json: &Json) -> Option<Value> {
    Value::parse(json.as_str()?).ok()
}

fn claims(token: &Json) -> Json {
    let decode = || {
        let payload = token.as_str()?.split('.').nth(1)?.trim_end_matches('=');
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
    };
    decode().unwrap_or_default()
}

fn key(name: String, key: &Json, binding: &Binding) -> Option<Login> {
    Some(Login {
        secret: Secret {
            name,
            value: value(key)?,
            binding: binding.clone(),
        },
        renewal: None,
    })
}

fn chatgpt(name: String, access: &Json, refresh: &Json, expires: Timestamp) -> Option<Login> {
    Some(Login {
        renewal: value(refresh).map(|token| Renewal { token, expires }),
        ..key(name, access, environment::binding_of("chatgpt")?)?
    })
}

fn codex_logins(json: &Json) -> Vec<Login> {
    let (access, refresh) = (
        &json["tokens"]["access_token"],
        &json["tokens"]["refresh_token"],
    );
    let stated = claims(access)["exp"].as_i64();
    let by_age = || {
        let renewed: Timestamp = json["last_refresh"].as_str()?.parse().ok()?;
        renewed.checked_add(CODEX_TOKEN_LIFE).ok()
    };
    let expires = stated
        .and_then(|second| Timestamp::from_second(second).ok())
        .or_else(by_age);
    let login = || {
        chatgpt(
            CODEX_LOGIN.into(),
            access,
            refresh,
            expires.unwrap_or(NEVER),
        )
    };
    let key = || {
        let binding = environment::binding_of("openai")?;
        key(CODEX_KEY.into(), &json["OPENAI_API_KEY"], binding)
    };
    // Only the one that Codex itself would use, since the other is billed differently.
    let chosen = if json["auth_mode"] == "chatgpt" {
        login()
    } else {
        key().or_else(login)
    };
    chosen.into_iter().collect()
}

fn codex_copy(json: &Json, placeholders: &BTreeMap<String, String>) -> Map<String, Json> {
    let copy = if let Some(shown) = placeholders.get(CODEX_LOGIN) {
        let own = claims(&json["tokens"]["id_token"]);
        let kept: Map<_, _> = entries(&own[OPENAI_CLAIMS])
            .filter(|(name, _)| name.starts_with("chatgpt_"))
            .map(|(name, claim)| (name.clone(), claim.clone()))
            .collect();
        let unsigned = [
            json!({"alg": "none"}).to_string(),
            json!({OPENAI_CLAIMS: kept}).to_string(),
            "corral".into(),
        ];
        json!({
            "auth_mode": "chatgpt",
            "last_refresh": NEVER,
            "tokens": {
                "id_token": unsigned.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join("."),
                "access_token": shown,
                "refresh_token": shown,
                "account_id": json["tokens"]["account_id"],
            },
        })
    } else {
        // Without this file, Codex asks for a login even when it has a key in a variable.
        let mut keys = [CODEX_KEY, "CODEX_API_KEY", "OPENAI_API_KEY"].into_iter();
        keys.find_map(|name| placeholders.get(name))
            .map(|shown| json!({"auth_mode": "apikey", "OPENAI_API_KEY": shown}))
            .unwrap_or_default()
    };
    copy.as_object().cloned().unwrap_or_default()
}

fn opencode_name(provider: &str) -> String {
    format!("opencode/{provider}")
}

/// A Claude.ai login is among those left out: its terms keep it to Anthropic's own programs.
fn opencode_login(provider: &str, entry: &Json) -> Option<Login> {
    let (name, binding) = (opencode_name(provider), environment::binding_of(provider)?);
    match (entry["type"].as_str()?, provider) {
        ("api", _) => key(name, &entry["key"], binding),
        ("oauth", "openai") => {
            let expires = Timestamp::from_millisecond(entry["expires"].as_i64()?).ok()?;
            chatgpt(name, &entry["access"], &entry["refresh"], expires)
        }
        // This one is sent as it is, and does not expire.
        ("oauth", "github-copilot") if entry["enterpriseUrl"].is_null() => {
            key(name, &entry["refresh"], binding)
        }
        _ => None,
    }
}

fn opencode_copy(entry: &Json, shown: &str) -> Json {
    if entry["type"] == "api" {
        return json!({"type": "api", "key": shown});
    }
    let mut copy = json!({
        "type": "oauth", "access": shown, "refresh": shown, "expires": NEVER.as_millisecond(),
    });
    if let Some(account) = entry["accountId"].as_str() {
        copy["accountId"] = json!(account);
    }
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy_of(format: Format, json: Json) -> (Vec<String>, String) {
        let document = Document { format, json };
        let logins = document.logins().into_iter();
        let names: Vec<_> = logins.map(|login| login.secret.name).collect();
        let shown = names.iter().map(|name| (name.clone(), "shown".into()));
        let copy = Json::from(document.copy(&shown.collect())).to_string();
        (names, copy)
    }

    #[test]
    fn a_copy_holds_no_real_value_even_in_an_unknown_field() {
        let (names, copy) = copy_of(
            Format::Opencode,
            json!({
                "groq": {"type": "api", "key": "real-1", "metadata": {"a": "real-2"}},
                "openai": {"type": "oauth", "access": "real-3", "refresh": "real-4", "expires": 1},
                "anthropic": {"type": "oauth", "access": "real-5", "refresh": "real-6"},
                "github-copilot": {"type": "oauth", "refresh": "real-7", "enterpriseUrl": "a.test"},
                "unknown": {"type": "api", "key": "real-8"},
                "xai": 7,
            }),
        );
        assert_eq!(names, ["opencode/groq", "opencode/openai"]);
        assert!(!copy.contains("real-") && copy.contains("shown"), "{copy}");

        let tokens = json!({"id_token": "real-1", "access_token": "real-2", "other": "real-3"});
        for (mode, name) in [("chatgpt", CODEX_LOGIN), ("apikey", CODEX_KEY)] {
            let file = json!({"auth_mode": mode, "OPENAI_API_KEY": "real-4", "tokens": tokens});
            let (names, copy) = copy_of(Format::Codex, file);
            assert_eq!(names, [name]);
            assert!(!copy.contains("real-") && copy.contains("shown"), "{copy}");
        }
    }
}
