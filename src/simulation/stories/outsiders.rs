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
