//! `distlock status`.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use distlock::api::{
    LockClaim,
    condition::{ACQUIRED, READY},
    pod::LABEL,
};
use k8s_openapi::api::coordination::v1::Lease;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use xtask::{
    programs::Program,
    proxy::{Mode, Proxy},
};

use crate::harness::{CLUSTER, DISTLOCK, HOLD, Site, block_on, eventually, unique};

impl Site<'_> {
    /// Runs a line that distlock has suggested, which must succeed. Returns its output.
    #[track_caller]
    pub fn paste(&self, line: &str) -> String {
        let kubectl = Program::Kubectl.path().unwrap();
        let folders = [self.folder.path(), Path::new(DISTLOCK).parent().unwrap(), kubectl.parent().unwrap()];
        let mut shell = Command::new("/bin/sh");
        self.cluster.aim(&mut shell);
        shell.env("PATH", std::env::join_paths(folders).unwrap()).env("HOME", self.folder.path());
        let mut shell = self.spawn(shell.args(["-c", line]));
        shell.assert_exits(0);
        shell.stdout()
    }

    pub(super) fn report(&self, lock: &str) -> Value {
        serde_json::from_str(&self.expect(&format!("status {lock} -o json"), 0, "").stdout()).unwrap()
    }

    /// Checks the first finding, as programs and as people get it, and returns its commands.
    #[track_caller]
    pub(super) fn assert_diagnosis(&self, lock: &str, reason: &str, words: &str) -> Vec<String> {
        let (finding, text) =
            (self.report(lock)["diagnosis"][0].take(), self.expect(&format!("status {lock}"), 0, "").stdout());
        println!("{text}");
        assert!(finding["reason"] == reason && text.contains(words), "{text}");
        let commands =
            finding["next"].as_array().unwrap().iter().map(|step| step["command"].as_str().unwrap().to_owned());
        commands.inspect(|command| assert!(text.contains(command), "{text}")).collect()
    }
}

#[apply(live)]
fn it_shows_holders_the_queue_in_order_and_past_holds_with_no_escapes() {
    let site = Site::new();
    site.lock("a", json!({}));
    site.run(&["a", "--holder", "earlier", "--once", "v1"], "true").assert_exits(0);
    let mut holder = site.run(&["a", "--holder", "present"], HOLD);
    let token = holder.token();
    let watch = site.spawn(&mut site.distlock("status", &["a", "--watch"]));
    eventually("the watch has begun", || watch.stdout().contains("present"));
    let hostile = "x\u{1b}[2J\u{9b}\u{202e}\ny";
    for (waiting, (name, spec)) in (1..).zip([
        ("z", json!({"lock": "a", "holder": hostile})),
        ("y", json!({"lock": "a"})),
        ("x", json!({"lock": "a", "priority": 1})),
    ]) {
        // Not applied, as that goes through YAML, which refuses some of these characters.
        let claim = LockClaim::new(name, serde_json::from_value(spec).unwrap());
        block_on(site.api().create(&Default::default(), &claim)).unwrap();
        site.until("a", |status| status.waiting == Some(waiting));
    }

    let report = site.report("a");
    let queue: Vec<_> = report["queue"].as_array().unwrap().iter().map(|waiter| &waiter["name"]).collect();
    assert_eq!(queue, ["x", hostile, "y"]);
    assert_eq!(report["holders"][0]["fencingToken"], token.to_string());
    assert_eq!((&report["history"][0]["name"], &report["completed"]), (&json!("earlier"), &json!(["v1"])));
    let yaml = site.expect("status a -o yaml", 0, "").stdout();
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), report);
    site.assert_diagnosis("a", "Held", &token.to_string());

    site.must("delete dclaim/x");
    holder.finish();
    eventually("the watch shows the hand-off", || watch.stdout().contains("release z -n"));
    symlink(DISTLOCK, site.folder.path().join("kubectl-distlock")).unwrap();
    let as_plugin = site.paste(&format!("kubectl distlock status a -n {}", site.namespace));
    assert!(as_plugin.contains("kubectl distlock release z"), "{as_plugin}");
    let list = site.expect("status -A", 0, "").stdout();
    assert!(list.lines().any(|line| line.starts_with(&site.namespace) && line.contains(r"x\u{1b}[2J")), "{list}");
    let (refusal, json) = (site.expect("acquire a --ttl 1 --no-wait", 75, "[2J"), site.expect("status -o json", 0, ""));
    for text in [yaml, watch.stdout(), as_plugin, list, refusal.stderr(), json.stdout()] {
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    site.expect("status typo", 66, "no lock");
}

#[apply(live)]
fn it_tells_no_operator_from_a_store_that_is_down_and_a_key_held_elsewhere() {
    let (site, store) = (Site::without_operator(&CLUSTER), Proxy::start(CLUSTER.port()).unwrap());
    store.set(Mode::Refuse);
    site.lock("down", json!({"backend": {"redis": {"url": format!("redis://127.0.0.1:{}", store.port())}}}));
    site.paste(&site.assert_diagnosis("down", "NoOperator", "it has no status yet")[0]);

    site.start_operator(|_| {});
    site.until_reason("down", READY, "StoreUnreachable");
    assert!(site.paste(&site.assert_diagnosis("down", "StoreDown", "not ready")[0]).contains("redis://"));

    let theirs =
        json!({"holderIdentity": "outsider", "leaseDurationSeconds": 3600, "renewTime": "2999-01-01T00:00:00.000000Z"});
    site.try_apply::<Lease>("theirs", json!({"spec": theirs})).unwrap();
    site.lock("a", json!({"key": "theirs"}));
    site.until_reason("a", ACQUIRED, "HeldElsewhere");
    assert!(site.paste(&site.assert_diagnosis("a", "HeldElsewhere", "another cluster")[0]).contains("outsider"));

    site.operator().signal(Signal::SIGTERM).unwrap();
    site.operator().wait().unwrap();
    site.assert_diagnosis("a", "NoOperator", "Lease for leader election");
}

#[apply(live)]
fn it_tells_a_holder_that_never_started_from_one_whose_node_is_lost() {
    let (site, node) = (Site::new(), unique());
    let viewer = site.account("app", &["--verb=get --resource=distributedlocks"]);
    site.lock("a", json!({}));
    site.pod("p", json!({LABEL: "a"}), &node);
    site.until("a", |status| status.holders.first().is_some_and(|holder| holder.node.is_some()));
    let waiting = json!({"name": "wait", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    site.must(&format!(
        "patch pod p --subresource=status --patch={}",
        json!({"status": {"initContainerStatuses": [waiting]}})
    ));
    site.paste(&site.assert_diagnosis("a", "NeverStarted", "ImagePullBackOff")[0]);

    let lost = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    assert!(site.kubectl(&["create", "--filename=-"], &lost.to_string()).status.success());
    let commands = site.assert_diagnosis("a", "NodeUnreachable", &node);
    let partial = site.expect(&format!("status a --kubeconfig={}", viewer.display()), 0, "").stdout();
    assert!(partial.contains("held by the pod p") && partial.contains("lockclaims, nodes, pods"), "{partial}");
    site.paste(commands.last().unwrap());
    assert!(site.status("a").holders.is_empty());
    site.must(&format!("delete node {node}"));
}

#[apply(live)]
fn it_shows_pods_and_claims_that_wait_for_a_misspelt_lock() {
    let site = Site::new();
    site.account("app", &[]);
    site.lock("migrate", json!({}));
    site.pod("right", json!({LABEL: "migrate"}), "node");
    site.pod("wrong", json!({LABEL: "migrat"}), "node");
    site.claim("freeze", json!({"lock": "migarte"}));
    site.until("migrate", |status| status.holder.is_some());

    let list: Value = serde_json::from_str(&site.expect("status -o json", 0, "").stdout()).unwrap();
    let state = |lock: &Value| json!([lock["name"], lock["diagnosis"][0]["reason"], lock["waiting"]]);
    let states: Vec<_> = list["items"].as_array().unwrap().iter().map(state).collect();
    assert_eq!(
        json!(states),
        json!([["migarte", "NoSuchLock", 1], ["migrat", "NoSuchLock", 1], ["migrate", "Held", 0]])
    );
    site.expect("status migrat", 66, "Waiting for it: the pod wrong");
    site.expect("status migarte", 66, "Waiting for it: the claim freeze");
}
