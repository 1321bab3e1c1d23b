//! The lab's certificate authority, and a TLS configuration for any name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;

use crate::is_test_name;

pub struct Authority {
    trusted: CertifiedIssuer<'static, KeyPair>,
    untrusted: CertifiedIssuer<'static, KeyPair>,
    issued: Mutex<HashMap<(String, bool), Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self> {
        Ok(Self {
            trusted: root("corral lab")?,
            untrusted: root("corral lab, not trusted")?,
            issued: Mutex::default(),
        })
    }

    pub fn pem(&self) -> String {
        self.trusted.pem()
    }

    pub fn untrusted_pem(&self) -> String {
        self.untrusted.pem()
    }

    /// `name` is a host name or an address. The company's proxy signs with the untrusted root.
    pub fn config_for(&self, name: &str, by_company: bool) -> Result<Arc<ServerConfig>> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = issued.get(&(name.into(), by_company)) {
            return Ok(config.clone());
        }
        let mut params = CertificateParams::new([name.to_owned()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, "corral lab origin");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let issuer = if by_company || is_test_name(name, "badcert") {
            &self.untrusted
        } else {
            &self.trusted
        };
        let certificate = params.signed_by(&key, issuer)?;

        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        if !is_test_name(name, "h1") {
            config.alpn_protocols.push(b"h2".to_vec());
        }
        config.alpn_protocols.push(b"http/1.1".to_vec());
        Ok(issued
            .entry((name.into(), by_company))
            .or_insert(Arc::new(config))
            .clone())
    }
}

fn root(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(CertifiedIssuer::self_signed(
        params,
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
    )?)
}
