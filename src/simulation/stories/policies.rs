//! Limits on holders and holds, scripts, `once`, and forced release.

use super::*;
use crate::api::condition::Fault;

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
    assert!(!world.starts.contains(&waiter));
}

fn once() -> LockClaimSpec {
    LockClaimSpec { once: Some("migration".into()), ..Default::default() }
}

fn start_script(world: &mut World, ttl_seconds: i32) -> usize {
    let script = world.contend_as(LockClaimSpec { ttl_seconds: Some(ttl_seconds), ..Default::default() }, FOREVER);
    world.until(|world| world.is_working(script));
    script
}

fn last_outcome(world: &World) -> (&str, Option<&str>) {
    let past = world.ledger().history.last().unwrap();
    (&past.outcome, past.forced_by.as_deref())
}

#[test]
fn min_hold_keeps_the_lock_and_the_key_through_a_restart() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.min_hold_seconds = Some(100));
    let (_, next) = (world.contend(50), world.contend(FOREVER));
    world.run(50_000);
    assert_eq!(acquired_reason(&world), "MinHold");
    world.restart(0);
    always(&mut world, 49_000, |world| !world.is_working(next) && world.store.owner(world.time).is_some());
    assert!(world.until(|world| world.is_working(next)) < 2000);
}

#[test]
fn max_hold_stops_a_holder_through_a_restart_and_waits_for_it() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.max_hold_seconds = Some(100));
    let (holder, next) = (world.hold(), world.contend(FOREVER));
    world.run(50_000);
    world.restart(0);
    assert!(world.until(|world| world.clients[holder].has_lost).abs_diff(50_000) < 100);
    world.until(|world| world.is_working(next));
    assert_eq!(last_outcome(&world), ("MaxHoldExceeded", None));
}

#[test]
fn a_second_operator_whose_clock_is_ahead_does_not_cut_max_hold_short() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.edit(|spec| spec.holder_policy.max_hold_seconds = Some(100));
    (world.operators[1].clock.skew, world.operators[1].watches[CLAIMS].lags_until) = (300_000, 1000);
    world.run(100);
    let holder = world.hold();
    assert!(world.until(|world| world.clients[holder].has_lost).abs_diff(100_000) < 100);
}

#[test]
fn a_standing_holder_past_max_hold_queues_again_only_under_another_name() {
    let mut world = standing(1);
    world.edit(|spec| spec.holder_policy.max_hold_seconds = Some(10));
    world.run(4 * LEASE);
    assert_eq!((world.referee.grants.len(), acquired_reason(&world)), (1, "MaxHoldExceeded"));
    world.edit(|spec| spec.holder_policy.holder = Some("another".into()));
    world.until(|world| acquired_reason(world) == "Held");
}

#[test]
fn a_hand_written_claim_past_max_hold_is_not_granted_by_a_new_lock() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.max_hold_seconds = Some(10));
    world.write_by_hand(LockClaimSpec::default());
    world.run(4 * LEASE);
    let spec = world.remove_lock();
    world.run(LEASE);
    world.server.create_lock(spec);
    world.run(4 * LEASE);
    assert_eq!(world.referee.grants.len(), 1);
}

#[test]
fn a_script_holds_without_heartbeats_until_its_time_is_up() {
    let mut world = world();
    start_script(&mut world, 100);
    let next = world.contend(FOREVER);
    assert!(world.until(|world| world.is_working(next)).abs_diff(100_000) < 500);
    assert_eq!(last_outcome(&world), ("TtlExpired", None));
}

#[test]
fn a_script_has_all_its_time_under_a_new_operator_whose_clock_is_ahead() {
    let mut world = world();
    world.run(10 * LEASE);
    start_script(&mut world, 100);
    let next = world.contend(FOREVER);
    world.run(60_000);
    world.restart(0);
    world.operators[0].clock.skew = 300_000;
    assert!((39_900..40_000 + LEASE / 3).contains(&world.until(|world| world.is_working(next))));
}

#[test]
fn a_script_has_all_its_time_when_the_key_is_lost() {
    let mut world = world();
    start_script(&mut world, 100);
    let next = world.contend(FOREVER);
    world.store.flush();
    assert!(world.until(|world| world.is_working(next)) > 99_900);
}

#[test]
fn a_forced_script_is_waited_for_one_lease() {
    let mut world = world();
    let script = start_script(&mut world, 1000);
    let next = world.contend(FOREVER);
    world.run(2 * LEASE);
    world.force(&world.clients[script].uid.clone());
    world.run(LEASE / 2);
    world.restart(0);
    assert!((LEASE / 2..LEASE + 500).contains(&world.until(|world| world.is_working(next))));
}

#[test]
fn a_scripts_claim_outlasts_its_lock_for_as_long_as_the_script_may_work() {
    let mut world = world();
    start_script(&mut world, 1000);
    let spec = world.remove_lock();
    world.run(900_000);
    world.server.create_lock(spec);
    let next = world.contend(FOREVER);
    assert!(world.within(1_100_000, |world| world.is_working(next)) > 90_000);
}

#[test]
fn once_runs_until_it_succeeds_and_again_when_forgotten() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.max_holders = 3);
    let [fails, is_killed, succeeds, ..] = [50, FOREVER, 50, 50, 50].map(|work| world.contend_as(once(), work));
    world.clients[fails].succeeds = false;
    world.until(|world| world.is_working(is_killed));
    world.clients[is_killed].kill(world.time);
    world.until(|world| world.server.claims.is_empty());
    assert_eq!(world.starts, [fails, is_killed, succeeds]);

    world.forget("migration");
    let again = world.contend_as(once(), 50);
    world.until(|world| world.is_working(again));
}

#[test]
fn a_success_is_recorded_though_no_operator_saw_it_happen() {
    let mut world = world();
    let [first, _] = [1000, 50].map(|work| world.contend_as(once(), work));
    world.until(|world| world.is_working(first));
    world.operators.clear();
    world.run(2 * LEASE);
    world.start_operator();
    world.until(|world| world.server.claims.is_empty());
    assert_eq!(world.starts, [first]);
}

#[test]
fn the_ledger_keeps_the_last_64_ids_and_5_holds() {
    let mut world = world();
    for number in 0..70 {
        world.contend_as(LockClaimSpec { once: Some(number.to_string()), ..Default::default() }, 1);
        world.run(500);
    }
    let ledger = world.ledger();
    assert_eq!((ledger.completed.len(), &*ledger.completed[0].id), (64, "6"));
    assert_eq!((ledger.history.len(), &*ledger.history[0].name), (5, "client-65"));
}

#[test]
fn a_forced_release_waits_for_the_holder_to_stop() {
    let mut world = world();
    let (holder, next) = (world.hold(), world.contend(FOREVER));
    world.force(&world.clients[holder].uid.clone());
    world.run(5000);
    assert!(world.clients[holder].has_lost && world.is_working(holder));
    world.clients[holder].work = 0;
    assert!(world.until(|world| world.is_working(next)) < 500);
    assert_eq!(last_outcome(&world), ("ForcedRelease", Some("on-call")));
}

#[test]
fn a_holder_that_is_assumed_stopped_is_not_waited_for() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.min_hold_seconds = Some(100));
    let (holder, next) = (world.hold(), world.contend(FOREVER));
    world.assume_stopped(&world.clients[holder].uid.clone());
    assert!(world.until(|world| world.is_working(next)) < 500);
    assert_eq!(last_outcome(&world), ("AssumedStopped", Some("on-call")));
}

#[test]
fn a_script_that_dies_as_it_waits_keeps_the_lock_for_a_lease_and_not_for_its_time() {
    let mut world = world();
    let holder = world.hold();
    let script = world.contend_as(LockClaimSpec { ttl_seconds: Some(1800), ..Default::default() }, FOREVER);
    let next = world.contend(FOREVER);
    world.run(1000);
    world.clients[script].kill(world.time);
    world.clients[holder].work = 0;
    assert!(world.until(|world| world.is_working(next)) < LEASE);
    assert_eq!(last_outcome(&world), ("HeartbeatMissed", None));
}

#[test]
fn max_holders_above_one_caps_shared_holders_too() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.max_holders = 4);
    for _ in 0..6 {
        world.contend_as(shared(), FOREVER);
    }
    world.run(LEASE);
    assert_eq!(world.starts.len(), 4);
}

#[test]
fn a_standing_holder_closes_a_semaphore() {
    let mut world = world();
    world.edit(|spec| spec.holder_policy.max_holders = 4);
    let early = world.hold();
    world.edit(|spec| spec.holder_policy.holder = Some("maintenance".into()));
    world.run(100);
    world.contend(FOREVER);
    always(&mut world, LEASE, |world| world.ledger().holders.len() == 1);
    world.clients[early].work = 0;
    world.run(LEASE);
    assert_eq!((world.ledger().holder.as_deref(), world.starts.len()), (Some("maintenance"), 1));
}

fn standing_claim(world: &World) -> String {
    world.server.claims.values().find(|claim| claim.is_standing()).unwrap().uid.clone()
}

#[test]
fn only_an_edit_ends_a_standing_holder_whatever_is_done_to_its_claim() {
    let mut world = standing(1);
    let token = world.ledger().fencing_token;
    let waiter = world.contend(FOREVER);
    let demote = |world: &mut World, uid: &str| _ = world.server.change_claim(uid, |claim| claim.spec.priority = -1);
    let spoil_and_force = |world: &mut World, uid: &str| {
        world.server.change_claim(uid, |claim| claim.invalid_because = Some(Fault::invalid("too long")));
        world.force(uid);
    };
    for meddle in [World::delete_claim, World::force, World::assume_stopped, demote, spoil_and_force] {
        world.run(1000);
        let uid = standing_claim(&world);
        meddle(&mut world, &uid);
        always(&mut world, 2 * LEASE, |world| {
            world.ledger().fencing_token == token && acquired_reason(world) == "Held"
        });
        let claim = &world.server.claims[&standing_claim(&world)];
        assert!(claim.status.is_granted() && claim.spec.priority == 0 && claim.invalid_because.is_none());
    }
    world.edit(|spec| spec.holder_policy.holder = None);
    assert!(world.until(|world| world.is_working(waiter)) < 500);
}

#[test]
fn a_standing_holder_keeps_its_place_when_its_claim_is_deleted_or_demoted() {
    let demote = |world: &mut World, uid: &str| _ = world.server.change_claim(uid, |claim| claim.spec.priority = -1);
    for meddle in [World::delete_claim, demote] {
        let mut world = world();
        let holder = world.hold();
        world.edit(|spec| spec.holder_policy.holder = Some("freeze".into()));
        world.run(1000);
        world.contend(FOREVER);
        world.run(1000);
        let uid = standing_claim(&world);
        meddle(&mut world, &uid);
        world.clients[holder].work = 0;
        world.run(LEASE);
        assert_eq!(world.ledger().holder.as_deref(), Some("freeze"));
    }
}

#[test]
fn a_once_id_outlives_its_lock_however_soon_after_the_success_that_goes() {
    let delete = |world: &mut World| {
        let spec = world.server.lock.as_ref().unwrap().spec.clone().unwrap();
        world.server.change_lock(|lock| lock.is_deleting = true);
        world.until(|world| world.server.lock.is_none());
        world.run(3_600_000);
        world.server.create_lock(spec);
    };
    for (replace, delay) in (0..20).flat_map(|delay| [(World::replace_lock as fn(&mut World), delay), (delete, delay)])
    {
        let mut world = world();
        let first = world.contend_as(once(), 50);
        world.until(|world| world.clients[first].is_done);
        world.run(delay);
        replace(&mut world);
        let second = world.contend_as(once(), 50);
        world.until(|world| world.clients[second].is_done);
        assert_eq!(world.starts, [first], "{delay} ms after the success");
    }
}

#[test]
fn a_forgotten_id_stays_forgotten_when_the_lock_is_replaced() {
    for delay in 0..20 {
        let mut world = world();
        world.contend_as(once(), 50);
        world.run(5000);
        world.forget("migration");
        world.run(delay);
        world.replace_lock();
        let again = world.contend_as(once(), FOREVER);
        world.until(|world| world.is_working(again));
    }
}

#[test]
fn waiters_keep_their_order_while_their_lock_is_replaced() {
    let mut world = world();
    world.store.outsider_tries(0, LEASE);
    let waiters = [(); 3].map(|()| world.contend(50));
    world.run(1000);
    let spec = world.remove_lock();
    world.run(20_000);
    world.server.create_lock(spec);
    world.until(|world| world.starts.len() == 3);
    assert_eq!(world.starts, waiters);
}

#[test]
fn a_new_key_applies_once_the_holders_have_ended_even_under_a_new_operator() {
    let mut world = world();
    let holder = world.contend_as(shared(), FOREVER);
    world.until(|world| world.is_working(holder));
    let old_key = world.ledger().key.clone();
    world.edit(|spec| spec.key = Some("new".into()));
    let waiters = [(); 2].map(|()| world.contend_as(shared(), FOREVER));
    world.restart(0);
    always(&mut world, 2 * LEASE, |world| world.starts.len() == 1 && world.ledger().key == old_key);
    assert!(!world.clients[holder].has_lost);

    world.clients[holder].work = 0;
    assert!(world.until(|world| waiters.iter().all(|waiter| world.is_working(*waiter))) < 500);
    assert_eq!(world.ledger().key.as_deref(), Some("new"));
    assert!(world.store.owner_of(0, world.time).is_none() && world.store.owner_of(1, world.time).is_some());
}
