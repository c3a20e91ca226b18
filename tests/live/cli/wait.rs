//! `distlock wait`, with the token that a kubelet would mount.

use distlock::api::pod::{LABEL, annotation};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::harness::{Site, eventually};

live! {
    fn it_ends_when_its_pod_holds_and_refuses_to_wait_in_vain() {
        let site = Site::new();
        site.account("app", &["--verb=get --resource=pods", "--verb=get,list,watch --resource=distributedlocks"]);
        let credentials = |pod: &str, labels| {
            site.pod(pod, labels, "node");
            let token = site.must(&format!("create token app --bound-object-kind=Pod --bound-object-name={pod}"));
            format!("--kubeconfig={}", site.kubeconfig_as(json!({"token": token.trim()})).display())
        };
        let (bare, labelled) = (credentials("bare", json!({})), credentials("labelled", json!({LABEL: "a"})));
        site.expect("wait a", 2, "use `distlock run`");
        site.expect(&format!("wait a {bare}"), 2, "distlock.dev/lock: a");
        site.expect(&format!("wait b {labelled}"), 2, "labelled for the lock \"a\"");
        site.expect(&format!("wait a -w 1 {labelled}"), 66, "no such lock");

        site.claim("first", json!({"lock": "a", "priority": 1}));
        site.lock("a", json!({}));
        let mut waiter = site.spawn(&mut site.distlock("wait", &["a", &labelled]));
        eventually("it says who holds", || waiter.stderr().contains("held by \"first\""));
        site.expect(&format!("wait a -w 1 {labelled}"), 75, "held by \"first\"");
        site.must("delete dclaim/first");
        waiter.assert_exits(0);
        let pod = site.get::<Pod>("labelled").unwrap();
        assert_eq!(pod.annotations()[annotation::FENCING_TOKEN], site.status("a").fencing_token.unwrap().to_string());

        site.must(&format!("annotate pod labelled {}={}", annotation::RELEASED, pod.uid().unwrap()));
        site.until("a", |status| status.holders.is_empty());
        site.expect(&format!("wait a {labelled}"), 0, "has had its turn");
    }
}
