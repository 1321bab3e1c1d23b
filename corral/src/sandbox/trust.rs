//! Readying a new container: its user, and each tool's trust in corral's CA.

use anyhow::{Result, ensure};
use rustix::process::{getegid, geteuid};

use super::Place;
use crate::{
    engine::{Engine, Kind, exec::Command},
    sys::files,
};

const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// For the tools that bring their own roots.
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

pub fn variables() -> impl Iterator<Item = (String, String)> {
    BUNDLE_VARIABLES
        .into_iter()
        .map(|name| (name.into(), BUNDLE.into()))
}

/// Does nothing if this container is ready for this CA.
pub async fn prepare(
    engine: &Engine,
    container: &str,
    place: &Place,
    authority: &str,
) -> Result<()> {
    let (marker, done) = (
        place.state().join("prepared"),
        format!("{container}\n{authority}"),
    );
    if files::read_if_present(&marker)?.as_ref() == Some(&done) {
        return Ok(());
    }
    let (uid, gid, sudo) = (
        geteuid().as_raw().to_string(),
        getegid().as_raw().to_string(),
        (engine.kind == Kind::Podman).to_string(),
    );
    let words = [
        "/bin/sh",
        "-c",
        include_str!("../../../images/prepare.sh"),
        "prepare",
        &uid,
        &gid,
        &sudo,
        authority,
    ];
    let output = engine
        .capture(
            container,
            &Command {
                words: words.map(String::from).into(),
                user: "0:0".into(),
                ..Command::default()
            },
        )
        .await?;
    ensure!(
        output.status == 0,
        "the container could not be made ready: {}\nRun `corral rm`, then try again",
        output.text.trim()
    );
    files::write_private(&marker, done.as_bytes())
}
