//! `spec.backend.memcached`.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::{SecretKey, TlsSecret};

/// An item in memcached.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("has(self.url) != has(self.urlFrom)").message("set exactly one of url and urlFrom"),
    validation = Rule::new("has(self.username) == has(self.passwordFrom)").message("set both username and passwordFrom, or neither")
)]
#[serde(rename_all = "camelCase")]
pub struct MemcachedBackend {
    /// The server, as `host:port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub url: Option<String>,

    /// Reads `url` from a Secret instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_from: Option<SecretKey>,

    /// The user to log in as, with `passwordFrom`, on a server started with `--auth-file`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub username: Option<String>,

    /// That user's password, from a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}
