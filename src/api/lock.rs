//! `DistributedLock`: what users write.

// Each printer column repeats `type_`, which clippy takes for a slip.
#![allow(clippy::duplicated_attributes)]

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ledger, Location, MAX_ID_BYTES, MAX_NAME_LENGTH, NamespaceSelector, stores::Backend, timing::Lease};

/// On a lock only while it is in use, so that deleting it lets present holders finish.
pub const FINALIZER: &str = "distlock.dev/in-use";

/// Where the lock is held and who may hold it. Every field is optional.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "distlock.dev",
    version = "v1alpha1",
    kind = "DistributedLock",
    shortname = "dlock",
    namespaced,
    status = "Ledger",
    doc = "A lock that the distlock operator acquires and renews in a store on behalf of its holders. Take it with `distlock run`, the pod label `distlock.dev/lock`, a LockClaim or `spec.holderPolicy.holder`.",
    selectable = ".status.holder",
    selectable = ".status.backend",
    printcolumn(name = "Backend", type_ = "string", json_path = ".status.backend"),
    printcolumn(name = "Holder", type_ = "string", json_path = ".status.holder"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiresAt"),
    printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "ID", type_ = "string", json_path = ".spec.madeFrom.id"),
    printcolumn(name = "Token", type_ = "string", json_path = ".status.fencingToken", priority = 1),
    printcolumn(name = "Guarantee", type_ = "string", json_path = ".status.store.guarantee", priority = 1),
    printcolumn(name = "State", type_ = "string", json_path = ".status.conditions[?(@.type==\"Acquired\")].message", priority = 1),
    validation = Rule::new("size(self.metadata.name) <= 63").message("metadata.name may have at most 63 characters")
)]
#[x_kube(
    validation = Rule::new("!has(self.key) || !has(self.backend.kubernetes) || (size(self.key) <= 253 && self.key.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'))")
        .field_path(".key")
        .message("with the kubernetes backend, key is the name of a Kubernetes Lease: at most 253 lower-case letters, digits, '-' and '.'"),
    validation = Rule::new("!has(self.key) || !has(self.backend.zookeeper) || self.key.matches('^(/[^/]+)+$')")
        .field_path(".key")
        .message("with the zookeeper backend, key is a path such as /locks/orders"),
    validation = Rule::new("has(self.madeFrom) == has(oldSelf.madeFrom) && (!has(self.madeFrom) || self.madeFrom == oldSelf.madeFrom)")
        .field_path(".madeFrom")
        .message("madeFrom cannot change"),
    validation = Rule::new("!has(self.madeFrom) || !has(self.key) || (self.key.contains('$(ID)') && !has(self.backend.kubernetes))")
        .field_path(".key")
        .message("with madeFrom, key must contain $(ID), and the kubernetes backend takes no key")
)]
#[serde(rename_all = "camelCase")]
pub struct DistributedLockSpec {
    /// The store that holds the lock; set exactly one. A new address or password applies at once. A new kind of store, recipe or table applies once the current holders have finished, and nothing is granted until then.
    #[serde(default)]
    #[x_kube(merge_strategy = MapMerge::Atomic)]
    pub backend: Backend,

    /// The key, row, path or Kubernetes Lease name in the store, used exactly as given. Set it if an application shares the lock. Defaults to `distlock-NAME` for the Lease backend, `/distlock/NAMESPACE/NAME` for ZooKeeper and `distlock:NAMESPACE:NAME` elsewhere. A new key applies once the current holders have finished, and nothing is granted until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub key: Option<String>,

    /// How long the lock stays held after its holder or the operator stops responding. Holders survive an outage of up to half this time. An edit applies from the next grant.
    #[serde(default = "default_lease")]
    #[schemars(range(min = Lease::MIN_SECONDS, max = Lease::MAX_SECONDS))]
    pub lease_duration_seconds: i32,

    /// Who may hold the lock.
    #[serde(default)]
    pub holder_policy: HolderPolicy,

    /// A label selector for the other namespaces that may take the lock. `{}` selects all; by default there are none. If a namespace stops matching, its waiters are rejected and its holders may finish.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_namespaces: Option<NamespaceSelector>,

    /// Set by the operator on a lock that it created from a LockTemplate. The operator keeps the rest of the spec in step with the template. `$(ID)` in `key` stands for the ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_from: Option<MadeFrom>,
}

/// The template and the ID for which a lock was made.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MadeFrom {
    /// The LockTemplate's name.
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub template: String,

    /// The ID.
    #[schemars(length(min = 1, max = MAX_ID_BYTES))]
    pub id: String,
}

/// Who may hold the lock.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("!has(self.minHoldSeconds) || !has(self.maxHoldSeconds) || self.minHoldSeconds <= self.maxHoldSeconds")
        .field_path(".minHoldSeconds")
        .message("minHoldSeconds may not be above maxHoldSeconds")
)]
#[serde(rename_all = "camelCase")]
pub struct HolderPolicy {
    /// Takes the lock under this name, as a "standing holder". It joins the queue, then holds the lock alone until this field is changed or removed, or the lock is deleted. The condition `Acquired` is true while it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub holder: Option<String>,

    /// Above 1, the lock is a semaphore: at most this many claims hold it at once, in either mode. At 1, it has one `Exclusive` holder or any number of `Shared` ones. Lowering it stops no current holder.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = MAX_HOLDERS))]
    pub max_holders: i32,

    /// The lock stays taken at least this long after a grant, even if the holder finishes sooner. An edit also applies to current holders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = MAX_HOLD_SECONDS))]
    pub min_hold_seconds: Option<i32>,

    /// A holder is stopped this long after its grant. By default there is no limit. An edit also applies to current holders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_HOLD_SECONDS))]
    pub max_hold_seconds: Option<i32>,

    /// `Fair`, the default, serves every waiter in order. `NewestOnly` rejects a waiter once a newer request is waiting or has been granted, if that request has the same mode and namespace and at least the same priority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueuePolicy>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueuePolicy {
    Fair,
    NewestOnly,
}

/// A year.
pub const MAX_HOLD_SECONDS: i32 = 366 * 86_400;

/// The most holders of either mode that one ledger lists.
pub const MAX_HOLDERS: usize = 1000;
/// The most room that they may take in it. etcd stores no object above 1.5 MiB, and holders grow after their grant.
pub const MAX_HOLDERS_BYTES: usize = 768 * 1024;
/// The most claims that queue for one lock.
pub const MAX_WAITERS: usize = 2000;

impl DistributedLockSpec {
    pub fn location(&self) -> Location {
        Location { backend: self.backend.clone(), key: self.key.clone(), made_from: self.made_from.clone() }
    }

    /// The key in the store. One manifest applied to two clusters gives the same key.
    pub fn key_for(&self, namespace: &str, name: &str) -> String {
        self.location().key_for(namespace, name)
    }
}

impl Default for DistributedLockSpec {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            key: None,
            lease_duration_seconds: default_lease(),
            holder_policy: HolderPolicy::default(),
            allowed_namespaces: None,
            made_from: None,
        }
    }
}

impl Default for HolderPolicy {
    fn default() -> Self {
        Self { holder: None, max_holders: one(), min_hold_seconds: None, max_hold_seconds: None, queue: None }
    }
}

pub(super) fn default_lease() -> i32 {
    Lease::DEFAULT_SECONDS
}

fn one() -> i32 {
    1
}
