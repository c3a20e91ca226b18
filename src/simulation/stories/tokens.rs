//! When tokens are minted, and how long one that is left over may serve.

use super::*;

#[test]
fn a_free_lease_is_taken_with_its_token_in_one_write() {
    let mut world = world();
    world.use_lease_backend();
    world.run(1000);
    world.hold();
    assert_eq!(world.store.renewals, 1);
}

#[test]
fn a_token_that_is_left_over_is_not_granted_on_an_old_renewal() {
    let mut world = world();
    let holder = world.contend_as(shared(), FOREVER);
    world.until(|world| world.is_working(holder));
    // Nothing renews the key for a dead holder.
    world.clients[holder].kill(world.time);
    world.run(10_000);

    // A waiter leaves just as its token is minted.
    let renewals = world.store.renewals;
    let leaver = world.contend_as(shared(), FOREVER);
    world.until(|world| world.store.renewals > renewals);
    world.operators[0].frozen_until = world.time + 100;
    world.clients[leaver].kill(world.time);
    world.delete_claim(&world.clients[leaver].uid.clone());

    let next = world.contend(FOREVER);
    world.run(19_000);
    world.store.down_until = world.time + 3000;
    always(&mut world, 2900, |world| world.referee.grants.len() == 1);
    world.until(|world| world.is_working(next));
}
