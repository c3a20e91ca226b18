//! Where a credential comes from: the kubeconfig, the files that it names, a plugin or an OIDC issuer.

use std::path::Path;

use http::HeaderValue;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Config, config::AuthInfo};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::{Credential, Occasion, basic_authorization, oidc::Oidc, plugin};
use crate::transport::{
    ConnectError,
    kubeconfig::{Origin, data_or_file, read},
    tls::{self, Identity, Trust},
};

/// The kubelet and others replace tokens and certificates in place.
const REREAD_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// A credential is renewed this long before it expires, or halfway through its life if that is later.
const RENEWAL_LEAD: SignedDuration = SignedDuration::from_secs(60);

pub struct Source {
    config: Config,
    oidc: Option<Oidc>,
    /// What `tokenFile` last held, or until then `token`.
    token: Mutex<Option<String>>,
}

/// What a plugin or an issuer hands out.
#[derive(Default)]
pub struct Issued {
    pub token: Option<String>,
    pub identity: Option<Identity>,
    pub expires_at: Option<Timestamp>,
}

impl Source {
    pub fn new(config: Config, origin: Option<Origin>) -> Result<Self, ConnectError> {
        let user = &config.auth_info;
        let oidc = user.auth_provider.as_ref().map(|provider| Oidc::new(provider, origin)).transpose()?;
        let token = Mutex::new(user.token.as_ref().map(|token| token.expose_secret().to_owned()));
        Ok(Self { config, oidc, token })
    }

    pub async fn fetch(&self, occasion: Occasion) -> Result<Credential, ConnectError> {
        let user = &self.config.auth_info;
        let (authorization, identity) = (self.authorization()?, identity(user)?);
        // What the kubeconfig states outright goes before what a plugin or an issuer would give.
        let issued = match (&user.exec, &self.oidc) {
            (Some(exec), _) if authorization.is_none() && identity.is_none() => plugin::run(exec, occasion).await?,
            (_, Some(oidc)) if authorization.is_none() => oidc.token().await?,
            _ => Issued::default(),
        };
        let authorization = authorization.or(issued.token.as_deref().map(bearer));
        let tls = tls::Settings { trust: self.trust()?, identity: identity.or(issued.identity) };
        Ok(Credential {
            authorization: authorization.map(secret_header).transpose()?,
            tls_config: tls.client_config()?,
            tls,
            expires_at: issued.expires_at,
            renew_at: self.renewal_time(issued.expires_at),
        })
    }

    fn renewal_time(&self, expires_at: Option<Timestamp>) -> Option<Timestamp> {
        let now = Timestamp::now();
        if let Some(expires_at) = expires_at {
            let lead = (expires_at.duration_since(now) / 2).min(RENEWAL_LEAD);
            return expires_at.checked_sub(lead).ok();
        }
        // A plugin that states no expiry runs again only when the server refuses its credential.
        let user = &self.config.auth_info;
        let has_files = user.token_file.is_some() || user.client_certificate.is_some();
        let should_reread = has_files || (self.config.root_cert_file.is_some() && user.exec.is_none());
        now.checked_add(REREAD_INTERVAL).ok().filter(|_| should_reread)
    }

    fn authorization(&self) -> Result<Option<String>, ConnectError> {
        let user = &self.config.auth_info;
        if let Some(name) = &user.username {
            let password = user.password.as_ref().map(|password| password.expose_secret());
            return Ok(Some(basic_authorization(name, password.unwrap_or_default())));
        }
        let mut token = self.token.lock();
        match user.token_file.as_deref().map(read_token) {
            Some(Ok(fresh)) => *token = Some(fresh),
            Some(Err(error)) if token.is_none() => return Err(error),
            Some(Err(_)) | None => {}
        }
        Ok(token.as_deref().map(bearer))
    }

    fn trust(&self) -> Result<Trust, ConnectError> {
        if self.config.accept_invalid_certs {
            return Ok(Trust::Anyone);
        }
        Ok(match (&self.config.root_cert_file, &self.config.root_cert) {
            (Some(path), _) => Trust::Only(tls::authorities(&read(path, "certificate-authority")?)?),
            (None, Some(certificates)) => Trust::Only(certificates.clone()),
            (None, None) => Trust::System,
        })
    }
}

fn identity(user: &AuthInfo) -> Result<Option<Identity>, ConnectError> {
    let certificate_data = user.client_certificate_data.as_deref();
    let certificate = data_or_file(certificate_data, user.client_certificate.as_deref(), "client-certificate")?;
    let Some(certificate) = certificate else { return Ok(None) };
    let key_data = user.client_key_data.as_ref().map(|data| data.expose_secret());
    let Some(key) = data_or_file(key_data, user.client_key.as_deref(), "client-key")? else {
        return Err(ConnectError::new("the client certificate has no key; add client-key"));
    };
    Ok(Some(Identity { certificate, key }))
}

fn read_token(path: &str) -> Result<String, ConnectError> {
    let token = String::from_utf8_lossy(&read(Path::new(path), "tokenFile")?).trim().to_owned();
    if token.is_empty() { Err(ConnectError(format!("the tokenFile {path} is empty"))) } else { Ok(token) }
}

fn bearer(token: &str) -> String {
    format!("Bearer {token}")
}

fn secret_header(value: String) -> Result<HeaderValue, ConnectError> {
    let invalid = |_| ConnectError::new("the token has a line break or another control character; remove it");
    let mut header = HeaderValue::try_from(value).map_err(invalid)?;
    header.set_sensitive(true);
    Ok(header)
}
