//! The copy of a lock's `once` IDs. It is an annotation on a Lease, which the operator may write already, and which
//! nothing deletes but its namespace.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::json;

use crate::{api::Completion, transport::ApiError};

const ANNOTATION: &str = "distlock.dev/completed";

pub fn lease_name(lock: &str) -> String {
    format!("{lock}.once.distlock.dev")
}

pub fn read(lease: &Lease) -> Result<Vec<Completion>, ApiError> {
    let Some(text) = lease.annotations().get(ANNOTATION) else { return Ok(Vec::new()) };
    serde_json::from_str(text).map_err(|_| {
        let name = lease.name_any();
        ApiError::Invalid(format!(
            "{ANNOTATION} on the Kubernetes Lease {name} is not a list of once IDs; fix it, or delete the Lease"
        ))
    })
}

pub fn written(mut lease: Lease, name: &str, ids: &[Completion]) -> Lease {
    lease.metadata.name = Some(name.into());
    lease.annotations_mut().insert(ANNOTATION.into(), json!(ids).to_string());
    lease
}
