//! What each claim is told. Answers follow the ledger as it is stored, never a draft.

use std::{collections::HashSet, time::Duration};

use super::{
    ClaimChange, ClaimWrite, Lock,
    custody::Promise,
    holders, queue,
    roster::{Entry, Roster},
    timer::Timer,
    vigil::Vigil,
};
use crate::api::{
    ClaimStatus, Holder, KeepAlive, MAX_WAITERS,
    condition::{GRANTED, Verdict, reason},
    timing::{Lease, seconds},
};

/// Writes made at once. Between batches, more urgent work gets its turn.
pub const BATCH: usize = 16;
/// A silent waiter keeps its place for this long beyond its lease.
const COLLECT_AFTER: Duration = Duration::from_secs(600);

/// Grants, echoes and requests to stop.
pub fn for_holders(
    lock: &Lock,
    roster: &Roster,
    vigil: &Vigil,
    promise: Option<&Promise>,
    timer: &Timer,
) -> Vec<ClaimWrite> {
    batch(
        roster,
        timer,
        lock.ledger.holders.iter().filter(|holder| !holder.finished).filter_map(|holder| {
            let entry = roster.get(holder.claim_uid.as_ref()?)?;
            let is_released = roster.is_released(&entry.claim.uid, holder.pod.is_some());
            if entry.claim.status.is_ended() && !entry.is_foreign_to(&lock.uid) || is_released {
                return None;
            }
            if let Some(why) = &holder.stopping {
                return stop(entry, holder, lock, why, timer);
            }
            if entry.is_foreign_to(&lock.uid) {
                return None;
            }
            if vigil.is_overdue(holder, timer) {
                // Only on the very version that showed the silence: a heartbeat that we have not seen yet wins.
                let mut write = stop(entry, holder, lock, reason::HEARTBEAT_MISSED, timer)?;
                if let ClaimChange::Answer { is_pinned, .. } = &mut write.change {
                    *is_pinned = true;
                }
                return Some(write);
            }
            // A grant that the claim has been told is over is never told again, whatever a stale ledger says.
            if !entry.claim.status.is_granted() && entry.claim.status.fencing_token >= Some(holder.fencing_token) {
                return None;
            }
            let is_covered = entry.covered.is_some() || !entry.beats();
            promise.filter(|it| is_covered && it.lease >= holder.lease() && !timer.passed(it.doubt()))?;
            let message = match (holder.keep_alive, holder.ttl_seconds) {
                (KeepAlive::Manual, None) => "holds the lock until this claim is deleted",
                _ => "holds the lock",
            };
            answer(entry, Verdict::yes(reason::HELD, message), timer, |status| {
                granted_by(holder, lock, status);
                status.heartbeat.clone_from(&entry.covered);
            })
        }),
    )
}

/// Marks as this lock's own the claims that an earlier lock of the same name knew of. That moves their revision, so
/// a stale operator can no longer tell them of a grant from the earlier ledger.
pub fn fences(lock: &Lock, roster: &Roster, timer: &Timer) -> Option<Vec<ClaimWrite>> {
    let mut unfenced = roster.iter().filter(|entry| {
        let status = &entry.claim.status;
        let is_unmarked = entry.is_foreign_to(&lock.uid) || entry.predates_ledger && status.lock_uid.is_none();
        is_unmarked && status.fencing_token.is_none() && entry.claim.released.is_none()
    });
    let first = unfenced.next()?;
    let pending = Verdict::no(reason::PENDING, "the operator has seen this claim");
    Some(batch(
        roster,
        timer,
        [first].into_iter().chain(unfenced).filter_map(|entry| {
            answer(entry, pending.clone(), timer, |status| status.lock_uid = Some(lock.uid.clone()))
        }),
    ))
}

/// Answers and collects the claims that hold nothing. Unless `is_blocked`, a grant is under way and "waiting" would
/// mislead a client that will not wait. The words never change, so a hand-off writes to no other waiter.
pub fn for_others(lock: &Lock, roster: &Roster, is_blocked: bool, timer: &Timer) -> Vec<ClaimWrite> {
    let mut room = MAX_WAITERS.saturating_sub(roster.iter().filter(|it| it.claim.status.says(reason::WAITING)).count());
    let holders: HashSet<_> = lock.ledger.holders.iter().filter_map(|holder| holder.claim_uid.as_ref()).collect();
    let others = roster.iter().filter(|entry| !holders.contains(&entry.claim.uid));
    let mut others: Vec<_> = others.filter(|entry| !is_settled(entry, lock, roster, timer)).collect();
    // What room is left goes to those that came first.
    others.sort_by_cached_key(|entry| entry.ticket());
    batch(
        roster,
        timer,
        others.into_iter().filter_map(|entry| {
            let (spec, status) = (&entry.claim.spec, &entry.claim.status);
            // One written by hand stays, to tell its author, and so that nothing that applies it queues it again.
            let is_kept = spec.keep_alive == KeepAlive::Manual && spec.ttl_seconds.is_none();
            if status.is_ended() && !is_kept || is_litter(entry, roster, timer) {
                return delete(entry);
            }
            if status.is_ended() {
                return None;
            }
            if entry.claim.forced_by.is_some() {
                let verdict = Verdict::no(reason::FORCED_RELEASE, reason::explain(reason::FORCED_RELEASE));
                return answer(entry, verdict, timer, |next| next.ended = Some(true));
            }
            let is_told = status.says(reason::WAITING);
            let verdict = match &entry.claim.fault {
                Some(fault) => fault.into(),
                None if queue::is_done(entry, &lock.ledger) => Verdict::no(
                    reason::ALREADY_DONE,
                    "its work has succeeded already; `distlock forget` lets it run again",
                ),
                None if !is_told && is_blocked && room == 0 => Verdict::no(
                    reason::QUEUE_FULL,
                    format!("the queue is full, with {MAX_WAITERS} claims; try later, or delete stale ones"),
                ),
                None if is_blocked || is_told || status.says(reason::QUEUE_FULL) && room > 0 => {
                    Verdict::no(reason::WAITING, "in the queue; the lock's status says why")
                }
                None => return None,
            };
            room -= usize::from(!is_told && verdict.reason == reason::WAITING);
            answer(entry, verdict, timer, |next| {
                (next.lock_uid, next.fencing_token) = (Some(lock.uid.clone()), None);
                // A shorter lease goes with an echo, so that the time since the last heartbeat is not held against it.
                if entry.beats() && (next.heartbeat != status.heartbeat || next.lease_milliseconds.is_none()) {
                    next.lease_milliseconds = Some(lock.lease().millis());
                }
            })
        }),
    )
}

/// A waiter that has nothing new to hear, as nearly all in a long queue.
fn is_settled(entry: &Entry, lock: &Lock, roster: &Roster, timer: &Timer) -> bool {
    let (claim, status) = (&entry.claim, &entry.claim.status);
    status.answer().is_some_and(|it| it.reason == reason::WAITING && it.observed_generation == claim.generation)
        && status.lock_uid.as_ref() == Some(&lock.uid)
        && status.heartbeat == claim.heartbeat
        && claim.forced_by.is_none()
        && claim.fault.is_none()
        && !queue::is_done(entry, &lock.ledger)
        && !is_litter(entry, roster, timer)
}

/// A claim that was granted keeps its token, by which a new lock of this name knows to wait it out.
pub fn without_lock(roster: &Roster, timer: &Timer) -> Vec<ClaimWrite> {
    batch(
        roster,
        timer,
        roster.iter().filter_map(|entry| {
            if is_litter(entry, roster, timer) && !may_be_at_work(entry, roster, timer) {
                return delete(entry);
            }
            let message = format!(
                "there is no DistributedLock {:?} in this namespace; create it, or correct spec.lock",
                entry.claim.spec.lock
            );
            answer(entry, Verdict::no(reason::LOCK_NOT_FOUND, message), timer, |status| {
                status.ended = status.ended.or((entry.beats() && status.fencing_token.is_some()).then_some(true));
            })
        }),
    )
}

fn stop(entry: &Entry, holder: &Holder, lock: &Lock, why: &str, timer: &Timer) -> Option<ClaimWrite> {
    answer(entry, Verdict::no(why, reason::explain(why)), timer, |status| {
        granted_by(holder, lock, status);
        status.ended = status.ended.or((!holders::may_queue_again(holder)).then_some(true));
    })
}

fn granted_by(holder: &Holder, lock: &Lock, status: &mut ClaimStatus) {
    status.lock_uid = Some(lock.uid.clone());
    status.fencing_token = Some(holder.fencing_token);
    status.lease_milliseconds = Some(holder.lease_milliseconds);
}

/// The write that would make the claim say this, if it does not already.
fn answer(entry: &Entry, verdict: Verdict, timer: &Timer, edit: impl FnOnce(&mut ClaimStatus)) -> Option<ClaimWrite> {
    let claim = &entry.claim;
    let mut status = ClaimStatus {
        conditions: vec![verdict.into_condition(GRANTED, &claim.status.conditions, claim.generation, timer.now.wall)],
        heartbeat: entry.pulse().cloned(),
        ticket: Some(entry.ticket()),
        ..claim.status.clone()
    };
    edit(&mut status);
    if status == claim.status {
        return None;
    }
    status.revision = status.revision.wrapping_add(1);
    Some(write(entry, ClaimChange::Answer { status, is_pinned: false }))
}

fn is_litter(entry: &Entry, roster: &Roster, timer: &Timer) -> bool {
    let lease = entry.told_lease().unwrap_or(Lease::DEFAULT);
    roster.is_released(&entry.claim.uid, entry.claim.spec.pod.is_some())
        || entry.beats() && roster.is_silent_for(entry, lease.duration() + COLLECT_AFTER, timer)
        || entry.pod_uid().is_some_and(|uid| roster.pods.has_no_use_for(uid, &entry.claim))
}

/// For a claim that no ledger times: a script has all its time, and a pod that vanished has its grace period.
fn may_be_at_work(entry: &Entry, roster: &Roster, timer: &Timer) -> bool {
    let (claim, pods) = (&entry.claim, &roster.pods);
    let Some(lease) = entry.told_lease().filter(|_| claim.status.fencing_token.is_some() && claim.released.is_none())
    else {
        return false;
    };
    let ends = match claim.spec.pod.as_ref().filter(|pod| !pods.has_let_go(&pod.uid)) {
        Some(pod) => pods.gone_since(&pod.uid).map(|gone| gone + seconds(pod.grace_seconds)),
        None => claim.spec.ttl_seconds.map(|ttl| entry.heard + seconds(ttl)),
    };
    ends.is_some_and(|ends| !timer.passed(ends + lease.duration()))
}

fn delete(entry: &Entry) -> Option<ClaimWrite> {
    (!entry.claim.is_deleting).then(|| write(entry, ClaimChange::Delete))
}

fn write(entry: &Entry, change: ClaimChange) -> ClaimWrite {
    ClaimWrite { claim: entry.reference(), seen_version: entry.claim.version, change }
}

fn batch(roster: &Roster, timer: &Timer, writes: impl Iterator<Item = ClaimWrite>) -> Vec<ClaimWrite> {
    writes.filter(|write| roster.may_call(&write.claim.uid, timer)).take(BATCH).collect()
}
