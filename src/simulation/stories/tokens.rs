//! When tokens are minted, and how long one that is left over may serve.

use super::*;

fn world_on_lease() -> World {
    let mut world = world();
    world.use_lease_backend();
    world.run(1000);
    world
}

#[test]
fn a_free_lease_is_taken_with_its_token_in_one_write() {
    let mut world = world_on_lease();
    world.hold();
    assert_eq!(world.store.renewals, 1);
}

#[test]
fn the_next_token_of_a_lease_is_minted_once_while_its_taker_waits() {
    let mut world = world_on_lease();
    let holder = world.contend(1000);
    world.until(|world| world.is_working(holder));
    let next = world.contend(FOREVER);
    world.run(500);
    assert_eq!(world.store.renewals, 2);
    world.until(|world| world.is_working(next));
    assert_eq!(world.store.renewals, 2);
}

#[test]
fn a_token_that_is_left_over_is_not_granted_on_an_old_renewal() {
    let mut world = world_on_lease();
    let holder = world.hold();
    world.clients[holder].kill(world.time);
    world.run(10_000);
    // Its token is minted now, and nothing renews the key for the dead holder after that.
    let next = world.contend(FOREVER);
    world.run(19_000);
    world.store.down_until = world.time + 3000;
    always(&mut world, 2900, |world| world.referee.grants.len() == 1);
    world.until(|world| world.is_working(next));
}
