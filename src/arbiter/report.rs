//! The parts of the ledger that only report: conditions, expiry times and the summary fields.

use super::{Census, Lock, custody::Custody, holders, roster::Roster, timer::Timer, vigil::Vigil};
use crate::api::{
    Holder, Ledger, StoreStatus,
    condition::{ACQUIRED, READY, Verdict, reason},
};

/// With more holders than this, only every third renewal is reported, of leases that are long enough for whole seconds to
/// show that.
const CROWD: u32 = 500;
const LONG_LEASE_MILLIS: i64 = 15_000;

pub fn advance_expiry(
    draft: &mut Ledger,
    roster: &Roster,
    vigil: &Vigil,
    custody: &Custody,
    census: Census,
    timer: &Timer,
) {
    let Some(promise) = draft.tenure.as_ref().and_then(|tenure| custody.promise_for(tenure)) else { return };
    for holder in draft.holders.iter_mut().filter(|holder| holders::needs_key(holder)) {
        let entry = holder.claim_uid.as_ref().and_then(|uid| roster.get(uid));
        let expiry = match holder.beats() {
            false => Some(promise.began + holder.lease().duration()),
            true => vigil.deadline(holder).filter(|_| entry.is_some_and(|entry| entry.is_covered())),
        };
        let Some(expiry) = expiry.map(|expiry| timer.wall_time(expiry)) else { continue };
        let eighths = if census.holders > CROWD && holder.lease().millis() >= LONG_LEASE_MILLIS { 5 } else { 1 };
        // Small steps are not worth a write that reaches every watcher.
        if (expiry.0.as_second() - holder.expires_at.0.as_second()) * 1000 >= holder.lease().millis() * eighths / 8 {
            holder.expires_at = expiry;
            vigil.record_age(holder, timer);
        }
    }
}

pub fn summarize(draft: &mut Ledger, lock: &Lock, custody: &Custody, waiting: usize, timer: &Timer) {
    let first = draft.holders.first();
    draft.holder = first.map(|holder| holder.name.clone());
    draft.expires_at = first.map(|holder| holder.expires_at.clone());
    draft.fencing_token = first.map(|holder| holder.fencing_token);
    draft.waiting = Some(waiting.try_into().unwrap_or(i32::MAX));
    draft.observed_generation = lock.generation;
    if let Some((kind, _)) = lock.spec.as_ref().and_then(|spec| spec.backend.describe()) {
        (draft.backend, draft.key) = (Some(kind.into()), lock.key.clone());
    }

    if let Some((guarantee, table, warning)) = custody.traits.clone() {
        let promise = draft.tenure.as_ref().and_then(|tenure| Some((tenure, custody.promise_for(tenure)?)));
        let effective_lease_milliseconds = match promise {
            Some((tenure, promise)) => (promise.lease < tenure.lease()).then(|| promise.lease.millis()),
            None if lock.ledger.observed_generation != lock.generation => None,
            None => draft.store.as_ref().and_then(|store| store.effective_lease_milliseconds),
        };
        draft.store = Some(StoreStatus { guarantee, table, effective_lease_milliseconds, warning });
    }

    let ready = custody.fault().map_or_else(|| Verdict::yes(reason::STORE_ANSWERS, "the store answers"), Verdict::from);
    draft.conditions = [(READY, ready), (ACQUIRED, acquired(draft, custody))]
        .map(|(kind, verdict)| verdict.into_condition(kind, &lock.ledger.conditions, lock.generation, timer.now.wall))
        .into();
}

fn acquired(draft: &Ledger, custody: &Custody) -> Verdict {
    let mut active = draft.holders.iter().filter(|holder| holder.is_active());
    let stopping = draft.holders.iter().find(|holder| !holder.finished);
    let wanted = active.clone().find(|holder| draft.standing.is_none() || holder.claim_uid.is_none());
    if let Some(holder) = wanted {
        Verdict::yes(reason::HELD, holder.describe())
    } else if draft.standing.as_ref().is_some_and(|place| place.ended) {
        let message = "the standing holder has had its maxHoldSeconds; change or remove spec.holderPolicy.holder";
        Verdict::no(reason::MAX_HOLD_EXCEEDED, message)
    } else if let Some(other) = active.next() {
        Verdict::no(reason::WAITING, format!("the standing holder waits; {}", other.describe()))
    } else if let Some(Holder { name, stopping: Some(why), .. }) = stopping {
        Verdict::no(reason::STOPPING, format!("{name:?} was asked to stop: {}", reason::explain(why)))
    } else if let Some(finished) = draft.holders.first() {
        Verdict::no(reason::MIN_HOLD, finished.describe())
    } else if let Some(fault) = custody.fault() {
        fault.into()
    } else if custody.is_elsewhere {
        Verdict::no(reason::HELD_ELSEWHERE, "another cluster or application holds the key")
    } else {
        Verdict::no(reason::FREE, "nobody holds the lock")
    }
}

/// Whether the draft changes nothing about who holds.
pub fn only_reports(stored: &Ledger, draft: &Ledger) -> bool {
    let standing = |holder: &Holder| (holder.fencing_token, holder.finished, holder.stopping.is_some());
    stored.tenure == draft.tenure && stored.holders.iter().map(standing).eq(draft.holders.iter().map(standing))
}

/// The draft, but with the stored word on all that two operators may see differently for a while.
pub fn with_views_of(stored: &Ledger, draft: &Ledger) -> Ledger {
    let (conditions, store) = (stored.conditions.clone(), stored.store.clone());
    let mut ledger = Ledger { conditions, store, waiting: stored.waiting, ..draft.clone() };
    for (holder, stored) in ledger.holders.iter_mut().zip(&stored.holders) {
        holder.silence.clone_from(&stored.silence);
    }
    ledger
}
