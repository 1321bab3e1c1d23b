//! Takes credentials out of settings, by the name they are stored under and by their shape.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use crate::text::TOKEN;

const REMOVED: &str = "removed-by-corral";
const SECRET_NAME: &str = r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|auth|authorization|cookie|(?:\b|_)pat|(?:\b|_)pass)";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i){SECRET_NAME}$")));
static USERINFO: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i:(https?://))[^/ \t\n]+@|(://)[^/ \t\n:]*:[^/ \t\n]+@"));
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r#"(?x)
        {TOKEN}
        | (?P<scheme>\b(?:Bearer|Authorization:\ *\w+)\ +)[\w.+/=-]{{8,}}
        | (?P<name>(?i:{SECRET_NAME})(?:=["']?|["']?\ *[:=]\ *["']))[\w.+/=-]{{8,}}"#
    ))
});

pub fn is_secret_name(name: &str) -> bool {
    NAME.is_match(name)
}

/// For scripts, where a name such as `key` says little.
pub fn holds_token(script: &str) -> bool {
    static SET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r#"{TOKEN}|(?i:bearer +|{SECRET_NAME}["']? *[:=] *["']?)[\w.+/=-]{{8,}}|https://hooks\.slack\.com/\S+"#
        ))
    });
    script.contains("PRIVATE KEY-----")
        || USERINFO
            .find_iter(script)
            .any(|found| !found.as_str().contains('$'))
        || SET.find_iter(script).any(|found| !is_plain(found.as_str()))
}

/// For settings, in any syntax. A reference to a variable is none.
pub fn holds_credential(settings: &str) -> bool {
    static SET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r#"(?i:{SECRET_NAME})["']? *[:=] *["']?[\w+-][\w.+/=-]{{7,}}"#
        ))
    });
    holds_token(settings) || SET.is_match(settings)
}

pub fn without_userinfo(text: &str) -> String {
    USERINFO.replace_all(text, "$1$2").into_owned()
}

pub fn text(text: &str) -> String {
    SHAPES
        .replace_all(
            &without_userinfo(text),
            format!("${{scheme}}${{name}}{REMOVED}"),
        )
        .into_owned()
}

pub fn document(value: &mut Value) {
    match value {
        Value::String(string) => *string = text(string),
        Value::Array(items) => {
            let mut follows_flag = false;
            for item in items {
                if follows_flag && item.as_str().is_some_and(|value| !is_reference(value)) {
                    *item = REMOVED.into();
                }
                follows_flag = item
                    .as_str()
                    .is_some_and(|flag| flag.starts_with('-') && is_secret_name(flag));
                document(item);
            }
        }
        Value::Object(members) => members.retain(|name, member| {
            let lower = name.to_lowercase();
            if let Some(values) = member.as_object_mut() {
                // Any header or variable may be a credential, whatever it is called.
                if ["headers", "http_headers", "query_params"].contains(&&*lower) {
                    values.retain(|_, value| value.as_str().is_none_or(is_reference));
                } else if lower == "env" || lower == "environment" {
                    values.retain(|_, value| {
                        value
                            .as_str()
                            .is_none_or(|value| is_reference(value) || is_plain(value))
                    });
                }
            }
            document(member);
            // Codex's `env_key` holds a variable's name.
            !is_secret_name(name) || lower == "env_key" || member.as_str().is_none_or(is_reference)
        }),
        _ => {}
    }
}

/// Whether `document` would leave it as it is.
pub fn is_clean(value: &Value) -> bool {
    let mut scrubbed = value.clone();
    document(&mut scrubbed);
    scrubbed == *value
}

/// A value that only names a variable or a file.
fn is_reference(value: &str) -> bool {
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    ["{env:", "{file:", "${"]
        .iter()
        .any(|start| value.starts_with(start))
        && value.ends_with('}')
        && !value.contains(":-")
}

/// Has no run of letters and digits that is long and mixed enough to be a key.
pub fn is_plain(value: &str) -> bool {
    let random = |word: &str| {
        word.len() >= 24 || (word.len() >= 12 && word.contains(|c: char| c.is_ascii_digit()))
    };
    !value
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(random)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn removes_credentials_and_keeps_preferences() {
        let mut settings = json!({
            "model": "anthropic/claude", "maxTokens": 5, "keybinds": {"leader": "ctrl+x"},
            "provider": {"a": {"options": {"apiKey": "hunter2"}}, "b": {"options": {"apiKey": "{env:B_KEY}"}}},
            "mcp": {"x": {
                "url": "https://me:hunter2@example.com/?api_key=hunter2hunter2",
                "command": ["serve", "--token", "hunter2", "--port", "1"],
                "headers": {"X-Custom": "hunter2"},
                "environment": {"DEBUG": "1", "DB": "postgres://u:hunter2@db/x", "ODD": "hunter2hunter2", "GH_PAT": "hunter2"},
            }},
            "note": "use ghp_hunter2hunter2hunter2 or Bearer hunter2hunter2",
        });
        document(&mut settings);
        let text = settings.to_string();
        assert!(!text.contains("hunter2"), "{text}");
        for kept in [
            "anthropic/claude",
            "maxTokens",
            "ctrl+x",
            "{env:B_KEY}",
            "--port",
            "DEBUG",
            "postgres://db/x",
        ] {
            assert!(text.contains(kept), "{kept}: {text}");
        }
        assert_eq!(
            without_userinfo("ssh://git@example.com/a"),
            "ssh://git@example.com/a"
        );
    }
}
