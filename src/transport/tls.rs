//! TLS with the API server, which accepts the certificates that kubectl accepts.

use std::{error::Error, io, iter, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::parse_x509_certificate;

use super::ConnectError;

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub trust: Trust,
    pub identity: Option<Identity>,
}

#[derive(Clone, PartialEq)]
pub enum Trust {
    System,
    /// These certificates, as DER.
    Only(Vec<Vec<u8>>),
    Anyone,
}

/// A client certificate and its key, as PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Debug)]
struct Verifier {
    /// `None` if any certificate will do.
    trusted: Option<Trusted>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Settings {
    pub fn client_config(&self) -> Result<Arc<ClientConfig>, ConnectError> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trusted = match &self.trust {
            Trust::System => Some(Trusted::new(rustls_native_certs::load_native_certs().certs)),
            Trust::Only(certificates) => Some(Trusted::new(certificates.iter().cloned().map(Into::into).collect())),
            Trust::Anyone => None,
        };
        let verifier = Verifier { trusted, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(ConnectError::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Arc::new(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity.load(&provider)?)),
            None => builder.with_no_client_auth(),
        }))
    }
}

/// The certificates in a PEM bundle, as DER.
pub fn authorities(pem: &[u8]) -> Result<Vec<Vec<u8>>, ConnectError> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect();
    if found.is_empty() {
        return Err(ConnectError::new(
            "the certificate authority holds no PEM certificate; get the cluster's CA certificate again",
        ));
    }
    Ok(found)
}

/// Why a handshake failed, and the way out. `None` if TLS is not to blame.
pub fn refusal(error: &(dyn Error + 'static)) -> Option<String> {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};

    // The source of an `io::Error` leaves out the very error that it wraps.
    let mut causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    });
    Some(match causes.find_map(|cause| cause.downcast_ref::<rustls::Error>())? {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is signed by an unknown authority; check certificate-authority in the kubeconfig".into()
        }
        InvalidCertificate(error @ CertificateError::NotValidForNameContext { .. }) => {
            format!("{error}; use a name that the certificate lists as the server, or as tls-server-name")
        }
        InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            "its certificate has expired; renew it, or check this machine's clock".into()
        }
        InvalidCertificate(CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. }) => {
            "its certificate is not valid yet; check this machine's clock".into()
        }
        InvalidCertificate(error) => {
            format!("its certificate is not trusted ({error}); check certificate-authority in the kubeconfig")
        }
        InvalidMessage(_) => "it does not speak TLS; check the scheme and the port".into(),
        PeerIncompatible(_) | AlertReceived(AlertDescription::ProtocolVersion) => {
            "it shares no version or cipher of TLS 1.2 or 1.3 with distlock; enable one".into()
        }
        // A server that is starting or stopping may send this one.
        AlertReceived(AlertDescription::InternalError) => return None,
        AlertReceived(alert) => format!("it refused the handshake ({alert:?}); check the client certificate"),
        _ => return None,
    })
}

impl Identity {
    /// rustls's own check that the key fits cannot read an X.509 version 1 certificate, which MicroK8s issues.
    pub fn load(&self, provider: &CryptoProvider) -> Result<SingleCertAndKey, ConnectError> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&self.certificate).flatten().collect();
        let Some((_, leaf)) = chain.first().and_then(|der| parse_x509_certificate(der).ok()) else {
            return Err(ConnectError::new("the client certificate is not a PEM certificate; get a new one"));
        };
        let key = PrivateKeyDer::from_pem_slice(&self.key).ok();
        let Some(key) = key.and_then(|key| provider.key_provider.load_private_key(key).ok()) else {
            let kinds = "RSA of 2048 bits or more, ECDSA or Ed25519";
            return Err(ConnectError(format!("the client key must be unencrypted PEM, and {kinds}")));
        };
        if key.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
            return Err(ConnectError::new("the client key does not belong to the client certificate; get a new pair"));
        }
        Ok(CertifiedKey::new(chain.clone(), key).into())
    }
}

impl Trusted {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        if trusted.certificates.iter().any(|pinned| pinned.as_ref() == leaf.as_ref()) {
            verify_pinned(leaf, now)?;
        } else {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &trusted.roots, intermediates, now, algorithms)
                // Such a certificate is often marked as a CA too, but the fault to name is that it is unknown.
                .map_err(|error| if signs_itself(leaf) { CertificateError::UnknownIssuer.into() } else { error })?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn signs_itself(leaf: &[u8]) -> bool {
    parse_x509_certificate(leaf).is_ok_and(|(_, leaf)| leaf.issuer() == leaf.subject())
}

/// A certificate that is itself trusted needs no issuer, and may be marked as a CA. Its dates and purpose still count.
pub fn verify_pinned(leaf: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, leaf) = parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
    let now = now.as_secs().cast_signed();
    if now < leaf.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > leaf.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    let purposes = leaf.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if purposes.is_some_and(|purposes| !purposes.value.server_auth && !purposes.value.any) {
        return Err(CertificateError::InvalidPurpose);
    }
    Ok(())
}
