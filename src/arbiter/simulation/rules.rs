//! One story for each rule. Overlaps and falling tokens are caught by the world itself, on every tick.

use super::{FOREVER, Millis, World};
use crate::{
    api::{
        LockClaimSpec, Mode,
        condition::{ACQUIRED, Condition},
    },
    arbiter::{Action, Call, ClaimChange},
};

const LEASE: Millis = 30_000;

fn world() -> World {
    World::new(0, 30, 1)
}

fn is_grant(action: &Action) -> bool {
    matches!(action, Action::Swap(ledger) if !ledger.holders.is_empty())
}

fn answers(action: &Action, check: fn(&crate::api::ClaimStatus) -> bool) -> bool {
    let Action::WriteClaims(writes) = action else { return false };
    writes.iter().any(|write| matches!(&write.change, ClaimChange::Answer { status, .. } if check(status)))
}

fn acquired_reason(world: &World) -> &str {
    Condition::find(&world.ledger().conditions, ACQUIRED).map_or("", |condition| &condition.reason)
}

#[test]
fn higher_priority_goes_first_then_first_come() {
    let mut world = world();
    let holder = world.hold();
    let [a, b, urgent, c] =
        [0, 0, 5, 0].map(|priority| world.contend_as(LockClaimSpec { priority, ..Default::default() }, 50));
    world.run(LEASE);
    world.restart(0);
    world.clients[holder].work = 0;
    world.until(|world| world.starts.len() == 5);
    assert_eq!(world.order(), [holder, urgent, a, b, c]);
}

#[test]
fn claims_that_came_while_no_operator_ran_keep_their_order() {
    let mut world = World::new(0, 30, 0);
    let first = world.contend(50);
    world.run(5000);
    let second = world.contend(50);
    // The first has sent a heartbeat since, so it has the later version.
    world.run(3000);
    world.start_operator();
    world.until(|world| world.starts.len() == 2);
    assert_eq!(world.order(), [first, second]);
}

#[test]
fn a_waiting_exclusive_claim_blocks_later_shared_ones() {
    let mut world = world();
    let modes = [Mode::Shared, Mode::Shared, Mode::Exclusive, Mode::Shared];
    let [a, b, writer, late] = modes.map(|mode| world.contend_as(LockClaimSpec { mode, ..Default::default() }, 2000));
    world.until(|world| world.is_working(a) && world.is_working(b));
    world.until(|world| world.starts.len() == 4);
    assert_eq!(world.order(), [a, b, writer, late]);
}

#[test]
fn lowering_max_holders_stops_nobody() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.max_holders = 2);
    let (a, b) = (world.hold(), world.hold());
    world.edit(|spec| spec.holder_policy.max_holders = 1);
    let waiter = world.contend(50);
    world.run(2 * LEASE);
    assert!(world.is_working(a) && world.is_working(b));
    world.clients[a].work = 0;
    world.run(LEASE);
    assert!(!world.order().contains(&waiter));
}

#[test]
fn a_hand_off_takes_the_same_writes_however_long_the_queue_is() {
    let writes = [2, 40].map(|waiters| {
        let mut world = world();
        world.run(LEASE);
        let holder = world.hold();
        (0..waiters).for_each(|_| _ = world.contend(FOREVER));
        world.run(1000);
        let before = world.server.version;
        world.clients[holder].work = 0;
        world.run(1000);
        assert_eq!(world.starts.len(), 2);
        world.server.version - before
    });
    // The release, the swap, the grant, and the deletion of the old claim.
    assert_eq!(writes, [4, 4]);
}

#[test]
fn a_stale_operator_cannot_grant_twice() {
    let mut world = world();
    world.operators[0].trap = Some(is_grant);
    let slow = world.contend(FOREVER);
    world.until(|world| world.operators[0].is_trapped());
    world.store.flush();
    let urgent = world.contend_as(LockClaimSpec { priority: 1, ..Default::default() }, FOREVER);
    world.start_operator();
    world.until(|world| world.is_working(urgent));
    world.operators[0].thaw();
    world.run(2 * LEASE);
    assert!(world.is_working(urgent) && !world.is_working(slow));
}

#[test]
fn a_swap_whose_reply_is_lost_does_not_release_the_key() {
    let mut world = world();
    world.operators[0].deaf_to = Some(is_grant);
    world.operators[0].locks_lag_until = FOREVER;
    let holder = world.hold();
    world.run(2 * LEASE);
    assert!(world.is_working(holder));
}

#[test]
fn the_key_is_released_only_after_the_swap_that_closes_its_tenure() {
    let mut world = world();
    let first = world.hold();
    world.operators[0].trap = Some(|action| matches!(action, Action::Swap(ledger) if ledger.tenure.is_none()));
    world.clients[first].work = 0;
    world.until(|world| world.operators[0].is_trapped());
    let tenure = world.ledger().tenure.clone();

    let second = world.contend(FOREVER);
    world.start_operator();
    world.until(|world| world.is_working(second));
    world.operators[0].thaw();
    world.run(2 * LEASE);
    assert!(world.is_working(second) && world.ledger().tenure == tenure);
}

#[test]
fn a_new_operator_clears_a_key_that_the_last_one_closed_but_did_not_release() {
    let mut world = world();
    let holder = world.hold();
    world.operators[0].trap = Some(|action| matches!(action, Action::Store(Call::Release(_))));
    world.clients[holder].work = 0;
    world.until(|world| world.operators[0].is_trapped());
    world.restart(0);
    assert!(world.until(|world| world.store.owner(world.time).is_none()) < 1000);
}

#[test]
fn a_new_lock_waits_out_the_holders_of_an_earlier_one() {
    let mut world = world();
    let holder = world.hold();
    world.clients[holder].cut_off_until = FOREVER;
    world.operators.clear();
    world.server.replace_lock();
    world.store.flush();
    world.start_operator();
    let next = world.hold();
    assert_eq!(world.order(), [holder, next]);
}

#[test]
fn a_grant_from_an_earlier_lock_cannot_be_delivered_late() {
    let mut world = world();
    world.operators[0].trap = Some(|action| answers(action, |status| status.is_granted()));
    let stale = world.contend(FOREVER);
    world.until(|world| world.operators[0].is_trapped());
    world.server.replace_lock();
    world.store.flush();
    let urgent = world.contend_as(LockClaimSpec { priority: 1, ..Default::default() }, FOREVER);
    world.start_operator();
    world.until(|world| world.is_working(urgent));
    world.operators[0].thaw();
    world.run(LEASE);
    assert!(!world.order().contains(&stale));
}

#[test]
fn a_claim_that_a_lagging_watch_has_not_shown_is_not_taken_for_deleted() {
    let mut world = World::new(0, 30, 2);
    world.run(100);
    world.operators[1].claims_lag_until = FOREVER;
    let uid = world.server.create_claim("by-hand", LockClaimSpec::default(), |_| {});
    world.until(|world| world.server.claims[&uid].status.is_granted());
    let token = world.ledger().fencing_token;
    world.run(2 * LEASE);
    assert_eq!(world.ledger().fencing_token, token);
}

#[test]
fn a_heartbeat_that_is_echoed_first_saves_its_holder() {
    let mut world = world();
    let holder = world.hold();
    world.contend(50);
    // This one hears no heartbeat, by watch or by reading, and wakes to end the claim.
    world.start_operator();
    world.run(500);
    (world.operators[1].claims_lag_until, world.operators[1].frozen_until) = (FOREVER, world.time + 2 * LEASE);
    world.run(4 * LEASE);
    assert!(world.is_working(holder) && world.starts.len() == 1);
}

#[test]
fn an_ended_claim_is_never_echoed() {
    let mut world = world();
    let holder = world.hold();
    let uid = world.clients[holder].uid.clone();
    world.operators[0].trap = Some(|action| answers(action, |status| status.is_granted()));
    world.until(|world| world.operators[0].is_trapped());
    world.clients[holder].cut_off_until = FOREVER;
    world.start_operator();
    world.until(|world| world.server.claims[&uid].status.is_ended());

    world.operators[1].frozen_until = FOREVER;
    world.operators[0].thaw();
    world.server.change_claim(&uid, |claim| claim.heartbeat = Some("later".into()));
    let seen = world.server.claim_history.len();
    world.run(LEASE);
    assert!(world.server.claim_history[seen..].iter().all(|(claim, _)| !claim.status.is_granted()));
}

#[test]
fn dead_holder_and_dead_waiters_are_passed_in_one_lease() {
    let mut world = world();
    world.hold();
    (0..10).for_each(|_| _ = world.contend(50));
    world.run(20_000);
    world.clients.iter_mut().for_each(|client| client.cut_off_until = FOREVER);
    let renewals = world.store.renewals;
    let survivor = world.contend(FOREVER);
    world.run(LEASE / 2);
    assert_eq!(world.store.renewals, renewals, "the key was renewed for a dead holder");
    assert!(world.until(|world| world.is_working(survivor)) < LEASE / 2 + 500);
}

#[test]
fn a_silent_waiter_is_skipped_but_keeps_its_place() {
    let mut world = world();
    let holder = world.hold();
    let (sleeper, second, third) = (world.contend(50), world.contend(FOREVER), world.contend(50));
    world.clients[sleeper].cut_off_until = FOREVER;
    world.run(2 * LEASE);
    world.clients[holder].work = 0;
    world.until(|world| world.is_working(second));
    world.clients[sleeper].cut_off_until = 0;
    world.run(1000);
    world.clients[second].work = 0;
    world.until(|world| world.starts.len() == 4);
    assert_eq!(world.order(), [holder, second, sleeper, third]);
}

#[test]
fn a_dead_waiter_is_collected_much_later() {
    let mut world = world();
    world.hold();
    let dead = world.contend(50);
    world.clients[dead].cut_off_until = FOREVER;
    world.run(600_000);
    assert_eq!((world.server.claims.len(), world.ledger().waiting), (2, Some(0)));
    world.until(|world| world.server.claims.len() == 1);
}

#[test]
fn operators_that_each_live_for_a_second_still_clear_a_dead_holder() {
    let mut world = world();
    let holder = world.hold();
    world.clients[holder].cut_off_until = FOREVER;
    let next = world.contend(FOREVER);
    for _ in 0..2 * LEASE / 1000 {
        world.restart(0);
        world.run(1000);
    }
    assert!(world.is_working(next));
}

#[test]
fn an_edited_lease_applies_from_the_next_grant() {
    let mut world = world();
    let holder = world.hold();
    let next = world.contend(FOREVER);
    world.run(5000);
    world.edit(|spec| spec.lease_duration_seconds = 2);
    world.run(LEASE);
    assert!(world.is_working(holder));
    world.clients[holder].cut_off_until = FOREVER;
    world.until(|world| world.is_working(next));
    assert_eq!(world.ledger().holders[0].lease_milliseconds, 2000);
}

#[test]
fn a_store_that_promises_less_sets_the_lease() {
    let mut world = world();
    world.store.clamp = 4000;
    let holder = world.hold();
    world.run(LEASE);
    assert!(world.is_working(holder));
    assert_eq!(world.ledger().store.as_ref().unwrap().effective_lease_milliseconds, Some(4000));
    world.store.down_until = FOREVER;
    assert!(world.until(|world| !world.is_working(holder)) <= 4000);
}

#[test]
fn tokens_rise_when_the_store_forgets_and_the_clock_falls_behind() {
    let mut world = world();
    let first = world.hold();
    world.clients[first].work = 0;
    world.until(|world| world.ledger().holders.is_empty());
    world.store.flush();
    world.restart(0);
    world.operators[0].skew = -3_600_000;
    world.hold();
    assert!(world.starts[1].1 > world.starts[0].1);
}

#[test]
fn fifteen_seconds_of_outage_disturb_no_holder_however_they_fall() {
    let cases = |offset| [(true, true), (true, false), (false, true), (false, false)].map(|case| (offset, case));
    for (offset, (is_store, is_standing)) in
        (0..7600).step_by(310).chain(7400..7560).filter(|it| it % 10 == 0).flat_map(cases)
    {
        let mut world = world();
        world.edit(|spec| spec.holder_policy.holder = is_standing.then(|| "standing".into()));
        world.run(100);
        let client = world.contend(FOREVER);
        world.until(|world| acquired_reason(world) == "Held" && world.is_working(client) != is_standing);
        world.run(offset);
        *(if is_store { &mut world.store.down_until } else { &mut world.server.down_until }) = world.time + 15_000;
        let last_token = world.ledger().last_fencing_token;
        world.run(LEASE + 15_000);
        assert!(!world.clients[client].has_lost, "lost at offset {offset}; store: {is_store}");
        assert_eq!((world.ledger().holders.len(), world.ledger().last_fencing_token), (1, last_token));
        assert_eq!(acquired_reason(&world), "Held");
    }
}

#[test]
fn a_standing_holder_is_stopped_before_the_key_lapses_and_queues_again() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.holder = Some("standing".into()));
    world.until(|world| acquired_reason(world) == "Held");
    let (token, waiter) = (world.ledger().fencing_token, world.contend(50));
    world.store.down_until = world.time + 3 * LEASE;
    world.until(|world| acquired_reason(world) == "Stopping");
    assert!(world.store.owner(world.time + LEASE / 8).is_some());
    world.until(|world| acquired_reason(world) == "Held");
    assert!(world.ledger().fencing_token > token && !world.order().contains(&waiter));
}

#[test]
fn a_deleted_claim_keeps_the_lock_until_its_client_has_stopped() {
    let mut world = world();
    let holder = world.hold();
    let next = world.contend(FOREVER);
    world.store.flush();
    world.server.delete_claim(&world.clients[holder].uid);
    world.run(5000);
    world.clients[holder].work = 0;
    assert!(world.until(|world| world.is_working(next)) < 500);
}

#[test]
fn a_deleted_lock_grants_nothing_and_goes_without_its_store() {
    let mut world = world();
    let holder = world.hold();
    world.contend(50);
    world.server.change_lock(|lock| lock.is_deleting = true);
    world.run(2 * LEASE);
    assert!(world.is_working(holder));
    world.store.down_until = FOREVER;
    world.clients[holder].work = 0;
    world.until(|world| world.server.lock.is_none());
    assert_eq!(world.order(), [holder]);
}

#[test]
fn a_busy_cluster_lets_a_polling_outsider_in() {
    let mut world = world();
    (0..100).for_each(|_| _ = world.contend(100));
    world.until(|world| !world.starts.is_empty());
    while !world.store.outsider_tries(world.time, 100) {
        world.run(100);
    }
    assert!(world.starts.len() < 25, "the outsider waited through {} grants", world.starts.len());
    world.until(|world| world.starts.len() == 100);
}
