use xtask::cluster::Cluster;
use xtask::process::output;
use xtask::proxy::Proxy;

#[test]
#[ignore = "needs real servers: cargo xtask test"]
fn a_cluster_enforces_rbac_runs_its_components_and_survives_a_restart() {
    let cluster = Cluster::start().unwrap();
    let kubectl = |line: &str| output(cluster.kubectl().args(line.split(' ')));
    kubectl("create namespace team").unwrap();

    let account = cluster.kubeconfig_for("team", "app").unwrap();
    cluster.kubeconfig_for("team", "app").unwrap();
    let refusal = output(cluster.kubectl().env("KUBECONFIG", account).args(["get", "secrets"])).unwrap_err();
    assert!(refusal.to_string().contains(r#""system:serviceaccount:team:app" cannot list"#), "{refusal}");

    cluster.api_server().restart().unwrap();
    cluster.wait_until_ready().unwrap();
    let proxy = Proxy::start(cluster.port()).unwrap();
    let proxied = cluster.kubeconfig_via(proxy.port()).unwrap();
    output(cluster.kubectl().env("KUBECONFIG", proxied).args(["get", "namespace", "team"])).unwrap();

    let scheduler = cluster.start_scheduler("team", "leader", 4).unwrap();
    let lease = || kubectl("get lease leader --namespace=team --output=jsonpath={.spec.leaseDurationSeconds}");
    scheduler.wait_until("its lease", || lease().is_ok_and(|seconds| seconds == "4")).unwrap();
    drop(scheduler);

    let _controllers = cluster.start_controller_manager().unwrap();
    kubectl("delete namespace team --timeout=120s").unwrap();
}
