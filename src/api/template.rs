//! `LockTemplate`: a lock for each ID, which exists only while it is in use.

// Each printer column repeats `type_`, which clippy takes for a slip.
#![allow(clippy::duplicated_attributes)]

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::{
    DistributedLockSpec, HolderPolicy, MadeFrom, NamespaceSelector, lock::default_lease, stores::Backend, timing::Lease,
};

/// The spec of each ID's lock. Every field is optional. An edit also applies to the locks that already exist.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "distlock.dev",
    version = "v1alpha1",
    kind = "LockTemplate",
    shortname = "dtemplate",
    namespaced,
    doc = "A template for one lock per ID, such as a customer or an order. The first claim for `NAME:ID` creates a DistributedLock, which the operator deletes after its last use.",
    printcolumn(name = "Key", type_ = "string", json_path = ".spec.key"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("size(self.metadata.name) <= 63").message("metadata.name may have at most 63 characters")
)]
#[x_kube(
    validation = Rule::new("!has(self.key) || self.key.contains('$(ID)')")
        .field_path(".key")
        .message("key must contain $(ID), or every ID would have the same key"),
    validation = Rule::new("!has(self.key) || !has(self.backend.kubernetes)")
        .field_path(".key")
        .message("with the kubernetes backend, each ID's Lease is named by a hash; remove key"),
    validation = Rule::new("!has(self.key) || !has(self.backend.zookeeper) || self.key.matches('^(/[^/]+)+$')")
        .field_path(".key")
        .message("with the zookeeper backend, key is a path such as /locks/orders/$(ID)"),
    validation = Rule::new("!has(self.holderPolicy) || !has(self.holderPolicy.holder)")
        .field_path(".holderPolicy.holder")
        .message("a LockTemplate cannot have a standing holder; remove holderPolicy.holder")
)]
#[serde(rename_all = "camelCase")]
pub struct LockTemplateSpec {
    /// The store that holds the locks, as for a DistributedLock.
    #[serde(default)]
    #[x_kube(merge_strategy = MapMerge::Atomic)]
    pub backend: Backend,

    /// The key in the store, in which `$(ID)` is replaced by the ID, exactly as given. Set it if an application locks the same keys; an ID that the store could confuse with another is then refused. The default key contains a hash of the ID, and works for every ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub key: Option<String>,

    /// As for a DistributedLock.
    #[serde(default = "default_lease")]
    #[schemars(range(min = Lease::MIN_SECONDS, max = Lease::MAX_SECONDS))]
    pub lease_duration_seconds: i32,

    /// Who may hold each ID's lock, as for a DistributedLock. `holder` is not allowed.
    #[serde(default)]
    pub holder_policy: HolderPolicy,

    /// The other namespaces that may take these locks, as for a DistributedLock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_namespaces: Option<NamespaceSelector>,
}

impl LockTemplateSpec {
    /// The spec of one ID's lock.
    pub fn for_id(&self, made_from: MadeFrom) -> DistributedLockSpec {
        let Self { backend, key, lease_duration_seconds, holder_policy, allowed_namespaces } = self.clone();
        let made_from = Some(made_from);
        DistributedLockSpec { backend, key, lease_duration_seconds, holder_policy, allowed_namespaces, made_from }
    }
}
