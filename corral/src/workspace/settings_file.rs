//! An agent's settings file, in JSON or TOML. A project's is the sandbox's to write.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

/// `None` for a file that is neither, or is empty. A parser's own message may quote the file.
pub fn parse(path: &Path, text: &str) -> Result<Option<Value>> {
    let text = text.trim_start_matches('\u{feff}');
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("json" | "jsonc") => jsonc_parser::parse_to_serde_value(text, &Default::default())
            .ok()
            .context("it is not valid JSON"),
        Some("toml") => toml::from_str(text)
            .ok()
            .map(Some)
            .context("it is not valid TOML"),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn endless_nesting_is_refused() {
        for name in ["a.json", "a.toml"] {
            for text in ["[", "{\"a\":", "a=["].map(|start| start.repeat(200_000)) {
                assert!(parse(name.as_ref(), &text).is_err());
            }
        }
    }
}
