//! Grants, queues and hand-offs.

use std::{fs, thread, time::Duration};

use distlock::{
    api::{DistributedLock, LockClaim, condition::ACQUIRED, pod::LABEL},
    client::{Contender, Patience, Request},
};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Pod},
    jiff::Timestamp,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    harness::{CLUSTER, Journal, Site, block_on, eventually},
    stores::redis::Redis,
};

fn lease_holder(site: &Site, name: &str) -> Option<String> {
    site.get::<Lease>(name)?.spec?.holder_identity.filter(|holder| !holder.is_empty())
}

#[apply(on_lease_and_redis)]
fn eight_processes_lose_no_update(backend: Value) {
    let site = Site::new();
    site.lock("a", json!({"backend": backend}));
    fs::write(site.folder.path().join("count"), "0").unwrap();
    let add = "n=$(cat count); echo $DISTLOCK_FENCING_TOKEN >>tokens; echo $((n + 1)) >count";
    thread::scope(|scope| {
        for _ in 0..8 {
            let mut run = site.distlock("run", &["a", "--", "sh", "-c", add]);
            scope.spawn(move || (0..25).for_each(|_| _ = xtask::process::output(&mut run).unwrap()));
        }
    });
    let read = |name| fs::read_to_string(site.folder.path().join(name)).unwrap();
    assert_eq!(read("count").trim(), "200");
    let tokens: Vec<i64> = read("tokens").lines().map(|token| token.parse().unwrap()).collect();
    assert!(tokens.len() == 200 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    eventually("no claim is left", || {
        block_on(site.api::<LockClaim>().list(&Default::default())).unwrap().items.is_empty()
    });
    eventually("the finalizer is off", || site.get::<DistributedLock>("a").unwrap().metadata.finalizers.is_none());
}

#[apply(on_lease_and_redis)]
fn a_killed_holder_is_passed_within_a_lease_and_a_second(backend: Value) {
    let site = Site::new();
    site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 5}));
    let holder = site.hold("a");
    let dead_waiters = [site.contend("a"), site.contend("a")];
    site.until("a", |status| status.waiting == Some(2));
    let mut next = site.contend("a");
    site.until("a", |status| status.waiting == Some(3));

    dead_waiters.iter().chain([&holder]).for_each(|contender| contender.signal(Signal::SIGKILL));
    let killed = Timestamp::now();
    assert!(next.token() > holder.token());
    assert!(Timestamp::now() < killed + Duration::from_secs(6));
    assert!(!holder.is_working());
    next.finish();
}

#[apply(on_lease_and_redis)]
fn two_operators_at_once_grant_to_one_at_a_time(backend: Value) {
    // A cluster-wide operator would serve other tests' locks, so the second one gets its own idea of who leads.
    let site = Site::new();
    site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 10}));
    site.until_reason("a", ACQUIRED, "Free");
    let kubeconfig = crate::operator::access::operator_without_election(&site);
    let second = site.extra_operator(|command| _ = command.env("KUBECONFIG", kubeconfig));
    second.wait_until("it works too", || second.log().contains("watching")).unwrap();

    let journal = Journal::new();
    let mut contenders = ["x", "y", "z"].map(|side| journal.take_turns(&site, "a", side));
    eventually("many turns are done", || journal.changes_of_side() >= 40);
    journal.stop();
    contenders.iter_mut().for_each(|contender| contender.assert_exits(0));
    journal.assert_exclusive();
}

#[apply(live)]
fn the_key_is_in_the_store_until_the_lock_is_deleted() {
    let (site, redis) = (Site::new(), Redis::start());
    let policy = json!({"holder": "maintenance"});
    site.lock("l", json!({"holderPolicy": policy}));
    site.lock("r", json!({"holderPolicy": policy, "backend": redis.subject().spec()}));
    site.must("wait dlock/l dlock/r --for=condition=Acquired --timeout=90s");
    let in_redis = || redis.query::<Option<String>>(&["GET", &format!("distlock:{}:r", site.namespace)]);
    assert_eq!(lease_holder(&site, "distlock-l"), Some(site.status("l").tenure.unwrap().id));
    assert_eq!(in_redis(), Some(site.status("r").tenure.unwrap().id));

    site.must("delete dlock/l dlock/r --timeout=90s");
    assert_eq!((lease_holder(&site, "distlock-l"), in_redis()), (None, None));
}

#[apply(live)]
fn a_new_standing_holder_is_not_acquired_on_the_old_ones_condition() {
    let site = Site::new();
    site.lock("a", json!({"holderPolicy": {"holder": "first"}}));
    site.until_reason("a", ACQUIRED, "Held");
    let first = site.status("a").fencing_token;
    site.claim("between", json!({"lock": "a"}));
    site.until("a", |status| status.waiting == Some(1));

    site.operator().freeze().unwrap();
    site.lock("a", json!({"holderPolicy": {"holder": "second"}}));
    assert!(!site.kubectl(&["wait", "dlock/a", "--for=condition=Acquired", "--timeout=0"], "").status.success());
    site.operator().thaw().unwrap();
    site.until_reason("a", ACQUIRED, "Waiting");
    assert_eq!(site.status("a").holder.as_deref(), Some("between"));
    site.delete::<LockClaim>("between");
    site.until_reason("a", ACQUIRED, "Held");
    let status = site.status("a");
    assert!(status.holder.as_deref() == Some("second") && status.fencing_token > first);
}

#[apply(live)]
fn hand_written_claims_hold_in_order_until_deleted() {
    let site = Site::without_operator(&CLUSTER);
    site.lock("a", json!({"leaseDurationSeconds": 4}));
    // Within one second, and against the order of their names.
    let names = ["z", "m", "b", "urgent"];
    names[..3].iter().for_each(|name| site.claim(name, json!({"lock": "a"})));
    site.start_operator(|_| {});
    eventually("the first is granted", || site.claim_status("z").is_granted());
    site.claim("urgent", json!({"lock": "a", "priority": 1}));
    site.until_renewed("a", 5);
    assert!(site.until_reason("a", ACQUIRED, "Held").contains("until the LockClaim z is deleted"));
    eventually("an Event says so", || site.must("get events").contains("until the LockClaim z is deleted"));

    for name in ["z", "urgent", "m", "b"] {
        eventually("the next is granted", || site.claim_status(name).is_granted());
        assert_eq!(site.claim_status(name).fencing_token, site.status("a").fencing_token);
        site.delete::<LockClaim>(name);
    }
    site.until_reason("a", ACQUIRED, "Free");
}

#[apply(live)]
fn a_claim_that_reuses_a_name_is_a_new_contender() {
    let site = Site::new();
    site.lock("a", json!({}));
    site.claim("c", json!({"lock": "a"}));
    eventually("it is granted", || site.claim_status("c").is_granted());
    site.claim("waiter", json!({"lock": "a"}));

    site.operator().kill().unwrap();
    site.delete::<LockClaim>("c");
    site.claim("c", json!({"lock": "a"}));
    site.operator().restart().unwrap();
    eventually("the waiter is granted", || site.claim_status("waiter").is_granted());
    assert!(!site.claim_status("c").is_granted());
}

#[apply(live)]
fn a_claim_waits_for_its_lock_to_be_created() {
    let site = Site::new();
    site.claim("early", json!({"lock": "a"}));
    eventually("it is told", || site.claim_status("early").answer().is_some_and(|it| it.reason == "LockNotFound"));
    site.lock("a", json!({}));
    eventually("it is granted", || site.claim_status("early").is_granted());
}

#[apply(live)]
fn shared_claims_and_semaphores_admit_several() {
    let site = Site::new();
    site.lock("a", json!({"holderPolicy": {"maxHolders": 2}}));
    for (name, mode) in [
        ("r1", "Shared"),
        ("r2", "Shared"),
        ("r3", "Shared"),
        ("w1", "Exclusive"),
        ("w2", "Exclusive"),
        ("w3", "Exclusive"),
    ] {
        site.claim(name, json!({"lock": "a", "mode": mode}));
    }
    let until = |names: &[&str], waiting| {
        site.until("a", |it| it.holders.iter().map(|holder| &holder.name).eq(names) && it.waiting == Some(waiting))
    };
    until(&["r1", "r2"], 4);
    site.delete::<LockClaim>("r1");
    until(&["r2", "r3"], 3);
    ["r2", "r3"].iter().for_each(|name| site.delete::<LockClaim>(name));
    until(&["w1", "w2"], 1);
}

#[apply(live)]
fn deleting_a_lock_lets_its_holder_finish_and_grants_nothing() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 5}));
    let (mut holder, waiter) = (site.hold("a"), site.contend("a"));
    site.until("a", |status| status.waiting == Some(1));
    site.delete::<DistributedLock>("a");
    site.contend("a").assert_exits(66);
    site.until_renewed("a", 2);
    holder.finish();
    eventually("the lock is gone", || site.get::<DistributedLock>("a").is_none());
    assert!(!waiter.has_started());

    site.lock("a", json!({}));
    assert!(waiter.token() > holder.token());
}

#[apply(live)]
fn a_lock_that_was_replaced_by_force_waits_out_the_old_holder() {
    let (site, redis) = (Site::new(), Redis::start());
    site.lock("a", json!({"leaseDurationSeconds": 10}));
    let mut old = site.hold("a");
    old.signal(Signal::SIGSTOP);
    site.operator().kill().unwrap();
    site.delete::<DistributedLock>("a");
    site.must(r#"patch dlock/a --type=merge --patch={"metadata":{"finalizers":null}}"#);
    // In another store, so that only the claim tells of the old holder.
    site.lock("a", json!({"backend": redis.subject().spec()}));
    site.operator().restart().unwrap();

    let new = site.hold("a");
    assert!(!old.is_working() && new.token() > old.token());
    old.signal(Signal::SIGCONT);
    old.assert_exits(76);
}

#[apply(live)]
fn a_program_takes_the_lock_through_the_rust_api() {
    let site = Site::new();
    let request = Request::new("a").holder("program").create();
    let mut contender = Contender::new(site.client.clone(), &site.namespace, request, Patience::Unlimited);
    let mut hold = block_on(contender.acquire(|_| {})).unwrap();
    let status = site.status("a");
    assert_eq!((status.holder.as_deref(), status.fencing_token), (Some("program"), Some(hold.token())));

    site.delete::<LockClaim>(status.holders[0].claim.as_ref().unwrap());
    assert!(block_on(hold.lost()).to_string().contains("deleted"));
    site.until_reason("a", ACQUIRED, "Stopping");
    block_on(hold.release()).unwrap();
    // With its claim gone, it cannot say that it has stopped, and is waited out.
    assert_eq!(site.status("a").holders[0].stopping.as_deref(), Some("ClaimDeleted"));
}

#[apply(live)]
fn a_failed_pod_frees_the_lock_whatever_the_reason() {
    let site = Site::new();
    site.lock("a", json!({}));
    // Longer than any test waits, so the lock is freed on proof and not waited out.
    let spec = json!({
        "schedulingGates": [{"name": LABEL}],
        "terminationGracePeriodSeconds": 600,
        "containers": [{"name": "c", "image": "none"}],
    });
    let ended = json!({"name": "c", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 137}}});
    let preempted = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    for (pod, reason, conditions) in [("preempted", "Preempting", preempted), ("odd", "Unheard", json!([]))] {
        site.try_apply::<Pod>(pod, json!({"metadata": {"labels": {LABEL: "a"}}, "spec": spec})).unwrap();
        site.until("a", |status| status.holder.as_deref() == Some(pod));
        let status =
            json!({"phase": "Failed", "reason": reason, "conditions": conditions, "containerStatuses": [ended]});
        site.must(&format!("patch pod {pod} --subresource=status --patch={}", json!({"status": status})));
        site.until_reason("a", ACQUIRED, "Free");
    }
}
