//! `spec.backend`: one file for each kind of store.

mod memcached;
mod redis;
mod sql;
mod zookeeper;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{memcached::*, redis::*, sql::*, zookeeper::*};

/// The store that holds the lock: exactly one.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("[has(self.kubernetes), has(self.redis), has(self.redlock), has(self.sql), has(self.memcached), has(self.zookeeper)].exists_one(set, set)")
        .message("set exactly one of kubernetes, redis, redlock, sql, memcached and zookeeper; for the Lease backend write `kubernetes: {}`, and to switch from that default to another store add `kubernetes: null`")
)]
pub struct Backend {
    /// The Lease backend: a Kubernetes Lease in the lock's namespace, which client-go's leader election respects. Needs no other store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<KubernetesBackend>,

    /// A key in Redis or Valkey: one server, a Sentinel set or a Cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redis: Option<Box<RedisBackend>>,

    /// A key on a majority of independent Redis servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redlock: Option<Box<RedlockBackend>>,

    /// A row or an advisory lock in PostgreSQL, MySQL or MariaDB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sql: Option<Box<SqlBackend>>,

    /// An item in memcached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memcached: Option<Box<MemcachedBackend>>,

    /// A node in ZooKeeper.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zookeeper: Option<Box<ZooKeeperBackend>>,
}

/// A Kubernetes Lease in the lock's namespace.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubernetesBackend {
    /// Shares the lock with this tool, by using its format. `Terraform`: the state lock of Terraform's and OpenTofu's `kubernetes` backend; set `key` to the Lease's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<LeaseFormat>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaseFormat {
    Terraform,
}

/// One key of a Secret in the lock's namespace.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(SECRET_NAME))]
    pub name: String,

    /// The key within it. Line endings at the end of the value are dropped.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// Certificates from a Secret in the lock's namespace.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TlsSecret {
    /// A Secret with cert-manager's keys: `ca.crt` to trust a private CA, `tls.crt` and `tls.key` for a client certificate, or all three.
    #[schemars(length(max = 253), pattern(SECRET_NAME))]
    pub secret_name: String,
}

/// The Secrets that a backend names.
#[derive(Default)]
pub struct SecretRefs<'a> {
    pub url: Option<&'a SecretKey>,
    pub password: Option<&'a SecretKey>,
    pub sentinel_password: Option<&'a SecretKey>,
    pub tls: Option<&'a TlsSecret>,
}

const SECRET_NAME: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

impl Backend {
    /// The field that is set, and the Secrets under it.
    pub fn describe(&self) -> Option<(&'static str, SecretRefs<'_>)> {
        Some(match self {
            Self { kubernetes: Some(_), .. } => ("kubernetes", SecretRefs::default()),
            Self { redis: Some(it), .. } => {
                let sentinel_password = it.sentinel.as_ref().and_then(|sentinel| sentinel.password_from.as_ref());
                ("redis", SecretRefs { sentinel_password, ..SecretRefs::new(&it.url_from, &it.password_from, &it.tls) })
            }
            Self { redlock: Some(it), .. } => ("redlock", SecretRefs::new(&None, &it.password_from, &it.tls)),
            Self { sql: Some(it), .. } => ("sql", SecretRefs::new(&it.url_from, &it.password_from, &it.tls)),
            Self { memcached: Some(it), .. } => {
                ("memcached", SecretRefs::new(&it.url_from, &it.password_from, &it.tls))
            }
            Self { zookeeper: Some(it), .. } => {
                ("zookeeper", SecretRefs::new(&it.url_from, &it.password_from, &it.tls))
            }
            _ => return None,
        })
    }
}

impl Default for Backend {
    fn default() -> Self {
        let kubernetes = Some(KubernetesBackend::default());
        Self { kubernetes, redis: None, redlock: None, sql: None, memcached: None, zookeeper: None }
    }
}

impl<'a> SecretRefs<'a> {
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let keys = [self.url, self.password, self.sentinel_password].into_iter().flatten();
        keys.map(|key| key.name.as_str()).chain(self.tls.map(|tls| tls.secret_name.as_str()))
    }

    fn new(url: &'a Option<SecretKey>, password: &'a Option<SecretKey>, tls: &'a Option<TlsSecret>) -> Self {
        Self { url: url.as_ref(), password: password.as_ref(), sentinel_password: None, tls: tls.as_ref() }
    }
}
