//! The moments at which a plan, or the calls that follow from it, can change with no event.

use std::time::Instant;

use super::{collection, holders, lock};
use crate::{
    api::timing::seconds,
    arbiter::{plan::next::failing_tenure_ends_at, state::View},
};

/// Some may be past, and some may come to nothing. One that is missing here is a stuck lock.
pub fn deadlines(view: View) -> Vec<Instant> {
    let lease = view.lock.lease();
    let policy = view.lock.policy();
    let turns = &view.store.turns;
    let mut deadlines = vec![
        failing_tenure_ends_at(view),
        turns.pause().map(|(_, ends)| ends),
        view.store.health.retry_at(),
        view.memory.finalizer_stays_until,
        lock::save_given_up_at(view),
    ];
    for holder in &view.lock.ledger.holders {
        let granted_at = view.memory.timers.granted_at(holder);
        let after = |limit: Option<i32>| Some(granted_at? + seconds(limit?));
        deadlines.push(after(policy.and_then(|policy| policy.min_hold_seconds)));
        deadlines.push(after(policy.and_then(|policy| policy.max_hold_seconds)));
        deadlines.push(granted_at.and_then(|granted_at| turns.drains_until(granted_at)));
        deadlines.push(view.countdown(holder).map(|countdown| countdown.ends_at(holder)));
        deadlines.push(holders::read_due_at(holder, view));
    }
    for tracked in view.claims.iter().filter(|tracked| tracked.claim.beats()) {
        deadlines.push(Some(tracked.late_at(lease)));
        deadlines.push(tracked.silent_at(lease, view.api));
        deadlines.push(collection::collect_at(tracked));
    }
    deadlines.into_iter().flatten().collect()
}
