//! Who goes next, and what a hand-off costs.

use super::*;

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
    assert_eq!(world.starts, [holder, urgent, a, b, c]);
}

#[test]
fn claims_that_came_while_no_operator_ran_keep_their_order() {
    let mut world = World::new(0, 30, 0, Trace::On);
    let first = world.contend(50);
    world.run(5000);
    let second = world.contend(50);
    // The first has sent a heartbeat since, so it has the later version.
    world.run(3000);
    world.start_operator();
    world.until(|world| world.starts.len() == 2);
    assert_eq!(world.starts, [first, second]);
}

#[test]
fn a_waiting_exclusive_claim_blocks_later_shared_ones() {
    let mut world = world();
    let modes = [Mode::Shared, Mode::Shared, Mode::Exclusive, Mode::Shared];
    let [a, b, writer, late] = modes.map(|mode| world.contend_as(LockClaimSpec { mode, ..Default::default() }, 2000));
    world.until(|world| world.is_working(a) && world.is_working(b));
    world.until(|world| world.starts.len() == 4);
    assert_eq!(world.starts, [a, b, writer, late]);
}

#[test]
fn a_hand_off_takes_the_same_writes_however_long_the_queue_is() {
    let writes = [2, 40].map(|waiters| {
        let mut world = world();
        world.run(LEASE);
        let holder = world.hold();
        (0..waiters).for_each(|_| _ = world.contend(FOREVER));
        world.run(1000);
        let before = world.server.version();
        world.clients[holder].work = 0;
        world.run(1000);
        assert_eq!(world.starts.len(), 2);
        world.server.version() - before
    });
    // The release, the swap, the grant, and the deletion of the old claim.
    assert_eq!(writes, [4, 4]);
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
    assert_eq!(world.starts, [holder, second, sleeper, third]);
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

/// The key comes free as the outage ends, and either waiter may be the first to be heard again.
fn waiters_keep_their_order_through(outage: Millis, refuses: bool, is_restarted: bool) {
    let mut world = world();
    world.server.refuses = refuses;
    world.store.outsider_tries(0, 6000 + outage);
    let first = world.contend(50);
    world.run(4800);
    let second = world.contend(50);
    world.run(1200);
    world.server.down_until = world.time + outage;
    world.run(outage - 1);
    if is_restarted {
        world.restart(0);
    }
    world.until(|world| world.starts.len() == 2);
    assert_eq!(world.starts, [first, second], "after {outage} ms");
}

#[test]
fn waiters_keep_their_order_through_an_api_outage_of_a_lease_or_more() {
    for outage in (LEASE..2 * LEASE).step_by(2130) {
        [true, false].into_iter().for_each(|refuses| waiters_keep_their_order_through(outage, refuses, false));
    }
}

#[test]
fn waiters_keep_their_order_when_a_new_operator_leads_after_the_outage() {
    // The second waiter's heartbeats leave 100 ms after these outages end, and the first's 2.7 s later.
    for outage in [36_200, 43_700] {
        waiters_keep_their_order_through(outage, false, true);
    }
}

#[test]
fn waiters_that_died_while_no_operator_ran_are_passed_in_one_lease() {
    let mut world = World::new(0, 30, 0, Trace::On);
    for _ in 0..5 {
        let dead = world.contend(50);
        world.clients[dead].kill(0);
    }
    world.run(2 * LEASE);
    world.start_operator();
    let next = world.contend(FOREVER);
    assert!(world.until(|world| world.is_working(next)) < LEASE + 500);
}

#[test]
fn a_new_operator_passes_waiters_that_died_long_before_it_started() {
    let mut world = world();
    world.store.outsider_tries(0, LEASE * 3 / 2);
    let dead = world.contend(50);
    world.clients[dead].kill(0);
    world.run(2 * LEASE);
    world.restart(0);
    let next = world.contend(FOREVER);
    // A contender that will not wait would leave on hearing that it has to.
    always(&mut world, 1000, |world| {
        world.server.claims[&world.clients[next].uid].status.answer().is_none_or(|answer| answer.reason != "Waiting")
    });
    assert!(world.is_working(next));
}

#[test]
fn a_waiters_heartbeat_is_its_only_write() {
    let mut world = world();
    world.store.outsider_tries(0, 10 * LEASE);
    world.contend(50);
    world.run(1000);
    let before = world.server.version();
    world.run(4 * LEASE);
    assert_eq!(world.server.version() - before, 24);
}

#[test]
fn a_crowd_of_shared_claims_is_granted_in_one_swap_each_with_its_own_token() {
    let mut world = world();
    world.trace = Trace::Off;
    let holder = world.hold();
    let crowd: Vec<_> = (0..100).map(|_| world.write_by_hand(shared())).collect();
    world.run(5000);
    let before = world.server.version();
    world.clients[holder].work = 0;
    world.until(|world| crowd.iter().all(|uid| world.server.claims[uid].status.is_granted()));
    // The release, the swap, the deletion of the old claim, and one answer each.
    assert_eq!(world.server.version() - before, 103);
}

#[test]
fn holders_with_long_names_stop_short_of_what_etcd_stores_and_the_status_says_so() {
    let mut world = world();
    world.trace = Trace::Off;
    world.server.trace = Trace::Off;
    for _ in 0..400 {
        let spec = LockClaimSpec { holder: Some("<".repeat(253)), ..shared() };
        world.server.create_claim("long", spec, |_| {});
    }
    world.run(5000);
    let ledger = world.ledger();
    let stored_size = serde_json::to_string(ledger).unwrap().replace('<', "\\u003c").len();
    assert!(stored_size < 1 << 20 && ledger.waiting > Some(0) && ledger.holders.len() > 300);
    assert!(Condition::find(&ledger.conditions, ACQUIRED).unwrap().message.contains("no more are admitted"));
}
