//! Inside a pod of the namespace `ci`, whose account is `two`.

use serde_json::json;

use super::{bed::Bed, case::Case};
use crate::harness::CLUSTER;

pub fn cases(bed: &Bed) -> Vec<Case> {
    let tokenless = |name| {
        bed.case(name)
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", &CLUSTER.port().to_string())
            .file("account/ca.crt", &CLUSTER.authority().ca_pem)
            .file("account/namespace", "ci\n")
    };
    let pod = |name| tokenless(name).file("account/token", &bed.two);
    let bare = |name| pod(name).env("KUBECONFIG", "");
    let server = format!("https://127.0.0.1:{}", CLUSTER.port());
    vec![
        bare("no kubeconfig").reaches("two", "ci"),
        bare("--namespace").flag("--namespace=own").reaches("two", "own"),
        bare("POD_NAMESPACE").env("POD_NAMESPACE", "told").reaches("two", "told"),
        bare("an empty namespace file").file("account/namespace", "").reaches("two", "default"),
        bare("--context").flag("--context=gone").gets_refused("\"gone\""),
        bare("--kubeconfig that names no file").flag("--kubeconfig=mislaid").gets_refused("mislaid"),
        bare("no port").env("KUBERNETES_SERVICE_PORT", "").reaches("gateway", "default"),
        bare("another cluster's authority")
            .file("account/ca.crt", &bed.alice.cert_pem)
            .gets_refused("TLS with the API server failed"),
        tokenless("no token").env("KUBECONFIG", "").reaches("gateway", "default"),
        pod("KUBECONFIG that names no file").env("KUBECONFIG", "mislaid").reaches("two", "ci"),
        pod("an empty kubeconfig").text("").reaches("two", "ci"),
        pod("a broken kubeconfig").text("users: [").gets_refused("not valid"),
        pod("no current context").top(json!({"current-context": null})).reaches("two", "ci"),
        pod("a current context that is gone").top(json!({"current-context": "gone"})).gets_refused("\"gone\""),
        pod("a context with only a namespace")
            .context(json!({"cluster": null, "user": null, "namespace": "team"}))
            .reaches("two", "team"),
        pod("a kubeconfig without a namespace").reaches("one", "ci"),
        pod("the same, and POD_NAMESPACE").env("POD_NAMESPACE", "told").reaches("one", "told"),
        pod("a kubeconfig that says default").context(json!({"namespace": "default"})).reaches("one", "default"),
        pod("a kubeconfig with a namespace").context(json!({"namespace": "team"})).reaches("one", "team"),
        pod("credentials for KUBERNETES_MASTER")
            .cluster(json!({"server": null}))
            .env("KUBERNETES_MASTER", &server)
            .reaches("one", "ci"),
        tokenless("a kubeconfig, and no token").reaches("one", "default"),
    ]
}
