//! From the `tls` Secret to a client's settings, and why a handshake failed.

use std::sync::Arc;

use rustls::{
    AlertDescription, CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use super::Tls;
use crate::api::condition::Fault;

/// The certificates to trust: `ca.crt`, or else the system's.
pub fn roots(tls: &Tls) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let Some(ca) = &tls.ca else {
        let roots = Some(rustls_native_certs::load_native_certs().certs).filter(|roots| !roots.is_empty());
        return roots
            .ok_or_else(|| Fault::invalid("the operator has no system CA certificates; add ca.crt to the tls Secret"));
    };
    certificates(ca, "ca.crt")
}

pub fn connector(tls: &Tls, roots: &[CertificateDer<'static>]) -> Result<TlsConnector, Fault> {
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(roots.iter().cloned());
    if trusted.is_empty() {
        return Err(no_certificate("ca.crt"));
    }
    let builder = builder().with_root_certificates(trusted);
    let config = match &tls.identity {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            let bad_key = || Fault::invalid("tls.key in the tls Secret must be the unencrypted PEM key of tls.crt");
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| bad_key())?;
            builder.with_client_auth_cert(certificates(chain, "tls.crt")?, key).map_err(|_| bad_key())?
        }
    };
    Ok(Arc::new(config).into())
}

/// Encrypts, but takes any certificate. So it keeps out those who only listen, and says nothing of who answers.
pub fn unverified_connector() -> TlsConnector {
    let config = builder().dangerous().with_custom_certificate_verifier(Arc::new(AnyServer)).with_no_client_auth();
    Arc::new(config).into()
}

/// Explains why one side turned the other down. `None` if the server may not speak TLS at all.
pub fn refusal(server: &str, error: &rustls::Error) -> Option<Fault> {
    use rustls::Error::{AlertReceived, InvalidCertificate};

    let cause = match error {
        _ if is_for_another_name(error) => {
            "its certificate is for another name; reach it by a name that the certificate lists"
        }
        InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            "its certificate has expired; renew it"
        }
        InvalidCertificate(_) => "its certificate is not trusted; put its CA in ca.crt of the tls Secret",
        AlertReceived(AlertDescription::ProtocolVersion) => "it offers neither TLS 1.2 nor 1.3; enable one",
        AlertReceived(_) => "it refused the handshake; put a client certificate that it trusts in tls.crt and tls.key",
        _ => return None,
    };
    Some(Fault::denied(format!("TLS with {server} failed: {cause}")))
}

/// Whether the server's certificate was refused because it does not list the name that was dialled.
pub fn is_for_another_name(error: &rustls::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(error, rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has TLS 1.2 and 1.3")
}

fn certificates(pem: &str, name: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.ok().filter(|found| !found.is_empty()).ok_or_else(|| no_certificate(name))
}

fn no_certificate(name: &str) -> Fault {
    Fault::invalid(format!("{name} in the tls Secret must hold PEM certificates"))
}

/// Checks no signature either, as one by an unchecked certificate proves nothing.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
