//! However a pod ends, the next holder starts after its last process has gone.

use std::fmt;

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{ResourceExt, api::EvictParams};
use serde_json::json;

use crate::{
    harness::{Contender, block_on, eventually},
    scene::*,
    turns,
};

/// The name that a StatefulSet `holder` gives its pod.
const POD: &str = "holder-0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Completion,
    Failure,
    CompletionAfterARestart,
    CompletionBeforeItsSidecar,
    Eviction,
    EvictionByTheKubelet,
    SlowTermination,
    ForceDeletion,
    RecreationByAStatefulSet,
    CompletionWithoutTheLabel,
    Readiness,
}

use Ending::*;

pub const ALL: [Ending; 11] = [
    Completion,
    Failure,
    CompletionAfterARestart,
    CompletionBeforeItsSidecar,
    Eviction,
    EvictionByTheKubelet,
    SlowTermination,
    ForceDeletion,
    RecreationByAStatefulSet,
    CompletionWithoutTheLabel,
    Readiness,
];

/// A pod that holds the lock, and is about to end.
pub struct Case {
    ending: Ending,
    token: i64,
    uid: String,
    scene: Scene,
}

impl Case {
    pub fn set_up(ending: Ending, will_operator_see_it: bool) -> Self {
        let scene = Scene::with_lock();
        let leaves_no_proof =
            matches!(ending, ForceDeletion | RecreationByAStatefulSet) || ending == Eviction && !will_operator_see_it;
        let mut pod = scene.template(if leaves_no_proof { SHORT_GRACE } else { LONG_GRACE });
        let spec = &mut pod["spec"];
        match ending {
            CompletionAfterARestart => spec["restartPolicy"] = json!("OnFailure"),
            CompletionBeforeItsSidecar => {
                spec["initContainers"] = spec["containers"].take();
                spec["initContainers"][0]["restartPolicy"] = json!("Always");
                let command = ["sh", "-c", "until [ -e /shared/done ]; do sleep 0.2; done"];
                spec["containers"] = spec["initContainers"].clone();
                spec["containers"][0]["name"] = json!("main");
                spec["containers"][0]["command"] = json!(command);
                spec["containers"][0]["restartPolicy"].take();
            }
            EvictionByTheKubelet => {
                spec["volumes"]
                    .as_array_mut()
                    .unwrap()
                    .push(json!({"name": "small", "emptyDir": {"sizeLimit": "1Ki"}}));
                let mounts = spec["containers"][0]["volumeMounts"].as_array_mut().unwrap();
                mounts.push(json!({"name": "small", "mountPath": "/small"}));
            }
            RecreationByAStatefulSet => spec["restartPolicy"] = json!("Always"),
            Readiness => {
                spec["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
                pod["metadata"]["annotations"] = json!({"distlock.dev/until": "Ready"});
            }
            _ => {}
        }
        if ending == RecreationByAStatefulSet {
            let spec = json!({"selector": {"matchLabels": {LABEL: LOCK}}, "template": pod});
            scene.try_apply::<StatefulSet>("holder", json!({"spec": spec})).unwrap();
        } else {
            scene.start(POD, pod);
        }

        let (token, uid) = (scene.token(POD), scene.get::<Pod>(POD).unwrap().uid().unwrap());
        let holder = json!(scene.status(LOCK).holders[0]);
        assert_eq!((&holder["pod"], &holder["podUID"]), (&json!(POD), &json!(uid)));
        assert_eq!(holder["fencingToken"], token.to_string());
        scene.until(LOCK, |status| json!(status.holders[0])["node"] == xtask::node::NAME);
        scene.until_pod(POD, "it runs", |pod| pod["status"]["phase"] == "Running");
        assert!(scene.is_at_work());
        Self { ending, token, uid, scene }
    }

    /// The successor dies with the thread that calls this.
    pub fn queue_successor(&self) -> Contender {
        self.scene.queue_successor()
    }

    /// Needs no operator. Some pods are left at work.
    pub fn begin(self) -> Self {
        let scene = &self.scene;
        let until_phase = |phase| scene.until_pod(POD, phase, |pod| pod["status"]["phase"] == phase);
        match self.ending {
            Completion => {
                scene.tell(POD, "exit 0");
                until_phase("Succeeded");
            }
            Failure => {
                scene.tell(POD, "exit 1");
                until_phase("Failed");
            }
            CompletionAfterARestart => {
                scene.tell(POD, "exit 1");
                scene.until_pod(POD, "it restarts", |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1);
            }
            CompletionBeforeItsSidecar => {
                scene.tell(POD, "trap 'echo stopping' TERM; touch /shared/done");
                scene.until_printed(POD, "stopping");
            }
            Eviction => {
                block_on(scene.api::<Pod>().evict(POD, &EvictParams::default())).unwrap();
                scene.until_pod(POD, "it is gone", |pod| pod.is_null());
            }
            EvictionByTheKubelet => {
                scene.tell(POD, "trap 'exit 143' TERM; head -c 100000 /bin/busybox >/small/file");
                scene.until_pod(POD, "it is evicted", |pod| pod["status"]["reason"] == "Evicted");
            }
            SlowTermination => {
                scene.tell(POD, "trap 'echo stopping' TERM");
                scene.delete::<Pod>(POD);
                scene.until_printed(POD, "stopping");
            }
            ForceDeletion | RecreationByAStatefulSet => {
                scene.tell(POD, "trap '' TERM");
                scene.must(&format!("delete pod {POD} --force --grace-period=0 --wait=false"));
            }
            CompletionWithoutTheLabel => _ = scene.must(&format!("label pod {POD} {LABEL}-")),
            Readiness => {
                scene.tell(POD, "httpd -p 8080");
                scene.must(&format!("wait pod/{POD} --for=condition=Ready --timeout=90s"));
            }
        }
        self
    }

    pub fn finish(self, mut successor: Contender) {
        let scene = &self.scene;
        if let CompletionAfterARestart | CompletionBeforeItsSidecar | SlowTermination | CompletionWithoutTheLabel =
            self.ending
        {
            scene.assert_holds_for(LEASE_SECONDS + 1);
            assert!(scene.is_at_work() && !successor.has_started());
            scene.tell(POD, "exit 0");
        }

        let [workers, token] = successor.numbers()[..] else { panic!("{}", successor.stdout()) };
        assert_eq!(workers > 0, self.ending == Readiness, "{workers} processes lived at the next grant");
        assert!(token > self.token);
        successor.assert_exits(0);

        match self.ending {
            RecreationByAStatefulSet => {
                let is_new =
                    |line: &String| line.strip_prefix("started ").is_some_and(|it| it.parse::<i64>().unwrap() > token);
                eventually("the new pod has a token of its own", || scene.printed(POD).iter().any(is_new));
                assert_ne!(json!(scene.status(LOCK).holders[0])["podUID"], self.uid);
            }
            Readiness | CompletionWithoutTheLabel => {
                assert!(scene.get::<Pod>(POD).unwrap().metadata.deletion_timestamp.is_none());
                assert!(scene.until(LOCK, |status| status.holders.is_empty()).waiting.unwrap_or(0) == 0);
            }
            _ => {}
        }
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.ending.fmt(formatter)
    }
}

#[apply(on_node)]
fn a_pod_whose_lock_is_lost_is_deleted() {
    let (scene, redis) = (Scene::new(), Redis::start());
    scene.lock(LOCK, json!({"backend": redis.backend(), "leaseDurationSeconds": LEASE_SECONDS}));
    let token = scene.start_holder(POD, scene.template(LONG_GRACE));
    scene.tell(POD, "trap 'echo stopping' TERM");
    let successor = scene.queue_successor();

    redis.flush();
    scene.until_printed(POD, "stopping");
    scene.until_described(POD, "LockLost");
    assert!(!successor.has_started());
    scene.tell(POD, "exit 0");
    assert!(successor.numbers()[0] == 0 && successor.token() > token);
    scene.until_pod(POD, "it is gone", |pod| pod.is_null());
}

#[apply(on_node)]
fn a_container_that_dies_under_run_frees_the_lock_on_the_kubelets_word() {
    let scene = Scene::new();
    scene.allow_contending();
    // Longer than any test waits.
    scene.lock(LOCK, json!({"leaseDurationSeconds": 600}));
    let template = scene.template(SHORT_GRACE);
    let mut pod = turns::contend_by(turns::Way::Run, template.clone());
    let obey = template["spec"]["containers"][0]["command"][2].as_str().unwrap().replace("echo started $TOKEN;", "");
    let work = format!("/tools/distlock run {LOCK} -- sh -c 'echo started 1; sleep 600; true' $0 & {obey}");
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", work, format!("worker-of-{}", scene.namespace)]);
    scene.start_holder("p", pod);
    let mut successor = scene.queue_successor();

    scene.tell("p", "exit 1");
    assert_eq!(successor.numbers()[0], 0, "the command still ran");
    successor.assert_exits(0);
    assert_eq!(scene.status(LOCK).history[0].outcome, "ContainerEnded");
}
