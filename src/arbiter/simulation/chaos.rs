//! Seeded runs with every fault at once. `SEEDS=10000 cargo test chaos` searches further.

use super::{FOREVER, World};
use crate::api::{KeepAlive, LockClaimSpec, Mode};

#[test]
fn the_promises_hold_under_random_faults() {
    let seeds = std::env::var("SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut starts = 0;
    for seed in 0..seeds {
        let outcome = std::panic::catch_unwind(|| storm_then_calm(seed));
        starts += outcome.unwrap_or_else(|_| panic!("seed {seed} broke a promise"));
    }
    assert!(starts > 10 * seeds as usize, "only {starts} grants: the faults leave too little to check");
}

fn storm_then_calm(seed: u64) -> usize {
    let mut world = World::new(seed, 2, 1 + seed as usize % 3);
    world.edit(|spec| spec.holder_policy.max_holders = if seed.is_multiple_of(5) { 2 } else { 1 });
    world.store.clamp = if seed.is_multiple_of(7) { 1500 } else { FOREVER };
    // Half of the runs keep the store's data, and so check exclusion from outsiders too.
    let loses_data = seed.is_multiple_of(2);
    for _ in 0..200 {
        strike(&mut world, loses_data);
        let calm = world.random.u64(..400);
        world.run(calm);
    }

    world.operators.iter_mut().for_each(|operator| operator.mishaps = 0.0);
    world.edit(|spec| spec.holder_policy.holder = None);
    let by_hand: Vec<_> = world.server.claims.values().filter(|claim| claim.name == "by-hand").cloned().collect();
    by_hand.iter().for_each(|claim| world.server.delete_claim(&claim.uid));
    world.until(|world| world.clients.iter().all(|client| client.is_done || client.cut_off_until == FOREVER));
    world.run(10_000);
    let last = world.contend(100);
    world.until(|world| world.clients[last].is_done);
    assert!(!world.clients[last].has_lost);
    world.until(|world| world.ledger().tenure.is_none() && !world.server.lock.as_ref().unwrap().has_finalizer);
    world.run(5000);
    let version = world.server.version;
    world.run(10_000);
    assert_eq!(world.server.version, version, "an idle lock was written to");
    world.starts.len()
}

fn strike(world: &mut World, loses_data: bool) {
    let until = world.time + world.random.u64(..3000);
    let operator = world.random.usize(..world.operators.len());
    let live: Vec<_> = (0..world.clients.len())
        .filter(|it| !world.clients[*it].is_done && world.clients[*it].cut_off_until != FOREVER)
        .collect();
    let client = live
        .iter()
        .copied()
        .find(|it| world.is_working(*it) && world.random.clone().bool())
        .or(world.random.choice(live.clone()));
    match (world.random.u32(..100), client) {
        (0..45, _) if live.len() < 5 => {
            let mode = if world.random.u8(..4) == 0 { Mode::Shared } else { Mode::Exclusive };
            let (priority, longest) = (world.random.i32(0..2), if world.random.u8(..4) == 0 { 4000 } else { 200 });
            let work = world.random.u64(..longest);
            world.contend_as(LockClaimSpec { mode, priority, ..Default::default() }, work);
        }
        (45..49, _) => world.restart(operator),
        (49..52, _) => world.operators[operator].frozen_until = until,
        (52..55, _) => world.operators[operator].locks_lag_until = until,
        (55..58, _) => world.operators[operator].claims_lag_until = until,
        (58..61, _) => world.operators[operator].mishaps = if world.random.bool() { 0.05 } else { 0.0 },
        (61, _) => world.server.down_until = until,
        (62, _) => world.store.down_until = until,
        (63..66, _) if loses_data => world.store.flush(),
        (66..69, _) => _ = world.store.outsider_tries(world.time, 300),
        (69..72, Some(client)) => world.clients[client].cut_off_until = until,
        (72, Some(client)) => world.clients[client].cut_off_until = FOREVER,
        // Only the store remembers a holder whose lock and claim are both removed by force.
        (73..75, Some(client)) if !loses_data => world.server.delete_claim(&world.clients[client].uid),
        (75..77, _) => world.server.replace_lock(),
        (77..79, _) => {
            let seconds = world.random.i32(2..5);
            world.edit(|spec| spec.lease_duration_seconds = seconds);
        }
        (79, _) => world.edit(|spec| spec.holder_policy.holder = Some("standing".into())),
        (80, _) => _ = world.server.create_claim("by-hand", LockClaimSpec::default(), |_| {}),
        (81..95, _) => {
            let by_hand = world
                .server
                .claims
                .values()
                .find(|claim| claim.spec.keep_alive == KeepAlive::Manual && claim.released.is_none());
            match by_hand.map(|claim| claim.uid.clone()) {
                Some(uid) => world.server.delete_claim(&uid),
                None if world.ledger().standing.is_some() => world.edit(|spec| spec.holder_policy.holder = None),
                None => {}
            }
        }
        _ => {}
    }
}
