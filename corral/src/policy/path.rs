//! Reading a request's path as a server would.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The decoded path, or `None` where servers disagree on what it means.
pub fn unambiguous(path: &str) -> Option<Cow<'_, str>> {
    let decoded = percent_decode_str(path).decode_utf8().ok()?;
    let slashes = |text: &str| text.bytes().filter(|byte| *byte == b'/').count();
    let unclear = !decoded.starts_with('/')
        || slashes(&decoded) != slashes(path)
        || decoded.contains("//")
        || decoded.contains(|letter: char| {
            letter.is_control() || matches!(letter, '\\' | ';' | '%' | '?' | '#')
        })
        || decoded
            .split('/')
            .any(|segment| matches!(segment.trim_end(), "." | ".."));
    (!unclear).then_some(decoded)
}
