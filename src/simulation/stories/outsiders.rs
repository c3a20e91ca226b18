//! A busy cluster leaves the key to others often enough.

use super::*;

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

#[test]
fn readers_that_always_overlap_still_let_an_outsider_in() {
    let mut world = world();
    while world.starts.is_empty() || !world.store.outsider_tries(world.time, 100) {
        assert!(world.time < 40_000, "the outsider starves");
        if world.time.is_multiple_of(500) {
            world.contend_as(shared(), 1200);
        }
        world.run(100);
    }
    world.until(|world| world.starts.len() == world.clients.len());
}

#[test]
fn a_reader_that_stays_for_good_keeps_no_other_reader_out() {
    let mut world = world();
    let early = world.contend_as(shared(), 20_000);
    world.run(15_000);
    let stayer = world.contend_as(shared(), FOREVER);
    world.until(|world| world.clients[early].is_done);
    world.run(10_000);
    let late = world.contend_as(shared(), FOREVER);
    assert!(world.until(|world| world.is_working(late)) < 100 && world.is_working(stayer));
}

/// Keeps a queue of 1 s holds from emptying, and returns how long a rival that polls so often waited for the key.
fn wait_of_rival(world: &mut World, poll_interval: Millis, phase: Millis) -> Millis {
    world.edit(|spec| spec.key = Some("shared".into()));
    world.contend(1000);
    world.run(100);
    loop {
        while world.clients.len() < world.starts.len() + 3 {
            world.contend(1000);
        }
        world.run(100);
        if (world.time + phase).is_multiple_of(poll_interval) && world.store.outsider_tries(world.time, 100) {
            return world.time;
        }
        assert!(world.time < 200_000, "the rival starves");
    }
}

#[test]
fn each_stores_usual_rivals_get_in_within_a_minute_and_a_hold() {
    for phase in (0..4400).step_by(900) {
        assert!(wait_of_rival(&mut world(), 2000, phase) < 61_000);
        let mut on_lease = world();
        on_lease.use_lease_backend();
        assert!(wait_of_rival(&mut on_lease, 4400, phase) < 61_000);
    }
}

/// The share of four minutes for which a lock that always has waiters leaves its key free.
fn share_left_free(world: &mut World) -> f64 {
    world.trace = Trace::Off;
    let is_free = |_: &u32| {
        while world.clients.len() < world.starts.len() + 3 {
            world.contend(500);
        }
        world.run(31);
        world.store.owner(world.time).is_none()
    };
    (0..8000).filter(is_free).count() as f64 / 8000.0
}

#[test]
fn pauses_take_under_a_tenth_of_the_time_and_none_where_no_outsider_can_share_the_key() {
    for (is_lease, key, most) in [(false, Some("shared"), 0.1), (true, Some("shared"), 0.1), (true, None, 0.0)] {
        let mut world = world();
        if is_lease {
            world.use_lease_backend();
        }
        world.edit(|spec| spec.key = key.map(Into::into));
        let share = share_left_free(&mut world);
        assert!(share <= most, "{share} with {key:?}");
    }
}

#[test]
fn a_shared_lease_changes_often_enough_for_an_old_client_go_however_long_it_is() {
    let mut world = World::new(0, 600, 1, Trace::On);
    world.use_lease_backend();
    world.edit(|spec| spec.key = Some("shared".into()));
    world.hold();
    for _ in 0..20 {
        let before = world.store.renewals;
        assert!(world.until(|world| world.store.renewals > before) < 10_000);
    }
}
