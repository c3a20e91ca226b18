//! Ten pods of a Job take turns, by each way in.

use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};

use crate::{
    harness::{Journal, eventually},
    images::IMAGE,
    scene::*,
};

const PODS: i32 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Gate,
    InitContainer,
    Run,
}

/// Changes a pod made from the scene's template to take the lock in this way.
pub fn contend_by(way: Way, mut pod: Value) -> Value {
    let spec = &mut pod["spec"];
    match way {
        Way::Gate => return pod,
        Way::InitContainer => {
            spec["initContainers"] = json!([{"name": "lock", "image": IMAGE, "command": ["distlock", "wait", LOCK]}]);
        }
        Way::Run => {
            let mount = json!({"name": "tools", "mountPath": "/tools"});
            spec["volumes"].as_array_mut().unwrap().push(json!({"name": "tools", "emptyDir": {}}));
            spec["initContainers"] =
                json!([{"name": "install", "image": IMAGE, "args": ["install", "/tools"], "volumeMounts": [mount]}]);
            let work = &mut spec["containers"][0];
            work["volumeMounts"].as_array_mut().unwrap().push(mount);
            let script = work["command"][2].as_str().unwrap().replace("$TOKEN", "$DISTLOCK_FENCING_TOKEN");
            work["command"] = json!(["/tools/distlock", "run", LOCK, "--", "sh", "-c", script]);
            pod["metadata"]["labels"] = json!({});
        }
    }
    pod["spec"]["schedulingGates"] = json!([]);
    pod
}

fn take_turns(way: Way, backend: Value) {
    let (scene, journal) = (Scene::new(), Journal::new());
    scene.allow_contending();
    scene.lock(LOCK, json!({"backend": backend}));
    // Held until all ten wait, so that they truly contend.
    scene.claim("start-line", json!({"lock": LOCK}));
    scene.until(LOCK, |status| status.holder.is_some());

    let mut pod = scene.template(LONG_GRACE);
    pod["spec"]["volumes"][0]["hostPath"]["path"] = json!(journal.path().parent());
    pod["spec"]["containers"][0]["command"][2] =
        json!("exec >>/shared/journal; echo start $HOSTNAME $TOKEN; sleep 0.3; echo end $HOSTNAME");
    let spec = json!({"completions": PODS, "parallelism": PODS, "backoffLimit": 0, "template": contend_by(way, pod)});
    scene.try_apply::<Job>("turns", json!({"spec": spec})).unwrap();
    scene.until(LOCK, |status| status.waiting == Some(PODS));
    assert_eq!(journal.assert_exclusive(), 0);

    scene.must("delete dclaim start-line");
    let status = || scene.get::<Job>("turns").unwrap().status.unwrap();
    for done in 1..=PODS {
        eventually("another pod is done", || status().succeeded >= Some(done) || status().failed > Some(0));
    }
    assert_eq!((status().succeeded, journal.assert_exclusive()), (Some(PODS), PODS as usize));
    let starts = std::fs::read_to_string(journal.path()).unwrap();
    assert_eq!(
        starts.lines().filter(|line| line.split(' ').nth(2).is_some()).count(),
        PODS as usize,
        "a token is missing"
    );
    scene.until(LOCK, |status| status.holders.is_empty());
    assert!(!scene.must("get pods --output=json").contains("the container ended"), "a termination message was left");
    eventually("no claim is left", || scene.must("get dclaim --output=name").is_empty());
}

const WAYS: [Way; 3] = [Way::Gate, Way::InitContainer, Way::Run];

#[apply(alone_on_node)]
fn on_a_lease() {
    side_by_side(WAYS, |way| take_turns(way, json!({"kubernetes": {}})));
}

#[apply(alone_on_node)]
fn on_redis() {
    let redis = Redis::start();
    let backend = redis.backend();
    side_by_side(WAYS, |way| take_turns(way, backend.clone()));
}
