//! What is written, and what is made of nodes that others wrote.

use std::time::{Duration, Instant};

use distlock::{
    api::condition::FaultKind,
    backend::{Acquisition, Occupant, Renewal, Secrets},
};
use serde_json::{Value, json};
use zookeeper_client::CreateMode;

use super::{LONG, RECIPES, SINGLE};
use crate::{
    harness::{PATIENCE, block_on, eventually, unique},
    suite::{Probe, Rig},
};

fn is_told(probe: &mut Probe, within: Duration) -> bool {
    block_on(async { tokio::time::timeout(within, probe.hold.changed()).await.is_ok() })
}

#[apply(live)]
fn nodes_are_as_documented() {
    let outsider = SINGLE.outsider();
    for recipe in RECIPES {
        let rig = Rig::new(&SINGLE.subject(recipe));
        let mut probe = rig.probe(20);
        probe.inspect().unwrap();
        assert!(outsider.get(&format!("{}:fencing-token", rig.key)).is_none(), "an idle lock wrote");
        probe.take();
        probe.token(41);

        let path = outsider.lock_node(&rig.key);
        let queued = format!("{}/_c_{}-lock-0000000000", rig.key, probe.tenure.id);
        assert_eq!(path, if recipe == "Ephemeral" { rig.key.clone() } else { queued });
        let (data, stat) = outsider.get(&path).unwrap();
        let stamp: Value = serde_json::from_str(&data).unwrap();
        assert_eq!(stamp, json!({"owner": probe.tenure.id, "leaseMilliseconds": 20_000}));
        assert_eq!(stat.ephemeral_owner == 0, recipe == "PersistentSequential");
        assert_eq!(outsider.get(&format!("{}:fencing-token", rig.key)).unwrap().0, "41");
        probe.release().unwrap();
    }
}

#[apply(live)]
fn tokens_rise_while_the_parent_is_swept_away() {
    let (rig, outsider) = (Rig::new(&SINGLE.subject("EphemeralSequential")), SINGLE.outsider());
    for round in 1..=500 {
        let mut probe = rig.probe(LONG);
        assert!(probe.takes());
        assert_eq!(probe.token(1), round);
        probe.release().unwrap();
        if round % 50 == 0 {
            eventually("the parent is swept", || outsider.get(&rig.key).is_none());
        }
    }
}

#[apply(live)]
fn a_queue_whose_numbers_have_wrapped_grants_nothing() {
    let (rig, outsider) = (Rig::new(&SINGLE.subject("EphemeralSequential")), SINGLE.outsider());
    let (mut owner, mut newcomer) = (rig.probe(LONG), rig.probe(LONG));
    let first = format!("_c_{}-lock-2147483646", owner.tenure.id);
    for name in [&first, "_c_b-lock-2147483647", "unrelated"] {
        outsider.create(&format!("{}/{name}", rig.key), "", CreateMode::Ephemeral);
    }
    assert!(owner.keeps());

    outsider.create(&format!("{}/_c_c-lock--2147483648", rig.key), "", CreateMode::Ephemeral);
    for fault in [newcomer.acquire().unwrap_err(), owner.renew().unwrap_err(), owner.inspect().unwrap_err()] {
        assert!(fault.message.contains("run out of sequence numbers"), "{fault}");
    }
    assert_eq!(outsider.children(&rig.key).len(), 4);
    owner.release().unwrap();
    assert!(!outsider.children(&rig.key).contains(&first));
}

#[apply(live)]
fn our_node_with_the_last_number_is_withdrawn() {
    let (rig, outsider) = (Rig::new(&SINGLE.subject("EphemeralSequential")), SINGLE.outsider());
    let mut probe = rig.probe(LONG);
    outsider.create(&format!("{}/_c_{}-lock-2147483647", rig.key, probe.tenure.id), "", CreateMode::Ephemeral);
    assert_eq!(probe.acquire().unwrap_err().kind, FaultKind::StoreRefused);
    assert!(outsider.children(&rig.key).is_empty());
}

#[apply(live)]
fn a_waiter_watches_only_its_predecessor() {
    let rig = Rig::new(&SINGLE.subject("EphemeralSequential"));
    let mut queue = [(); 3].map(|()| rig.probe(LONG));
    assert_eq!(queue.each_mut().map(|probe| probe.takes()), [true, false, false]);
    let [first, second, third] = &mut queue;

    first.release().unwrap();
    assert!(is_told(second, PATIENCE));
    // They share a connection, on which any event for the third would have come before this reply.
    first.inspect().unwrap();
    assert!(!is_told(third, Duration::ZERO));
    assert!(!third.takes() && second.takes());
    queue.iter_mut().for_each(|probe| probe.release().unwrap());
}

#[apply(live)]
fn a_holder_is_told_when_its_node_is_deleted() {
    let outsider = SINGLE.outsider();
    for recipe in RECIPES {
        let rig = Rig::new(&SINGLE.subject(recipe));
        let (mut idle, mut owner) = (rig.probe(LONG), rig.probe(LONG));
        idle.inspect().unwrap();
        owner.take();
        assert!(is_told(&mut idle, PATIENCE));
        assert!(!is_told(&mut owner, Duration::ZERO));

        outsider.delete(&outsider.lock_node(&rig.key));
        assert!(is_told(&mut owner, PATIENCE));
        assert!(!is_told(&mut owner, Duration::ZERO), "it is told twice");
        assert_eq!(owner.renew(), Ok(Renewal::Lost));
    }
}

#[apply(live)]
fn other_clients_nodes_are_waited_for_and_left_alone() {
    let outsider = SINGLE.outsider();
    for (recipe, name, mode) in [
        ("Ephemeral", "", CreateMode::Ephemeral),
        ("EphemeralSequential", "/0f3a__lock__", CreateMode::EphemeralSequential),
        ("PersistentSequential", "/lock-", CreateMode::PersistentSequential),
    ] {
        let rig = Rig::new(&SINGLE.subject(recipe));
        outsider.create(&format!("{}{name}", rig.key), "theirs", mode);
        let theirs = outsider.lock_node(&rig.key);
        let mut probe = rig.probe(LONG);
        assert!(!probe.takes() && !probe.keeps());
        assert_eq!(probe.inspect().unwrap().occupant, Occupant::Other);
        probe.release().unwrap();
        assert_eq!(outsider.get(&theirs).unwrap().1.version, 0);

        outsider.delete(&theirs);
        assert!(probe.takes());
        probe.release().unwrap();
    }
}

#[apply(live)]
fn a_persistent_node_in_the_way_of_an_ephemeral_one_is_named() {
    let outsider = SINGLE.outsider();
    for (mode, is_named) in [(CreateMode::Ephemeral, false), (CreateMode::Persistent, true)] {
        let rig = Rig::new(&SINGLE.subject("Ephemeral"));
        outsider.create(&rig.key, "", mode);
        let inspection = rig.probe(LONG).inspect().unwrap();
        assert_eq!(inspection.occupant, Occupant::Other);
        assert_eq!(inspection.warning.is_some_and(|warning| warning.contains("delete it")), is_named);
    }
}

#[apply(live)]
fn dead_persistent_nodes_are_reaped_together() {
    let subject = SINGLE.subject("PersistentSequential");
    let (rig, outsider) = (Rig::new(&subject), SINGLE.outsider());
    for _ in 0..5 {
        // With its store, so that nothing is left to clean up after it.
        rig.beside(&subject).probe(3).acquire().unwrap();
    }
    let (mut waiter, start) = (rig.probe(LONG), Instant::now());
    let Ok(Acquisition::Busy { retry_in }) = waiter.acquire() else { panic!("it passed live nodes") };
    assert!(retry_in <= Duration::from_secs(3));
    assert_eq!(outsider.children(&rig.key).len(), 6);

    let seen = Instant::now();
    eventually("their lease is over", || seen.elapsed() > Duration::from_secs(3));
    // A later tenure of the same lock need not begin its wait afresh.
    waiter.release().unwrap();
    let mut later = rig.probe(LONG);
    assert!(later.takes(), "still busy after {:?}", start.elapsed());
    assert_eq!(outsider.children(&rig.key).len(), 1);
    later.release().unwrap();
}

#[apply(live)]
fn an_idle_lock_reaps_a_dead_persistent_node() {
    let subject = SINGLE.subject("PersistentSequential");
    let (rig, outsider, start) = (Rig::new(&subject), SINGLE.outsider(), Instant::now());
    rig.beside(&subject).probe(2).take();
    let mut idle = rig.probe(LONG);
    eventually("it has expired", || idle.inspect().unwrap().occupant == Occupant::Nobody);
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert!(outsider.children(&rig.key).is_empty());
}

#[apply(live)]
fn a_missing_chroot_is_made() {
    let (chroot, outsider) = (format!("/{}/team a", unique()), SINGLE.outsider());
    let port = SINGLE.ports[0];
    for url in [format!("127.0.0.1:{port}{chroot}"), format!(" localhost:{port}, 127.0.0.1:{port}{chroot}/\r\n")] {
        let rig = Rig::open(json!({"zookeeper": {"url": url}}), Secrets::default()).unwrap();
        let mut probe = rig.probe(LONG);
        assert_eq!(probe.inspect().unwrap().occupant, Occupant::Nobody);
        assert!(probe.takes());
        assert_eq!(outsider.children(&format!("{chroot}{}", rig.key)).len(), 1);
        probe.release().unwrap();
    }
}

#[apply(live)]
fn a_key_that_cannot_be_a_lock_is_named_as_the_cause() {
    let outsider = SINGLE.outsider();
    for (recipe, suffix, data, mode, cause) in [
        ("Ephemeral", "/child", "", CreateMode::Persistent, "has children"),
        ("EphemeralSequential", "", "", CreateMode::Ephemeral, "ephemeral node on the key's path"),
        ("EphemeralSequential", ":fencing-token", "private", CreateMode::Persistent, "other data"),
    ] {
        let rig = Rig::new(&SINGLE.subject(recipe));
        let path = format!("{}{suffix}", rig.key);
        outsider.create(&path, data, mode);
        let mut probe = rig.probe(LONG);
        for fault in [probe.inspect().unwrap_err(), probe.acquire().unwrap_err()] {
            assert!(fault.message.contains(cause) && !fault.message.contains("private"), "{fault}");
        }
        assert_eq!(outsider.get(&path).unwrap().1.version, 0);
    }

    let mut rig = Rig::new(&SINGLE.subject("Ephemeral"));
    for key in ["a", "/", "/a/", "/a//b", "/a/..", "/a\nb", "/🔒", "/zookeeper/config", "/a:fencing-token"] {
        rig.key = key.into();
        assert_eq!(rig.probe(LONG).inspect().unwrap_err().kind, FaultKind::InvalidSpec, "{key:?}");
    }
}

#[apply(live)]
fn a_bad_url_is_refused_without_being_repeated() {
    for (before, after) in [("zk://", ""), ("me:hunter2@", ""), ("me:1/hunter2@", ""), ("", ","), ("", "/a//b")] {
        let url = format!("{before}127.0.0.1:1{after}");
        let fault = Rig::open(json!({"zookeeper": {"url": url}}), Secrets::default()).err().unwrap();
        assert!(fault.kind == FaultKind::InvalidSpec && !fault.message.contains("hunter2"), "{url}: {fault}");
    }
    let url = ["127.0.0.1:1"; 33].join(",");
    let fault = Rig::open(json!({"zookeeper": {"url": url}}), Secrets::default()).err().unwrap();
    assert!(fault.message.contains("up to 32 servers"), "{fault}");
}
