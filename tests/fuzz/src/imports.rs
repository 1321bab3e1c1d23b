//! Other tools' settings, whose tokens must stay out of what the sandbox gets. `#` is a real token.

use std::fs;
use std::path::Path;

use corral::secrets::import::{Sources, npm, python};
use corral::workspace::Dialect;

use crate::files::folder;

const REAL: &str = "0real0secret0value";

/// It stands there once at most, so any copy of it has come from that place.
fn with_token(input: &[u8]) -> String {
    let text = String::from_utf8_lossy(input).replace(REAL, "x");
    text.replacen('#', REAL, 1)
}

/// The user's file, a NUL, and the project's.
pub fn registries(input: &[u8]) {
    let text = with_token(input);
    let (own, project) = text.split_once('\0').unwrap_or((&text, ""));
    let home = folder();
    for name in [".npmrc", ".netrc", "pip.conf"] {
        fs::write(home.path().join(name), own).unwrap();
    }
    let pip = home.path().join("pip.conf").display().to_string();
    let sources = |project: &str| Sources {
        home: home.path().into(),
        config: home.path().into(),
        variables: [
            ("PIP_CONFIG_FILE".into(), pip.clone()),
            ("TOKEN".into(), "0token0".into()),
        ]
        .into(),
        projects: vec![("project".into(), project.into())],
    };
    let plans = [npm::plan, python::plan].map(|plan| plan(&sources(project)).unwrap());
    for plan in &plans {
        if plan
            .secrets
            .iter()
            .any(|(secret, _)| secret.value.expose().contains(REAL))
        {
            assert!(plan.files.values().all(|file| !file.contains(REAL)));
        }
    }
    // The agent can write the project's file, so that never says where a token of npm's goes.
    assert!(plans[0].secrets == npm::plan(&sources("")).unwrap().secrets);
}

pub fn mcp(input: &[u8]) {
    let text = with_token(input);
    let Ok(document) = serde_json::from_str::<serde_json::Value>(&text) else {
        return;
    };
    for dialect in [Dialect::Claude, Dialect::Codex, Dialect::Opencode] {
        let mut copy = document.clone();
        let servers = dialect.clean(&mut copy, Path::new("/project"));
        let mut taken = servers
            .iter()
            .flat_map(|server| &server.needs)
            .flat_map(|need| &need.written);
        assert!(!taken.any(|value| value.contains(REAL)) || !copy.to_string().contains(REAL));
    }
}
