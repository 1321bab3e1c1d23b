//! Noticing a change to the host's trusted certificates without reading them.

use std::{env, fs, time::SystemTime};

/// One of these changes whenever a distribution's trust store does.
const STORES: [&str; 4] = [
    "/etc/ssl/certs",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];

pub fn changed() -> Vec<Option<SystemTime>> {
    let own = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .into_iter()
        .filter_map(env::var_os);
    let stores = STORES.into_iter().map(Into::into).chain(own);
    stores
        .map(|path| fs::metadata(path).and_then(|file| file.modified()).ok())
        .collect()
}
