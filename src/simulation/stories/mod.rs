//! One story for each rule. Overlaps, falling tokens and queue-jumping are caught by the world itself, at every step.

mod active;
mod deadlines;
mod giving_up;
mod guests;
mod idle;
mod ids;
mod ledger;
mod newest;
mod order;
mod outages;
mod outsiders;
mod pods;
mod policies;
mod renewals;
mod tokens;

use super::{
    Clock, FOREVER, Millis, World,
    pod::Entry,
    server::{CLAIMS, LOCKS, PODS},
    store::Mints,
    trace::Trace,
};
use crate::{
    api::{
        ClaimStatus, Ledger, LockClaimSpec, Mode,
        condition::{ACQUIRED, Condition, READY},
    },
    arbiter::{ApiCall, StoreCall},
    pods::Pod,
    reconciler::Call,
};

const LEASE: Millis = 30_000;

fn world() -> World {
    World::new(0, 30, 1, Trace::On)
}

/// A world in which a standing holder has just acquired.
fn standing(operators: usize) -> World {
    let mut world = World::new(0, 30, operators, Trace::On);
    world.edit(|spec| spec.holder_policy.holder = Some("standing".into()));
    world.until(|world| acquired_reason(world) == "Held");
    world
}

fn shared() -> LockClaimSpec {
    LockClaimSpec { mode: Mode::Shared, ..Default::default() }
}

#[track_caller]
fn always(world: &mut World, duration: Millis, condition: impl Fn(&World) -> bool) {
    let end = world.time + duration;
    while world.step(end) {
        assert!(condition(world), "no longer so at {} ms", world.time);
    }
}

/// Runs on, and counts the writes to the lock.
fn lock_writes(world: &mut World, duration: Millis) -> usize {
    let before = world.server.feeds[LOCKS].len();
    world.run(duration);
    world.server.feeds[LOCKS].len() - before
}

fn is_grant(call: &Call) -> bool {
    swaps(call, |ledger| !ledger.holders.is_empty())
}

fn swaps(call: &Call, check: fn(&Ledger) -> bool) -> bool {
    matches!(call, Call::Api(ApiCall::Swap { ledger, .. }) if check(ledger))
}

fn answers(call: &Call, check: fn(&ClaimStatus) -> bool) -> bool {
    matches!(call, Call::Api(ApiCall::Answer { status, .. }) if check(status))
}

fn acquired_reason(world: &World) -> &str {
    Condition::find(&world.ledger().conditions, ACQUIRED).map_or("", |condition| &condition.reason)
}

fn ready_reason(world: &World) -> &str {
    Condition::find(&world.ledger().conditions, READY).map_or("", |condition| &condition.reason)
}
