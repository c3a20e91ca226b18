//! The calls about the lock as a whole: its ledger, its finalizer, and what it shares with other locks of its name.

use std::time::{Duration, Instant};

use super::collection;
use crate::{
    api::Holder,
    arbiter::{
        cache::liveness::Liveness,
        calls::ApiCall,
        health::ApiHealth,
        plan::{
            grant::Admission,
            next::{Change, Plan},
            standing,
        },
        state::View,
    },
};

/// Every swap writes the whole ledger. Pausing in proportion to its size makes a crowd come and go in large batches.
const SWAP_INTERVAL_PER_HOLDER: Duration = Duration::from_millis(2);
/// A report waits this long after the last write, for a decision that would carry it anyway.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// A namespace that is being deleted refuses the copy of the `once` IDs for good, and must not hang on that.
const SAVE_PATIENCE: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub fn swap_due_at(plan: &Plan, view: View) -> Option<Instant> {
    let others = view.lock.ledger.holders.len().saturating_sub(1) as u32;
    let paced_at = |interval| view.memory.ledger_changed_at.map_or(view.now.instant, |at| at + interval);
    match plan.change {
        Change::Decision => Some(paced_at(SWAP_INTERVAL_PER_HOLDER * others)),
        // A report that is sent into an outage would land after it, when it is no longer true.
        Change::Report(_) if matches!(view.api, ApiHealth::Down) => None,
        Change::Report(due_at) => Some(due_at.max(paced_at(REPORT_INTERVAL + SWAP_INTERVAL_PER_HOLDER * others))),
        Change::None => None,
    }
}

pub fn asks_a_holder_to_stop(plan: &Plan, view: View) -> bool {
    let stopping = |holders: &[Holder]| holders.iter().filter(|holder| holder.stopping.is_some()).count();
    stopping(&plan.ledger.holders) > stopping(&view.lock.ledger.holders)
}

/// The finalizer is there only while the lock is in use, so that a namespace can be deleted without the operator.
pub fn finalizer(plan: &Plan, view: View) -> Option<ApiCall> {
    let lock = view.lock;
    let is_needed = if lock.has_finalizer {
        is_in_use(plan, view)
    } else {
        // Uninstalling takes the finalizer off locks that are held.
        let has_lost_it = !lock.ledger.holders.is_empty() && plan.change != Change::Decision;
        !lock.is_deleting && (plan.admission == Admission::NeedsFinalizer || has_lost_it)
    };
    (is_needed != lock.has_finalizer).then_some(ApiCall::SetFinalizer { version: lock.version, is_set: is_needed })
}

/// What a new lock must read before its first grant. The claims are listed first: one that records a success is
/// deleted only after the copy has its ID, so that ID cannot be missed by both reads.
pub fn initialization(view: View) -> Option<ApiCall> {
    if view.lock.ledger.initialized || view.lock.is_deleting {
        None
    } else if view.memory.listed_claims.is_none() {
        Some(ApiCall::ListClaims)
    } else {
        view.memory.saved_once_ids.is_none().then_some(ApiCall::LoadOnceIds)
    }
}

pub fn save(view: View) -> Option<ApiCall> {
    has_unsaved_ids(view).then(|| ApiCall::SaveOnceIds { lock_uid: view.lock.uid.clone() })
}

pub fn save_given_up_at(view: View) -> Option<Instant> {
    view.memory.save_refused_since.filter(|_| view.lock.is_deleting).map(|since| since + SAVE_PATIENCE)
}

pub fn file_standing_claim(plan: &Plan, view: View) -> Option<ApiCall> {
    let is_name_taken = view.claims.iter().any(|tracked| tracked.claim.is_standing());
    let place = view.lock.ledger.standing.as_ref().filter(|place| !place.ended && !is_name_taken)?;
    let spec = standing::claim_spec(view).filter(|_| plan.ledger.standing.as_ref() == Some(place))?;
    Some(ApiCall::FileStandingClaim { spec: Box::new(spec), ticket: place.ticket })
}

/// When to read the lock only to learn whether the API server answers. A waiter that is late may be late for that.
pub fn probe_due_at(view: View) -> Option<Instant> {
    let ApiHealth::Up { last_answer, .. } = view.api else { return Some(view.now.instant) };
    let mut late = view.claims.iter().filter(|tracked| view.liveness(tracked) == Liveness::Late);
    late.any(|tracked| tracked.late_at(view.lock.lease()) > last_answer).then(|| last_answer + PROBE_INTERVAL)
}

fn is_in_use(plan: &Plan, view: View) -> bool {
    let lock = view.lock;
    let is_held = !lock.ledger.holders.is_empty() || plan.change == Change::Decision || !view.store.key.is_at_rest();
    let is_saving = has_unsaved_ids(view) && save_given_up_at(view).is_none_or(|at| !view.now.is_past(at));
    let is_lingering = view.memory.finalizer_stays_until.is_some_and(|until| !view.now.is_past(until));
    is_held || is_saving || !lock.is_deleting && (plan.ledger.waiting > Some(0) || is_lingering)
}

fn has_unsaved_ids(view: View) -> bool {
    let ledger = &view.lock.ledger;
    let may_differ = match &view.memory.saved_once_ids {
        Some(saved) => *saved != ledger.completed,
        None => !ledger.completed.is_empty() || view.claims.iter().any(|it| collection::changes_once_ids(&it.claim)),
    };
    // Until then the ledger lacks the IDs that the copy has, and saving would drop them.
    ledger.initialized && may_differ
}
