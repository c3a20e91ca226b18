//! Contenders from another namespace.

use super::*;
use crate::{
    api::{ClaimPod, KeepAlive},
    simulation::server::{GUEST, HOST, NAMESPACES},
};

fn open_world() -> World {
    let mut world = world();
    world.allow_guests(true);
    world
}

fn guest() -> LockClaimSpec {
    LockClaimSpec { lock_namespace: Some(HOST.into()), ..Default::default() }
}

fn status(world: &World, client: usize) -> &ClaimStatus {
    &world.server.claims[&world.clients[client].uid].status
}

#[test]
fn a_guest_gets_ahead_neither_by_its_priority_nor_by_its_ticket() {
    let mut world = open_world();
    let holder = world.contend(2000);
    let local = world.contend(100);
    world.run(100);
    let pushy = world.contend_as(LockClaimSpec { priority: 9, ..guest() }, 100);
    world.server.change_claim(&world.clients[pushy].uid, |claim| claim.ticket = Some(0));
    let later = world.contend(100);
    world.until(|world| world.clients[later].is_done);
    assert_eq!(world.starts, [holder, local, pushy, later]);
}

#[test]
fn a_namespace_that_is_not_admitted_hears_the_same_as_if_there_were_no_lock() {
    let answer = |prepare: fn(&mut World)| {
        let mut world = open_world();
        world.hold();
        prepare(&mut world);
        let client = world.contend_as(guest(), 100);
        world.run(2 * LEASE);
        let mut status = status(&world, client).clone();
        assert!(status.says("LockNotFound"));
        status.ticket = None;
        status.conditions[0].last_transition_time.0 = Default::default();
        status
    };
    let without_lock = answer(|world| _ = world.remove_lock());
    assert_eq!(answer(|world| world.allow_guests(false)), without_lock);
    assert_eq!(answer(|world| world.label_guest(false)), without_lock);
}

#[test]
fn a_namespace_that_has_lost_its_label_since_its_last_claim_is_read_before_a_grant() {
    let mut world = open_world();
    let first = world.contend_as(guest(), 100);
    world.until(|world| world.clients[first].is_done);
    world.run(1000);
    world.label_guest(false);
    world.run(1000);
    world.operators[0].deaf_to = Some(|call| matches!(call, Call::Api(ApiCall::ReadNamespace(_))));
    let second = world.contend_as(guest(), 100);
    world.until(|world| status(world, second).says("LockNotFound"));
    assert_eq!(world.starts, [first]);
}

#[test]
fn a_pod_of_a_namespace_that_is_not_admitted_holds_nobody_up() {
    let mut world = world();
    let pod =
        world.create_pod(Pod { namespace: GUEST.into(), name: "a".into(), ..Pod::default() }, Entry::Open, FOREVER);
    world.run(1000);
    world.hold();
    assert!(world.server.claims.len() == 1 && !world.server.pods[&world.pods[pod].uid].is_deleting);
}

#[test]
fn a_namespace_that_has_just_been_labelled_is_not_refused_on_the_word_of_a_slow_watch() {
    let mut world = open_world();
    world.label_guest(false);
    world.write_by_hand(guest());
    world.run(1000);
    world.operators[0].watches[NAMESPACES].lags_until = FOREVER;
    world.label_guest(true);
    let client = world.contend_as(LockClaimSpec { priority: -1, ..guest() }, 100);
    always(&mut world, 1000, |world| !status(world, client).says("LockNotFound"));
    assert!(status(&world, client).says("Waiting"));
}

#[test]
fn narrowing_the_selector_turns_waiters_away_and_lets_the_holder_finish() {
    let mut world = open_world();
    let holder = world.contend_as(guest(), 2 * LEASE);
    let waiter = world.contend_as(guest(), 100);
    world.until(|world| world.is_working(holder));
    world.allow_guests(false);
    assert!(world.until(|world| status(world, waiter).says("LockNotFound")) < 100);
    world.run(3 * LEASE);
    assert!(world.clients[holder].is_done && !world.clients[holder].has_lost && world.starts == [holder]);
}

#[test]
fn a_guest_is_told_that_the_store_fails_but_not_how() {
    let mut world = open_world();
    world.store.down_until = FOREVER;
    let client = world.contend_as(guest(), 100);
    world.until(|world| status(world, client).lock_fault.is_some());
    let message = &status(&world, client).answer().unwrap().message;
    assert_eq!(message, "the lock is not ready (StoreUnreachable); its owners can see why");
}

#[test]
fn operators_that_disagree_about_the_store_do_not_fight_over_a_guest_s_answer() {
    let mut world = World::new(0, 30, 2, Trace::On);
    world.allow_guests(true);
    world.store.outsider_tries(0, 10 * LEASE);
    world.operators[0].store_cut_until = FOREVER;
    world.operators[1].store_cut_until = FOREVER;
    let client = world.contend_as(guest(), 100);
    world.until(|world| status(world, client).lock_fault.is_some());
    world.run(100);
    world.operators[1].watches[LOCKS].lags_until = FOREVER;
    world.operators[0].store_cut_until = 0;
    let before = world.server.feeds[CLAIMS].len();
    world.until(|world| status(world, client).lock_fault.is_none());
    world.run(1000);
    let writes = world.server.feeds[CLAIMS].len() - before;
    assert!(writes < 20, "{writes} writes");
}

#[test]
fn the_lock_s_editor_forces_a_guest_out() {
    let mut world = open_world();
    let holder = world.contend_as(guest(), FOREVER);
    world.until(|world| world.is_working(holder));
    let next = world.contend(100);
    world.force(&world.clients[holder].uid.clone());
    world.until(|world| world.is_working(next));
    assert_eq!(world.ledger().history[0].forced_by.as_deref(), Some("on-call"));
}

#[test]
fn a_guest_outlasts_the_deletion_of_the_lock_but_not_that_of_its_namespace() {
    let mut world = open_world();
    let claim = world.write_by_hand(guest());
    world.until(|world| world.server.claims[&claim].status.is_granted());
    world.server.change_lock(|lock| lock.is_deleting = true);
    always(&mut world, 2 * LEASE, |world| world.server.claims[&claim].status.is_granted());
    world.server.change_namespace(HOST, |server| server.is_host_terminating = true);
    assert!(world.until(|world| world.server.lock.is_none()).abs_diff(LEASE) < 2000);
}

#[test]
fn a_guest_s_pod_cannot_keep_the_host_s_namespace_by_its_label_or_its_grace_period() {
    for keeps_label in [true, false] {
        let mut world = open_world();
        let template = Pod { namespace: GUEST.into(), name: "a".into(), grace_seconds: 86_400, ..Pod::default() };
        let pod = world.create_pod(template, Entry::Gate, FOREVER);
        world.until(|world| world.pods[pod].started.is_some());
        world.change_pod(pod, |pod| pod.place = keeps_label.then_some(0));
        world.server.change_lock(|lock| lock.is_deleting = true);
        world.server.change_namespace(HOST, |server| server.is_host_terminating = true);
        world.run(300_000);
        // From here on the pod works without a lock, which is the stated price of deleting its namespace.
        world.pods[pod].entry = Entry::Open;
        assert!(world.until(|world| world.server.lock.is_none()).abs_diff(LEASE) < 2000);
    }
}

#[test]
fn a_claim_that_names_the_pod_of_another_namespace_does_nothing_to_it() {
    let mut world = open_world();
    let first = world.write_by_hand(Default::default());
    world.operators[0].frozen_until = 1000;
    let pod = world.create_pod(Pod { name: "victim".into(), ..Pod::default() }, Entry::Gate, LEASE);
    let named = ClaimPod { name: "victim".into(), uid: world.pods[pod].uid.clone(), grace_seconds: 0 };
    let spec = LockClaimSpec { keep_alive: KeepAlive::Pod, pod: Some(named), ..guest() };
    let forged = world.server.create_claim("forged", spec, |_| {});
    world.run(2000);
    world.delete_claim(&first);
    world.until(|world| world.pods[pod].started.is_some());
    assert_eq!(world.ledger().holders[0].namespace.as_deref(), Some(HOST));
    world.delete_claim(&forged);
    always(&mut world, 1000, |world| !world.server.pods[&world.pods[pod].uid].is_deleting);
}
