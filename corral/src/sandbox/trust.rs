//! Readying a new container: its user, and each tool's trust in corral's CA and the host's roots.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Place, java_store};
use crate::{
    engine::{
        Engine, Kind,
        exec::{Command, sh},
    },
    sys::files,
};

const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// For the tools that bring their own roots.
const BUNDLE_VARIABLES: [&str; 12] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NIX_SSL_CERT_FILE",
    "HEX_CACERTS_PATH",
];
/// Reaches a JVM that is installed later too, which a change to a JVM's own store would not.
const JAVA_OPTIONS: &str = "-Djavax.net.ssl.trustStore=/etc/ssl/corral.jks";
/// Under the kernel's limit for one argument.
const ARGUMENT_BYTES: usize = 48 * 1024;

pub fn variables() -> impl Iterator<Item = (String, String)> {
    BUNDLE_VARIABLES
        .into_iter()
        .map(|name| (name.into(), BUNDLE.into()))
        .chain([("JAVA_TOOL_OPTIONS".into(), JAVA_OPTIONS.into())])
}

/// The roots in both forms, as the script's last arguments. With the host's own among them, a
/// tunnelled server verifies inside as it does outside.
fn roots(authority: &str) -> Result<Vec<String>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.push(CertificateDer::from_pem_slice(authority.as_bytes())?);
    let store = java_store::encode(&roots);
    let tagged = |tag: &str, bytes: &[u8]| format!("{tag} {}", BASE64_STANDARD.encode(bytes));
    let certificates = roots.iter().map(|root| tagged("root", root));
    let parts = store
        .chunks(ARGUMENT_BYTES)
        .map(|part| tagged("java", part));
    Ok(certificates.chain(parts).collect())
}

/// Does nothing if this container is ready for this CA and these roots.
pub async fn prepare(
    engine: &Engine,
    container: &str,
    place: &Place,
    authority: &str,
) -> Result<()> {
    let (marker, done) = (
        place.state().join("prepared"),
        format!(
            "{container}\n{authority}\n{:?}",
            crate::sys::roots::changed()
        ),
    );
    if files::read_if_present(&marker)?.as_ref() == Some(&done) {
        return Ok(());
    }
    let (uid, gid) = super::identity::ids(engine);
    let has_sudo = engine.kind == Kind::Podman;
    let mut arguments = vec![uid.to_string(), gid.to_string(), has_sudo.to_string()];
    arguments.extend(roots(authority)?);
    let command = Command {
        words: sh(include_str!("../../../images/prepare.sh"), &arguments),
        user: "0:0".into(),
        ..Command::default()
    };
    let output = engine.capture(container, &command).await?;
    ensure!(
        output.status == 0,
        "the container could not be made ready: {}\nRun `corral rm`, then try again",
        output.text.trim()
    );
    files::write_private(&marker, done.as_bytes())
}
