//! The headers and query parameters in which credentials usually travel.

const WORDS: [&str; 12] = [
    "authorization",
    "auth",
    "api-key",
    "apikey",
    "access-token",
    "auth-token",
    "private-token",
    "api-token",
    "oauth-token",
    "subscription-key",
    "secret",
    "password",
];

fn ends_with_word(name: &str, word: &str) -> bool {
    let Some(start) = name.len().checked_sub(word.len()) else {
        return false;
    };
    let same = |(found, wanted): (u8, u8)| {
        found.to_ascii_lowercase() == wanted || (found, wanted) == (b'_', b'-')
    };
    let name = name.as_bytes();
    (start == 0 || matches!(name[start - 1], b'-' | b'_' | b'$'))
        && name[start..].iter().copied().zip(word.bytes()).all(same)
}

pub fn is_credential_parameter(name: &str) -> bool {
    // Not every `*_token` or `*_key`: those are mostly page cursors.
    ["key", "$key", "token", "accesstoken"]
        .iter()
        .any(|word| name.eq_ignore_ascii_case(word))
        || WORDS.iter().any(|word| ends_with_word(name, word))
}

pub fn is_credential_header(name: &str) -> bool {
    let ends_with = |word: &&str| ends_with_word(name, word);
    WORDS.iter().chain(&["token", "key"]).any(ends_with)
        && !["sec-websocket-key", "idempotency-key", "cache-key"]
            .iter()
            .any(ends_with)
}
