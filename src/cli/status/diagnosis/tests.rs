use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Reason::*, *};

const NOW: &str = "2027-01-01T12:00:00Z";
const JUST_NOW: &str = "2027-01-01T11:59:58.000000Z";
const LONG_AGO: &str = "2027-01-01T11:00:00.000000Z";

/// A healthy lock that a running pod holds, with all the evidence, and then these values at these paths.
fn findings(changes: &[(&str, Value)]) -> Vec<Finding> {
    let condition = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "message": "", "observedGeneration": 1, "lastTransitionTime": NOW});
    let holder = json!({
        "name": "p", "claim": "a-u", "claimUID": "c", "pod": "p", "podUID": "u", "mode": "Exclusive", "keepAlive": "Pod",
        "fencingToken": "7", "acquiredAt": LONG_AGO, "expiresAt": NOW, "leaseMilliseconds": 30_000,
    });
    let mut world = json!({
        "lock": {
            "apiVersion": "distlock.dev/v1alpha1", "kind": "DistributedLock", "spec": {},
            "metadata": {"name": "a", "namespace": "ns", "generation": 1},
            "status": {"observedGeneration": 1, "key": "k", "holders": [holder], "conditions": [condition(READY, "StoreAnswers"), condition(ACQUIRED, "Held")]},
        },
        "claims": [],
        "pods": {"u": {"metadata": {"name": "p"}, "spec": {"nodeName": "n", "containers": []}, "status": {"phase": "Running"}}},
        "nodes": {"n": {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}},
        "elections": [{"metadata": {"name": "operator.distlock.dev"}, "spec": {"holderIdentity": "o", "renewTime": JUST_NOW}}],
    });
    for (path, value) in changes {
        let (parent, field) = path.rsplit_once('/').unwrap();
        world.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    fn part<T: DeserializeOwned>(world: &Value, name: &str) -> T {
        serde_json::from_value(world[name].clone()).unwrap()
    }
    let mut evidence = Evidence {
        now: NOW.parse().unwrap(),
        pods: part(&world, "pods"),
        nodes: part(&world, "nodes"),
        elections: part(&world, "elections"),
        ..Default::default()
    };
    for claim in part::<Vec<LockClaim>>(&world, "claims") {
        evidence.claims.entry(claim.spec.lock_name().resolve("ns")).or_default().push(claim);
    }
    let hints = Hints { cluster_flags: " --context 'x'".into(), namespace: "ns".into() };
    diagnose(&Subject::of_lock(part(&world, "lock")), &evidence, &find_deadlocks(&evidence), &hints)
}

/// A claim that has been answered with this reason.
fn claim(uid: &str, lock: &str, reason: &str, holding: &str) -> Value {
    let status = if reason == "Held" { "True" } else { "False" };
    let answer = json!({"type": "Granted", "status": status, "reason": reason, "message": "", "observedGeneration": 1, "lastTransitionTime": NOW});
    json!({
        "apiVersion": "distlock.dev/v1alpha1", "kind": "LockClaim", "spec": {"lock": lock}, "status": {"conditions": [answer]},
        "metadata": {"uid": uid, "annotations": {"distlock.dev/holding": holding}},
    })
}

#[track_caller]
fn assert_finds(changes: &[(&str, Value)], reasons: &[Reason], command: &str) {
    let found = findings(changes);
    assert_eq!(found.iter().map(|finding| finding.reason).collect::<Vec<_>>(), reasons, "{found:#?}");
    assert!(found[0].next.iter().any(|step| step.command.contains(command)), "{found:#?}");
}

fn not_ready(why: &str) -> [(&'static str, Value); 2] {
    [("/lock/status/conditions/0/status", json!("False")), ("/lock/status/conditions/0/reason", json!(why))]
}

#[test]
fn a_time_limit_counts_from_the_last_renewal() {
    let mut changes =
        vec![("/lock/status/holders/0/keepAlive", json!("Manual")), ("/lock/status/holders/0/ttlSeconds", json!(7200))];
    assert!(findings(&changes)[0].message.ends_with("in about 1h"), "{:?}", findings(&changes));
    changes.push(("/lock/status/holders/0/renewedAt", json!("2027-01-01T12:00:00.000000Z")));
    assert!(findings(&changes)[0].message.ends_with("in about 2h"), "{:?}", findings(&changes));
}

#[test]
fn each_kind_of_holder_has_its_way_out() {
    let holder = |field, value: Value| (format!("/lock/status/holders/0/{field}"), value);
    for (changes, reason, command) in [
        (vec![], Held, "distlock release a-u --force -n ns --context 'x'"),
        (vec![holder("keepAlive", json!("Manual"))], Held, "distlock release a-u -n ns"),
        (vec![holder("keepAlive", json!("Manual")), holder("claim", Value::Null)], Held, "kubectl patch dlock a"),
        (vec![holder("keepAlive", json!("Manual")), holder("namespace", json!("g"))], Held, "g/a-u --force -n ns"),
        (vec![holder("stopping", json!("KeyLost"))], Stopping, "--assume-stopped"),
        (vec![holder("finished", json!(true))], MinHold, "--force"),
    ] {
        let changes: Vec<_> = changes.iter().map(|(path, value)| (path.as_str(), value.clone())).collect();
        assert_finds(&changes, &[reason], command);
    }
    assert_eq!(findings(&[("/lock/status/holders", json!([]))])[0].reason, Free);
}

#[test]
fn a_missing_operator_shows_in_five_ways_and_a_slow_one_in_none() {
    let claim = |created| json!([{"apiVersion": "distlock.dev/v1alpha1", "kind": "LockClaim", "metadata": {"creationTimestamp": created}, "spec": {"lock": "a"}}]);
    let expiry = "/lock/status/holders/0/expiresAt";
    for sign in [
        ("/lock/status/conditions", json!([])),
        ("/lock/metadata/generation", json!(2)),
        (expiry, json!(LONG_AGO)),
        ("/claims", claim(LONG_AGO)),
        ("/elections/0/spec/renewTime", json!(LONG_AGO)),
    ] {
        assert_finds(&[sign], &[NoOperator, Held], "get pods");
    }
    assert_finds(&[(expiry, json!(JUST_NOW)), ("/claims", claim(JUST_NOW)), ("/elections", json!([]))], &[Held], "");
}

#[test]
fn a_store_that_fails_is_not_blamed_on_the_operator() {
    let lapsed = ("/lock/status/holders/0/expiresAt", json!(LONG_AGO));
    assert_finds(&[&not_ready("StoreUnreachable")[..], &[lapsed]].concat(), &[StoreDown, Held], ".spec.backend");
    assert_finds(&not_ready("SecretUnavailable"), &[Misconfigured, Held], "edit dlock a");
}

#[test]
fn a_key_held_elsewhere_points_outside() {
    let elsewhere = [("/lock/status/holders", json!([])), ("/lock/status/conditions/1/reason", json!("HeldElsewhere"))];
    assert_finds(&elsewhere, &[HeldElsewhere], "get lease 'k'");
    let redis = ("/lock/spec/backend", json!({"redis": {"url": "redis://r"}}));
    assert_finds(&[&elsewhere[..], &[redis]].concat(), &[HeldElsewhere], "status a -n ns --context OTHER");
}

#[test]
fn a_lost_node_shows_even_to_one_who_may_not_read_nodes() {
    let lost = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    assert_finds(&[("/nodes/n/status", lost)], &[NodeUnreachable], "--assume-stopped");
    let (unread, overdue) = (("/nodes", json!({})), ("/pods/u/metadata/deletionTimestamp", json!(LONG_AGO)));
    assert_finds(&[unread.clone(), overdue.clone()], &[NodeUnreachable], "describe node n");
    assert_finds(&[unread], &[Held], "");
    assert_finds(&[overdue], &[Held], "");
}

#[test]
fn a_pending_pod_is_stuck_only_with_a_fault_or_after_a_while() {
    let pending =
        |state: Value| ("/pods/u/status", json!({"phase": "Pending", "initContainerStatuses": [{"state": state}]}));
    let (fresh, waiting) =
        (("/lock/status/holders/0/acquiredAt", json!(JUST_NOW)), |why| json!({"waiting": {"reason": why}}));
    assert_finds(&[pending(waiting("ErrImagePull")), fresh.clone()], &[NeverStarted], "delete pod p");
    assert_finds(&[pending(waiting("PodInitializing"))], &[NeverStarted], "describe pod p");
    assert_finds(&[pending(waiting("PodInitializing")), fresh], &[Held], "");
    assert_finds(&[pending(json!({"running": {}}))], &[Held], "");
}

#[test]
fn a_holder_crash_loops_while_it_backs_off_and_between_its_crashes() {
    let container = |state: Value, restarts: i32, failed_at: &str| {
        let last_state = json!({"terminated": {"exitCode": 1, "finishedAt": failed_at}});
        let status = json!({"name": "work", "state": state, "lastState": last_state, "restartCount": restarts});
        [("/pods/u/status/containerStatuses", json!([status]))]
    };
    let running = json!({"running": {}});
    assert_finds(
        &container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 9, LONG_AGO),
        &[CrashLooping],
        "logs p",
    );
    assert_finds(&container(running.clone(), 3, JUST_NOW), &[CrashLooping], "--container work");
    assert_finds(&container(running.clone(), 1, JUST_NOW), &[Held], "");
    assert_finds(&container(running, 9, LONG_AGO), &[Held], "");
}

#[test]
fn a_sidecar_is_blamed_only_once_the_work_has_ended_for_good() {
    for (order, running, policy, exit_code, ended_at, reason) in [
        (["work", "mesh"], "mesh", "Never", 1, LONG_AGO, SidecarRunning),
        (["linkerd-proxy", "work"], "linkerd-proxy", "OnFailure", 0, LONG_AGO, SidecarRunning),
        (["main", "work"], "main", "Never", 0, LONG_AGO, Held),
        (["work", "mesh"], "mesh", "OnFailure", 1, LONG_AGO, Held),
        (["work", "mesh"], "mesh", "Always", 0, LONG_AGO, Held),
        (["work", "mesh"], "mesh", "Never", 0, JUST_NOW, Held),
    ] {
        let ended = json!({"name": "work", "state": {"terminated": {"exitCode": exit_code, "finishedAt": ended_at}}});
        let changes = [
            ("/pods/u/spec/containers", json!(order.map(|name| json!({"name": name})))),
            ("/pods/u/spec/restartPolicy", json!(policy)),
            ("/pods/u/status/containerStatuses", json!([ended, {"name": running, "state": {"running": {}}}])),
        ];
        assert_finds(&changes, &[reason], "");
    }
}

#[test]
fn a_rollout_is_blocked_by_another_revision_of_the_same_deployment() {
    let metadata = |name: &str, deployment: &str, hash: &str| {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{deployment}-{hash}"), "uid": ""});
        json!({"name": name, "creationTimestamp": LONG_AGO, "labels": {"pod-template-hash": hash}, "ownerReferences": [owner]})
    };
    let mut waiter = claim("w", "a", "Waiting", "");
    waiter["spec"]["pod"] = json!({"name": "q", "uid": "v", "graceSeconds": 30});
    for (deployment, hash, reason) in [("web", "new", RolloutBlocked), ("web", "old", Held), ("api", "new", Held)] {
        let changes = [
            ("/pods/u/metadata", metadata("p", "web", "old")),
            ("/pods/v", json!({"metadata": metadata("q", deployment, hash)})),
            ("/claims", json!([waiter])),
        ];
        assert_finds(&changes, &[reason], "");
    }
}

#[test]
fn only_a_circle_of_waits_is_a_deadlock() {
    let chain = [claim("c", "a", "Held", ""), claim("c2", "b", "Waiting", "c"), claim("d", "b", "Held", "")];
    let closing = claim("d2", "a", "Waiting", "d");
    let with = |more: &[Value]| [("/claims", json!([&chain[..], more].concat()))];
    assert_finds(&with(&[]), &[Held], "");
    assert_finds(&with(std::slice::from_ref(&closing)), &[Deadlock], "distlock status b");
    assert_finds(&with(&[closing, claim("e", "b", "Held", "")]), &[Held], "");
}
