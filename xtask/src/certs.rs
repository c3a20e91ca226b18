//! Throwaway certificates.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

/// A certificate authority that lives in memory.
pub struct Authority {
    pub ca_pem: String,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its P-256 key, in PKCS #8.
#[derive(Clone)]
pub struct Identity {
    pub cert_pem: String,
    pub key_pem: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "distlock test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        Ok(Self { ca_pem: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) })
    }

    /// An identity that is valid as a client, and as a server for `localhost` and `127.0.0.1`.
    pub fn issue(&self, common_name: &str) -> Result<Identity> {
        self.issue_for(common_name, &[])
    }

    /// The same, and valid for these hosts too.
    pub fn issue_for(&self, common_name: &str, hosts: &[&str]) -> Result<Identity> {
        let hosts = ["localhost", "127.0.0.1"].iter().chain(hosts).map(|host| host.to_string());
        let mut params = CertificateParams::new(hosts.collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Identity { cert_pem: params.signed_by(&key, &self.issuer)?.pem(), key_pem: key.serialize_pem() })
    }
}
