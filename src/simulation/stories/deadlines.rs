//! Heartbeats, echoes and deadlines, with no shared clock.

use std::time::Duration;

use super::*;
use crate::{
    api::{FencingToken, condition::reason, timing::Lease},
    client::{
        Moment, Terms,
        heartbeat_state::{ClaimPhase, Outlook},
    },
};

#[test]
fn a_heartbeat_that_is_echoed_first_saves_its_holder() {
    let mut world = world();
    let holder = world.hold();
    world.contend(50);
    // This one hears no heartbeat, by watch or by reading, and wakes to end the claim.
    world.start_operator();
    world.run(500);
    (world.operators[1].watches[CLAIMS].lags_until, world.operators[1].frozen_until) =
        (FOREVER, world.time + 2 * LEASE);
    world.run(4 * LEASE);
    assert!(world.is_working(holder) && world.starts.len() == 1);
}

#[test]
fn an_ended_claim_is_never_echoed() {
    let mut world = world();
    world.store.is_lenient = true;
    let holder = world.hold();
    let uid = world.clients[holder].uid.clone();
    world.operators[0].trap = Some(|call| answers(call, |status| status.is_granted()));
    world.until(|world| world.operators[0].is_trapped());
    world.clients[holder].cut_off_until = FOREVER;
    world.start_operator();
    world.until(|world| world.server.claims[&uid].status.is_ended());

    world.operators[1].frozen_until = FOREVER;
    world.thaw(0);
    world.server.change_claim(&uid, |claim| claim.heartbeat = Some("later".into()));
    always(&mut world, LEASE, |world| world.server.claims.get(&uid).is_none_or(|claim| !claim.status.is_granted()));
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
fn a_deleted_claim_keeps_the_lock_until_its_client_has_stopped() {
    let mut world = world();
    let holder = world.hold();
    let next = world.contend(FOREVER);
    world.store.flush();
    world.delete_claim(&world.clients[holder].uid.clone());
    world.run(5000);
    world.clients[holder].work = 0;
    // The client has no claim left to say so on, so it is waited out.
    assert!(world.until(|world| world.is_working(next)).abs_diff(LEASE - 5000) < 500);
}

#[test]
fn a_person_can_say_on_the_lock_that_the_holder_of_a_deleted_claim_has_stopped() {
    let mut world = world();
    let (holder, next) = (world.hold(), world.contend(FOREVER));
    let uid = world.clients[holder].uid.clone();
    world.delete_claim(&uid);
    world.run(1000);
    world.assume_stopped(&uid);
    assert!(world.until(|world| world.is_working(next)) < 500);
    assert_eq!(world.ledger().history[0].outcome, reason::ASSUMED_STOPPED);
}

#[test]
fn a_deleted_claim_is_recorded_as_a_loss_however_soon_its_client_stops() {
    for comes_back in [World::thaw, World::restart] {
        let mut world = world();
        let holder = world.hold();
        world.operators[0].frozen_until = FOREVER;
        world.delete_claim(&world.clients[holder].uid.clone());
        world.clients[holder].work = 0;
        world.until(|world| world.clients[holder].is_done);
        comes_back(&mut world, 0);
        world.until(|world| world.ledger().holders.is_empty());
        assert_eq!(world.ledger().history[0].outcome, reason::CLAIM_DELETED);
    }
}

#[test]
fn a_release_whose_claim_is_deleted_before_the_operator_reads_it_is_no_loss() {
    let mut world = world();
    let holder = world.hold();
    let uid = world.clients[holder].uid.clone();
    world.operators[0].frozen_until = FOREVER;
    world.clients[holder].work = 0;
    world.until(|world| world.server.claims[&uid].release.is_some());
    world.delete_claim(&uid);
    world.thaw(0);
    world.until(|world| world.ledger().holders.is_empty());
    assert_eq!(world.ledger().history[0].outcome, reason::RELEASED);
}

#[test]
fn a_heartbeat_that_lands_before_the_mark_saves_its_claim() {
    let mut world = world();
    let holder = world.hold();
    let uid = world.clients[holder].uid.clone();
    world.clients[holder].cut_off_until = FOREVER;
    world.operators[0].trap = Some(|call| answers(call, ClaimStatus::is_ended));
    world.until(|world| world.operators[0].is_trapped());
    world.server.change_claim(&uid, |claim| claim.heartbeat = Some("later".into()));
    world.thaw(0);
    always(&mut world, LEASE / 2, |world| world.server.claims.get(&uid).is_some_and(|it| !it.status.is_ended()));
}

#[test]
fn a_holder_is_waited_out_only_once_its_claim_is_marked_ended() {
    let mut world = world();
    let holder = world.hold();
    let uid = world.clients[holder].uid.clone();
    world.clients[holder].cut_off_until = FOREVER;
    // The mark is held up, so the operator could go on without it.
    world.operators[0].trap = Some(|call| answers(call, ClaimStatus::is_ended));
    world.until(|world| world.operators[0].is_trapped());
    world.operators[0].frozen_until = 0;
    world.until(|world| world.ledger().holders.is_empty());
    assert!(world.server.claims[&uid].status.is_ended());
}

#[test]
fn a_slow_client_is_gone_before_a_fast_operator_gives_up_on_it() {
    let mut world = world();
    world.operators[0].clock = Clock::FAST;
    let holder = world.contend_on(Clock::SLOW, LockClaimSpec::default(), FOREVER);
    world.until(|world| world.is_working(holder));
    world.clients[holder].cut_off_until = FOREVER;
    assert!(world.until(|world| !world.is_working(holder)) > LEASE * 98 / 100);
    assert!(world.until(|world| world.ledger().holders.is_empty()) < 100);
}

#[test]
fn a_missed_deadline_is_final_whatever_echo_comes_then() {
    let mut world = world();
    let holder = world.hold();
    world.operators[0].frozen_until = LEASE * 9 / 10;
    world.run(LEASE);
    assert!(world.clients[holder].has_lost && world.clients[holder].is_done);
}

#[test]
fn a_client_that_wakes_past_its_deadline_is_not_saved_by_an_echo_that_awaits_it() {
    let terms = Terms { token: FencingToken(1), lease: Lease::from_seconds(30), sent: Moment(Duration::ZERO) };
    let echoed = ClaimPhase::Granted(Terms { sent: Moment(Duration::from_secs(20)), ..terms });
    assert!(matches!(echoed.outlook(terms, Moment(Duration::from_secs(24))), Outlook::Extended(_)));
    assert!(matches!(echoed.outlook(terms, Moment(Duration::from_secs(25))), Outlook::Late));
}

#[test]
fn work_starts_only_on_the_echo_of_a_recent_heartbeat() {
    let mut world = world();
    let client = world.contend(FOREVER);
    world.clients[client].cut_off_until = LEASE / 2;
    world.until(|world| acquired_reason(world) == "Held");
    world.run(100);
    world.operators[0].frozen_until = LEASE * 3 / 4;
    always(&mut world, LEASE * 2 / 3, |world| !world.is_working(client));
    world.until(|world| world.is_working(client));
}

#[test]
fn a_hand_written_claim_has_a_lease_from_when_it_is_told_to_stop() {
    let mut world = world();
    let uid = world.write_by_hand(LockClaimSpec::default());
    world.until(|world| world.server.claims[&uid].status.is_granted());
    let next = world.contend(FOREVER);
    world.edit(|spec| spec.holder_policy.max_hold_seconds = Some(5));
    world.run(4000);
    world.server.down_until = world.time + LEASE / 2;
    world.until(|world| world.server.claims[&uid].status.is_ended());
    assert!(world.until(|world| world.is_working(next)) >= LEASE);
}

#[test]
fn the_end_of_its_container_passes_a_holder_at_once() {
    let mut world = world();
    let (holder, waiter) = (world.hold(), world.contend(FOREVER));
    world.put_in_container(holder);
    world.run(1000);
    world.clients[holder].kill(world.time);
    world.report_ended_containers();
    assert!(world.until(|world| world.is_working(waiter)) < 100);
    assert_eq!(world.ledger().history[0].outcome, "ContainerEnded");
}

#[test]
fn a_raised_lease_applies_to_a_shared_holder_that_joins_one_at_work() {
    let mut world = World::new(0, 4, 1, Trace::On);
    let first = world.contend_as(shared(), FOREVER);
    world.until(|world| world.is_working(first));
    world.edit(|spec| spec.lease_duration_seconds = 120);
    let second = world.contend_as(shared(), FOREVER);
    world.until(|world| world.is_working(second));
    world.run(4 * LEASE);
    let leases: Vec<_> = world.ledger().holders.iter().map(|holder| holder.lease_milliseconds).collect();
    assert_eq!(leases, [4000, 120_000]);
    assert!(world.is_working(first) && world.is_working(second));
}
