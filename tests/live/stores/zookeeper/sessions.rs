//! Many locks in one session, and holds that move between sessions.

use std::time::{Duration, Instant};

use distlock::{
    api::{DistributedLock, Guarantee, Tenure},
    backend::{Occupant, Renewal},
};
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use super::{ENSEMBLE, LONG, RECIPES, SINGLE, servers::MAX_SESSION};
use crate::{
    harness::{Site, eventually},
    suite::Rig,
};

#[apply(live)]
fn locks_share_a_session_that_goes_with_the_last_of_them() {
    let (subject, outsider) = (SINGLE.subject("Ephemeral"), SINGLE.outsider());
    let (site, proxy) = (Site::new(), Proxy::start(SINGLE.ports[0]).unwrap());
    let backend = (subject.backend)(&[proxy.port()]);
    let names: Vec<_> = (0..20).map(|index| format!("lock-{index}")).collect();
    for name in &names {
        site.lock(name, json!({"backend": backend, "holderPolicy": {"holder": "me"}}));
    }
    let keys: Vec<_> =
        names.iter().map(|name| site.until(name, |status| status.holder.is_some()).key.unwrap()).collect();
    eventually("one session has all the nodes", || {
        let sessions: Vec<_> = keys.iter().map(|key| outsider.get(key).unwrap().1.ephemeral_owner).collect();
        sessions.iter().all(|session| *session == sessions[0]) && proxy.open_connections() == 1
    });

    names.iter().for_each(|name| site.delete::<DistributedLock>(name));
    eventually("the connection is closed", || proxy.open_connections() == 0);
    assert!(keys.iter().all(|key| outsider.get(key).is_none()));
}

#[apply(live)]
fn a_living_session_does_not_keep_a_forgotten_node() {
    let outsider = SINGLE.outsider();
    let holds = RECIPES.map(|recipe| {
        let rig = Rig::new(&SINGLE.subject(recipe));
        let (mut probe, start) = (rig.probe(3), Instant::now());
        probe.take();
        (outsider.lock_node(&rig.key), probe, start)
    });
    for (path, mut probe, start) in holds {
        eventually("the node is gone", || probe.inspect().unwrap().occupant == Occupant::Nobody);
        assert!(start.elapsed() >= Duration::from_secs(3));
        assert!(outsider.get(&path).is_none());
        assert_eq!(probe.renew(), Ok(Renewal::Lost));
    }
}

#[apply(live)]
fn a_forgotten_hold_spares_the_node_that_another_has_taken_on() {
    let mut holds = Vec::new();
    for recipe in RECIPES {
        let subject = SINGLE.subject(recipe);
        for is_same_session in [true, false] {
            let rig = Rig::new(&subject);
            let mut forgotten = rig.probe(4);
            forgotten.take();
            let heir = if is_same_session { &rig } else { &rig.beside(&subject) };
            holds.push((heir.resume(&forgotten.tenure), forgotten));
            holds.iter_mut().for_each(|(heir, _)| assert!(heir.keeps()));
        }
    }
    let start = Instant::now();
    eventually("the forgotten holds have lapsed", || {
        holds.iter_mut().for_each(|(heir, _)| assert!(heir.keeps()));
        start.elapsed() > Duration::from_secs(5)
    });
}

#[apply(live)]
fn a_clean_up_under_way_spares_a_node_that_is_swapped_in() {
    let subject = SINGLE.subject("Ephemeral");
    // A busy machine may miss the moment, and then the clean-up rightly wins.
    eventually("the swap comes between the clean-up's read and its delete", || {
        let rig = Rig::new(&subject);
        let (far, proxies) = rig.through_proxies(&subject);
        let mut forgotten = far.probe(4);
        let mut heir = rig.resume(&Tenure { lease_seconds: LONG, ..forgotten.tenure.clone() });
        heir.inspect().unwrap();
        let lease = forgotten.take();
        proxies[0].set(Mode::DelayReplies(Duration::from_millis(1500)));
        std::thread::sleep(lease + Duration::from_millis(300));
        if !heir.keeps() {
            return false;
        }
        // The new node has the version of the old. One slow round trip later, the delete has been sent.
        _ = forgotten.inspect();
        assert!(heir.keeps());
        true
    });
}

#[apply(live)]
fn two_operators_renew_one_tenure_at_once() {
    for recipe in RECIPES {
        let subject = ENSEMBLE.subject(recipe);
        let rig = Rig::new(&subject);
        let (mut first, mut rival) = (rig.probe(LONG), rig.beside(&subject).probe(LONG));
        first.take();
        let mut second = rig.beside(&subject).resume(&first.tenure);
        let mut tokens: Vec<_> = std::thread::scope(|scope| {
            let minters = [&mut first, &mut second]
                .map(|probe| scope.spawn(|| (0..20).map(|_| probe.token(1)).collect::<Vec<_>>()));
            while !minters.iter().all(|minter| minter.is_finished()) {
                assert!(!rival.takes());
            }
            minters.into_iter().flat_map(|minter| minter.join().unwrap()).collect()
        });
        tokens.sort();
        assert_eq!(tokens, (1..=40).collect::<Vec<_>>());
        second.release().unwrap();
        assert!(!first.keeps() && rival.takes());
        rival.release().unwrap();
    }
}

#[apply(live)]
fn a_hold_leaves_a_session_that_has_gone_silent() {
    let outsider = SINGLE.outsider();
    for recipe in ["EphemeralSequential", "Ephemeral"] {
        let subject = SINGLE.subject(recipe);
        let (rig, proxies) = Rig::new(&subject).through_proxies(&subject);
        let mut probe = rig.probe(LONG);
        probe.take();
        let path = outsider.lock_node(&rig.key);
        let session = outsider.get(&path).unwrap().1.ephemeral_owner;

        proxies[0].stall_open();
        let patient = std::mem::replace(&mut probe.deadline, Duration::from_millis(200));
        probe.renew().unwrap_err();
        probe.deadline = patient;
        assert!(probe.keeps());
        assert_ne!(outsider.get(&path).unwrap().1.ephemeral_owner, session);
        probe.release().unwrap();
    }
}

#[apply(live)]
fn a_node_whose_reply_was_lost_is_found_again() {
    let outsider = SINGLE.outsider();
    for recipe in RECIPES {
        let subject = SINGLE.subject(recipe);
        let (rig, proxies) = Rig::new(&subject).through_proxies(&subject);
        let mut probe = rig.probe(LONG);
        let node = || {
            let path = outsider.lock_node(&rig.key);
            let (data, stat) = outsider.get(&path)?;
            (!data.is_empty()).then_some((path, stat.mzxid))
        };
        let (mut first_path, mut cuts) = (None, 0);
        eventually("three calls have been cut short", || {
            probe.inspect().unwrap();
            let before = node();
            // Each reply is late enough, on most tries, for the connection to be cut between a write and its answer.
            proxies[0].set(Mode::DelayReplies(Duration::from_millis(300)));
            std::thread::scope(|scope| {
                let call = scope.spawn(|| probe.acquire());
                eventually("the write has landed", || node() != before);
                proxies[0].cut();
                cuts += usize::from(call.join().unwrap().is_err());
            });
            proxies[0].set(Mode::Forward);
            let path = node().unwrap().0;
            assert_eq!(first_path.get_or_insert(path.clone()), &path);
            cuts == 3
        });
        assert!(probe.takes());
        assert_eq!(node().map(|(path, _)| path), first_path);
        probe.release().unwrap();
        assert_eq!(node(), None);
    }
}

#[apply(live)]
fn a_slow_session_is_kept_though_the_call_that_made_it_is_dropped() {
    let subject = SINGLE.subject("Ephemeral");
    let (rig, proxies) = Rig::new(&subject).through_proxies(&subject);
    // A session takes three replies and an inspection two or more, while a call has time for four.
    proxies[0].set(Mode::DelayReplies(Duration::from_millis(250)));
    let mut probe = rig.probe(LONG);
    probe.deadline = Duration::from_millis(1150);
    eventually("a call gets through", || probe.inspect().is_ok());
    probe.take();
}

#[apply(live)]
fn status_shows_the_guarantee_and_a_shortened_lease() {
    let site = Site::new();
    let longest = MAX_SESSION.as_millis() as i64;
    for (name, subject, lease, guarantee, effective) in [
        ("a", SINGLE.subject("EphemeralSequential"), LONG, Guarantee::DurableServer, Some(longest)),
        ("b", ENSEMBLE.subject("Ephemeral"), LONG, Guarantee::Consensus, Some(longest - 3000)),
        ("c", ENSEMBLE.subject("EphemeralSequential"), 30, Guarantee::Consensus, None),
        ("d", ENSEMBLE.subject("PersistentSequential"), LONG, Guarantee::Consensus, None),
    ] {
        let holder = json!({"holder": "me"});
        site.lock(name, json!({"backend": subject.spec(), "leaseDurationSeconds": lease, "holderPolicy": holder}));
        let store = site.until(name, |status| status.holder.is_some() && status.store.is_some()).store.unwrap();
        assert_eq!((store.guarantee, store.effective_lease_milliseconds), (guarantee, effective), "{name}");
    }
}
