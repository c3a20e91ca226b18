//! What the cluster can tell about its locks, as far as the user may read it. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::{
    api::{FullLockName, Holder, LockClaim, election::CLUSTER_ELECTION},
    cli::queue,
};

/// For rounded times and clocks that differ a little.
pub const SLACK_MILLISECONDS: i64 = 5000;

#[derive(Default)]
pub struct Evidence {
    pub now: Timestamp,
    pub claims: BTreeMap<FullLockName, Vec<LockClaim>>,
    /// By UID.
    pub pods: HashMap<String, Pod>,
    /// The pods that wait for a lock which is missing, or does not admit them. The operator files no claim for those.
    pub stranded_pods: BTreeMap<FullLockName, Vec<Pod>>,
    pub nodes: HashMap<String, Node>,
    pub elections: Vec<Lease>,
    /// The kinds that could not be read.
    pub unread: BTreeSet<&'static str>,
}

impl Evidence {
    pub fn claims_on(&self, lock: &FullLockName) -> &[LockClaim] {
        self.claims.get(lock).map_or(&[], Vec::as_slice)
    }

    pub fn waiters_on(&self, lock: &FullLockName) -> impl Iterator<Item = &LockClaim> {
        self.claims_on(lock).iter().filter(|claim| queue::is_waiting(claim))
    }

    pub fn pod_of(&self, holder: &Holder) -> Option<&Pod> {
        self.pods.get(holder.pod_uid.as_ref()?)
    }

    /// The ledger learns of a pod's node only through the operator.
    pub fn node_name(&self, holder: &Holder) -> Option<String> {
        holder.node.clone().or_else(|| self.pod_of(holder)?.spec.as_ref()?.node_name.clone())
    }

    /// The elections whose leader would serve this namespace.
    pub fn elections_for(&self, namespace: &str) -> impl Iterator<Item = &Lease> {
        let is_at_home = move |lease: &Lease| lease.metadata.namespace.as_deref() == Some(namespace);
        self.elections.iter().filter(move |lease| lease.name_any() == CLUSTER_ELECTION || is_at_home(lease))
    }

    pub fn is_well_past(&self, time: Timestamp) -> bool {
        self.milliseconds_since(time) > SLACK_MILLISECONDS
    }

    /// Whether the object was created long enough ago for the operator to have acted on it.
    pub fn is_old(&self, object: &impl ResourceExt) -> bool {
        object.creation_timestamp().is_some_and(|created| self.is_well_past(created.0))
    }

    pub fn milliseconds_since(&self, time: Timestamp) -> i64 {
        self.now.as_millisecond() - time.as_millisecond()
    }
}
