//! `spec.backend.sql`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretKey, TlsSecret};

/// A row in PostgreSQL, MySQL or MariaDB.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.url) != has(self.urlFrom)").message("set exactly one of url and urlFrom"))]
#[serde(rename_all = "camelCase")]
pub struct SqlBackend {
    /// The database, as `postgres://user@host:port/database`, or with `postgresql://`, `mysql://` or `mariadb://`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub url: Option<String>,

    /// The same from a Secret, in place of `url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_from: Option<SecretKey>,

    /// The lock table. It is created if it is missing, and never altered. Cannot change.
    #[serde(default = "default_table")]
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("table cannot change; delete the lock and create it again"))]
    pub table: String,

    /// `UniqueRow`: insert a row and delete it. `Optimistic`: compare-and-swap on a version column. `Pessimistic`: `SELECT ... FOR UPDATE` in an open transaction. Cannot change.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("recipe cannot change; delete the lock and create it again"))]
    pub recipe: SqlRecipe,

    /// The password, from a Secret. It replaces one in the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SqlRecipe {
    #[default]
    UniqueRow,
    Optimistic,
    Pessimistic,
}

fn default_table() -> String {
    "distributed_lock".into()
}
