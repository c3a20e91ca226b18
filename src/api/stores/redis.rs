//! `spec.backend.redis` and `spec.backend.redlock`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretKey, TlsSecret};

/// A key in Redis or Valkey.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("[has(self.url), has(self.urlFrom), has(self.sentinel), has(self.cluster)].exists_one(set, set)")
        .message("set exactly one of url, urlFrom, sentinel and cluster"),
    validation = Rule::new("!has(self.cluster) || !has(self.database) || self.database == 0")
        .message("a Redis Cluster supports only database 0; remove database")
)]
#[serde(rename_all = "camelCase")]
pub struct RedisBackend {
    /// One server, as `redis://host:port/database`, or `rediss://` for TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub url: Option<String>,

    /// Reads `url` from a Secret instead. The value may also be an Azure connection string: `host:port,password=...,ssl=True`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_from: Option<SecretKey>,

    /// Find the primary through Sentinel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sentinel: Option<Box<RedisSentinel>>,

    /// A Redis Cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<RedisCluster>,

    /// Shares locks with this library, by using its format. Set `key` to the application's name for the lock. `Redisson`: its plain, fenced, fair and read/write locks. `PythonRedisLock`: python-redis-lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<RedisFormat>,

    /// The ACL user. Overrides one in `url` or `cluster.urls`. With `sentinel`, this is the primary's user; put the Sentinels' user in their URLs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub username: Option<String>,

    /// The database number, 0 by default. Overrides one in `url`. Not for a Cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "int32"))]
    pub database: Option<u16>,

    /// The password, from a Secret. Overrides one in the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RedisFormat {
    Redisson,
    PythonRedisLock,
}

impl RedisFormat {
    /// The key in Redis of the lock that the application calls `name`.
    pub fn stored_key(self, name: &str) -> String {
        match self {
            Self::Redisson => name.into(),
            Self::PythonRedisLock => format!("lock:{name}"),
        }
    }
}

/// A primary that Sentinel watches over.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RedisSentinel {
    /// The Sentinels, as `redis://host:port` or `rediss://host:port`. At least half of those listed must answer.
    #[schemars(length(min = 1, max = 32), inner(length(min = 1, max = 2048)))]
    pub urls: Vec<String>,

    /// The name under which they monitor the primary.
    #[schemars(length(min = 1, max = 253))]
    pub master_name: String,

    /// The Sentinels' own password, from a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,
}

/// A Redis Cluster.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedisCluster {
    /// Some of its nodes, as `redis://host:port` or `rediss://host:port`.
    #[schemars(length(min = 1, max = 32), inner(length(min = 1, max = 2048)))]
    pub urls: Vec<String>,
}

/// A key on a majority of independent Redis servers.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RedlockBackend {
    /// Three or more servers, none a replica of another, as `redis://host:port` or `rediss://host:port`.
    #[schemars(length(min = 3, max = 32), inner(length(min = 1, max = 2048)))]
    pub urls: Vec<String>,

    /// The password, from a Secret. Overrides one in the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}
