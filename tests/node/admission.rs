//! The chart's policy for pods.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use xtask::node::BUSYBOX;

use crate::{
    harness::{block_on, eventually},
    scene::*,
};

fn pod(labels: Value, annotations: Value, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "work", "image": BUSYBOX}]);
    json!({"metadata": {"name": "new", "labels": labels, "annotations": annotations}, "spec": spec})
}

fn gate() -> Value {
    json!({"schedulingGates": [{"name": LABEL}]})
}

/// Why it is refused, or nothing.
fn refusal(outcome: kube::Result<Pod>) -> String {
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

fn create(scene: &Scene, pod: &Value) -> String {
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    refusal(block_on(scene.api().create(&dry_run, &serde_json::from_value(pod.clone()).unwrap())))
}

#[track_caller]
fn assert_verdict(refusal: String, words: &str, case: &Value) {
    assert!(refusal.contains(words) && refusal.is_empty() == words.is_empty(), "{case}: {refusal:?}");
}

#[apply(on_node)]
fn a_new_pod_is_refused_only_for_a_mistake() {
    let (scene, label, none) = (Scene::new(), || json!({LABEL: LOCK}), || Value::Null);
    let unguarded = pod(label(), none(), json!({}));
    eventually("the policy is in force", || !create(&scene, &unguarded).is_empty());

    let init = |restart: Value| json!({"initContainers": [{"name": "i", "image": BUSYBOX, "restartPolicy": restart}]});
    let annotated = |name: &str, value: &str| pod(label(), json!({format!("distlock.dev/{name}"): value}), gate());
    for (pod, words) in [
        (pod(none(), none(), json!({})), ""),
        (
            pod(json!({"a": "b"}), json!({"distlock.dev/mode": "x"}), json!({"schedulingGates": [{"name": "other"}]})),
            "",
        ),
        (pod(label(), none(), gate()), ""),
        (pod(label(), none(), init(none())), ""),
        (unguarded, "would start without the lock"),
        (pod(label(), none(), init(json!("Always"))), "would start without the lock"),
        (pod(label(), none(), json!({"schedulingGates": [{"name": "other"}]})), "would start without the lock"),
        (pod(none(), none(), gate()), "would never be removed"),
        (pod(json!({LABEL: ""}), none(), gate()), "the name of a DistributedLock"),
        (pod(json!({LABEL: "My_Lock"}), none(), gate()), "the name of a DistributedLock"),
        (annotated("mode", "Shared"), ""),
        (annotated("mode", "read"), "Exclusive or Shared"),
        (annotated("priority", "-2147483648"), ""),
        (annotated("priority", "+7"), ""),
        (annotated("priority", "2147483648"), "a whole number"),
        (annotated("priority", "high"), "a whole number"),
        (annotated("until", " ready"), ""),
        (annotated("until", "Done"), "must be Ready"),
    ] {
        assert_verdict(create(&scene, &pod), words, &pod);
    }
}

#[apply(on_node)]
fn an_update_is_judged_only_by_what_it_changes() {
    let scene = Scene::new();
    eventually("the policy is in force", || !create(&scene, &pod(Value::Null, Value::Null, gate())).is_empty());
    // Neither is ever scheduled.
    scene.start("plain", pod(json!({}), json!({}), json!({"schedulingGates": [{"name": "other"}]})));
    scene.start("gated", pod(json!({LABEL: LOCK}), json!({}), gate()));
    for (name, patch, words) in [
        ("plain", json!({"metadata": {"labels": {LABEL: LOCK}}}), "cannot be added"),
        ("plain", json!({"metadata": {"annotations": {"distlock.dev/mode": "x"}}}), ""),
        ("gated", json!({"metadata": {"labels": {LABEL: "b"}}}), "cannot be added to a pod or changed"),
        ("gated", json!({"metadata": {"labels": {LABEL: null}}}), ""),
        ("gated", json!({"metadata": {"labels": {"other": "b"}}, "spec": {"schedulingGates": null}}), ""),
        ("gated", json!({"metadata": {"annotations": {"distlock.dev/priority": "3"}}}), ""),
        ("gated", json!({"metadata": {"annotations": {"distlock.dev/priority": "x"}}}), "a whole number"),
    ] {
        let outcome = block_on(scene.api().patch(name, &PatchParams::default().dry_run(), &Patch::Merge(&patch)));
        assert_verdict(refusal(outcome), words, &patch);
    }
}
