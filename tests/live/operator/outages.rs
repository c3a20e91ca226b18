//! The operator, the API server or the store goes away.

use std::{thread, time::Duration};

use distlock::api::{
    DistributedLock, LockClaim,
    condition::{ACQUIRED, READY},
};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use nix::sys::signal::Signal;
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use crate::{
    harness::{CLUSTER, HOLD, Site, eventually},
    stores::redis::Redis,
};

pub fn site_behind_proxy() -> (Site<'static>, Proxy, String) {
    let (site, proxy) = (Site::without_operator(&CLUSTER), Proxy::start(CLUSTER.port()).unwrap());
    let kubeconfig = CLUSTER.kubeconfig_via(proxy.port()).unwrap();
    site.start_operator(|command| _ = command.env("KUBECONFIG", &kubeconfig));
    (site, proxy, kubeconfig.to_str().unwrap().into())
}

#[apply(live)]
fn operators_that_share_one_namespace_each_serve_their_other() {
    let [home, first, second] = [(); 3].map(|()| Site::without_operator(&CLUSTER));
    let _operators = [&first, &second].map(|other| {
        let served = format!("--watch-namespace={},{}", home.namespace, other.namespace);
        home.extra_operator(|command| _ = command.arg(served))
    });
    for site in [&home, &first, &second] {
        site.lock("a", json!({}));
        site.run(&["a"], "true").assert_exits(0);
    }
}

#[apply(live)]
fn with_the_operator_frozen_the_command_stops_before_the_key_expires() {
    let (site, redis) = (Site::new(), Redis::start());
    site.lock("l", json!({"leaseDurationSeconds": 6}));
    site.lock("r", json!({"leaseDurationSeconds": 6, "key": "k", "backend": redis.subject().spec()}));
    let stubborn = format!("trap '' TERM; {HOLD}");
    let mut holders = ["l", "r"].map(|lock| site.run(&[lock], &stubborn));
    holders.iter().for_each(|holder| _ = holder.token());
    site.operator().freeze().unwrap();

    eventually("both have lapsed", || {
        let renewed = site.get::<Lease>("distlock-l").unwrap().spec.unwrap().renew_time.unwrap().0;
        let lapsed = [
            k8s_openapi::jiff::Timestamp::now() > renewed + Duration::from_secs(6),
            !redis.query::<bool>(&["EXISTS", "k"]),
        ];
        assert!(lapsed.iter().zip(&holders).all(|(lapsed, holder)| !(*lapsed && holder.is_working())), "{lapsed:?}");
        lapsed == [true, true]
    });
    holders.iter_mut().for_each(|holder| holder.assert_exits(76));
    site.operator().thaw().unwrap();
    ["l", "r"].iter().for_each(|lock| site.hold(lock).finish());
}

#[apply(live)]
fn cut_off_from_the_store_the_command_stops_before_an_outsider_gets_in() {
    let (site, redis) = (Site::new(), Redis::start());
    let store = Proxy::start(redis.port).unwrap();
    let backend = json!({"redis": {"url": format!("redis://127.0.0.1:{}", store.port())}});
    site.lock("a", json!({"backend": backend, "key": "k", "leaseDurationSeconds": 6}));
    let mut holder = site.run(&["a"], &format!("trap '' TERM; {HOLD}"));
    holder.token();
    store.set(Mode::Swallow);
    eventually("the outsider is in", || redis.query::<Option<String>>(&["SET", "k", "theirs", "NX"]).is_some());
    assert!(!holder.is_working());
    holder.assert_exits(76);
}

#[apply(live)]
fn contenders_that_give_up_at_any_moment_leave_no_key() {
    let (site, redis) = (Site::new(), Redis::start());
    let store = Proxy::start(redis.port).unwrap();
    let backend = json!({"redis": {"url": format!("redis://127.0.0.1:{}", store.port())}});
    let locks: Vec<_> = (0..20).map(|n| format!("lock-{n}")).collect();
    locks
        .iter()
        .for_each(|lock| site.lock(lock, json!({"backend": backend, "key": lock, "leaseDurationSeconds": 600})));
    locks.iter().for_each(|lock| _ = site.until_reason(lock, ACQUIRED, "Free"));
    store.set(Mode::DelayReplies(Duration::from_millis(500)));
    let give_up_often = |seed, lock: &str| {
        let mut random = fastrand::Rng::with_seed(seed);
        for claim in (0..10).map(|n| format!("{lock}-{n}")) {
            site.claim(&claim, json!({"lock": lock}));
            thread::sleep(Duration::from_millis(random.u64(..1200)));
            site.delete::<LockClaim>(&claim);
        }
    };
    thread::scope(|scope| {
        (0..).zip(&locks).for_each(|(seed, lock)| _ = scope.spawn(move || give_up_often(seed, lock)))
    });
    assert!(!redis.query::<Vec<String>>(&["KEYS", "*token"]).is_empty(), "no key was ever taken");
    locks.iter().for_each(|lock| eventually("the key is gone", || !redis.query::<bool>(&["EXISTS", lock])));
}

#[apply(live)]
fn a_restart_with_the_secret_briefly_unreadable_disturbs_no_holder() {
    let (site, redis) = (Site::new(), Redis::start());
    site.secret("s", &[("url", &redis.url())]);
    site.lock("a", json!({"backend": {"redis": {"urlFrom": {"name": "s", "key": "url"}}}}));
    let (mut holder, waiter) = (site.hold("a"), site.contend("a"));
    site.delete::<Secret>("s");
    site.operator().restart().unwrap();
    site.until_reason("a", READY, "SecretUnavailable");
    site.secret("s", &[("url", &redis.url())]);
    site.until_renewed("a", 1);
    assert!(!waiter.has_started());
    holder.finish();
    waiter.token();
}

#[apply(live)]
fn watches_that_go_silent_lose_no_holder_and_no_hand_off() {
    let (site, proxy, kubeconfig) = site_behind_proxy();
    site.lock("a", json!({}));
    let mut holder = site.run(&["a", "--kubeconfig", &kubeconfig], HOLD);
    holder.token();
    let mut waiter = site.run(&["a", "--kubeconfig", &kubeconfig], "true");
    site.until("a", |status| status.waiting == Some(1));
    proxy.stall_open();
    site.until_renewed("a", 2);
    holder.finish();
    waiter.assert_exits(0);
}

#[apply(live)]
fn operators_with_one_home_and_other_namespaces_both_work() {
    let [home, sites @ ..] = [(); 3].map(|()| Site::without_operator(&CLUSTER));
    let _operators =
        sites.each_ref().map(|site| home.extra_operator(|it| _ = it.args(["--watch-namespace", &site.namespace])));
    for site in &sites {
        site.lock("a", json!({}));
        site.hold("a").finish();
    }
}

#[apply(live)]
fn a_standby_takes_over_from_a_leader_that_stops_or_hangs() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 15}));
    let mut holder = site.hold("a");
    let standby = site.extra_operator(|_| {});
    standby.wait_until("it stands by", || standby.log().contains("standing by")).unwrap();
    site.operator().freeze().unwrap();
    site.until_renewed("a", 2);

    site.operator().thaw().unwrap();
    site.operator().wait_until("it stands down", || site.operator().log().contains("standing by")).unwrap();
    let leader =
        || site.get::<Lease>("namespace.operator.distlock.dev").unwrap().spec.unwrap().holder_identity.unwrap();
    let stopped_leader = leader();
    standby.signal(Signal::SIGTERM).unwrap();
    assert!(standby.wait().unwrap().success());
    assert_ne!(leader(), stopped_leader, "a leader that stopped must not be waited out");
    site.until_renewed("a", 1);
    holder.finish();
}

#[apply(live)]
fn a_standby_that_is_first_back_from_an_outage_leaves_the_leader_time_to_renew() {
    let (site, leaders_way, _) = site_behind_proxy();
    site.operator().wait_until("it leads", || site.operator().log().contains("leading")).unwrap();
    let standbys_way = Proxy::start(CLUSTER.port()).unwrap();
    let kubeconfig = CLUSTER.kubeconfig_via(standbys_way.port()).unwrap();
    let standby = site.extra_operator(|command| _ = command.env("KUBECONFIG", kubeconfig));
    standby.wait_until("it stands by", || standby.log().contains("standing by")).unwrap();

    // The outage outlasts the leader's lease of 4 s, and ends later for the leader.
    leaders_way.set(Mode::Refuse);
    standbys_way.set(Mode::Refuse);
    thread::sleep(Duration::from_secs(5));
    standbys_way.set(Mode::Forward);
    thread::sleep(Duration::from_millis(1200));
    let renewal = || site.get::<Lease>("namespace.operator.distlock.dev").unwrap().spec.unwrap().renew_time;
    let before = renewal();
    leaders_way.set(Mode::Forward);
    eventually("somebody leads", || renewal() > before);
    assert!(!standby.log().contains("leading"), "{}", standby.log());
}

#[apply(live)]
fn a_release_while_the_operator_is_away_is_honoured_at_its_return() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 600}));
    let (mut holder, waiter) = (site.hold("a"), site.contend("a"));
    site.until("a", |status| status.waiting == Some(1));
    site.operator().kill().unwrap();
    holder.finish();
    site.operator().restart().unwrap();
    waiter.token();
}

#[apply(live)]
fn faults_are_named_heal_and_disturb_no_other_lock() {
    let (site, redis) = (Site::new(), Redis::start());
    let proxy = Proxy::start(redis.port).unwrap();
    let via_proxy = json!({"redis": {"url": format!("redis://default:hunter2@127.0.0.1:{}", proxy.port())}});
    site.lock("healthy", json!({"leaseDurationSeconds": 5}));
    let mut holder = site.hold("healthy");

    proxy.set(Mode::Swallow);
    let standing = json!({"holder": "x"});
    site.lock("silent", json!({"backend": via_proxy, "holderPolicy": standing}));
    site.lock(
        "secret",
        json!({"backend": {"redis": {"urlFrom": {"name": "s", "key": "url"}}}, "holderPolicy": standing}),
    );
    assert!(site.until_reason("secret", READY, "SecretUnavailable").contains("no Secret s"));
    site.secret("s", &[("uri", "")]);
    eventually("the key is named", || {
        site.until_reason("secret", READY, "SecretUnavailable").contains("no key \"url\"")
    });
    site.until_reason("silent", READY, "StoreUnreachable");
    site.until_reason("silent", ACQUIRED, "StoreUnreachable");

    site.secret("s", &[("url", &format!("{}\r\n", redis.url().replace("redis", "Redis")))]);
    site.until_reason("secret", ACQUIRED, "Held");
    proxy.set(Mode::Forward);
    site.until_reason("silent", ACQUIRED, "Held");
    site.until_reason("silent", READY, "StoreAnswers");
    holder.finish();
    assert!(!(site.operator().log() + &site.must("get events")).contains("hunter2"));
}

#[apply(live)]
fn a_holder_outlives_its_secret_and_the_lock_goes_without_it() {
    let (site, redis) = (Site::new(), Redis::start());
    site.secret("s", &[("url", &redis.url())]);
    site.lock("a", json!({"backend": {"redis": {"urlFrom": {"name": "s", "key": "url"}}}, "leaseDurationSeconds": 5}));
    let mut holder = site.hold("a");
    site.delete::<Secret>("s");
    site.until_reason("a", READY, "SecretUnavailable");
    site.until_renewed("a", 5);

    site.operator().restart().unwrap();
    site.delete::<DistributedLock>("a");
    holder.assert_exits(76);
    eventually("the lock is gone", || site.get::<DistributedLock>("a").is_none());
    eventually("the key has lapsed", || !redis.query::<bool>(&["EXISTS", &format!("distlock:{}:a", site.namespace)]));
}
