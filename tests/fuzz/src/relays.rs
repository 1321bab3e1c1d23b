//! What corral reads in passing: the SSH agent's messages, X11's opening, and captures.

use corral::audit::capture::{Fields, redact};
use corral::proxy::ssh_agent::Wish;
use corral::sandbox::keeper::x11;
use corral::secrets::{Scrubber, ssh::PublicKey};
use futures_util::FutureExt;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use crate::three_lines;

pub fn ssh(input: &[u8]) {
    let holds = |word: &[u8]| input.windows(word.len()).any(|part| part == word);
    match Wish::read(input) {
        Some(Wish::Sign {
            purpose: Some(purpose),
            ..
        }) => {
            assert!(input[0] == 13 && (holds(b"SSHSIG") || holds(b"ssh-connection")));
            assert!(purpose.chars().count() < 100);
        }
        Some(Wish::Bind) => assert!(input.starts_with(b"\x1b\0\0\0\x18session-bind@openssh.com")),
        _ => {}
    }
    if let Ok(key) = String::from_utf8_lossy(input).parse::<PublicKey>() {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
}

/// The server must find the cookie's end where corral put it, or it would read it as a request.
pub fn x11(input: &[u8]) {
    const COOKIE: &[u8] = b"0123456789abcdef";
    let open = |rest: &mut &[u8]| x11::opening(rest, COOKIE).now_or_never().unwrap();
    let mut rest = input;
    let Ok(opening) = open(&mut rest) else {
        return;
    };
    assert_eq!((input.len() - rest.len()) % 4, 0);
    assert_eq!(opening[..6], input[..6]);
    assert_eq!(opening[12..], [b"MIT-MAGIC-COOKIE-1\0\0", COOKIE].concat());
    let mut again = &opening[..];
    assert_eq!(open(&mut again).unwrap(), opening);
    assert!(again.is_empty());
}

/// A header's name, its value and a body. `#` is a secret that corral holds.
pub fn captures(input: &[u8]) {
    const REAL: &str = "0real0secret0value";
    let text = String::from_utf8_lossy(input).replace('#', REAL);
    let [name, value, body] = three_lines(&text);
    let header = HeaderName::try_from(name)
        .ok()
        .zip(HeaderValue::try_from(value).ok());
    let headers = Fields::from(&HeaderMap::from_iter(header));
    let held = Scrubber::default().with(REAL, "placeholder");
    let secrets = redact::widened(&held, value, [&headers, &Fields::default()]);
    let body = redact::bytes(body.into(), &secrets);
    assert!(!String::from_utf8_lossy(&body).contains(REAL));
    assert!(!redact::url(value, &secrets).contains(REAL));
    for (name, value) in redact::headers(&headers, &secrets) {
        assert!(!name.contains(REAL) && !value.contains(REAL));
        assert!(
            !["cookie", "set-cookie", "authorization"].contains(&&*name) || value == "[redacted]"
        );
    }
}
