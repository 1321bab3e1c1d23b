//! Certificates as a Java key store (JKS), which every JVM reads whatever its own roots are.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// The one that every JDK's own store has. It guards nothing: the store is public.
const PASSWORD: &str = "changeit";
/// The format's fixed addition to its checksum.
const SALT: &[u8] = b"Mighty Aphrodite";

pub fn encode(certificates: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let header = [MAGIC, VERSION, certificates.len() as u32];
    let mut store = header.map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().map(AsRef::as_ref).enumerate() {
        let created = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{number}")));
        store.extend(created.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate);
    }
    let password: Vec<_> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    for part in [&password, SALT, &store] {
        checksum.update(part);
    }
    store.extend(checksum.finish().as_ref());
    store
}
