//! Locks that are edited or replaced while they are in use.

use distlock::api::{
    DistributedLock, LockClaim,
    condition::{ACQUIRED, READY},
};
use serde_json::{Value, json};
use xtask::process::output;

use crate::{
    harness::{CLUSTER, HOLD, Site, eventually},
    stores::redis::Redis,
};

const MANIFEST: &str =
    r#"{"apiVersion": "distlock.dev/v1alpha1", "kind": "DistributedLock", "metadata": {"name": "a"}}"#;

#[track_caller]
fn kubectl_with_manifest(site: &Site, verb: &[&str]) {
    let output = site.kubectl(&[verb, &["--filename=-"]].concat(), MANIFEST);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[apply(live)]
fn once_ids_outlive_their_lock_until_they_are_forgotten() {
    let site = Site::new();
    let runs = |id| {
        let mut run = site.run(&["a", "--once", id], "echo ran");
        run.assert_exits(0);
        run.stdout() == "ran\n"
    };
    kubectl_with_manifest(&site, &["apply"]);
    assert!(runs("v1"));
    kubectl_with_manifest(&site, &["replace", "--force"]);
    assert!(!runs("v1") && runs("v2"));

    kubectl_with_manifest(&site, &["delete"]);
    site.operator().restart().unwrap();
    kubectl_with_manifest(&site, &["apply"]);
    assert!(!runs("v1") && !runs("v2"));

    site.spawn(&mut site.distlock("forget", &["a", "v1"])).assert_exits(0);
    kubectl_with_manifest(&site, &["replace", "--force"]);
    assert!(runs("v1") && !runs("v2"));
}

#[apply(live)]
fn a_waiter_outlasts_its_lock_for_a_while_and_does_not_create_it_again() {
    let site = Site::new();
    site.lock("a", json!({"holderPolicy": {"holder": "freeze"}}));
    site.until_reason("a", ACQUIRED, "Held");
    let mut patient = site.run(&["a", "--create"], HOLD);
    let mut hasty = site.run(&["a", "--create", "--timeout=6"], "echo ran");
    site.until("a", |status| status.waiting == Some(2));

    site.must("delete dlock/a");
    hasty.assert_exits(66);
    assert!(site.get::<DistributedLock>("a").is_none() && hasty.stdout().is_empty() && !patient.has_started());
    site.lock("a", json!({}));
    patient.token();
    patient.finish();
}

#[apply(live)]
fn a_lock_moves_between_stores_once_its_holders_have_ended() {
    let (site, redis) = (Site::new(), Redis::start());
    let url = format!("redis://default:hunter2@127.0.0.1:{}", redis.port);
    let on_redis = json!({"backend": {"redis": {"url": url}}, "key": "k"});
    let is_in_redis = || redis.query::<bool>(&["EXISTS", "k"]);
    site.lock("a", json!({"leaseDurationSeconds": 8}));
    let mut first = site.hold("a");
    let mut second = site.contend("a");
    site.until("a", |status| status.waiting == Some(1));
    let mut third = site.contend("a");
    site.until("a", |status| status.waiting == Some(2));

    site.lock("a", on_redis);
    assert!(site.until_reason("a", READY, "StoreAnswers").contains("grants are paused"));
    site.operator().restart().unwrap();
    site.until_renewed("a", 2);
    assert!(site.status("a").backend.as_deref() == Some("kubernetes") && !is_in_redis());
    first.finish();
    assert!(second.token() > first.token() && is_in_redis());
    let status = site.status("a");
    assert!(status.backend.as_deref() == Some("redis") && !json!(status).to_string().contains("hunter2"));

    site.lock("a", json!({}));
    site.until_reason("a", READY, "StoreAnswers");
    second.finish();
    assert!(third.token() > second.token() && !is_in_redis());
    third.finish();
}

/// A client-side apply merges the manifest with the default backend that the server has stored.
#[apply(live)]
fn a_merge_that_leaves_the_default_backend_in_place_is_told_how_to_remove_it() {
    let site = Site::without_operator(&CLUSTER);
    site.lock("a", json!({}));
    let merge = |backend: Value| {
        let patch = json!({"spec": {"backend": backend}}).to_string();
        let mut kubectl = site.cluster.kubectl();
        output(kubectl.args(["--namespace", &site.namespace, "patch", "dlock/a", "--type=merge", "--patch", &patch]))
    };
    let refusal = merge(json!({"redis": {"url": "redis://a"}})).unwrap_err();
    assert!(format!("{refusal:#}").contains("add `kubernetes: null`"), "{refusal:#}");
    merge(json!({"kubernetes": null, "redis": {"url": "redis://a"}})).unwrap();
}

#[apply(on_lease_and_redis)]
fn a_raised_lease_applies_to_a_shared_holder_that_joins_one_at_work(backend: Value) {
    let site = Site::new();
    site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 6}));
    let mut first = site.run(&["a", "--shared"], HOLD);
    first.token();
    site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 120}));
    let mut second = site.run(&["a", "--shared"], HOLD);
    second.token();
    let leases: Vec<_> = site.status("a").holders.iter().map(|holder| holder.lease_milliseconds).collect();
    assert_eq!(leases, [6000, 120_000]);
    site.until_renewed("a", 1);
    first.finish();
    second.finish();
}

#[apply(live)]
fn a_standing_holder_holds_alone_whatever_is_done_to_its_claim() {
    let site = Site::new();
    let claim = "a.standing-holder";
    let is_granted = || site.get::<LockClaim>(claim).is_some_and(|it| it.status.unwrap().is_granted());
    site.lock("a", json!({"holderPolicy": {"holder": "maintenance", "maxHolders": 4}}));
    eventually("its claim is granted", is_granted);
    let token = site.status("a").fencing_token;
    let waiter = site.contend("a");

    let mut release = site.spawn(&mut site.distlock("release", &[claim, "--force", "--assume-stopped"]));
    release.assert_exits(2);
    site.must(&format!("annotate dclaim/{claim} distlock.dev/released=x distlock.dev/forced-by=me"));
    site.delete::<LockClaim>(claim);
    eventually("its claim is filed again", is_granted);
    let uid = || site.get::<LockClaim>(claim).and_then(|it| it.metadata.uid);
    let spoilt = uid();
    site.must(&format!("annotate dclaim/{claim} distlock.dev/heartbeat={} distlock.dev/forced-by=me", "1".repeat(65)));
    eventually("its claim is replaced", || uid() != spoilt && is_granted());
    assert!(site.status("a").fencing_token == token && !waiter.has_started());

    site.lock("a", json!({}));
    waiter.token();
    eventually("its claim is gone", || site.get::<LockClaim>(claim).is_none());
}

#[apply(live)]
fn writing_out_the_default_key_is_no_move() {
    let site = Site::new();
    site.lock("a", json!({}));
    let first = site.run(&["a", "--shared"], HOLD);
    first.token();
    site.lock("a", json!({"key": "distlock-a"}));
    site.until("a", |status| status.observed_generation == 2);
    site.run(&["a", "--shared"], "true").assert_exits(0);
    assert!(site.status("a").holders[0].is_active());
}
