//! The one call to the store that is most needed.

use std::time::Instant;

use crate::{
    api::{Holder, Location},
    arbiter::{
        calls::StoreCall,
        key::{KeyState, Ownership},
        plan::{
            grant::{self, Admission},
            next::Plan,
        },
        state::View,
    },
};

/// The calls that are wanted, most urgent first, each with when it may be made.
pub fn calls(plan: &Plan, view: View) -> Vec<(StoreCall, Instant)> {
    let store = view.store;
    let now = view.now.instant;
    let retry_at = store.health.retry_at().unwrap_or(now);
    let mut calls = Vec::new();

    if let Some(owned) = store.key.held().filter(|owned| plan.ledger.tenure.as_ref() == Some(&owned.tenure))
        && let Some(due_at) = renewal_due_at(owned, &plan.ledger.holders, view)
    {
        calls.push((StoreCall::Renew(owned.tenure.clone()), due_at));
    }
    if let Some(release) = store.key.releases.iter().min_by_key(|release| release.is_tried) {
        calls.push((StoreCall::Release(release.tenure.clone()), if release.is_tried { retry_at } else { now }));
    }
    match (plan.admission, &store.key.state, store.key.ownership()) {
        (Admission::NeedsKey, KeyState::Acquiring { tenure, retry_at: free_at }, _) => {
            let floor = grant::token_floor(&plan.ledger, 1, view);
            calls.push((StoreCall::Acquire(tenure.clone(), floor), retry_at.max(*free_at)));
        }
        (Admission::NeedsTokens(floor), _, Some(owned)) => {
            calls.push((StoreCall::Mint(owned.tenure.clone(), floor), retry_at));
        }
        _ => {}
    }
    // Trying for the key tells all that an inspection would, but for what the store can be trusted with, and how long an
    // outsider has left.
    let is_acquiring = plan.admission == Admission::NeedsKey && !store.health.is_unknown();
    let is_known = store.inspection.status.is_some() && !store.inspection.lacks_outsider_expiry();
    let is_needless = is_acquiring && (is_known || store.health.fault().is_some());
    if store.settings_generation.is_some() && store.settings_fault.is_none() && !is_needless {
        let due_at = store.inspection.due_at(store.health.fault().is_some());
        calls.push((StoreCall::Inspect(store.key.tenure().cloned()), retry_at.max(due_at)));
    }
    calls
}

/// The key is renewed for each new heartbeat, so never for a dead client, and on a timer for holders that send none.
fn renewal_due_at(owned: &Ownership, holders: &[Holder], view: View) -> Option<Instant> {
    let now = view.now.instant;
    let mut in_need = holders.iter().filter(|holder| holder.needs_key() && !view.is_overdue(holder)).peekable();
    in_need.peek()?;
    if let Some(check_at) = owned.check_at(now) {
        return Some(check_at);
    }
    let Some(last) = owned.renewal else { return Some(now) };

    let due_for = |holder: &Holder| {
        if !holder.beats() {
            return Some(last.began + last.lease.renewal_interval());
        }
        // The heartbeats of many holders share a renewal, or there would be no time for anything else.
        let shared_at = if holders.len() > 1 { last.began + last.lease.duration() / 100 } else { now };
        let tracked = view.claims.of(holder).tracked()?;
        (!tracked.is_covered_by(last.began)).then_some(shared_at)
    };
    let for_rivals = view.lock.location().and_then(Location::longest_renewal_interval);
    in_need.filter_map(due_for).chain(for_rivals.map(|interval| last.began + interval)).min()
}
