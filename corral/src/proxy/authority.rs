//! corral's certificate authority. Its key never leaves the host, and no leaf shares it.

use std::{
    num::NonZeroUsize,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use lru::LruCache;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::PrivateKeyDer,
    server::NoServerSessionStorage,
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
};
use time::{Duration, OffsetDateTime};

use crate::{policy::Host, sys::files};

const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";
const BACKDATED: Duration = Duration::days(2);
const LEAF_LIFE: Duration = Duration::days(30);
const CACHED_LEAVES: NonZeroUsize = NonZeroUsize::new(512).unwrap();

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
    /// All of a server's configuration but its certificate.
    template: ServerConfig,
}

impl Authority {
    /// The file holds the key, then the certificate. It is made if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        let text = match files::read_if_present(path)? {
            Some(text) => text,
            None => create()
                .and_then(|text| files::write_private(path, text.as_bytes()).map(|()| text))?,
        };
        let parse = || -> Result<_> {
            let (key, certificate) = text.split_at(
                text.find(CERTIFICATE_START)
                    .context("it has no certificate")?,
            );
            Ok((
                certificate.to_owned(),
                Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?,
            ))
        };
        let (certificate, issuer) = parse().with_context(|| {
            format!(
                "{} is damaged. Remove it, then run `corral update --all`",
                path.display()
            )
        })?;
        let leaf_key = new_key()?;
        let leaf_signer = aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::Pkcs8(
            leaf_key.serialize_der().into(),
        ))?;
        let mut template = ServerConfig::builder_with_provider(super::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(rustls::server::ResolvesServerCertUsingSni::new()));
        template.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        template.ignore_client_order = true;
        // Over a veth, tickets cost more than they save.
        (template.send_tls13_tickets, template.session_storage) =
            (0, Arc::new(NoServerSessionStorage {}));
        Ok(Self {
            certificate,
            issuer,
            leaf_key,
            leaf_signer,
            template,
        })
    }

    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    fn issue(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let mut leaf = parameters(vec![host.to_string()], "corral proxy", LEAF_LIFE)?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&self.leaf_key, &self.issuer)?.into()];
        let mut config = self.template.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(
            chain,
            self.leaf_signer.clone(),
        )));
        Ok(Arc::new(config))
    }
}

/// Not rcgen's default, P-384, which takes OpenSSL 3.0 nine times as long to check.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn parameters(names: Vec<String>, subject: &str, life: Duration) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, subject);
    parameters.serial_number = Some((getrandom::u64()? >> 2 | 1 << 62).into());
    let now = OffsetDateTime::now_utc();
    (parameters.not_before, parameters.not_after) = (now - BACKDATED, now + life);
    Ok(parameters)
}

fn create() -> Result<String> {
    let mut root = parameters(
        Vec::new(),
        "corral sandbox authority",
        Duration::days(20 * 365),
    )?;
    root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = new_key()?;
    Ok(key.serialize_pem() + &root.self_signed(&key)?.pem())
}

/// One sandbox's recent certificates, each with the time to renew it.
pub struct Leaves(Mutex<LruCache<Host, (Arc<ServerConfig>, OffsetDateTime)>>);

impl Default for Leaves {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(CACHED_LEAVES)))
    }
}

impl Leaves {
    pub fn config_for(&self, authority: &Authority, host: &Host) -> Result<Arc<ServerConfig>> {
        let (mut leaves, now) = (
            self.0.lock().expect("no holder panics"),
            OffsetDateTime::now_utc(),
        );
        if let Some((config, _)) = leaves.get(host).filter(|leaf| now < leaf.1) {
            return Ok(config.clone());
        }
        let config = authority.issue(host)?;
        leaves.put(host.clone(), (config.clone(), now + LEAF_LIFE / 2));
        Ok(config)
    }
}
