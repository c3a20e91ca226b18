//! Answers to the claims that hold nothing. No answer names a holder, so a hand-off writes to no other waiter.

use super::{answers, collection};
use crate::{
    api::{
        KeepAlive, Ledger, MAX_WAITERS,
        condition::{Verdict, reason},
    },
    arbiter::{
        cache::{
            claims::claim_uids,
            liveness::{Liveness, TrackedClaim},
            namespaces::Access,
        },
        calls::{ApiCall, Priority, Request},
        key::KeyState,
        objects::Claim,
        plan::{adoption, grant::Admission, next::Plan, standing},
        state::{Summary, View},
    },
};

/// In the order of their tickets, so that what room the queue has goes to those that came first.
pub fn answers<'a>(
    claims: Vec<&'a TrackedClaim>,
    plan: &'a Plan,
    view: View<'a>,
) -> impl Iterator<Item = Request<ApiCall>> {
    let mut due: Vec<_> = claims.into_iter().filter(|tracked| !is_up_to_date(tracked, plan, view)).collect();
    due.sort_by_cached_key(|tracked| tracked.ticket());

    let may_tell_to_wait = !due.is_empty() && may_tell_to_wait(plan, view);
    let queued = || view.claims.iter().filter(|tracked| tracked.claim.status.says(reason::WAITING)).count();
    let mut room = if due.is_empty() { 0 } else { MAX_WAITERS.saturating_sub(queued()) };
    due.into_iter().filter_map(move |tracked| {
        if is_garbage(tracked, view) && !adoption::needs_fencing_answer(tracked, view) {
            let call = collection::delete(&tracked.claim).filter(|_| has_been_recorded(tracked, plan, view))?;
            return Some(Request { call, priority: Priority::Waiter(view.now.instant) });
        }
        let verdict = verdict(tracked, plan, may_tell_to_wait, room > 0, view)?;
        if verdict.reason == reason::WAITING && !tracked.claim.status.says(reason::WAITING) {
            room -= 1;
        }
        Some(Request { call: answer(tracked, verdict, view)?, priority: Priority::Waiter(tracked.first_seen) })
    })
}

/// The claims that neither the stored ledger nor the next one names.
pub fn without_hold<'a>(plan: &'a Plan, view: View<'a>) -> impl Iterator<Item = &'a TrackedClaim> {
    let mut holders = claim_uids(&view.lock.ledger.holders);
    holders.extend(claim_uids(&plan.ledger.holders));
    // A standing holder does not depend on its claim, so one that is out of date is replaced even while it holds.
    let is_holding =
        move |claim: &Claim| holders.contains(claim.uid.as_str()) && !standing::is_out_of_date(claim, view);
    view.claims.iter().filter(move |tracked| !is_holding(&tracked.claim))
}

/// Whether the claim must hear nothing of this lock. One that has a token knows of it already.
pub fn is_shut_out(tracked: &TrackedClaim, view: View) -> bool {
    view.access(tracked) != Access::Admitted && tracked.claim.status.fencing_token.is_none()
}

/// Whether a newcomer may be told to wait. A client that will not wait leaves on hearing it, so it is not said while a
/// grant is on its way, nor before the lock's status gives the reason.
fn may_tell_to_wait(plan: &Plan, view: View) -> bool {
    let is_blocked = match plan.admission {
        Admission::Blocked | Admission::LedgerFull | Admission::Yielding => true,
        Admission::NeedsKey | Admission::NeedsTokens(_) if view.store.fault().is_some() => true,
        Admission::NeedsKey => {
            matches!(view.store.key.state, KeyState::Acquiring { retry_at, .. } if !view.now.is_past(retry_at))
        }
        _ => false,
    };
    is_blocked && Summary::of(&plan.ledger).has_conditions_of(&Summary::of(&view.lock.ledger))
}

/// A quick test that is true of nearly every waiter in a long queue.
fn is_up_to_date(tracked: &TrackedClaim, plan: &Plan, view: View) -> bool {
    let claim = &tracked.claim;
    let answer = claim.status.answer();
    answer.is_some_and(|it| it.reason == reason::WAITING && it.observed_generation == claim.generation)
        && !claim.is_foreign_to(view.lock)
        && claim.status.lock_fault.as_ref() == view.lock.fault_to_tell(claim).map(|fault| &fault.reason)
        && !plan.superseded.contains(&claim.uid)
        && claim.forced_by.is_none()
        && claim.invalid_because.is_none()
        && view.liveness(tracked) != Liveness::Silent
        && !view.lock.ledger.has_completed(claim.spec.once.as_ref())
        && !is_garbage(tracked, view)
}

fn is_garbage(tracked: &TrackedClaim, view: View) -> bool {
    let claim = &tracked.claim;
    if claim.is_standing() {
        return standing::is_out_of_date(claim, view);
    }
    // One written by hand stays, to tell its author, and so that nothing that applies it queues it again.
    let is_by_hand = claim.spec.keep_alive == KeepAlive::Manual && claim.spec.ttl_seconds.is_none();
    claim.status.is_ended() && !is_by_hand || collection::is_garbage(tracked, view.pods, view.now.instant)
}

/// Whether nothing is lost by deleting the claim: the ledger has its token, and the copy has its `once` ID.
fn has_been_recorded(tracked: &TrackedClaim, plan: &Plan, view: View) -> bool {
    let claim = &tracked.claim;
    let is_saved = view.memory.saved_once_ids.as_ref() == Some(&plan.ledger.completed);
    let is_stored = view.lock.ledger.completed == plan.ledger.completed && view.lock.ledger.initialized;
    claim.status.fencing_token <= view.lock.ledger.last_fencing_token
        && (!collection::changes_once_ids(claim) || is_saved && is_stored)
}

fn verdict(tracked: &TrackedClaim, plan: &Plan, may_tell_to_wait: bool, has_room: bool, view: View) -> Option<Verdict> {
    let claim = &tracked.claim;
    let is_queued = claim.status.says(reason::WAITING);
    let is_turned_away = claim.status.says(reason::QUEUE_FULL);
    let is_done = |ledger: &Ledger| ledger.has_completed(claim.spec.once.as_ref());
    Some(if claim.status.is_ended() {
        return None;
    } else if claim.forced_by.is_some() {
        Verdict::no(reason::FORCED_RELEASE, reason::explain(reason::FORCED_RELEASE))
    } else if let Some(fault) = &claim.invalid_because {
        fault.into()
    } else if is_done(&view.lock.ledger) && is_done(&plan.ledger) {
        Verdict::no(
            reason::ALREADY_DONE,
            "work with this once ID has succeeded already; `distlock forget` lets it run again",
        )
    } else if plan.superseded.contains(&claim.uid) || claim.status.says(reason::SUPERSEDED) {
        Verdict::no(reason::SUPERSEDED, "superseded by a newer request")
    } else if let Some(fault) = view.lock.fault_to_tell(claim).filter(|fault| fault.reason == reason::INVALID_ID) {
        Verdict::no(reason::INVALID_ID, &fault.message)
    } else if is_queued || has_room && (may_tell_to_wait || is_turned_away) {
        Verdict::no(reason::WAITING, why_it_waits(claim, view))
    } else if may_tell_to_wait {
        let message = format!("the queue is full, with {MAX_WAITERS} claims; try later, or delete stale ones");
        Verdict::no(reason::QUEUE_FULL, message)
    } else if adoption::needs_fencing_answer(tracked, view) {
        Verdict::no(reason::PENDING, "the operator has seen this claim")
    } else {
        return None;
    })
}

/// A fault's message may name an address or a Secret, so a guest gets only its reason.
fn why_it_waits(claim: &Claim, view: View) -> String {
    match (view.lock.fault_to_tell(claim), claim.is_guest()) {
        (None, false) => "in the queue; the lock's status says why".into(),
        (None, true) => "others hold it, or are ahead in its queue".into(),
        (Some(fault), false) => fault.message.clone(),
        (Some(fault), true) => format!("the lock is not ready ({}); its owners can see why", fault.reason),
    }
}

fn answer(tracked: &TrackedClaim, verdict: Verdict, view: View) -> Option<ApiCall> {
    let claim = &tracked.claim;
    let mut status = answers::with_verdict(tracked, verdict, view.now);
    status.lock_uid = Some(view.lock.uid.clone());
    status.lock_fault = view.lock.fault_to_tell(claim).map(|fault| fault.reason.clone());
    status.fencing_token = None;
    if claim.forced_by.is_some() {
        status.ended = Some(true);
    }
    if claim.beats() {
        status.lease_milliseconds.get_or_insert(view.lock.lease().millis());
    }
    // The next operator skips it at once, rather than after a lease of its own.
    if view.liveness(tracked) == Liveness::Silent {
        status.silent_after = Some(claim.last_heartbeat().into());
    }
    answers::write(tracked, status, None)
}
