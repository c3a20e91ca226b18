//! Which namespaces must be read, because a decision rests on their labels or on their deletion.

use std::collections::BTreeSet;

use crate::arbiter::{
    cache::{claims::ClaimCache, namespaces::Access, pods::PodReports},
    calls::ApiCall,
    state::View,
};

use super::refusals::Evidence;

/// `view` is given if there is a lock.
pub fn reads(evidence: Evidence, claims: &ClaimCache, pods: &PodReports, view: Option<View>) -> Vec<ApiCall> {
    let of_claims = claims.iter().map(|tracked| tracked.claim.namespace.as_str());
    let of_pods = pods.iter().map(|(_, pod, _)| pod.namespace.as_str());
    let of_holders =
        view.iter().flat_map(|View { lock, .. }| lock.ledger.holders.iter().map(|it| lock.namespace_of(it)));
    let mut wanted: BTreeSet<_> =
        of_claims.chain(of_pods).chain(of_holders).filter(|name| *name != evidence.host).collect();
    if !wanted.is_empty() && view.is_some_and(|view| view.lock.is_deleting) {
        wanted.insert(evidence.host);
    }
    wanted.retain(|name| !evidence.namespaces.is_current(name, None));

    let disputed = claims.iter().filter(|tracked| view.is_some_and(|view| view.access(tracked) == Access::Unknown));
    wanted.extend(disputed.map(|tracked| tracked.claim.namespace.as_str()));
    wanted.into_iter().map(|name| ApiCall::ReadNamespace(name.into())).collect()
}
