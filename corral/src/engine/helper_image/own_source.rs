//! Elsewhere, the engine compiles the source that this program was built from.

use anyhow::Result;
use sha2::{Digest, Sha256};

/// Each file's path in the workspace, and its bytes. `build.rs` lists them.
const SOURCE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/source.rs"));
const RECIPE: &str = include_str!("../../../../images/helper.Dockerfile");

pub fn digest() -> Result<[u8; 32]> {
    let parts = SOURCE
        .iter()
        .flat_map(|(name, bytes)| [name.as_bytes(), bytes]);
    let digest = parts.fold(Sha256::new(), |digest, part| {
        digest
            .chain_update(part.len().to_le_bytes())
            .chain_update(part)
    });
    Ok(digest.finalize().into())
}

pub fn files() -> Result<Vec<(String, Vec<u8>)>> {
    let source = SOURCE
        .iter()
        .map(|(name, bytes)| (format!("source/{name}"), bytes.to_vec()));
    let own = [
        ("Dockerfile".into(), RECIPE.into()),
        (
            "host-roots.pem".into(),
            crate::engine::image::host_roots().into(),
        ),
    ];
    Ok(source.chain(own).collect())
}
