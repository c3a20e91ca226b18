//! What the pod controller and the watches on containers need to know.

use crate::{
    api::{Holder, HolderPhase, Mode, condition::reason},
    arbiter::{
        cache::claims::{ClaimCache, Lookup, claim_uids},
        calls::{ActivePod, ContainerWatch, PodClaim, PodVerdict},
        objects::Reference,
        state::View,
    },
};

/// Each is a watch. Holders beyond these are waited out.
const MAX_CONTAINER_WATCHES: usize = 16;

/// One entry for each pod that the ledger or a claim names.
pub fn pod_claims(view: Option<View>, claims: &ClaimCache) -> Vec<PodClaim> {
    let holders = view.map_or(&[][..], |view| &view.lock.ledger.holders);
    let holding = holders.iter().filter_map(|holder| {
        let namespace = view?.lock.namespace_of(holder).into();
        let pod = Reference { namespace, name: holder.pod.clone()?, uid: holder.pod_uid.clone()? };
        Some(PodClaim { pod, verdict: holder_verdict(holder, view?) })
    });
    let holding_claims = claim_uids(holders);
    let others = claims.iter().map(|tracked| &tracked.claim);
    let others = others.filter(|claim| claim.spec.pod.is_some() && !holding_claims.contains(&*claim.uid));
    let others = others.filter_map(|claim| {
        let pod = claim.spec.pod.as_ref().filter(|_| claim.invalid_because.is_none())?;
        let verdict = if claim.status.fencing_token.is_some() {
            PodVerdict::Ended
        } else if claim.status.says(reason::SUPERSEDED) {
            PodVerdict::Superseded
        } else if [reason::WAITING, reason::QUEUE_FULL, reason::INVALID_ID].iter().any(|why| claim.status.says(why)) {
            PodVerdict::Waiting
        } else {
            PodVerdict::Filed
        };
        Some(PodClaim {
            pod: Reference { namespace: claim.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() },
            verdict,
        })
    });
    holding.chain(others).collect()
}

/// The holders whose end the kubelet could tell of, while somebody waits for that.
pub fn container_watches(view: View) -> Vec<ContainerWatch> {
    let ledger = &view.lock.ledger;
    let awaited = ledger.holders.iter().filter(|holder| holder.beats() && ledger.waiting > Some(0));
    let watch = |holder| {
        let tracked = view.claims.of(holder).tracked().filter(|tracked| !tracked.has_exited)?;
        Some(ContainerWatch { pod: tracked.claim.client_pod.clone()?, claim: tracked.claim.reference() })
    };
    awaited.filter_map(watch).take(MAX_CONTAINER_WATCHES).collect()
}

pub fn active_pod(view: View) -> ActivePod {
    let [holder] = &view.lock.ledger.holders[..] else { return ActivePod::None };
    let is_local = view.lock.namespace_of(holder) == view.lock.namespace;
    if !(holder.is_active() && holder.beats() && holder.mode == Mode::Exclusive && is_local) {
        return ActivePod::None;
    }
    match view.claims.of(holder) {
        Lookup::Present(tracked) => {
            tracked.claim.client_pod.clone().map_or(ActivePod::None, |pod| ActivePod::Named(pod, holder.fencing_token))
        }
        Lookup::Deleted(_) => ActivePod::None,
        Lookup::Unknown => ActivePod::Unknown,
    }
}

fn holder_verdict(holder: &Holder, view: View) -> PodVerdict {
    // The claim is told before the pod is let in, because it is the record that outlives the lock.
    let is_told = view.claims.of(holder).tracked().is_some_and(|tracked| tracked.claim.status.is_granted());
    let has_key = view.store.key.held().is_some_and(|owned| owned.fresh_renewal(view.now.instant).is_some());
    match holder.phase() {
        HolderPhase::Active if is_told && has_key => PodVerdict::Granted(holder.fencing_token),
        HolderPhase::Active => PodVerdict::Named,
        HolderPhase::Stopping(why) => PodVerdict::Stopping(why),
        HolderPhase::Finished => PodVerdict::Ended,
    }
}
