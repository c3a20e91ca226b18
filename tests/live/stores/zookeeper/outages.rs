//! Servers and operators that die, freeze or have the wrong time.

use std::time::{Duration, Instant};

use distlock::{
    api::condition::{ACQUIRED, FaultKind},
    backend::{Renewal, Secrets},
};
use serde_json::json;
use xtask::proxy::Mode;

use super::{
    LONG, RECIPES, SINGLE,
    servers::{ZooKeeper, backend},
};
use crate::{
    harness::{CLUSTER, Site, eventually, poll, unique},
    suite::Rig,
};

#[apply(live)]
fn holders_outlive_the_leader() {
    let (zookeeper, site) = (ZooKeeper::ensemble(), Site::new());
    let locks = RECIPES.map(|recipe| {
        let name = recipe.to_lowercase();
        site.lock(&name, json!({"backend": backend(&zookeeper.ports, recipe), "leaseDurationSeconds": 16}));
        (site.hold(&name), site.contend(&name), name)
    });

    zookeeper.servers[zookeeper.leader()].kill().unwrap();
    // For longer than the sessions from before can have lasted.
    site.until_renewed(&locks[0].2, 6);
    for (mut holder, mut waiter, _) in locks {
        assert!(holder.is_working() && !waiter.has_started());
        holder.finish();
        assert!(waiter.token() > holder.token());
        waiter.finish();
    }
}

#[apply(live)]
fn a_follower_that_is_cut_off_renews_nothing() {
    let zookeeper = ZooKeeper::ensemble();
    let follower = (zookeeper.leader() + 1) % 3;
    let mut probes = RECIPES.map(|recipe| {
        let rig = Rig::open(backend(&[zookeeper.ports[follower]], recipe), Secrets::default()).unwrap();
        let mut probe = rig.probe(LONG);
        probe.take();
        probe
    });
    let others = || zookeeper.servers.iter().enumerate().filter(|(index, _)| *index != follower);

    others().for_each(|(_, server)| server.freeze().unwrap());
    for probe in &mut probes {
        probe.deadline = Duration::from_secs(1);
        assert_eq!(probe.renew().unwrap_err().kind, FaultKind::StoreUnreachable);
    }
    others().for_each(|(_, server)| server.thaw().unwrap());
    for probe in &mut probes {
        assert!(matches!(poll(|| probe.renew().ok()), Some(Renewal::Held { .. })));
    }

    // Named first or not, a frozen server holds up no session.
    zookeeper.servers[follower].freeze().unwrap();
    for _ in 0..6 {
        assert!(Rig::new(&zookeeper.subject("Ephemeral")).probe(LONG).takes());
    }
}

#[apply(live)]
fn holds_outlive_a_restart_of_the_server() {
    let zookeeper = ZooKeeper::single(|_| String::new());
    let mut probes = RECIPES.map(|recipe| Rig::new(&zookeeper.subject(recipe)).probe(LONG));
    for probe in &mut probes {
        probe.take();
        probe.token(7);
    }

    zookeeper.servers[0].kill().unwrap();
    let refused = format!("ZooKeeper at 127.0.0.1:{} is not answering: Connection refused", zookeeper.ports[0]);
    eventually("it names the cause", || probes[0].renew().unwrap_err().message.starts_with(&refused));
    zookeeper.servers[0].restart().unwrap();
    zookeeper.wait_until_serving(0);
    for probe in &mut probes {
        assert!(matches!(poll(|| probe.renew().ok()), Some(Renewal::Held { .. })));
        assert_eq!(probe.token(1), 8);
    }
}

#[apply(live)]
fn a_silent_server_is_named_in_every_fault_once_it_is_known() {
    let subject = SINGLE.subject("PersistentSequential");
    let (rig, proxies) = Rig::new(&subject).through_proxies(&subject);
    let mut probe = rig.probe(2);
    probe.deadline = Duration::from_secs(2);
    proxies[0].set(Mode::Swallow);
    let mut is_named = || probe.inspect().unwrap_err().message.contains(&proxies[0].port().to_string());
    eventually("the server is named", &mut is_named);
    assert!(is_named() && is_named());

    proxies[0].set(Mode::Forward);
    probe.take();
}

#[apply(live)]
fn a_persistent_node_expires_on_time_whatever_the_clocks_say() {
    for skews in [["-3m", "+3m"], ["+3m", "-3m"]] {
        let spec = json!({
            "backend": backend(&SINGLE.ports, "PersistentSequential"),
            "key": format!("/{}", unique()),
            "leaseDurationSeconds": 5,
            "holderPolicy": {"holder": "me"},
        });
        let [holder, rival] = skews.map(|skew| {
            let site = Site::without_operator(&CLUSTER);
            site.start_operator(|command| {
                command.env("LD_PRELOAD", xtask::programs::libfaketime().unwrap());
                command.env("FAKETIME", skew).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
            });
            site
        });
        holder.lock("a", spec.clone());
        let key = holder.until("a", |status| status.holder.is_some()).key.unwrap();
        rival.lock("a", spec);
        SINGLE.outsider().until_children(&key, 2);
        let before_last_renewal = Instant::now();
        holder.until_renewed("a", 2);
        rival.until_reason("a", ACQUIRED, "HeldElsewhere");

        holder.operator().kill().unwrap();
        // Patience ends long before three minutes do.
        rival.until_reason("a", ACQUIRED, "Held");
        assert!(before_last_renewal.elapsed() >= Duration::from_secs(5));
    }
}
