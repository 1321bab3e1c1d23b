//! Keeping credentials out of the command lines and paths that the audit log stores.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::text::TOKEN;

/// Each pattern's first group is kept, and the rest of its match is hidden.
const PATTERNS: [&str; 7] = [
    r"(?i)((?:authorization|cookie|[a-z-]*(?:key|token|secret|auth)): *)[^\x00'\x22]+",
    r"(?i)(\b(?:bearer|basic) +)[\w.~+/=-]{8,}",
    r"(?i)((?:key|token|secret|passw(?:or)?d|auth)[\x22']? *[=:] *[\x22']?)[^\x00\s&'\x22]+",
    r"(?i)((?:^|[\x00 ])(?:-u|--user|--cookie|--[a-z0-9-]*(?:key|token|secret|password|bearer))[\x00 =]+)[^\x00\s]*[^\x00\s-][^\x00\s]*",
    r"(://)[^\x00\s/@]+(@)",
    r"(://[^\x00\s?]*\?)[^\x00\s'\x22]+",
    TOKEN,
];

/// Joins NUL-separated arguments, hiding whatever looks like a credential.
pub fn command_line(arguments: &str) -> String {
    static COMPILED: LazyLock<[Regex; PATTERNS.len()]> =
        LazyLock::new(|| PATTERNS.map(|pattern| Regex::new(pattern).expect("a constant")));
    let hide =
        |text: String, pattern: &Regex| pattern.replace_all(&text, "${1}***${2}").into_owned();
    COMPILED
        .iter()
        .fold(arguments.trim_end_matches('\0').to_owned(), hide)
        .replace('\0', " ")
}

/// Hides each segment of a path that begins as a well-known kind of token does.
pub fn path(path: &str) -> String {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("^{TOKEN}")).expect("a constant"));
    // Packages have such names too.
    let is_token =
        |segment: &str| segment.len() >= 20 && !segment.ends_with("gz") && START.is_match(segment);
    if !path.split('/').any(is_token) {
        return path.into();
    }
    path.split('/')
        .map(|segment| if is_token(segment) { "***" } else { segment })
        .collect::<Vec<_>>()
        .join("/")
}

#[cfg(test)]
mod tests {
    use super::{command_line, path};

    #[test]
    fn only_the_token_in_a_path_is_hidden() {
        assert_eq!(path("/k/AKIAIOSFODNN7EXAMPLE/x"), "/k/***/x");
        for plain in [
            "/npm_config_reader_tools",
            "/-/sk-video-tools-1.10.0.tar.gz",
        ] {
            assert_eq!(path(plain), plain);
        }
    }

    #[test]
    fn credentials_are_hidden_and_the_rest_stays() {
        for (arguments, expected) in [
            (
                "curl\0-H\0Authorization: Bearer abc\0https://a.test/x\0",
                "curl -H Authorization: *** https://a.test/x",
            ),
            (
                "sh\0-c\0curl -H 'x-api-key: abc' a.test",
                "sh -c curl -H 'x-api-key: ***' a.test",
            ),
            (
                "git\0clone\0https://me:abc@a.test/r",
                "git clone https://***@a.test/r",
            ),
            (
                "curl\0-u\0me:abc\0https://a.test/?sig=abc",
                "curl -u *** https://a.test/?***",
            ),
            (
                "tool\0--api-key=abc\0ghp_0123456789abcdef",
                "tool --api-key=*** ***",
            ),
            ("npm\0install\0left-pad", "npm install left-pad"),
        ] {
            assert_eq!(command_line(arguments), expected);
        }
    }
}
