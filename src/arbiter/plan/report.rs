//! The parts of the ledger that may be written late: conditions, expiry times, counts, and the time measured so far.
//!
//! Only the last bears on a decision. It lets the next operator wait less, and is safe at any age.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::{grant::Admission, queue::Waiter};
use crate::{
    api::{
        Expiry, Holder, HolderKind, HolderPhase, Ledger, MAX_HOLDERS, Occupant, StoreStatus,
        condition::{ACQUIRED, Condition, READY, Verdict, reason},
    },
    arbiter::state::{Summary, View},
};

/// Two operators may differ on whether the store answers and on who waits. Each repeats itself only this often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);

/// Brings the reports up to date, and returns from when that is worth a write by itself.
pub fn update(ledger: &mut Ledger, admission: Admission, waiters: usize, view: View) -> Option<Instant> {
    let granted = if let Admission::Granted(count) = admission { count } else { 0 };
    let waiting = waiters - granted;
    let mut due = Vec::new();
    for holder in &mut ledger.holders {
        due.extend(record_countdown(holder, waiting > 0, view));
        due.extend(advance_expiry(holder, view));
    }
    let first = ledger.holders.first();
    ledger.holder = first.map(|holder| holder.name.clone());
    ledger.expires_at = first.map(|holder| holder.expires_at.clone());
    ledger.fencing_token = first.map(|holder| holder.fencing_token);
    ledger.waiting = Some(waiting.try_into().unwrap_or(i32::MAX));

    let ready = ready(ledger, view);
    let is_known = ready.is_some();
    if is_known {
        ledger.observed_generation = view.lock.generation;
        describe_store(ledger, view);
    }
    let stored = &view.lock.ledger.conditions;
    let condition = |kind, verdict: Verdict| verdict.into_condition(kind, stored, view.lock.generation, view.now.wall);
    let ready = ready.map(|verdict| condition(READY, verdict)).or_else(|| Condition::find(stored, READY).cloned());
    let acquired = condition(ACQUIRED, acquired(ledger, admission, view));
    ledger.conditions = ready.into_iter().chain([acquired]).collect();

    due.extend(summary_due_at(ledger, view));
    due.into_iter().min().filter(|_| is_known)
}

/// When the oldest waiter was first told to wait. That is in its claim, so a new operator does not count from nothing.
pub fn waiting_since(waiters: &[Waiter], view: View) -> Option<Timestamp> {
    let since = |waiter: &Waiter| match waiter.tracked.claim.status.answer() {
        Some(answer) if !answer.holds() => answer.last_transition_time.0,
        _ => view.now.wall_time(waiter.tracked.updated_at).0,
    };
    waiters.iter().map(since).min()
}

/// Returns when the holder's countdown should next be recorded, and records it if that is now.
fn record_countdown(holder: &mut Holder, has_waiters: bool, view: View) -> Option<Instant> {
    let countdown = view.countdown(holder)?;
    let measured = countdown.measured(view.now.instant);
    holder.silence.take_if(|recorded| recorded.heartbeat != measured.heartbeat);
    if view.is_overdue(holder) {
        return None;
    }
    let is_awaited = has_waiters || holder.expires_at.0 < view.now.wall;
    let checkpoint_at = view.memory.timers.checkpoint_at(countdown, holder, is_awaited);
    if view.now.is_past(checkpoint_at) {
        holder.silence = Some(measured);
    }
    Some(checkpoint_at)
}

/// Every write carries the latest expiry. One is made for it alone only if the stored expiry would otherwise come
/// close before the next renewal, which at the default lease is at every third or fourth renewal.
fn advance_expiry(holder: &mut Holder, view: View) -> Option<Instant> {
    let renewal = view.store.key.held()?.renewal.filter(|_| holder.needs_key())?;
    let lease = holder.lease().duration();
    let expiry = if holder.beats() {
        view.claims.of(holder).tracked().filter(|tracked| tracked.is_covered_by(renewal.began))?;
        view.countdown(holder)?.ends_at(holder)
    } else {
        renewal.began + lease
    };
    let expiry = view.now.wall_time(expiry);
    if expiry <= holder.expires_at {
        return None;
    }
    // An eighth of a lease allows for a late renewal, and a second for the expiry's rounding.
    let next_write_by = renewal.began + holder.lease().renewal_interval() + lease / 8 + Duration::from_secs(1);
    let is_due = holder.expires_at <= view.now.wall_time(next_write_by);
    holder.expires_at = expiry;
    is_due.then_some(view.now.instant)
}

fn summary_due_at(ledger: &Ledger, view: View) -> Option<Instant> {
    let summary = Summary::of(ledger);
    match &view.memory.last_summary {
        _ if summary == Summary::of(&view.lock.ledger) => None,
        Some((written, at)) if *written == summary => Some(*at + REPEAT_INTERVAL),
        _ => Some(view.now.instant),
    }
}

/// `None` while it is not known whether the lock, as its spec is now, could grant.
fn ready(ledger: &Ledger, view: View) -> Option<Verdict> {
    let has_just_moved = view.lock.is_moving() && ledger.location.is_none();
    if !view.has_current_settings() || has_just_moved {
        None
    } else if let Some(fault) = view.fault() {
        Some(fault.into())
    } else if view.store.health.is_unknown() || !ledger.initialized && !view.lock.is_deleting {
        None
    } else if view.lock.is_moving() {
        let message =
            "the store answers; grants are paused, and the new backend or key applies once the holders have ended";
        Some(Verdict::yes(reason::STORE_ANSWERS, message))
    } else if view.memory.save_refused_since.is_some() {
        let message = "the store answers, but the operator cannot write the Kubernetes Lease that backs up the \
                       `once` IDs, so they would be lost if this lock were deleted; check the operator's log, its \
                       roles and any quota on Leases";
        Some(Verdict::yes(reason::STORE_ANSWERS, message))
    } else {
        Some(Verdict::yes(reason::STORE_ANSWERS, "the store answers"))
    }
}

fn describe_store(ledger: &mut Ledger, view: View) {
    let lock = view.lock;
    if let Some(location) = lock.location() {
        ledger.backend = location.kind().map(Into::into);
        ledger.key = Some(location.stored_key(&lock.namespace, &lock.name));
    }
    let Some(status) = view.store.inspection.status.clone() else { return };
    let effective_lease_milliseconds = match view.store.key.ownership().and_then(|owned| owned.renewal) {
        Some(renewal) => (renewal.lease < lock.lease()).then(|| renewal.lease.millis()),
        None if lock.ledger.observed_generation != lock.generation => None,
        None => ledger.store.as_ref().and_then(|store| store.effective_lease_milliseconds),
    };
    ledger.store = Some(StoreStatus { effective_lease_milliseconds, ..status });
}

fn acquired(ledger: &Ledger, admission: Admission, view: View) -> Verdict {
    let mut active = ledger.holders.iter().filter(|holder| holder.is_active());
    let is_wanted = |holder: &&Holder| view.lock.standing_holder().is_none() || holder.kind() == HolderKind::Standing;
    let stopping = ledger.holders.iter().find_map(|holder| match holder.phase() {
        HolderPhase::Stopping(why) => Some((&holder.name, why.as_str())),
        _ => None,
    });
    if let Some(holder) = active.clone().find(is_wanted) {
        Verdict::yes(reason::HELD, holder.describe() + &full_ledger_note(admission))
    } else if ledger.standing.as_ref().is_some_and(|place| place.ended) {
        let message = "the standing holder has reached maxHoldSeconds; change or remove spec.holderPolicy.holder";
        Verdict::no(reason::MAX_HOLD_EXCEEDED, message)
    } else if let Some(other) = active.next() {
        Verdict::no(reason::WAITING, format!("the standing holder waits; {}", other.describe()))
    } else if let Some((name, why)) = stopping {
        Verdict::no(reason::STOPPING, format!("{name:?} was asked to stop: {}", reason::explain(why)))
    } else if let Some(finished) = ledger.holders.first() {
        Verdict::no(reason::MIN_HOLD, finished.describe())
    } else if let Some(fault) = view.fault() {
        fault.into()
    } else if view.store.inspection.occupant == Occupant::Other {
        Verdict::no(reason::HELD_ELSEWHERE, held_elsewhere(view.store.inspection.outsider_expiry))
    } else if admission == Admission::Yielding {
        Verdict::no(
            reason::YIELDING,
            "the key is left free for a few seconds, so that other clusters and applications can take it",
        )
    } else {
        Verdict::no(reason::FREE, "nobody holds the lock")
    }
}

fn held_elsewhere(expiry: Option<Expiry>) -> String {
    let time_left = match expiry {
        None | Some(Expiry::Unknown) => String::new(),
        Some(Expiry::Never) => ", which never expires; delete it if its owner is gone".into(),
        Some(Expiry::In(left)) => {
            let left = humantime::format_duration(Duration::from_secs(left.as_secs_f64().ceil() as u64));
            format!(", which had {left} left when it was first seen, and may have been renewed since")
        }
    };
    format!("another cluster or application holds the key{time_left}")
}

fn full_ledger_note(admission: Admission) -> String {
    if admission != Admission::LedgerFull {
        return String::new();
    }
    format!(
        "; no more are admitted until some finish, as the status has room for {MAX_HOLDERS} holders, or fewer with \
         long names"
    )
}
