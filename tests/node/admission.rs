//! The chart's policy for pods.

use distlock::api::pod::annotation;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use xtask::{cluster::Cluster, node::BUSYBOX};

use crate::{
    harness::{Site, block_on, eventually},
    rendering::render,
    scene::*,
};

const UNGUARDED: &str = "would start without the lock";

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

fn create(site: &Site, pod: &Value) -> String {
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    refusal(block_on(site.api().create(&dry_run, &serde_json::from_value(pod.clone()).unwrap())))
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

    let waiting = json!({"initContainers": [{"name": "lock", "image": BUSYBOX, "args": ["wait", LOCK]}]});
    let annotated = |name: &str, value: &str| pod(label(), json!({format!("distlock.dev/{name}"): value}), gate());
    let of_a_job = |name: &str, value: &str| {
        let mut pod = annotated(name, value);
        pod["spec"]["restartPolicy"] = json!("Never");
        pod
    };
    for (pod, words) in [
        (pod(none(), none(), json!({})), ""),
        (
            pod(json!({"a": "b"}), json!({"distlock.dev/mode": "x"}), json!({"schedulingGates": [{"name": "other"}]})),
            "",
        ),
        (pod(label(), none(), gate()), ""),
        (pod(label(), none(), waiting), ""),
        (unguarded, UNGUARDED),
        (pod(label(), none(), json!({"schedulingGates": [{"name": "other"}]})), UNGUARDED),
        (pod(none(), none(), gate()), "would never be removed"),
        (pod(json!({LABEL: ""}), none(), gate()), "the name of a DistributedLock"),
        (pod(json!({LABEL: "My_Lock"}), none(), gate()), "the name of a DistributedLock"),
        (annotated("mode", "Shared"), ""),
        (annotated("mode", "read"), "Exclusive or Shared"),
        (annotated("priority", "-2147483648"), ""),
        (annotated("priority", "+7"), ""),
        (annotated("priority", "2147483648"), "a whole number"),
        (annotated("priority", "high"), "a whole number"),
        (annotated("namespace", "platform"), ""),
        (annotated("namespace", "a/b"), "the name of a namespace"),
        (annotated("id", "Acme GmbH/42 é"), ""),
        (annotated("id", "42\n"), "no line break"),
        (annotated("id", &"é".repeat(127)), "1 to 253 bytes"),
        (annotated("also", " b\r\n\nplatform/a\na:x/y z\n"), ""),
        (annotated("also", "b, c"), "one lock per line"),
        (annotated("also-shared", &format!("{}/{LOCK}", scene.namespace)), "twice"),
        (annotated("also", &(0..15).map(|number| format!("b{number}\n")).collect::<String>()), ""),
        (annotated("also", &(0..16).map(|number| format!("b{number}\n")).collect::<String>()), "at most 16"),
        (pod(none(), json!({annotation::ALSO: "b"}), json!({})), "would start without it"),
        (annotated("until", " ready"), ""),
        (annotated("until", "Done"), "must be Ready"),
        (annotated("until", "Container/work"), "a container that ends is restarted"),
        (of_a_job("until", "Container/work"), ""),
        (of_a_job("until", "Container/other"), "one of the pod's containers"),
        (annotated("timeout", "10m"), "cannot give up"),
        (of_a_job("timeout", "0"), ""),
        (of_a_job("timeout", "1h30m"), ""),
        (of_a_job("timeout", "10M"), "a duration"),
        (of_a_job("on-timeout", "skip"), ""),
        (of_a_job("on-timeout", "Succeed"), "Fail or Skip"),
        (annotated("timeuot", "0"), "does not know the annotation distlock.dev/timeuot"),
        (pod(none(), json!({"distlock.dev/lock": LOCK}), json!({})), "does not know the annotation distlock.dev/lock"),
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
        ("gated", json!({"metadata": {"annotations": {annotation::ID: "7"}}}), "cannot change"),
        ("gated", json!({"metadata": {"labels": {"other": "b"}}, "spec": {"schedulingGates": null}}), ""),
        ("gated", json!({"metadata": {"annotations": {"distlock.dev/priority": "3"}}}), ""),
        ("gated", json!({"metadata": {"annotations": {"distlock.dev/priority": "x"}}}), "a whole number"),
    ] {
        let outcome = block_on(scene.api().patch(name, &PatchParams::default().dry_run(), &Patch::Merge(&patch)));
        assert_verdict(refusal(outcome), words, &patch);
    }
}

/// The lock of the pods below. Its dot must not match any character.
const MIGRATE: &str = "db.migrate";

/// The policy alone decides this, so it needs no node.
#[test]
#[ignore = "needs Helm and an API server: cargo xtask test"]
fn a_pod_with_no_gate_needs_an_init_container_that_waits_for_its_lock() {
    let cluster = Cluster::start().unwrap();
    let site = Site::without_operator(&cluster);
    let unguarded = ungated(&injected());
    site.try_apply::<Pod>("earlier", unguarded.clone()).unwrap();
    let policy = render(&["--set=image.repository=a", "--show-only=templates/pod-policy.yaml"]).unwrap();
    let applied = site.kubectl(&["apply", "--filename=-"], &policy);
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
    eventually("the policy is in force", || !create(&site, &unguarded).is_empty());

    let among_injected = |container: &Value| {
        let mut containers = injected();
        containers.insert(containers.len() / 2, container.clone());
        ungated(&containers)
    };
    for container in waiting_containers() {
        assert_verdict(create(&site, &among_injected(&container)), "", &container);
    }
    for container in containers_that_do_not_wait() {
        assert_verdict(create(&site, &among_injected(&container)), UNGUARDED, &container);
    }
    for container in injected() {
        assert_verdict(create(&site, &ungated(std::slice::from_ref(&container))), UNGUARDED, &container);
    }

    // kubectl would wait for one lock of this namespace, which is not what such a pod needs.
    let kubectl = json!({"args": ["wait", "dlock/db.migrate", FOR_THIS_POD]});
    for (name, value) in [(annotation::NAMESPACE, "platform"), (annotation::ID, "7"), (annotation::ALSO, "b")] {
        for (container, words) in [(kubectl.clone(), UNGUARDED), (script("distlock wait db.migrate"), "")] {
            let mut pod = ungated(&[container]);
            pod["metadata"]["annotations"][name] = json!(value);
            assert_verdict(create(&site, &pod), words, &pod);
        }
    }
    let mut in_full = ungated(&[json!({"args": ["wait", "platform/db.migrate:Acme GmbH/42"]})]);
    in_full["metadata"]["annotations"] = json!({annotation::NAMESPACE: "platform", annotation::ID: "Acme GmbH/42"});
    assert_verdict(create(&site, &in_full), "", &in_full);

    for (value, words) in [("true", ""), ("false", UNGUARDED), ("", UNGUARDED)] {
        let mut pod = unguarded.clone();
        pod["metadata"]["annotations"][annotation::WAITS] = json!(value);
        assert_verdict(create(&site, &pod), words, &json!(value));
    }

    // A pod past the limit on an expression's cost would be refused with other words, even if it waits.
    let variables: Vec<_> = (0..2000).map(|number| json!({"name": format!("V{number}"), "value": "v"})).collect();
    let large = [
        script(&format!("echo {} | base64 -d", "wait".repeat(150_000))),
        script(&format!("wait {}", "x".repeat(60_000))),
        script(&format!("distlock wait {}", "y".repeat(60_000))),
        script(&"curl --fail --silent http://db/ready || sleep 1 # wait for the database\n".repeat(300)),
        script(&"echo one of many steps that have nothing to do with any lock\n".repeat(1000)),
        json!({"command": ["distlock", "wait", "$(MISSING)"], "env": variables}),
    ];
    let large_and_waiting = [&large[..], &[script("distlock wait db.migrate")]].concat();
    assert_verdict(create(&site, &ungated(&large)), UNGUARDED, &json!("large"));
    assert_verdict(create(&site, &ungated(&large_and_waiting)), "", &json!("large and waiting"));

    // A pod from before the policy can still be granted, changed and deleted.
    site.must(&format!("annotate pod earlier {}=7", annotation::FENCING_TOKEN));
    site.must("label pod earlier tier=batch");
    site.must("delete pod earlier");
}

/// A labelled pod with these init containers, and no gate.
fn ungated(init_containers: &[Value]) -> Value {
    let mut containers = init_containers.to_vec();
    for (place, container) in containers.iter_mut().enumerate() {
        container["name"] = json!(format!("init-{place}"));
        container["image"] = json!(BUSYBOX);
    }
    pod(json!({LABEL: MIGRATE, "app": "shop"}), json!({"lock": MIGRATE}), json!({"initContainers": containers}))
}

fn script(text: &str) -> Value {
    json!({"command": ["sh", "-c", text]})
}

fn with_variable(mut container: Value, mut variable: Value) -> Value {
    variable["name"] = json!("LOCK");
    container["env"] = json!([{"name": "OTHER", "value": MIGRATE}, variable]);
    container
}

fn field(path: &str) -> Value {
    json!({"valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Init containers like those that Istio, Vault, Argo Workflows and Tekton add to a pod.
fn injected() -> Vec<Value> {
    let vault =
        "echo ${VAULT_CONFIG?} | base64 -d > /home/vault/config.json && vault agent -config=/home/vault/config.json";
    vec![
        json!({"args": ["istio-iptables", "-p", "15001", "-z", "15006", "-u", "1337", "-m", "REDIRECT", "-i", "*"]}),
        json!({
            "args": ["proxy", "sidecar", "--domain", "$(POD_NAMESPACE).svc.cluster.local"],
            "restartPolicy": "Always",
            "lifecycle": {"postStart": {"exec": {"command": ["pilot-agent", "wait"]}}},
        }),
        json!({"command": ["/bin/sh", "-ec"], "args": [vault]}),
        json!({"command": ["argoexec", "init", "--loglevel", "info"]}),
        json!({"command": ["/ko-app/entrypoint", "init", "/ko-app/entrypoint", "/tekton/bin/entrypoint", "step-a"]}),
        json!({"command": ["sh"], "args": ["-c", "cat > /tekton/scripts/a << '_EOF_'\nwaitIyEvYmluL3No\n_EOF_\n"]}),
        json!({}),
    ]
}

const FOR_THIS_POD: &str = r#"--for=jsonpath={.status.holders[?(@.podUID=="$(POD_UID)")].name}"#;

fn waiting_containers() -> Vec<Value> {
    let own_label = || field("metadata.labels['distlock.dev/lock']");
    vec![
        json!({"args": ["wait", MIGRATE]}),
        json!({"command": ["distlock", "wait", MIGRATE, "--timeout", "10m"]}),
        json!({"command": ["/distlock"], "args": ["wait", MIGRATE]}),
        json!({"command": ["/tools/distlock", "wait"], "args": ["--timeout", "10m", MIGRATE]}),
        json!({"args": ["-n", "shop", "wait", "--timeout=10m", "--", MIGRATE]}),
        json!({"args": ["wait", "-w10m", "--namespace", "$(POD_NAMESPACE)", MIGRATE]}),
        json!({"command": ["kubectl", "distlock", "wait", MIGRATE]}),
        json!({"command": ["argoexec", "emissary", "--loglevel", "info", "--", "distlock", "wait", MIGRATE]}),
        json!({"command": ["/bin/bash", "-euc"], "args": ["exec distlock wait 'db.migrate'"]}),
        json!({"args": ["sh", "-c", "distlock wait db.migrate"]}),
        script("echo waiting && /tools/distlock wait \"db.migrate\" && echo done"),
        script("distlock wait db.migrate||exit 1"),
        script("distlock wait db.migrate >/dev/null 2>&1"),
        script("until distlock wait -w 1m db.migrate; do sleep 1; done"),
        script("timeout 600 distlock -n $(cat /run/namespace) wait db.migrate"),
        script(
            "set -e\n# Don't start yet.\ndistlock wait \\\n  --timeout 10m \\\n  db.migrate # wait here\n./migrate\n",
        ),
        with_variable(json!({"args": ["wait", "$(LOCK)"]}), own_label()),
        with_variable(json!({"args": ["wait", "$(LOCK)"]}), field("metadata.annotations['lock']")),
        with_variable(json!({"args": ["wait", "$(LOCK)"]}), json!({"value": MIGRATE})),
        with_variable(script("distlock wait \"$LOCK\""), own_label()),
        with_variable(script("distlock wait ${LOCK}"), own_label()),
        json!({"args": ["wait", "dlock/db.migrate", FOR_THIS_POD, "--timeout=24h"]}),
        json!({"command": ["kubectl", "-n", "shop", "wait", FOR_THIS_POD, "DistributedLock", MIGRATE]}),
        json!({"args": ["wait", "distributedlocks.distlock.dev/db.migrate", FOR_THIS_POD]}),
        script(
            r#"kubectl wait dlock/db.migrate --timeout=-1s --for=jsonpath='{.status.holders[?(@.podUID=="$(POD_UID)")].name}'"#,
        ),
        script(r#"kubectl wait "dlock/db.migrate" --for="jsonpath={.status.holders[?(@.podUID==\"$POD_UID\")].name}""#),
        with_variable(json!({"args": ["wait", "dlock/$(LOCK)", FOR_THIS_POD]}), own_label()),
    ]
}

fn containers_that_do_not_wait() -> Vec<Value> {
    let from_config_map = json!({"valueFrom": {"configMapKeyRef": {"name": "settings", "key": "lock"}}});
    vec![
        json!({"args": ["wait", MIGRATE], "restartPolicy": "Always"}),
        json!({"args": ["wait"]}),
        json!({"args": ["wait", "other"]}),
        json!({"args": ["wait", "db-migrate"]}),
        json!({"args": ["wait", "db.migrate-2"]}),
        json!({"args": ["wait", "old.db.migrate"]}),
        json!({"args": ["wait", "--namespace", MIGRATE, "other"]}),
        json!({"args": ["wait", "--namespace", MIGRATE]}),
        json!({"args": ["install", "/tools"]}),
        json!({"args": ["run", MIGRATE, "--", "wait", MIGRATE]}),
        json!({"command": ["wait-for-it", MIGRATE]}),
        json!({"command": ["dockerize", "wait", MIGRATE]}),
        script("distlock wait other; echo db.migrate"),
        script("distlock wait db.migrate &"),
        script("distlock wait db.migrate >/log 2>&1 &\nsleep 1"),
        script("distlock wait db.migrate --timeout 1m || true"),
        script("# distlock wait db.migrate\ntrue"),
        script("echo 'distlock wait db.migrate'"),
        json!({"args": ["wait", "$(LOCK)"]}),
        with_variable(json!({"args": ["wait", "$(LOCK)"]}), json!({"value": "other"})),
        with_variable(json!({"args": ["wait", "$(LOCK)"]}), field("metadata.labels['app']")),
        with_variable(json!({"args": ["wait", "$(LOCK)"]}), from_config_map),
        with_variable(json!({"args": ["wait", "$(LOCK)-2"]}), json!({"value": MIGRATE})),
        json!({"args": ["wait", "dlock/db.migrate", "--for", "jsonpath={.status.holder}=$(POD_NAME)"]}),
        json!({"args": ["wait", "dlock/other", FOR_THIS_POD]}),
        json!({"args": ["wait", "dlock/db.migrate", "--for=condition=Ready"]}),
        json!({"args": ["wait", "dlock/db.migrate", "--for=condition=Acquired"]}),
        json!({"args": ["wait", "dlock/db.migrate", "--for=jsonpath={.status.holder}"]}),
        json!({"args": ["wait", "job/db.migrate", "--for=condition=Complete"]}),
    ]
}
