//! A primary with replicas.

use std::thread;

use xtask::proxy::{Mode, Proxy};

use super::*;
use crate::harness::Site;

#[apply(live)]
fn a_grant_waits_for_a_frozen_replica_but_not_for_ever() {
    let primary = Redis::start();
    let (healthy, frozen) = (primary.start_replica(), primary.start_replica());
    let rig = Rig::new(&primary.subject());
    let mut owner = rig.probe(LONG);
    owner.take();
    let token = mint_patiently(&mut owner, 1);
    for replica in [&healthy, &frozen] {
        assert_eq!(replica.get(&rig.key), Some(owner.tenure.id.clone()));
        assert_eq!(replica.get(&counter(&rig.key)), Some(token.to_string()));
    }

    frozen.server.freeze().unwrap();
    let fault = owner.mint(1).unwrap_err();
    assert!(fault.message.contains("of the 2 replicas"), "{fault}");
    let token = mint_patiently(&mut owner, 1);
    assert_eq!(healthy.get(&counter(&rig.key)), Some(token.to_string()));
}

#[apply(live)]
fn a_replica_that_is_always_behind_is_passed_over_with_a_warning() {
    let primary = Redis::start();
    let proxy = Proxy::start(primary.port).unwrap();
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", proxy.port()));
    primary.wait_for_replica(&replica);
    let mut owner = Rig::new(&primary.subject()).probe(LONG);
    owner.take();

    proxy.set(Mode::DelayReplies(Duration::from_secs(2)));
    assert!(owner.mint(1).unwrap_err().message.contains("0 of the 1 replicas"));
    eventually("a grant goes on without it", || {
        owner.mint(1).is_ok() && owner.inspect().unwrap().warning.is_some_and(|it| it.contains("too far behind"))
    });
    proxy.set(Mode::Forward);
    eventually("the warning is gone", || owner.mint(1).is_ok() && owner.inspect().unwrap().warning.is_none());
}

#[apply(live)]
fn a_grant_that_waits_holds_up_no_renewal() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let rig = Rig::new(&primary.subject());
    let (mut granting, mut renewing) =
        (rig.probe(LONG), Rig { store: rig.store.clone(), key: "other".into() }.probe(LONG));
    granting.take();
    renewing.take();

    let waiting_client = || {
        let clients: String = primary.query(&["CLIENT", "LIST"]);
        let waits = clients.lines().find(|client| client.contains(" cmd=wait ") && client.contains(" flags=b "))?;
        Some(waits.split(' ').next()?.to_owned())
    };
    // A renewal that was held up would end only after the wait, in every round.
    eventually("a renewal begins and ends within one wait", || {
        // Anew for each round, as a replica that stays frozen is given up.
        replica.server.thaw().unwrap();
        let token = mint_patiently(&mut granting, 1).to_string();
        eventually("the replica has caught up", || replica.get(&counter(&rig.key)).as_ref() == Some(&token));
        replica.server.freeze().unwrap();
        thread::scope(|scope| {
            let grant = scope.spawn(|| granting.mint(1));
            eventually("the grant waits", || waiting_client().is_some() || grant.is_finished());
            let overtook = renewing.keeps() && waiting_client().is_some();
            grant.join().unwrap().is_err() && overtook
        })
    });
}

#[apply(live)]
fn a_holder_is_renewed_while_the_next_grant_waits_for_a_frozen_replica() {
    let (primary, site) = (Redis::start(), Site::new());
    let replica = primary.start_replica();
    let policy = json!({"maxHolders": 2});
    site.lock("a", json!({"backend": primary.subject().spec(), "leaseDurationSeconds": 5, "holderPolicy": policy}));
    let mut first = site.hold("a");
    replica.server.freeze().unwrap();

    let mut second = site.hold("a");
    assert!(second.token() > first.token());
    first.finish();
    second.finish();
}

#[apply(live)]
fn grants_pause_when_a_replica_leaves_and_then_go_on() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let mut owner = Rig::new(&primary.subject()).probe(LONG);
    owner.take();
    replica.run("REPLICAOF NO ONE");
    eventually("it has left", || primary.info("connected_slaves") == "0");

    assert!(owner.mint(1).unwrap_err().message.contains("has just left"));
    assert!(owner.keeps());
    mint_patiently(&mut owner, 1);
}

#[apply(live)]
fn a_replica_is_refused_and_never_shows_a_loss() {
    let primary = Redis::start();
    let replica = primary.start_replica();
    let mut probe = Rig::new(&replica.subject()).probe(LONG);
    for fault in [probe.inspect().unwrap_err(), probe.acquire().unwrap_err(), probe.renew().unwrap_err()] {
        assert!(fault.message.contains("is a replica"), "{fault}");
    }
}
