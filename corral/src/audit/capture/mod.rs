//! Captured requests and responses. The proxy's threads only copy bytes; a thread of this module
//! decodes, redacts and stores them.
//!
//! Runs as the user, and distrusts every header and body: they are cut to length, also after
//! decoding, and must be shown as text.

mod draft;
mod fields;
pub mod har;
pub mod read;
pub mod redact;
mod writer;

use serde::{Deserialize, Serialize};

pub(super) use draft::{Draft, Room};
pub use fields::Fields;
pub use writer::Captures;

/// One request and its response, as the sandbox sent and got them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub method: String,
    pub url: String,
    pub version: String,
    /// Zero if no response came.
    pub status: u16,
    /// Milliseconds until the response's head, and until its end.
    pub wait: f64,
    pub duration: f64,
    pub request: Message,
    pub response: Message,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Message {
    pub headers: Vec<(String, String)>,
    /// The bytes of the body as it was sent, whatever was kept of it.
    pub size: u64,
    /// The body is only the beginning.
    pub cut: bool,
    #[serde(skip)]
    pub body: Vec<u8>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(own, _)| own == name);
        found.map(|(_, value)| value.as_str())
    }

    /// `None` for a binary body.
    pub fn text(&self) -> Option<&str> {
        match std::str::from_utf8(&self.body) {
            // The cut may have fallen inside a letter.
            Err(error) if self.cut && error.error_len().is_none() => {
                std::str::from_utf8(&self.body[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        }
    }
}
