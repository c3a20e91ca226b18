//! The `oidc` auth-provider, which keeps an ID token and a refresh token in the kubeconfig.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{
    Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Builder,
};
use http_body_util::BodyExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::config::AuthProviderConfig;
use serde_json::Value;
use tokio::{sync::Mutex, time::timeout};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::{basic_authorization, source::Issued};
use crate::transport::{
    ConnectError,
    kubeconfig::{Origin, data_or_file},
    proxy, root_cause,
    route::{HttpClient, Route},
    tls::{self, Trust},
};

const ISSUER: &str = "idp-issuer-url";
const CLIENT_ID: &str = "client-id";
const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// An ID token with less time left is refreshed.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
const ISSUER_DEADLINE: Duration = Duration::from_secs(30);

pub struct Oidc {
    settings: Mutex<Settings>,
    origin: Option<Origin>,
}

struct Settings(HashMap<String, String>);

impl Oidc {
    pub fn new(provider: &AuthProviderConfig, origin: Option<Origin>) -> Result<Self, ConnectError> {
        if provider.name != "oidc" {
            let name = &provider.name;
            return Err(ConnectError(format!(
                "kubectl no longer supports the auth-provider {name:?}; use an exec plugin"
            )));
        }
        let settings = Settings(provider.config.clone());
        settings.require(ISSUER)?;
        settings.require(CLIENT_ID)?;
        Ok(Self { settings: Mutex::new(settings), origin })
    }

    pub async fn token(&self) -> Result<Issued, ConnectError> {
        let mut settings = self.settings.lock().await;
        // An issuer may accept a refresh token only once, and kubectl may have spent ours since we read it.
        if !settings.is_fresh()
            && let Some(saved) = self.origin.as_ref().and_then(Origin::provider_settings)
        {
            *settings = Settings(saved);
        }
        if !settings.is_fresh() {
            settings.refresh().await?;
            if let Some(origin) = &self.origin {
                origin.save_provider_settings(&settings.0)?;
            }
        }
        let token = settings.require(ID_TOKEN)?.to_owned();
        Ok(Issued { token: Some(token), identity: None, expires_at: settings.expiry() })
    }
}

impl Settings {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn require(&self, name: &str) -> Result<&str, ConnectError> {
        self.get(name).ok_or_else(|| ConnectError(format!("the oidc auth-provider has no {name}; log in again")))
    }

    fn expiry(&self) -> Option<Timestamp> {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(self.get(ID_TOKEN)?.split('.').nth(1)?).ok()?;
        let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
        Timestamp::from_second(seconds as i64).ok()
    }

    fn is_fresh(&self) -> bool {
        self.expiry().is_some_and(|expiry| expiry.duration_since(Timestamp::now()) > MARGIN)
    }

    async fn refresh(&mut self) -> Result<(), ConnectError> {
        let refresh_token = self.require(REFRESH_TOKEN)?;
        let discovery = format!("{}/.well-known/openid-configuration", self.require(ISSUER)?.trim_end_matches('/'));
        let metadata = self.call(Request::get(discovery), String::new()).await?;
        let endpoint = metadata["token_endpoint"].as_str().ok_or_else(|| failure("it names no token_endpoint"))?;

        let (id, secret) = (self.require(CLIENT_ID)?, self.get("client-secret"));
        let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let form = |more: &[(&str, &str)]| {
            let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
            Serializer::new(String::new()).extend_pairs(grant).extend_pairs(more).finish()
        };
        let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        let login = basic_authorization(&encode(id), &encode(secret.unwrap_or_default()));
        // OAuth lets an issuer want the client's login in a header or in the form.
        let tokens = match self.call(post().header(AUTHORIZATION, login), form(&[])).await {
            Ok(tokens) => tokens,
            Err(_) => {
                let mut client = vec![("client_id", id)];
                client.extend(secret.map(|secret| ("client_secret", secret)));
                self.call(post(), form(&client)).await?
            }
        };

        let id_token = tokens["id_token"].as_str().ok_or_else(|| failure("it sent no id_token"))?;
        self.0.insert(ID_TOKEN.into(), id_token.into());
        if let Some(rotated) = tokens["refresh_token"].as_str().filter(|token| !token.is_empty()) {
            self.0.insert(REFRESH_TOKEN.into(), rotated.into());
        }
        Ok(())
    }

    async fn call(&self, request: Builder, body: String) -> Result<Value, ConnectError> {
        let request = request.body(body.into_bytes().into()).map_err(|_| failure("its address is not a URL"))?;
        let client = self.http_client(request.uri())?;
        let exchange = async {
            let response = client.request(request).await;
            let response = response.map_err(|error| tls::refusal(&error).unwrap_or_else(|| root_cause(&error)))?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()));
            }
            let body = response.into_body().collect().await.map_err(|error| root_cause(&error))?;
            serde_json::from_slice(&body.to_bytes()).map_err(|_| "its answer is not JSON".to_owned())
        };
        let reply = timeout(ISSUER_DEADLINE, exchange).await.unwrap_or_else(|_| Err("no reply in time".into()));
        reply.map_err(|cause| failure(&cause))
    }

    fn http_client(&self, server: &Uri) -> Result<HttpClient, ConnectError> {
        const FILE: &str = "idp-certificate-authority";
        const DATA: &str = "idp-certificate-authority-data";
        let trust = match data_or_file(self.get(DATA), self.get(FILE), FILE)? {
            Some(pem) => Trust::Only(tls::authorities(&pem)?),
            None => Trust::System,
        };
        let tls = tls::Settings { trust, identity: None }.client_config()?;
        Ok(Route::new(proxy::from_environment(server)?.as_ref(), None)?.http_client(tls))
    }
}

fn failure(cause: &str) -> ConnectError {
    ConnectError(format!("the OIDC issuer did not refresh the token: {cause}; log in again"))
}
