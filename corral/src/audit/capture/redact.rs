//! Taking credentials and cookies out of a capture.

use std::{borrow::Cow, sync::LazyLock};

use percent_encoding::percent_decode_str;
use regex::bytes::{Regex, RegexBuilder};

use super::Fields;
use crate::{
    secrets::{PLACEHOLDER_START, Scrubber, is_credential_header, is_credential_parameter},
    text::TOKEN,
};

const HIDDEN: &str = "[redacted]";

/// Each pattern's group is kept, and the rest of its match is hidden.
const PATTERNS: [&str; 5] = [
    // A field of JSON, also of JSON inside a string.
    r#"(?i)((?:token|secret|password|passwd|api[_-]?key|private[_-]?key|authorization|cookie)\\?" ?: ?\\?")(?:[^"\\]|\\[^"])+"#,
    // A field of a form, a query or an environment file.
    r#"(?i)((?:token|secret|password|passwd|api[_-]?key|access[_-]?key|signature)=)[\w.~+/%=-]{4,}"#,
    r#"(?i)((?:authorization|cookie): )[^\r\n"'\\]+"#,
    TOKEN,
    r"(PRIVATE KEY-----)[\w\s+/=\\]{40,}",
];

fn compile(pattern: &str) -> Regex {
    let compiled = RegexBuilder::new(pattern).unicode(false).build();
    compiled.expect("a constant")
}

pub fn bytes(raw: Vec<u8>, secrets: &Scrubber) -> Vec<u8> {
    static COMPILED: LazyLock<[Regex; PATTERNS.len()]> = LazyLock::new(|| PATTERNS.map(compile));
    static ANY: LazyLock<Regex> =
        LazyLock::new(|| compile(&PATTERNS.map(|pattern| format!("(?:{pattern})")).join("|")));
    let mut clean = secrets.scrub(&raw).unwrap_or(raw);
    // Most text has nothing to hide, and is read only once.
    if ANY.is_match(&clean) {
        for pattern in &*COMPILED {
            if let Cow::Owned(changed) =
                pattern.replace_all(&clean, format!("${{1}}{HIDDEN}").as_bytes())
            {
                clean = changed;
            }
        }
    }
    clean
}

fn text(raw: impl Into<String>, secrets: &Scrubber) -> String {
    String::from_utf8(bytes(raw.into().into(), secrets))
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

const URL_SEPARATORS: [char; 4] = ['?', '&', ';', '#'];

/// The name and value of a field of a URL, if that is a credential.
fn hidden_field(field: &str) -> Option<(&str, &str)> {
    field.split_once('=').filter(|(name, _)| {
        let name = percent_decode_str(name).decode_utf8_lossy();
        is_credential_parameter(&name) || ["sig", "jwt", "code"].contains(&&*name)
    })
}

fn is_hidden_header(name: &str) -> bool {
    is_credential_header(name) || matches!(name, "cookie" | "set-cookie" | "sec-websocket-protocol")
}

/// Also hides the credentials of this exchange's heads wherever else they occur, since a server may echo them.
pub fn widened<'a>(secrets: &'a Scrubber, query: &str, heads: [&Fields; 2]) -> Cow<'a, Scrubber> {
    const MOST: usize = 32;
    // A shorter one would be found all over ordinary text.
    const SHORTEST: usize = 8;
    let in_headers = heads
        .into_iter()
        .flat_map(Fields::iter)
        .filter(|(name, _)| is_hidden_header(name))
        .flat_map(|(name, value)| {
            // What follows a new cookie is its attributes.
            let parts = value
                .split(';')
                .take(if name == "set-cookie" { 1 } else { MOST });
            parts.filter_map(|part| part.trim_end_matches('=').rsplit([' ', '=']).next())
        });
    let in_query = query
        .split(URL_SEPARATORS)
        .filter_map(hidden_field)
        .map(|(_, value)| value);
    let values = in_headers
        .chain(in_query)
        .filter(|value| value.len() >= SHORTEST && !value.starts_with(PLACEHOLDER_START));
    values
        .take(MOST)
        .fold(Cow::Borrowed(secrets), |secrets, value| {
            Cow::Owned(secrets.with(value, HIDDEN))
        })
}

pub fn url(raw: &str, secrets: &Scrubber) -> String {
    let field = |field: &str| {
        let pair = field.trim_end_matches(URL_SEPARATORS);
        hidden_field(pair).map_or_else(
            || field.into(),
            |(name, _)| format!("{name}={HIDDEN}{}", &field[pair.len()..]),
        )
    };
    text(
        raw.split_inclusive(URL_SEPARATORS)
            .map(field)
            .collect::<String>(),
        secrets,
    )
}

pub fn headers(headers: &Fields, secrets: &Scrubber) -> Vec<(String, String)> {
    let harmless = headers.iter().filter(|(name, _)| !secrets.is_in_name(name));
    let pairs = harmless.map(|(name, value)| {
        let value = if is_hidden_header(name) {
            HIDDEN.into()
        } else if name == "location" || name == "referer" {
            url(value, secrets)
        } else {
            text(value, secrets)
        };
        (name.into(), value)
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let none = Scrubber::default();
        for (raw, expected) in [
            (
                r#"{"access_token": "a\/b", "max_tokens": 5}"#,
                r#"{"access_token": "[redacted]", "max_tokens": 5}"#,
            ),
            (
                r#""{\"password\":\"abc\"}""#,
                r#""{\"password\":\"[redacted]\"}""#,
            ),
            (
                "grant=x&client_secret=abcd&y=1",
                "grant=x&client_secret=[redacted]&y=1",
            ),
            ("use ghp_0123456789abcdef0123 now", "use [redacted] now"),
            (
                "task-0123456789abcdef0123 npm_config_registry_address",
                "task-0123456789abcdef0123 npm_config_registry_address",
            ),
        ] {
            assert_eq!(text(raw, &none), expected);
        }
        assert_eq!(
            url("https://a.test/x?page=2&%6bey=abc;sig=d", &none),
            "https://a.test/x?page=2&%6bey=[redacted];sig=[redacted]"
        );
    }
}
