//! Turning real credentials back into placeholders, in a text or across the chunks of a stream.

use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Credential, sieve::Sieve};

pub(super) fn url_encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

struct Pattern {
    real: Vec<u8>,
    shown: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Scrubber {
    /// Longest first.
    patterns: Vec<Arc<Pattern>>,
    sieve: OnceLock<Sieve>,
}

impl Scrubber {
    pub fn new(credentials: &[Credential]) -> Self {
        let mut scrubber = Self::default();
        for Credential {
            secret,
            placeholder,
        } in credentials
        {
            let real = secret.value.expose();
            let json = serde_json::Value::from(real).to_string();
            let json = &json[1..json.len() - 1];
            for form in [real, &url_encoded(real), json, &json.replace('/', "\\/")] {
                scrubber.add(form, placeholder);
            }
            // A shorter value has too few base64 letters to tell it from chance.
            for offset in (0..3).filter(|_| real.len() >= 8) {
                for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
                    scrubber.add(
                        &base64_core(&engine, real, offset),
                        &base64_core(&engine, placeholder, offset),
                    );
                }
            }
        }
        scrubber
    }

    pub fn with(&self, real: &str, shown: &str) -> Self {
        let mut wider = Self {
            patterns: self.patterns.clone(),
            sieve: OnceLock::new(),
        };
        wider.add(real, shown);
        wider
    }

    fn add(&mut self, real: &str, shown: &str) {
        if !real.is_empty()
            && self
                .patterns
                .iter()
                .all(|pattern| pattern.real != real.as_bytes())
        {
            let at = self
                .patterns
                .partition_point(|pattern| pattern.real.len() >= real.len());
            self.patterns.insert(
                at,
                Arc::new(Pattern {
                    real: real.into(),
                    shown: shown.into(),
                }),
            );
        }
    }

    /// The text with its credentials replaced, or `None` if it has none.
    pub fn scrub(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.replace_before(text, text.len())
            .map(|(mut clean, used)| {
                clean.extend_from_slice(&text[used..]);
                clean
            })
    }

    /// Whether a header's name, which has lost its letter case, holds a credential.
    pub fn is_in_name(&self, name: &str) -> bool {
        let holds = |real: &[u8]| {
            name.as_bytes()
                .windows(real.len())
                .any(|part| part.eq_ignore_ascii_case(real))
        };
        self.patterns
            .iter()
            .map(|pattern| &pattern.real[..])
            .filter(|real| real.len() >= 12)
            .any(holds)
    }

    /// Replaces the matches that begin before `limit`. Returns the output up to the end of the
    /// last, and how much of `text` that took.
    fn replace_before(&self, text: &[u8], limit: usize) -> Option<(Vec<u8>, usize)> {
        let real = |number: usize| &self.patterns[number].real[..];
        let sieve = self
            .sieve
            .get_or_init(|| Sieve::new((0..self.patterns.len()).map(real)));
        let (mut clean, mut used) = (Vec::new(), 0);
        while let Some((skipped, number)) = sieve.find(&text[used..], real)
            && used + skipped < limit
        {
            clean.extend_from_slice(&text[used..][..skipped]);
            clean.extend_from_slice(&self.patterns[number].shown);
            used += skipped + real(number).len();
        }
        (used > 0).then_some((clean, used))
    }

    /// Where a match may begin that more text would complete.
    fn unfinished(&self, text: &[u8]) -> usize {
        let start_of = |pattern: &Arc<Pattern>| {
            let needle = &pattern.real[..];
            let from = (text.len() + 1).saturating_sub(needle.len());
            memchr::memchr_iter(needle[0], &text[from..])
                .map(|at| from + at)
                .find(|at| needle.starts_with(&text[*at..]))
        };
        self.patterns
            .iter()
            .filter_map(start_of)
            .min()
            .unwrap_or(text.len())
    }
}

/// The base64 letters that depend on `text` alone, when it begins `offset` bytes into a group.
fn base64_core(engine: &impl Engine, text: &str, offset: usize) -> String {
    let encoded = engine.encode([&[0; 2][..offset], text.as_bytes()].concat());
    encoded[(offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6].into()
}

/// Holds back only an ending that could be the start of a credential, so events pass at once.
pub struct Stream {
    scrubber: Arc<Scrubber>,
    held: Bytes,
}

impl Stream {
    pub fn new(scrubber: Arc<Scrubber>) -> Self {
        Self {
            scrubber,
            held: Bytes::new(),
        }
    }

    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let mut text = if self.held.is_empty() {
            chunk
        } else {
            [&self.held[..], &chunk].concat().into()
        };
        let mut clean = Vec::new();
        let mut limit = self.scrubber.unfinished(&text);
        while let Some((replaced, used)) = self.scrubber.replace_before(&text, limit) {
            clean.extend(replaced);
            text = text.slice(used..);
            if used <= limit {
                limit -= used;
                break;
            }
            // The match ran into what was to be held back.
            limit = self.scrubber.unfinished(&text);
        }
        self.held = Bytes::copy_from_slice(&text[limit..]);
        if clean.is_empty() {
            return text.slice(..limit);
        }
        clean.extend_from_slice(&text[..limit]);
        clean.into()
    }

    /// What was held back, once the stream has ended well.
    pub fn finish(&mut self) -> Bytes {
        let held = std::mem::take(&mut self.held);
        self.scrubber.scrub(&held).map_or(held, Bytes::from)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}
