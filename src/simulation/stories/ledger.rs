//! The ledger is the only commit point, however stale an operator is.

use super::*;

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
    world.thaw(0);
    world.run(2 * LEASE);
    assert!(world.is_working(urgent) && !world.is_working(slow));
}

#[test]
fn a_swap_whose_reply_is_lost_does_not_release_the_key() {
    let mut world = world();
    world.operators[0].deaf_to = Some(is_grant);
    world.operators[0].watches[LOCKS].lags_until = FOREVER;
    let holder = world.hold();
    world.run(2 * LEASE);
    assert!(world.is_working(holder));
}

#[test]
fn the_key_is_released_only_after_the_swap_that_closes_its_tenure() {
    let mut world = world();
    let first = world.hold();
    world.operators[0].trap = Some(|call| swaps(call, |ledger| ledger.tenure.is_none()));
    world.clients[first].work = 0;
    world.until(|world| world.operators[0].is_trapped());
    let tenure = world.ledger().tenure.clone();

    let second = world.contend(FOREVER);
    world.start_operator();
    world.until(|world| world.is_working(second));
    world.thaw(0);
    world.run(2 * LEASE);
    assert!(world.is_working(second) && world.ledger().tenure == tenure);
}

#[test]
fn a_new_operator_clears_a_key_that_the_last_one_closed_but_did_not_release() {
    let mut world = world();
    let holder = world.hold();
    world.operators[0].trap = Some(|call| matches!(call, Call::Store(StoreCall::Release(_))));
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
    world.replace_lock();
    world.store.flush();
    world.start_operator();
    let next = world.hold();
    assert_eq!(world.starts, [holder, next]);
}

#[test]
fn a_grant_from_an_earlier_lock_cannot_be_delivered_late() {
    let mut world = world();
    world.operators[0].trap = Some(|call| answers(call, |status| status.is_granted()));
    let stale = world.contend(FOREVER);
    world.until(|world| world.operators[0].is_trapped());
    world.replace_lock();
    world.store.flush();
    let urgent = world.contend_as(LockClaimSpec { priority: 1, ..Default::default() }, FOREVER);
    world.start_operator();
    world.until(|world| world.is_working(urgent));
    world.thaw(0);
    world.run(LEASE);
    assert!(!world.starts.contains(&stale));
}

#[test]
fn a_claim_that_a_lagging_watch_has_not_shown_is_not_taken_for_deleted() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.run(100);
    world.operators[1].watches[CLAIMS].lags_until = FOREVER;
    let uid = world.write_by_hand(LockClaimSpec::default());
    world.until(|world| world.server.claims[&uid].status.is_granted());
    let token = world.ledger().fencing_token;
    world.run(2 * LEASE);
    assert_eq!(world.ledger().fencing_token, token);
}

#[test]
fn tokens_rise_when_the_store_forgets_and_the_clock_falls_behind() {
    let mut world = world();
    let first = world.hold();
    world.clients[first].work = 0;
    world.until(|world| world.server.claims.is_empty());
    world.store.flush();
    world.restart(0);
    world.operators[0].clock.skew = -3_600_000;
    let second = world.hold();
    assert!(world.clients[second].token() > world.clients[first].token());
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
    assert_eq!(world.starts, [holder]);
}

#[test]
fn tokens_rise_when_the_lock_is_created_again_and_the_store_forgets() {
    let mut world = world();
    let first = world.contend(50);
    world.until(|world| world.server.claims.is_empty());
    world.replace_lock();
    world.store.flush();
    let second = world.hold();
    assert!(world.clients[second].token() > world.clients[first].token());
}

#[test]
fn a_new_lock_finds_an_earlier_holder_that_its_watch_has_not_shown() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.run(100);
    (world.operators[1].watches[CLAIMS].lags_until, world.operators[1].frozen_until) = (FOREVER, FOREVER);
    let holder = world.hold();
    world.operators[0].frozen_until = FOREVER;
    world.edit(|spec| spec.holder_policy.holder = Some("standing".into()));
    world.replace_lock();
    world.store.flush();
    world.thaw(1);
    world.until(|world| acquired_reason(world) == "Held");
    assert!(!world.is_working(holder));
}

#[test]
fn operators_whose_watches_disagree_do_not_fight_over_the_status() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.edit(|spec| spec.holder_policy.holder = Some("standing".into()));
    world.run(100);
    world.operators[1].watches[CLAIMS].lags_until = FOREVER;
    world.contend(50);
    assert!(lock_writes(&mut world, 2 * LEASE) < 30);
}

#[test]
fn an_operator_that_sees_no_waiter_leaves_the_finalizer_that_another_has_just_set() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.run(100);
    world.operators[1].watches[CLAIMS].lags_until = FOREVER;
    world.operators[0].trap = Some(|call| matches!(call, Call::Store(StoreCall::Mint(..))));
    world.contend(FOREVER);
    world.until(|world| world.operators[0].is_trapped());
    always(&mut world, 5000, |world| world.server.lock.as_ref().unwrap().has_finalizer);
}

#[test]
fn a_hand_written_claim_of_an_earlier_lock_is_granted_again_just_once() {
    let mut world = world();
    let uid = world.write_by_hand(LockClaimSpec::default());
    world.until(|world| world.server.claims[&uid].status.is_granted());
    world.replace_lock();
    world.store.flush();
    world.run(2 * LEASE);
    assert!(world.referee.grants.len() == 2 && world.server.claims[&uid].status.is_granted());
}

#[test]
fn an_operator_whose_watch_lags_does_not_answer_for_a_lock_that_is_gone() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.store.outsider_tries(0, 2 * LEASE);
    let uid = world.write_by_hand(LockClaimSpec::default());
    world.run(LEASE);
    world.operators[1].watches[LOCKS].lags_until = FOREVER;
    world.remove_lock();
    world.run(100);
    always(&mut world, LEASE, |world| world.server.claims[&uid].status.says("LockNotFound"));
}

#[test]
fn a_crash_between_the_store_and_the_ledger_only_delays_a_grant() {
    let mut world = world();
    world.operators[0].trap = Some(is_grant);
    let first = world.contend(FOREVER);
    world.until(|world| world.operators[0].is_trapped());
    assert!(world.store.owner(world.time).is_some() && world.ledger().holders.is_empty());
    world.restart(0);
    assert!(world.until(|world| world.is_working(first)) < LEASE + 1000);

    let second = world.contend(FOREVER);
    world.run(1000);
    world.operators[0].trap = Some(|call| swaps(call, |ledger| ledger.holders.iter().any(|it| it.name == "client-1")));
    world.clients[first].work = 0;
    world.until(|world| world.operators[0].is_trapped());
    world.restart(0);
    assert!(world.until(|world| world.is_working(second)) < LEASE + 1000);
}
