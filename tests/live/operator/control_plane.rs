//! What takes a cluster of its own: a new API server, the deletion of a namespace, other CRDs. These run alone, as
//! API servers that start together starve the short leases of other tests.

use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use crate::harness::{Site, eventually, start_cluster};

#[apply(live_alone)]
fn an_operator_whose_watches_have_expired_lists_again() {
    let cluster = start_cluster();
    let (site, proxy) = (Site::without_operator(&cluster), Proxy::start(cluster.port()).unwrap());
    site.start_operator(|command| _ = command.env("KUBECONFIG", cluster.kubeconfig_via(proxy.port()).unwrap()));
    site.lock("a", json!({"leaseDurationSeconds": 600}));
    let (mut holder, waiter) = (site.hold("a"), site.contend("a"));
    // Until it has had an answer, it would not wait out a slow restart.
    eventually("the waiter is told who holds", || waiter.stderr().contains("held by"));
    proxy.set(Mode::Refuse);
    // A new API server has no history, so it answers 410 to a watch from before this write.
    holder.finish();
    cluster.api_server().restart().unwrap();
    cluster.wait_until_ready().unwrap();
    proxy.set(Mode::Forward);
    waiter.token();
    assert!(site.operator().log().contains("too old"), "{}", site.operator().log());
}

#[apply(live_alone)]
fn a_namespace_in_use_can_be_deleted() {
    let cluster = start_cluster();
    let _controllers = cluster.start_controller_manager().unwrap();
    let site = Site::without_operator(&cluster);
    let mut command = std::process::Command::new(crate::harness::DISTLOCK);
    cluster.aim(command.arg("operator"));
    let _operator = xtask::process::Server::spawn("operator", command, &site.folder.path().join("log")).unwrap();
    site.lock("a", json!({"leaseDurationSeconds": 5}));
    site.lock("b", json!({"holderPolicy": {"holder": "x"}}));
    let (mut holder, mut waiter) = (site.hold("a"), site.contend("a"));
    site.claim("by-hand", json!({"lock": "b"}));
    site.until("a", |status| status.waiting == Some(1));

    site.must(&format!("delete namespace {} --timeout=90s", site.namespace));
    holder.assert_exits(76);
    assert!(waiter.exit_code() != 0 && !waiter.has_started());
}

#[apply(live_alone)]
fn an_unreadable_object_or_an_old_crd_stops_no_other_lock() {
    let cluster = start_cluster();
    let site = Site::on(&cluster);
    let edit_crd = |kind: &str, operation: &str, path: &str| {
        let patch =
            format!(r#"[{{"op":"{operation}","path":"/spec/versions/0/schema/openAPIV3Schema/properties/{path}"}}]"#);
        site.must(&format!("patch crd/{kind}.distlock.dev --type=json --patch={patch}"));
    };
    edit_crd("distributedlocks", "remove", "spec/properties/backend/properties/sql/properties/recipe/enum");
    edit_crd("lockclaims", "remove", "spec/properties/mode/enum");
    for rule in ["maximum", "format"] {
        edit_crd("distributedlocks", "remove", &format!("spec/properties/leaseDurationSeconds/{rule}"));
    }
    let odd = json!({"spec": {"backend": {"sql": {"url": "mysql://a", "recipe": "Future"}}}});
    let apply = |kind: &str, mut body: serde_json::Value| {
        (body["apiVersion"], body["kind"], body["metadata"]) =
            (json!("distlock.dev/v1alpha1"), json!(kind), json!({"name": "odd"}));
        eventually("the looser schema applies", || {
            site.kubectl(&["apply", "--filename=-"], &body.to_string()).status.success()
        });
    };
    apply("DistributedLock", odd);
    apply("LockClaim", json!({"spec": {"lock": "good", "mode": "Future"}}));
    site.lock("good", json!({"leaseDurationSeconds": 8}));
    let mut holder = site.hold("good");
    site.operator().restart().unwrap();
    site.until_renewed("good", 2);
    assert!(site.must("get dlock/odd dclaim/odd --output=yaml").matches("reason: InvalidSpec").count() == 3);
    site.must("delete dlock/odd dclaim/odd --timeout=90s");
    apply("DistributedLock", json!({"spec": {"leaseDurationSeconds": 1_i64 << 40}}));
    eventually("it is reported", || site.must("get dlock/odd --output=yaml").contains("reason: InvalidSpec"));
    site.must("delete dlock/odd --timeout=90s");
    holder.finish();

    edit_crd("distributedlocks", "remove", "status/properties/tenure");
    eventually("the operator names the field", || {
        site.run(&["good", "-w", "1"], "true").exit_code();
        site.operator().log().contains("status.tenure")
    });
}
