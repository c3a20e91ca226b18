//! Applications that lock the same key directly, and a store that forgets.

use distlock::api::condition::{ACQUIRED, READY};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;

use crate::{
    harness::{CLUSTER, Site, eventually},
    stores::redis::Redis,
};

#[apply(live)]
fn a_key_set_by_another_application_is_respected_then_taken() {
    let (site, redis) = (Site::new(), Redis::start());
    let (backend, owner) = (redis.subject().spec(), || redis.query::<Option<String>>(&["GET", "order:lock"]));
    site.lock("a", json!({"backend": backend, "key": "order:lock"}));
    site.until_reason("a", ACQUIRED, "Free");
    redis.query::<()>(&["SET", "order:lock", "theirs", "NX", "PX", "600000"]);
    site.until_reason("a", ACQUIRED, "HeldElsewhere");
    site.until_reason("a", READY, "StoreAnswers");

    let mut impatient = site.run(&["a", "--no-wait"], "echo ran");
    impatient.assert_exits(75);
    assert!(impatient.stderr().contains("another cluster or application") && impatient.stdout().is_empty());
    site.lock("doomed", json!({"backend": backend, "key": "order:lock", "holderPolicy": {"holder": "x"}}));
    site.until_reason("doomed", ACQUIRED, "HeldElsewhere");
    site.must("delete dlock/doomed --timeout=90s");
    let mut waiter = site.contend("a");
    site.until("a", |status| status.waiting == Some(1));
    assert_eq!(owner().as_deref(), Some("theirs"));

    redis.query::<()>(&["DEL", "order:lock"]);
    waiter.token();
    assert_eq!(redis.query::<Option<String>>(&["SET", "order:lock", "theirs", "NX", "PX", "600000"]), None);
    waiter.finish();
    eventually("the key is free", || owner().is_none());
}

#[apply(live)]
fn flushall_in_mid_hold_gives_no_overlap_and_no_lower_token() {
    let (site, redis) = (Site::new(), Redis::start());
    site.lock("a", json!({"backend": redis.subject().spec(), "leaseDurationSeconds": 10}));
    // It takes no notice of TERM, so it runs on for the whole of its grace.
    let mut holder = site.run(&["a"], "trap '' TERM; echo $$ $DISTLOCK_FENCING_TOKEN; exec cat");
    let pid = holder.numbers()[0];
    let mut next = site.run(&["a"], &format!("echo $$ $DISTLOCK_FENCING_TOKEN; ! kill -0 {pid}"));
    site.until("a", |status| status.waiting == Some(1));

    redis.query::<()>(&["FLUSHALL"]);
    holder.assert_exits(76);
    assert!(holder.stderr().contains("key is gone from the store, or has another owner"), "{}", holder.stderr());
    next.assert_exits(0);
    assert!(next.token() > holder.token());
}

#[apply(live)]
fn a_hand_written_claim_that_loses_its_key_is_granted_again() {
    let (site, redis) = (Site::new(), Redis::start());
    site.lock("a", json!({"backend": redis.subject().spec()}));
    site.claim("freeze", json!({"lock": "a"}));
    eventually("it is granted", || site.claim_status("freeze").is_granted());
    let (token, waiter) = (site.claim_status("freeze").fencing_token, site.contend("a"));
    site.until("a", |status| status.waiting == Some(1));
    redis.query::<()>(&["FLUSHALL"]);
    eventually("it is granted again", || site.claim_status("freeze").fencing_token > token);
    assert!(site.claim_status("freeze").is_granted() && !waiter.has_started());
}

#[apply(live)]
fn kube_scheduler_and_a_holder_exclude_each_other() {
    let site = Site::new();
    let leader = || site.get::<Lease>("scheduler").and_then(|lease| lease.spec?.holder_identity);
    site.lock("a", json!({"key": "scheduler", "leaseDurationSeconds": 5}));
    let mut holder = site.hold("a");
    let scheduler = CLUSTER.start_scheduler(&site.namespace, "scheduler", 5).unwrap();
    let logs = |words: &str| scheduler.log().to_lowercase().contains(words);
    scheduler.wait_until("it contends", || logs("attempting to acquire leader lease")).unwrap();
    site.until_renewed("a", 6);
    assert!(!logs("successfully acquired lease"));

    holder.finish();
    scheduler.wait_until("it leads", || logs("successfully acquired lease")).unwrap();
    let (theirs, mut waiter) = (leader(), site.contend("a"));
    site.until_reason("a", ACQUIRED, "HeldElsewhere");
    site.run(&["a", "-w", "6"], "true").assert_exits(75);
    assert!(!waiter.has_started() && leader() == theirs && scheduler.exit_status().is_none());

    scheduler.kill().unwrap();
    assert!(waiter.token() > holder.token());
    waiter.finish();
}
