//! `distlock wait`, with the token that a kubelet would mount.

use std::{
    fs,
    time::{Duration, Instant},
};

use distlock::api::pod::{LABEL, annotation};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use crate::harness::{Site, eventually};

const RIGHTS: [&str; 2] = ["--verb=get --resource=pods", "--verb=get,list,watch --resource=distributedlocks"];

/// Starts a pod that is labelled for `lock`, if any, and returns the kubeconfig of its token.
fn kubeconfig_of(site: &Site, pod: &str, lock: &str) -> String {
    site.pod(pod, if lock.is_empty() { json!({}) } else { json!({LABEL: lock}) }, "node");
    let token = site.must(&format!("create token app --bound-object-kind=Pod --bound-object-name={pod}"));
    site.kubeconfig_as(json!({"token": token.trim()})).display().to_string()
}

#[apply(live)]
fn it_ends_when_its_pod_holds_and_refuses_to_wait_in_vain() {
    let site = Site::new();
    site.account("app", &RIGHTS);
    let [bare, labelled] = [("bare", ""), ("labelled", "a")]
        .map(|(pod, lock)| format!("--kubeconfig={}", kubeconfig_of(&site, pod, lock)));
    site.expect("wait a", 2, "use `distlock run`");
    site.expect(&format!("wait a {bare}"), 2, "distlock.dev/lock: a");
    site.expect(&format!("wait b {labelled}"), 2, "labelled for the lock \"a\"");
    site.expect(&format!("wait a -w 1 {labelled}"), 66, "no such lock");

    site.claim("first", json!({"lock": "a", "priority": 1}));
    site.lock("a", json!({}));
    let mut waiter = site.spawn(&mut site.distlock("wait", &["a", "--token-file=token", &labelled]));
    eventually("it says who holds", || waiter.stderr().contains("held by \"first\""));
    site.expect(&format!("wait a -w 1 {labelled}"), 75, "held by \"first\"");
    site.must("delete dclaim/first");
    waiter.assert_exits(0);
    let pod = site.get::<Pod>("labelled").unwrap();
    assert_eq!(pod.annotations()[annotation::FENCING_TOKEN], site.status("a").fencing_token.unwrap().to_string());
    assert_eq!(
        fs::read_to_string(site.folder.path().join("token")).unwrap(),
        pod.annotations()[annotation::FENCING_TOKEN]
    );
    site.expect(&format!("wait a --token-file=missing/token {labelled}"), 1, "emptyDir");

    site.must(&format!("annotate pod labelled {}={}", annotation::RELEASED, pod.uid().unwrap()));
    site.until("a", |status| status.holders.is_empty());
    site.expect(&format!("wait a {labelled}"), 0, "has already held and released");
}

#[apply(live)]
fn it_believes_no_grant_that_has_expired_or_went_to_a_namesake() {
    let site = Site::new();
    site.account("app", &RIGHTS);
    let [_, new_lock, expired] = [("a", 600), ("b", 600), ("c", 5)].map(|(name, lease)| {
        site.lock(name, json!({"leaseDurationSeconds": lease}));
        let kubeconfig = kubeconfig_of(&site, name, name);
        site.expect(&format!("wait {name} --kubeconfig={kubeconfig}"), 0, "this pod holds");
        kubeconfig
    });
    site.operator().kill().unwrap();

    site.must("delete pod a --force --grace-period=0");
    let new_pod = kubeconfig_of(&site, "a", "a");
    site.must(&format!("annotate pod a {}={}", annotation::FENCING_TOKEN, site.status("a").fencing_token.unwrap()));
    site.expect(&format!("wait a -w 1 --kubeconfig={new_pod}"), 75, "gave up");

    site.must(r#"patch dlock/b --type=merge --patch={"metadata":{"finalizers":null}}"#);
    site.must("delete dlock/b --timeout=90s");
    site.lock("b", json!({}));
    site.expect(&format!("wait b -w 1 --kubeconfig={new_lock}"), 69, "operator is not answering");

    eventually("the hold has expired", || site.status("c").holders[0].expires_at.0 < Timestamp::now());
    site.expect(&format!("wait c -w 1 --kubeconfig={expired}"), 69, "operator is not answering");
}

#[apply(live)]
fn it_names_a_right_that_stays_refused() {
    let site = Site::new();
    site.account("app", &RIGHTS[..1]);
    site.lock("a", json!({}));
    let kubeconfig = kubeconfig_of(&site, "p", "a");
    let began = Instant::now();
    site.expect(&format!("wait a --kubeconfig={kubeconfig}"), 77, "cannot list resource \"distributedlocks\"");
    assert!(began.elapsed() > Duration::from_secs(5), "it did not outwait what may be a starting API server");
}

#[apply(live)]
fn it_outwaits_an_api_server_that_refuses_and_names_the_mesh() {
    let site = Site::new();
    let proxy = Proxy::start(site.cluster.port()).unwrap();
    site.account("app", &RIGHTS);
    site.lock("a", json!({}));
    let kubeconfig = kubeconfig_of(&site, "p", "a");
    let [direct, via] = [site.cluster.port(), proxy.port()].map(|port| format!("127.0.0.1:{port}"));
    fs::write(&kubeconfig, fs::read_to_string(&kubeconfig).unwrap().replace(&direct, &via)).unwrap();

    proxy.set(Mode::Refuse);
    let mut patient = site.spawn(&mut site.distlock("wait", &["a", "--kubeconfig", &kubeconfig]));
    site.expect(&format!("wait a -w 1 --kubeconfig={kubeconfig}"), 69, "API server is not answering");
    eventually("it says why it waits", || patient.stderr().contains("service mesh"));
    proxy.set(Mode::Forward);
    patient.assert_exits(0);
}
