//! Mistakes fail closed, and `kubectl describe pod` explains them.

use distlock::api::pod::annotation;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde_json::json;
use xtask::node::BUSYBOX;

use crate::{
    harness::poll,
    scene::*,
    turns::{Way, contend_by},
};

#[apply(on_node)]
fn a_waiting_pod_is_told_what_it_waits_for() {
    let scene = Scene::new();
    scene.start("first", scene.template(LONG_GRACE));
    scene.until_described("first", "LockNotFound");
    scene.lock(LOCK, json!({"backend": {"redis": {"urlFrom": {"name": "store", "key": "url"}}}}));
    assert!(scene.until_described("first", "LockNotReady").contains("store"));
    assert!(!scene.is_at_work());

    let redis = Redis::start();
    scene.secret("store", &[("url", &redis.url())]);
    let token = scene.token("first");
    assert!(scene.until_described("first", "LockGranted").contains(&token.to_string()));
    scene.start("second", scene.template(LONG_GRACE));
    assert!(scene.until_described("second", "WaitingForLock").contains("first"));
}

#[apply(on_node)]
fn a_holder_that_cannot_start_is_named() {
    let scene = Scene::with_lock();
    let mut broken = scene.template(LONG_GRACE);
    broken["spec"]["containers"][0]["image"] = json!("localhost/missing:1");
    broken["spec"]["containers"][0]["imagePullPolicy"] = json!("Never");
    scene.start("broken", broken);
    scene.until_described("broken", "HolderCannotStart");
    scene.start("next", scene.template(LONG_GRACE));
    assert!(scene.until_described("next", "HolderCannotStart").contains("broken"));
    scene.must("delete pod broken --wait=false");
    scene.token("next");
}

#[apply(on_node)]
fn a_rollout_that_its_own_old_pod_blocks_says_so() {
    let scene = Scene::with_lock();
    let mut pod = scene.template(LONG_GRACE);
    pod["spec"]["restartPolicy"] = json!("Always");
    let spec = json!({"selector": {"matchLabels": {LABEL: LOCK}}, "template": pod});
    scene.try_apply::<Deployment>("app", json!({"spec": spec})).unwrap();
    let pod_other_than = |known: &str| poll(|| scene.pods().iter().map(|pod| pod.name_any()).find(|it| it != known));
    let old = pod_other_than("").unwrap();
    scene.token(&old);

    scene.must("rollout restart deployment/app");
    let new = pod_other_than(&old).unwrap();
    assert!(scene.until_described(&new, "RolloutBlocked").contains("maxSurge"));
    scene.must(
        r#"patch deployment app --patch={"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}"#,
    );
    scene.token(&new);
}

#[apply(on_node)]
fn wait_fails_at_once_in_an_unlabelled_pod() {
    let scene = Scene::with_lock();
    scene.allow_contending();
    let mut pod = contend_by(Way::InitContainer, scene.template(LONG_GRACE));
    pod["metadata"]["labels"] = json!({});
    scene.start("unlabelled", pod);
    scene.until_pod("unlabelled", "wait has failed", |pod| {
        pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 2
    });
    assert!(scene.printed("unlabelled").concat().contains(LABEL) && !scene.is_at_work());
}

#[apply(on_node)]
fn a_pod_that_only_says_that_it_waits_is_deleted() {
    let scene = Scene::with_lock();
    scene.claim("rightful", json!({"lock": LOCK}));
    scene.until(LOCK, |status| status.holder.is_some());
    let mut pod = contend_by(Way::InitContainer, scene.template(LONG_GRACE));
    pod["spec"]["initContainers"] = json!([{"name": "other", "image": BUSYBOX, "command": ["true"]}]);
    pod["metadata"]["annotations"] = json!({annotation::WAITS: "true"});
    scene.start("intruder", pod);
    scene.until_pod("intruder", "it is gone", |pod| pod.is_null());
    assert!(
        scene.must("get events --field-selector=involvedObject.name=intruder,reason=LockLost").contains("intruder")
    );
    assert_eq!(scene.until(LOCK, |status| status.holders.len() == 1).holder.as_deref(), Some("rightful"));
}
