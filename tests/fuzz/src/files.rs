//! Files that corral reads with code of its own: logins, the sandbox's refs, and the names.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use corral::control::netd::Pool;
use corral::policy::{Host, Name};
use corral::proxy::names::{Names, Standing};
use corral::secrets::logins::{Format, LoginFile, Renewed};
use corral::workspace::beneath::Dir;
use corral::workspace::refs::{Head, Side};
use tempfile::TempDir;

use crate::three_lines;

/// In memory, since some of these files are flushed to disk.
pub fn folder() -> TempDir {
    TempDir::new_in("/dev/shm").unwrap()
}

/// `#` is a real token.
pub fn logins(input: &[u8]) {
    const REAL: &str = "0real0secret0value";
    let folder = folder();
    let path = folder.path().join("auth.json");
    fs::write(&path, String::from_utf8_lossy(input).replace('#', REAL)).unwrap();
    for format in [Format::Opencode, Format::Codex] {
        let path = path.clone();
        let mut document = match (LoginFile { format, path }).read() {
            Ok(document) => document,
            Err(error) => return assert!(!format!("{error:#}").contains(REAL)),
        };
        let logins = document.logins();
        let shown = logins
            .iter()
            .map(|login| (login.secret.name.clone(), "shown".into()));
        let mut copy = serde_json::Value::from(document.copy(&shown.collect()));
        for entry in copy.as_object_mut().unwrap().values_mut() {
            // An account's number is no secret.
            if let Some(fields) = entry.as_object_mut() {
                fields.retain(|name, _| !["accountId", "account_id"].contains(&&**name));
            }
        }
        assert!(!copy.to_string().contains(REAL), "{copy}");
        let new: Renewed = serde_json::from_str(r#"{"access_token": "0new0token"}"#).unwrap();
        for renewal in logins.iter().filter_map(|login| login.renewal.as_ref()) {
            // A token that was spent and not replaced would end the user's login.
            assert!(document.renew(&renewal.token, &new, jiff::Timestamp::UNIX_EPOCH));
        }
    }
}

/// HEAD, a loose ref, then packed-refs. `#` is an object's name. git must accept what corral does.
pub fn refs(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace('#', &"a1".repeat(20));
    let folder = folder();
    fs::create_dir_all(folder.path().join("refs/heads")).unwrap();
    let paths = ["HEAD", "refs/heads/main", "packed-refs"];
    for (path, contents) in paths.into_iter().zip(three_lines(&text)) {
        fs::write(folder.path().join(path), contents).unwrap();
    }
    let Ok(side) = Side::of_sandbox(&Dir::open(folder.path()).unwrap()) else {
        return;
    };
    let head = match &side.head {
        Head::Branch(name) => Some(name),
        Head::Detached(_) => None,
    };
    for name in side.refs.keys().chain(head) {
        assert!(name.starts_with("refs/heads/") || name.starts_with("refs/tags/"));
        let short = name.splitn(3, '/').last().unwrap();
        let is_plain = !short.is_empty() && short.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let mut git = Command::new("git");
        git.args(["check-ref-format", name]);
        assert!(is_plain || git.status().unwrap().success(), "{name:?}");
    }
    for object in side.refs.values().chain(side.commit()) {
        assert!(object.bytes().all(|byte| byte.is_ascii_hexdigit()));
    }
}

/// Whatever the file holds, each name gets an address of its own, and keeps it over a restart.
pub fn names(input: &[u8]) {
    let folder = folder();
    let path = folder.path().join("names");
    fs::write(&path, input).unwrap();
    let pool: Pool = serde_json::from_str(r#""198.18.0.0/15""#).unwrap();
    let names = Names::open(&path, pool).unwrap();
    let given = ["a.test", "b.test", "c.test"].map(|text| {
        let name = Name::parse(text).unwrap();
        (names.address_of(&name, Standing::Allowed), name)
    });
    assert_eq!(
        HashSet::<_>::from_iter(given.iter().map(|own| own.0)).len(),
        3
    );
    let reopened = Names::open(&path, pool).unwrap();
    for (address, name) in given {
        assert!(pool.names().contains(&address.to_bits()));
        assert_eq!(reopened.host_at(address.into()), Host::Name(name));
    }
}
