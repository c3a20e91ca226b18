//! What a lock takes over from an earlier lock of its name, and the pods that started without waiting for it.

use std::collections::HashSet;

use super::holders;
use crate::{
    api::{FencingToken, Ledger, StopReason, condition::reason},
    arbiter::{
        cache::{claims::claim_uids, liveness::TrackedClaim, namespaces::Access},
        objects::{Claim, PodState},
        state::View,
    },
};

/// Enters every claim that may be at work under a grant which this ledger never made, so that it is waited out.
pub fn adopt_orphans(ledger: &mut Ledger, view: View) {
    let stored = &view.lock.ledger;
    let holding_claims = claim_uids(&stored.holders);
    let holding_pods = pod_uids(stored);
    let may_be_at_work = |claim: &Claim| claim.status.fencing_token.is_some() || claim.spec.pod.is_some();
    let suspects = view.claims.iter().filter(|tracked| may_be_at_work(&tracked.claim));
    for tracked in suspects.filter(|tracked| !holding_claims.contains(tracked.claim.uid.as_str())) {
        let claim = &tracked.claim;
        let is_not_ours = |token| claim.is_foreign_to(view.lock) || Some(token) > stored.last_fencing_token;
        let pod = view.pods.of(claim).filter(|_| claim.pod_uid().is_some_and(|uid| !holding_pods.contains(uid)));
        let is_at_work = pod.is_some_and(|pod| pod.state == PodState::Running && view.admits_pod(pod));
        let (token, why) = match claim.status.fencing_token {
            Some(token) if is_not_ours(token) => {
                ledger.last_fencing_token = ledger.last_fencing_token.max(Some(token));
                (token, StopReason::LockReplaced)
            }
            _ if is_at_work => (FencingToken(0), StopReason::NotGranted),
            _ => continue,
        };
        let mut orphan = holders::new_holder(tracked, token, claim.told_lease().unwrap_or(view.lock.lease()), view.now);
        orphan.ask_to_stop(why);
        ledger.holders.push(orphan);
    }
}

/// A lock grants nothing until the server has listed its claims, each has been fenced, and the `once` IDs are read.
pub fn initialize(ledger: &mut Ledger, view: View) {
    if !ledger.initialized
        && let Some(saved) = &view.memory.saved_once_ids
        && !has_unfenced_claim(view)
    {
        let own = std::mem::take(&mut ledger.completed);
        for done in saved.iter().cloned().chain(own) {
            holders::record_completion(ledger, done);
        }
        ledger.initialized = true;
    }
}

/// An earlier lock's ledger may name this claim, and a stale operator could still tell it so. Any answer of ours moves
/// the claim's revision and names this lock, after which that operator's write fails.
///
/// A guest that is not admitted must not learn of this lock, so its refusal has to serve as that answer. It does,
/// because no ledger names a guest until it has been told something other than a refusal.
pub fn needs_fencing_answer(tracked: &TrackedClaim, view: View) -> bool {
    let claim = &tracked.claim;
    let was_listed = || view.memory.listed_claims.as_ref().is_some_and(|listed| listed.contains(&claim.uid));
    let may_be_named = claim.is_foreign_to(view.lock) || claim.status.lock_uid.is_none() && was_listed();
    let is_refused = || claim.status.says(reason::LOCK_NOT_FOUND);
    let needs_answer = match view.access(tracked) {
        Access::Admitted => may_be_named || claim.is_guest() && is_refused(),
        Access::Refused => may_be_named && !is_refused() && claim.invalid_because.is_none(),
        Access::Unknown => true,
    };
    needs_answer && claim.status.fencing_token.is_none() && claim.release.is_none() && !claim.status.is_ended()
}

pub fn has_unfenced_claim(view: View) -> bool {
    view.claims.iter().any(|tracked| needs_fencing_answer(tracked, view))
}

/// Whether a pod is at work that cannot be entered yet, because its claim has still to be filed.
pub fn has_unknown_pod(ledger: &Ledger, view: View) -> bool {
    let holding = pod_uids(ledger);
    view.pods
        .iter()
        .any(|(uid, pod, _)| pod.state == PodState::Running && !holding.contains(uid) && view.admits_pod(pod))
}

fn pod_uids(ledger: &Ledger) -> HashSet<&str> {
    ledger.holders.iter().filter_map(|holder| holder.pod_uid.as_deref()).collect()
}
