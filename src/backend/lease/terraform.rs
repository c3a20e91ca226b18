//! The Lease as the `kubernetes` backend of Terraform and OpenTofu uses it, to lock a state.
//!
//! Terraform writes a holder and an annotation, and keeps every other field as it finds it. Its holds never expire, and
//! it takes any holder for a held lock, even an empty one.

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::condition::Fault;

const NAME_PREFIX: &str = "lock-tfstate-";
/// Terraform deletes a workspace's Lease only if it has this label.
const LABEL: &str = "tfstate";
/// Terraform shows it to whoever is kept out, and waits only if it has an `ID`.
const LOCK_INFO: &str = "app.terraform.io/lock-info";
/// Tells a hold of distlock's from one of Terraform's.
const OPERATION: &str = "distlock";

pub fn is_state_lock(name: &str, lease: Option<&Lease>) -> bool {
    let is_marked = |lease: &Lease| lease.labels().contains_key(LABEL) || lease.annotations().contains_key(LOCK_INFO);
    name.starts_with(NAME_PREFIX) || lease.is_some_and(is_marked)
}

pub fn needs_format() -> Fault {
    Fault::invalid(
        "this Kubernetes Lease locks a Terraform state, and taking it in another format would lock Terraform out for \
         good; set spec.backend.kubernetes.format to Terraform",
    )
}

/// Whether Terraform holds the Lease. Any duration on it is then left over from an earlier hold.
pub fn is_held_by_terraform(lease: &Lease) -> bool {
    let Some(info) = lease.annotations().get(LOCK_INFO) else { return false };
    serde_json::from_str::<Value>(info).unwrap_or_default()["Operation"] != OPERATION
}

pub fn mark_taken(lease: &mut Lease, owner: &str) {
    let info = json!({
        "ID": owner,
        "Operation": OPERATION,
        "Info": "a DistributedLock in this namespace holds it; see distlock status",
        "Who": "distlock",
        "Created": Timestamp::now().to_string(),
    });
    lease.annotations_mut().insert(LOCK_INFO.into(), info.to_string());
    // On any other Lease the label would outlast the format, and have distlock refuse its own Lease.
    if lease.name_any().starts_with(NAME_PREFIX) {
        lease.labels_mut().insert(LABEL.into(), "true".into());
    }
}

pub fn mark_released(lease: &mut Lease) {
    lease.annotations_mut().remove(LOCK_INFO);
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = None;
    spec.lease_duration_seconds = None;
}
