//! How far the first waiters have come towards their grant, and the grant itself.

use std::{ops::RangeInclusive, time::Duration};

use super::{
    adoption, holders, newest,
    queue::{self, Waiter},
    standing,
};
use crate::{
    api::{FencingToken, Ledger, Location, Tenure},
    arbiter::{key::Ownership, state::View},
};

/// A delay that ends within this is not worth telling waiters of.
const BRIEF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    /// Nobody waits, or the first waiter cannot be granted.
    Blocked,
    /// The first waiter would be granted, if the ledger had room for another holder.
    LedgerFull,
    /// The key is being left free for outsiders, for longer than a moment.
    Yielding,
    /// A grant follows something that is under way already.
    Delayed,
    NeedsFinalizer,
    NeedsKey,
    /// The store must issue a token of at least this.
    NeedsTokens(FencingToken),
    /// The ledger has this many new holders.
    Granted(usize),
}

/// Grants all the waiters that fit, in one ledger, if nothing stands in the way. Closes a tenure that serves nobody.
pub fn admit(ledger: &mut Ledger, waiters: &[Waiter], view: View) -> Admission {
    let fitting = &waiters[..queue::count_that_fit(waiters, ledger, view)];
    let obstacle = obstacle(ledger, waiters.first(), fitting, view);
    let is_unwanted = matches!(obstacle, Some(Admission::Blocked | Admission::LedgerFull));
    if ledger.holders.is_empty() && ledger.tenure.as_ref().is_some_and(|open| is_unwanted || is_spent(open, view)) {
        ledger.closed_tenure = ledger.tenure.take();
    }
    if let Some(admission) = obstacle.or_else(|| pause_for_outsiders(ledger, view)) {
        return admission;
    }
    if ledger.tenure.is_none() && view.lock.ledger.tenure.is_some() {
        // The swap that closes the last tenure comes first.
        return Admission::Delayed;
    }
    match view.store.key.ownership() {
        Some(owned) => grant(ledger, fitting, owned, view),
        None => Admission::NeedsKey,
    }
}

/// What stands between the waiters and the store.
fn obstacle(ledger: &Ledger, first: Option<&Waiter>, fitting: &[Waiter], view: View) -> Option<Admission> {
    let lock = view.lock;
    let is_closed = lock.is_deleting || lock.is_moving() || adoption::has_unknown_pod(ledger, view);
    if is_closed || view.store.settings_fault.is_some() || view.memory.refusal.is_some() {
        Some(Admission::Blocked)
    } else if standing::is_unfiled(ledger, view) {
        Some(Admission::Delayed)
    } else if fitting.is_empty() {
        let is_full = first.is_some_and(|first| queue::is_too_large(&first.tracked.claim, ledger));
        Some(if is_full { Admission::LedgerFull } else { Admission::Blocked })
    } else if !ledger.initialized
        || !view.has_current_settings()
        || adoption::has_unfenced_claim(view)
        || fitting.iter().any(|waiter| rests_on_old_labels(waiter, view))
    {
        Some(Admission::Delayed)
    } else if !lock.has_finalizer {
        Some(Admission::NeedsFinalizer)
    } else {
        None
    }
}

/// Whether it is a guest whose namespace has changed since it was last read, and so may be admitted no longer.
fn rests_on_old_labels(waiter: &Waiter, view: View) -> bool {
    let claim = &waiter.tracked.claim;
    claim.is_guest() && !view.namespaces.is_current(&claim.namespace, None)
}

/// Whether the next holder should get a new tenure, rather than go on with this one.
fn is_spent(tenure: &Tenure, view: View) -> bool {
    let store = view.store;
    tenure.lease() != view.lock.lease()
        || store.key.held().is_some_and(|owned| owned.was_renewed_under_old_settings)
        || store.health.fault().is_some()
        || store.turns.pause_due(view.now.instant).is_some()
}

fn pause_for_outsiders(ledger: &Ledger, view: View) -> Option<Admission> {
    let turns = &view.store.turns;
    if ledger.tenure.is_some() {
        let oldest = view.memory.timers.granted_at(ledger.holders.first()?)?;
        let ends = turns.drains_until(oldest).filter(|ends| !view.now.is_past(*ends))?;
        Some(if ends > view.now.instant + BRIEF { Admission::Blocked } else { Admission::Delayed })
    } else {
        let (began, ends) = turns.pause().filter(|(_, ends)| !view.now.is_past(*ends))?;
        Some(if ends > began + BRIEF { Admission::Yielding } else { Admission::Delayed })
    }
}

fn grant(ledger: &mut Ledger, fitting: &[Waiter], owned: &Ownership, view: View) -> Admission {
    if has_wrong_lease(&owned.tenure, ledger, view) {
        return Admission::Delayed;
    }
    let (lowest, highest) = unused_tokens(ledger, owned).into_inner();
    let wanted = fitting.len() as i64;
    let available = (highest - lowest + 1).clamp(0, wanted);
    // A crowd that keeps growing must not mint for ever, so any two tokens are enough to go on with.
    let renewal = owned.renewal_for_grant(view.now.instant).filter(|_| available >= wanted.min(2));
    let Some(renewal) = renewal else {
        return Admission::NeedsTokens(token_floor(ledger, wanted, view));
    };

    let lease = view.lock.lease().min(renewal.lease);
    for (waiter, token) in fitting.iter().zip(highest - available + 1..=highest) {
        if waiter.is_in_ledger {
            ledger.holders.retain(|holder| holder.claim_uid.as_ref() != Some(&waiter.tracked.claim.uid));
        }
        ledger.holders.push(holders::new_holder(waiter.tracked, FencingToken(token), lease, view.now));
        newest::remember_grant(ledger, waiter.tracked, view);
    }
    ledger.last_fencing_token = Some(FencingToken(highest));
    ledger.tenure = Some(owned.tenure.clone());
    Admission::Granted(available as usize)
}

/// The least token to ask of the store, so that this many lie above the ledger's last token and the clock.
pub fn token_floor(ledger: &Ledger, wanted: i64, view: View) -> FencingToken {
    FencingToken(after_last_token(ledger).max(view.now.wall.as_millisecond()).saturating_add(wanted - 1))
}

/// The tokens that were minted in this tenure and lie above every token that the ledger has granted. It may be empty.
fn unused_tokens(ledger: &Ledger, owned: &Ownership) -> RangeInclusive<i64> {
    let (first, last) = owned.tokens.clone().map_or((0, 0), RangeInclusive::into_inner);
    after_last_token(ledger).max(first)..=last
}

fn after_last_token(ledger: &Ledger) -> i64 {
    ledger.last_fencing_token.map_or(1, |last| last.0.saturating_add(1))
}

/// Whether the tenure must first be given up, or have its lease raised, for a new holder to get the spec's lease.
fn has_wrong_lease(tenure: &Tenure, ledger: &Ledger, view: View) -> bool {
    match ledger.tenure {
        Some(_) => tenure.lease() < view.lock.lease() && view.lock.location().is_some_and(Location::can_raise_lease),
        None => tenure.lease() != view.lock.lease(),
    }
}
