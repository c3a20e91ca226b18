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

    /// The lock table, as `table` or `schema.table`. It is created if it is missing, and never altered.
    #[serde(default = "default_table")]
    #[schemars(length(min = 1, max = 253))]
    pub table: String,

    /// The table's column names, where they are not the default ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<SqlColumns>,

    /// The zone in which applications write an expiry column that has none (`timestamp`, `DATETIME`), such as `UTC`, `Europe/Berlin` or `+05:30`. Needed only for such a column: always in PostgreSQL, and in MySQL or MariaDB unless the server is in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(TIME_ZONE))]
    pub time_zone: Option<String>,

    /// `UniqueRow`: insert a row and delete it. `Optimistic`: compare-and-swap on a version column. `Pessimistic`: `SELECT ... FOR UPDATE` in an open transaction.
    #[serde(default)]
    pub recipe: SqlRecipe,

    /// The password, from a Secret. It replaces one in the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}

/// A column that is named here must exist. One that is left out is used if the table has it under its default name.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SqlColumns {
    /// Holds the key, under a primary key or unique index of its own. Defaults to `lock_key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub key: Option<String>,

    /// Holds the owner, a UUID of 36 characters. Defaults to `client_id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub owner: Option<String>,

    /// Holds the date and time at which the row may be taken over. Defaults to `expire_time`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub expiry: Option<String>,

    /// Holds an integer that rises with each update. Defaults to `version`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub version: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SqlRecipe {
    #[default]
    UniqueRow,
    Optimistic,
    Pessimistic,
}

const TIME_ZONE: &str = r"^([+-][0-9]{2}:[0-9]{2}|[A-Za-z]+(/[A-Za-z0-9_+-]+)*)$";

fn default_table() -> String {
    "distributed_lock".into()
}
