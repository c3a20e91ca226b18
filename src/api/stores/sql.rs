//! `spec.backend.sql`.

use std::time::Duration;

use kube::KubeSchema;
use md5::Md5;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{SecretKey, TlsSecret};
use crate::api::location::{LONG_PAUSE, Pause, SHORT_PAUSE};

/// A row or an advisory lock in PostgreSQL, MySQL or MariaDB.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("has(self.url) != has(self.urlFrom)").message("set exactly one of url and urlFrom"),
    validation = Rule::new("!has(self.format) || self.recipe == 'UniqueRow'")
        .message("a format has its own recipe; leave recipe at its default, UniqueRow"),
    validation = Rule::new("!has(self.region) || (has(self.format) && self.format == 'SpringIntegration')")
        .message("region is only for the format SpringIntegration")
)]
#[serde(rename_all = "camelCase")]
pub struct SqlBackend {
    /// The database, as `postgres://user@host:port/database`, or with `postgresql://`, `mysql://` or `mariadb://`. URLs for JDBC, SQLAlchemy, Prisma and Rails work too, and so do several hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub url: Option<String>,

    /// Reads `url` from a Secret instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_from: Option<SecretKey>,

    /// Shares locks with this library, by using its table, columns and recipe. Set `key` to the application's name for the lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<SqlFormat>,

    /// For the format `SpringIntegration`, the application's region. Defaults to `DEFAULT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub region: Option<String>,

    /// The lock table, as `table` or `schema.table`. Defaults to the format's table, or else `distributed_lock`. distlock never alters it, and creates a missing one only if no `format` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub table: Option<String>,

    /// The table's column names, where they are not the default ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<SqlColumns>,

    /// The time zone of an expiry column whose type has none (`timestamp`, `DATETIME`), as your applications write it: for example `UTC`, `Europe/Berlin` or `+05:30`. Such a column always needs this in PostgreSQL, and in MySQL or MariaDB unless the server is in UTC. With a `format`, it defaults to `UTC`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(TIME_ZONE))]
    pub time_zone: Option<String>,

    /// How the lock is taken. `UniqueRow`: insert a row, and delete it to release. `Optimistic`: update a row if its version is unchanged. `Pessimistic`: `SELECT ... FOR UPDATE` in an open transaction. `Advisory`: a MySQL named lock, or a PostgreSQL advisory lock whose `key` is one number or two separated by a comma.
    #[serde(default)]
    pub recipe: SqlRecipe,

    /// The password, from a Secret. Overrides one in the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}

/// A column that is named here must exist. One that is left out is used if the table has it under its default name.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SqlColumns {
    /// The column for the key. It needs a primary key or unique index on it alone. Defaults to `lock_key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub key: Option<String>,

    /// The column for the owner, a UUID of 36 characters. Defaults to `client_id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub owner: Option<String>,

    /// The column for the date and time after which the row may be taken over. Defaults to `expire_time`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub expiry: Option<String>,

    /// The column for an integer that rises with each update. Defaults to `version`.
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
    Advisory,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumIter)]
pub enum SqlFormat {
    ShedLock,
    SpringIntegration,
    Laravel,
    Symfony,
}

const TIME_ZONE: &str = r"^([+-][0-9]{2}:[0-9]{2}|[A-Za-z]+(/[A-Za-z0-9_+-]+)*)$";

/// The width of ShedLock's key column.
const SHEDLOCK_NAME_LENGTH: usize = 64;

/// Laravel polls every 250 ms.
const LARAVEL_PAUSE: Pause =
    Pause { length: Duration::from_millis(320), after: Duration::from_secs(4), after_grants: 4 };
/// Most users of advisory locks wait in the server's queue. Flyway polls once a second, and gives up after 50 tries.
const FLYWAY_PAUSE: Pause =
    Pause { length: Duration::from_millis(1200), after: Duration::from_secs(35), after_grants: 1 };

impl SqlBackend {
    pub fn table(&self) -> &str {
        self.table.as_deref().unwrap_or(match self.format {
            None => "distributed_lock",
            Some(SqlFormat::ShedLock) => "shedlock",
            Some(SqlFormat::SpringIntegration) => "INT_LOCK",
            Some(SqlFormat::Laravel) => "cache_locks",
            Some(SqlFormat::Symfony) => "lock_keys",
        })
    }

    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("DEFAULT")
    }

    /// Whether one key means the same lock to both, leaving addresses and credentials aside.
    pub fn has_same_keys(&self, other: &Self) -> bool {
        (self.table(), self.recipe, self.format, self.region())
            == (other.table(), other.recipe, other.format, other.region())
    }

    /// Whether the operator's connection holds the key.
    pub fn is_session_bound(&self) -> bool {
        matches!(self.recipe, SqlRecipe::Pessimistic | SqlRecipe::Advisory)
    }

    pub fn hashes_names(&self) -> bool {
        matches!(self.format, Some(SqlFormat::SpringIntegration | SqlFormat::Symfony))
    }

    /// What the database has for the lock that an application calls `name`.
    pub fn stored_key(&self, name: &str) -> String {
        match self.format {
            Some(SqlFormat::SpringIntegration) => {
                let hashed = || uuid::Builder::from_md5_bytes(Md5::digest(name).into()).into_uuid();
                spring_uuid(name).unwrap_or_else(hashed).to_string()
            }
            Some(SqlFormat::Symfony) => sha256_in_hex(name),
            _ => name.into(),
        }
    }

    /// The usual default key, or a hash of it where that would not fit.
    pub fn default_key(&self, usual: String) -> String {
        match (self.format, self.recipe) {
            (Some(SqlFormat::ShedLock), _) if usual.len() > SHEDLOCK_NAME_LENGTH => sha256_in_hex(&usual),
            (None, SqlRecipe::Advisory) => advisory_number(&usual).to_string(),
            _ => usual,
        }
    }

    /// The pauses that let in the applications which share a key.
    pub fn pauses(&self) -> &'static [Pause] {
        match (self.format, self.recipe) {
            (Some(SqlFormat::Laravel), _) => &[LARAVEL_PAUSE],
            // Spring and Symfony poll ten times a second. ShedLock never waits, so its pauses are for other clusters.
            (Some(_), _) => &[SHORT_PAUSE],
            (None, SqlRecipe::Advisory) => &[SHORT_PAUSE, FLYWAY_PAUSE],
            (None, _) => &[SHORT_PAUSE, LONG_PAUSE],
        }
    }
}

/// The UUID that Spring takes `name` for, if it does not hash it.
pub fn spring_uuid(name: &str) -> Option<Uuid> {
    name.parse::<uuid::fmt::Hyphenated>().ok().map(Uuid::from)
}

/// The first eight bytes of the text's SHA-256.
pub fn advisory_number(text: &str) -> i64 {
    let digest = Sha256::digest(text);
    i64::from_be_bytes(std::array::from_fn(|at| digest[at]))
}

fn sha256_in_hex(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
