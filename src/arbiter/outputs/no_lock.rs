//! What becomes of claims while no lock bears their lock's name.

use std::time::Instant;

use super::{answers, collection};
use crate::{
    api::{
        condition::{Verdict, reason},
        timing::seconds,
    },
    arbiter::{
        cache::{claims::ClaimCache, liveness::TrackedClaim, lock::LockCache, pods::PodReports},
        calls::{ApiCall, Priority, Request},
        objects::PodState,
        time::Now,
    },
};

/// Each kind comes on its own watch, so a claim or a pod may arrive ahead of its lock. The lock is therefore read
/// before any of them is told that there is none.
pub fn calls(lock: &LockCache, claims: &ClaimCache, pods: &PodReports, now: Now) -> Vec<Request<ApiCall>> {
    let mut must_read = pods.has_contender() && (lock.absent_at().is_none() || lock.must_reread());
    let mut calls = Vec::new();
    for tracked in claims.iter() {
        match call(tracked, pods, now) {
            Some(call) if lock.absent_at() >= Some(tracked.updated_at) => calls.push(call),
            Some(_) => must_read = true,
            None => {}
        }
    }
    let calls = must_read.then_some(ApiCall::ReadLock).into_iter().chain(calls);
    calls.map(|call| Request { call, priority: Priority::Waiter(now.instant) }).collect()
}

pub fn deadlines(claims: &ClaimCache, pods: &PodReports) -> impl Iterator<Item = Instant> {
    claims.iter().flat_map(|tracked| [collection::collect_at(tracked), needed_until(tracked, pods)]).flatten()
}

fn call(tracked: &TrackedClaim, pods: &PodReports, now: Now) -> Option<ApiCall> {
    let claim = &tracked.claim;
    let is_garbage = claim.is_standing() || collection::is_garbage(tracked, pods, now.instant);
    if is_garbage && needed_until(tracked, pods).is_none_or(|until| now.is_past(until)) {
        return collection::delete(claim);
    }
    // A claim that was granted keeps its token, by which a new lock of this name knows to wait it out.
    let name = &claim.spec.lock;
    let message = format!("there is no DistributedLock {name:?} in this namespace; create it, or correct spec.lock");
    let mut status = answers::with_verdict(tracked, Verdict::no(reason::LOCK_NOT_FOUND, message), now);
    if claim.beats() && status.fencing_token.is_some() {
        status.ended = Some(true);
    }
    answers::write(tracked, status, None)
}

/// Until when a new lock of this name would need the claim: to learn of a `once` ID, or to wait out work that no
/// ledger times any more. A `Ttl` holder has all its time, and a pod that vanished has its grace period.
fn needed_until(tracked: &TrackedClaim, pods: &PodReports) -> Option<Instant> {
    let claim = &tracked.claim;
    if collection::changes_once_ids(claim) {
        return Some(tracked.heard_at + collection::COLLECT_AFTER);
    }
    let lease = claim.told_lease().filter(|_| claim.status.fencing_token.is_some() && claim.release.is_none())?;
    let work_ends = match &claim.spec.pod {
        Some(pod) if pods.state(Some(&pod.uid)) == Some(PodState::Finished) => return None,
        Some(pod) => pods.vanished_at(&pod.uid)? + seconds(pod.grace_seconds),
        None => tracked.heard_at + seconds(claim.spec.ttl_seconds?),
    };
    Some(work_ends + lease.duration())
}
