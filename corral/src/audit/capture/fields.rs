//! A copy of a message's headers.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

/// A line for each header. A clone of the map would keep hyper's whole read buffer alive.
#[derive(Default)]
pub struct Fields(String);

impl Fields {
    pub fn bytes_for(headers: &HeaderMap) -> usize {
        let line =
            |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len() + 2;
        headers.iter().map(line).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .split_terminator('\n')
            .filter_map(|line| line.split_once(':'))
    }
}

impl From<&HeaderMap> for Fields {
    fn from(headers: &HeaderMap) -> Self {
        let mut text = String::with_capacity(Self::bytes_for(headers));
        for (name, value) in headers {
            text.extend([
                name.as_str(),
                ":",
                &String::from_utf8_lossy(value.as_bytes()),
                "\n",
            ]);
        }
        Self(text)
    }
}
