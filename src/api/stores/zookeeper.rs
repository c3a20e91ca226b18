//! `spec.backend.zookeeper`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretKey, TlsSecret};

/// A node in ZooKeeper.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("has(self.url) != has(self.urlFrom)").message("set exactly one of url and urlFrom"),
    validation = Rule::new("has(self.username) == has(self.passwordFrom)").message("set both username and passwordFrom, or neither"),
    validation = Rule::new("!has(self.format) || self.recipe == 'EphemeralSequential'").message("every format uses the recipe EphemeralSequential; remove recipe")
)]
#[serde(rename_all = "camelCase")]
pub struct ZooKeeperBackend {
    /// The ensemble, as `host:port,host:port/chroot`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub url: Option<String>,

    /// Reads `url` from a Secret instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_from: Option<SecretKey>,

    /// How the lock is taken. `EphemeralSequential`: a queue, as in Curator's InterProcessMutex. `Ephemeral`: one node. `PersistentSequential`: a queue of nodes that carry an expiry.
    #[serde(default)]
    pub recipe: ZooKeeperRecipe,

    /// Shares the lock with this library, by naming nodes as it does. `Kazoo`: kazoo's Lock, ReadLock and WriteLock. `CuratorReadWrite`: InterProcessReadWriteLock, as a writer. `CuratorLeaderLatch`: LeaderLatch. Curator's InterProcessMutex needs no format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<ZooKeeperFormat>,

    /// The user to log in as, with `passwordFrom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub username: Option<String>,

    /// That user's password, from a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from: Option<SecretKey>,

    /// How to log in. `Digest`: as `addauth digest` does, for `digest:` ACLs. `SASL`: by DIGEST-MD5, for a server with a JAAS file and `sasl:` ACLs.
    #[serde(default)]
    pub login: ZooKeeperLogin,

    /// Who may use the nodes that distlock creates. `Inherit`: everyone in the parent node's ACL, and `username`; directly under the root, only `username` if it is set. `Open`: anyone.
    #[serde(default)]
    pub acl: ZooKeeperAcl,

    /// Connect over TLS with these certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsSecret>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ZooKeeperRecipe {
    #[default]
    EphemeralSequential,
    Ephemeral,
    PersistentSequential,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ZooKeeperFormat {
    Kazoo,
    CuratorReadWrite,
    CuratorLeaderLatch,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ZooKeeperLogin {
    #[default]
    Digest,
    #[serde(rename = "SASL")]
    Sasl,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ZooKeeperAcl {
    #[default]
    Inherit,
    Open,
}
