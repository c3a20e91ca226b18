//! TCP and TLS to a `host:port`, for stores whose addresses are no URLs. No fault repeats what the server said.

use std::{fmt, io, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use url::Url;

use super::Tls;
use crate::{api::condition::Fault, transport::root_cause};

#[derive(Clone)]
pub struct Address {
    host: ServerName<'static>,
    port: u16,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Address {
    /// Reads `host`, `host:port` or `[::1]:port`, and nothing more.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        if text.contains(['@', '/', '?', '#']) || text.contains(char::is_control) {
            return None;
        }
        let url = Url::parse(&format!("tcp://{text}")).ok()?;
        let host = ServerName::try_from(url.host_str()?.trim_matches(['[', ']'])).ok()?.to_owned();
        Some(Self { host, port: url.port().unwrap_or(default_port) }).filter(|address| address.port != 0)
    }

    /// The caller sets the deadline.
    pub async fn dial(&self, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((&*self.host.to_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(match tls {
            Some(tls) => Box::new(tls.connect(self.host.clone(), stream).await?),
            None => Box::new(stream),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.to_str() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

/// The certificates to trust: `ca.crt`, or else the system's.
pub fn roots(tls: &Tls) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let Some(ca) = &tls.ca else {
        let roots = Some(rustls_native_certs::load_native_certs().certs).filter(|roots| !roots.is_empty());
        return roots.ok_or_else(|| Fault::invalid("the operator has no system roots; add ca.crt to the tls Secret"));
    };
    certificates(ca, "ca.crt")
}

pub fn connector(tls: &Tls, roots: &[CertificateDer<'static>]) -> Result<TlsConnector, Fault> {
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(roots.iter().cloned());
    if trusted.is_empty() {
        return Err(no_certificate("ca.crt"));
    }
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has TLS 1.2 and 1.3")
        .with_root_certificates(trusted);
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

/// Explains a failure to dial, read or write. `server` is, say, "memcached at host:port".
pub fn fault(server: &str, error: &io::Error) -> Fault {
    use rustls::Error::{AlertReceived, InvalidCertificate};

    let Some(refusal) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) else {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
            _ => root_cause(error),
        };
        return Fault::unreachable(format!(
            "{server} is not answering: {cause}; check url and tls, and that the server is up"
        ));
    };
    let cause = match refusal {
        InvalidCertificate(CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }) => {
            "its certificate is for another host; put a name from the certificate in url"
        }
        InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            "its certificate has expired; renew it"
        }
        InvalidCertificate(_) => "its certificate is not trusted; put its CA in ca.crt of the tls Secret",
        AlertReceived(AlertDescription::ProtocolVersion) => "it offers neither TLS 1.2 nor 1.3; enable one",
        AlertReceived(_) => "it refused us; put a client certificate that it trusts in tls.crt and tls.key",
        _ => return Fault::unreachable(format!("{server} does not speak TLS; name its TLS port, or remove tls")),
    };
    Fault::denied(format!("TLS with {server} failed: {cause}"))
}

fn certificates(pem: &str, name: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.ok().filter(|found| !found.is_empty()).ok_or_else(|| no_certificate(name))
}

fn no_certificate(name: &str) -> Fault {
    Fault::invalid(format!("{name} in the tls Secret must hold PEM certificates"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_and_no_more() {
        for (text, parsed) in [("a.b", "a.b:7"), ("a:1", "a:1"), ("10.0.0.1:1", "10.0.0.1:1"), ("[::1]", "[::1]:7")] {
            assert_eq!(Address::parse(text, 7).unwrap().to_string(), parsed);
        }
        for text in ["", ":1", "a:0", "a:65536", "a:1,b:2", "a,b", "u:p@a:1", "tcp://a:1", "/run/a.sock", "a b", "a\nb"]
        {
            assert!(Address::parse(text, 7).is_none(), "{text:?}");
        }
    }
}
