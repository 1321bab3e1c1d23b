//! Swapping placeholders for credentials, and refusing credentials that are not corral's.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{
    HeaderMap,
    header::{COOKIE, HeaderValue, SEC_WEBSOCKET_PROTOCOL},
};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use super::{
    PLACEHOLDER_START, Secret,
    places::{is_credential_header, is_credential_parameter},
    scrub::{Scrubber, url_encoded},
};
use crate::policy::{Host, Refusal};

#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    pub secret: Secret,
    pub placeholder: String,
}

impl Credential {
    /// The placeholder depends on the sandbox's random seed and the name, never on the value.
    pub fn new(secret: Secret, seed: &[u8]) -> Self {
        let digest = Sha256::new()
            .chain_update(seed)
            .chain_update(&secret.name)
            .finalize();
        Self {
            placeholder: format!("{PLACEHOLDER_START}{}", hex::encode(&digest[..16])),
            secret,
        }
    }

    fn goes_in(&self, place: Place<'_>) -> bool {
        let binding = &self.secret.binding;
        match place {
            _ if binding.headers.is_empty() && binding.parameters.is_empty() => place.is_usual(),
            Place::Header(name) => binding.headers.iter().any(|own| own == name),
            Place::Parameter(name) => binding.parameters.iter().any(|own| own == name),
        }
    }
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Header(&'a str),
    Parameter(&'a str),
}

impl Place<'_> {
    fn is_usual(self) -> bool {
        match self {
            Self::Header(name) => is_credential_header(name),
            Self::Parameter(name) => is_credential_parameter(name),
        }
    }

    fn foreign(self) -> Refusal {
        let place = match self {
            Self::Header(name) => format!("{name:.64} header"),
            Self::Parameter(name) => format!("{name:.64} parameter"),
        };
        Refusal::new(format!(
            "the {place} holds a credential that is not corral's for this host; use the placeholder from the environment"
        ))
    }
}

/// The credentials for one host.
pub struct Credentials {
    all: Vec<Credential>,
    scrubber: Arc<Scrubber>,
}

pub struct Injected {
    /// The names of the credentials that went in.
    pub names: Vec<String>,
    /// The new query, if it changed.
    pub query: Option<String>,
    /// For the response.
    pub scrubber: Arc<Scrubber>,
}

impl Credentials {
    pub fn for_host(credentials: &[Credential], host: &Host) -> Option<Self> {
        let all: Vec<_> = credentials
            .iter()
            .filter(|credential| credential.secret.binding.covers(host))
            .cloned()
            .collect();
        (!all.is_empty()).then(|| Self {
            scrubber: Arc::new(Scrubber::new(&all)),
            all,
        })
    }

    /// Checks a request and, if it goes over verified TLS, puts the real values in.
    pub fn apply(
        &self,
        headers: &mut HeaderMap,
        query: Option<&str>,
        secure: bool,
    ) -> Result<Injected, Refusal> {
        let mut injected = Injected {
            names: Vec::new(),
            query: None,
            scrubber: self.scrubber.clone(),
        };
        for (name, value) in headers.iter_mut() {
            let place = Place::Header(name.as_str());
            if self.is_guarded(place) {
                let text = value.to_str().map_err(|_| place.foreign())?;
                if let Some(real) = self.swap_header(place, text, secure, &mut injected)? {
                    *value = HeaderValue::try_from(real).map_err(|_| place.foreign())?;
                    value.set_sensitive(true);
                }
            } else if (name == COOKIE && !value.is_empty())
                // Browsers cannot set headers on a WebSocket, so APIs take a key here too.
                || (name == SEC_WEBSOCKET_PROTOCOL && value.to_str().map_or(true, |text| text.to_ascii_lowercase().contains("key")))
            {
                return Err(place.foreign());
            }
        }
        if let Some(query) = query {
            let mut swapped = String::new();
            // Some servers also split at a semicolon.
            for field in query.split_inclusive(['&', ';']) {
                let pair = field.trim_end_matches(['&', ';']);
                swapped += self
                    .swap_parameter(pair, secure, &mut injected)?
                    .as_deref()
                    .unwrap_or(pair);
                swapped += &field[pair.len()..];
            }
            injected.query = (swapped != query).then_some(swapped);
        }
        Ok(injected)
    }

    fn is_guarded(&self, place: Place<'_>) -> bool {
        place.is_usual() || self.all.iter().any(|credential| credential.goes_in(place))
    }

    /// The real value for a token in a guarded place, or `None` if the token is to stay.
    fn real(
        &self,
        place: Place<'_>,
        token: &str,
        secure: bool,
        injected: &mut Injected,
    ) -> Result<Option<&str>, Refusal> {
        if token.is_empty() {
            return Ok(None);
        }
        let credential = self
            .all
            .iter()
            .find(|credential| credential.placeholder == token)
            .ok_or_else(|| place.foreign())?;
        if !secure || !credential.goes_in(place) {
            return Ok(None);
        }
        if !injected.names.contains(&credential.secret.name) {
            injected.names.push(credential.secret.name.clone());
        }
        Ok(Some(credential.secret.value.expose()))
    }

    fn swap_header(
        &self,
        place: Place<'_>,
        text: &str,
        secure: bool,
        injected: &mut Injected,
    ) -> Result<Option<String>, Refusal> {
        const SCHEMES: [&str; 6] = ["bearer", "token", "basic", "apikey", "api-key", "key"];
        let is_scheme = |word: &str| {
            SCHEMES
                .iter()
                .any(|scheme| scheme.eq_ignore_ascii_case(word))
        };
        let is_word = |word: &str| {
            word.len() <= 16
                && word
                    .bytes()
                    .all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
        };
        let token = match text.split_once([' ', '=']) {
            Some((scheme, token)) if is_word(scheme) => token.trim_start(),
            None if is_scheme(text) => "",
            _ => text,
        };
        let lead = &text[..text.len() - token.len()];
        if token.is_empty() && !text.is_empty() && !is_scheme(text.trim_end()) {
            return Err(place.foreign());
        }
        if !lead.trim_end().eq_ignore_ascii_case("basic")
            || token.starts_with(PLACEHOLDER_START)
            || token.is_empty()
        {
            return Ok(self
                .real(place, token, secure, injected)?
                .map(|real| format!("{lead}{real}")));
        }

        let pair = BASE64_STANDARD
            .decode(token)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let (user, password) = pair
            .as_ref()
            .and_then(|pair| pair.split_once(':'))
            .ok_or_else(|| place.foreign())?;
        let swapped = match password {
            "" | "x" | "x-oauth-basic" => self
                .real(place, user, secure, injected)?
                .map(|real| format!("{real}:{password}")),
            // Some servers take a token for the user name, whatever the password.
            _ if user.len() >= 32 && !user.contains('@') && user != password => {
                return Err(place.foreign());
            }
            _ => self
                .real(place, password, secure, injected)?
                .map(|real| format!("{user}:{real}")),
        };
        Ok(swapped.map(|pair| {
            let encoded = BASE64_STANDARD.encode(pair);
            injected.scrubber = Arc::new(injected.scrubber.with(&encoded, token));
            format!("{lead}{encoded}")
        }))
    }

    fn swap_parameter(
        &self,
        pair: &str,
        secure: bool,
        injected: &mut Injected,
    ) -> Result<Option<String>, Refusal> {
        let Some((name, token)) = pair.split_once('=') else {
            return Ok(None);
        };
        let decoded = percent_decode_str(name).decode_utf8_lossy();
        // Rack and PHP read `key[]` and `+key` as `key`.
        let place = Place::Parameter(
            decoded
                .trim_start_matches(['+', ' ', '['])
                .split(['[', ']'])
                .next()
                .unwrap_or_default(),
        );
        if !self.is_guarded(place) {
            return Ok(None);
        }
        let real = self.real(
            place,
            &percent_decode_str(token).decode_utf8_lossy(),
            secure,
            injected,
        )?;
        Ok(real.map(|real| format!("{name}={}", url_encoded(real))))
    }
}
