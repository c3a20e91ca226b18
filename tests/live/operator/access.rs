//! The chart's roles and its tenancy policy.

use std::{path::PathBuf, sync::Once};

use distlock::api::{DistributedLock, Holder, LockClaim, pod::LABEL};
use k8s_openapi::api::{core::v1::Pod, rbac::v1::Role};
use serde_json::json;
use xtask::process::output;

use crate::{
    harness::{CLUSTER, Site, eventually},
    stores::redis::Redis,
};

/// The chart's name for the operator's ClusterRole, in a release `distlock` in the namespace `default`.
const OPERATOR_ROLE: &str = "default:distlock";

/// Applies the roles and the tenancy policy, as the chart renders them.
fn deploy(site: &Site) {
    let mut helm = site.cluster.helm().unwrap();
    helm.args(["template", "distlock", concat!(env!("CARGO_MANIFEST_DIR"), "/charts/distlock")]);
    helm.args(["--set=image.repository=unused", "--kube-version=1.32.0"]);
    helm.args(
        ["operator-rbac", "user-roles", "tenancy-policy", "claim-policy"]
            .map(|name| format!("--show-only=templates/{name}.yaml")),
    );
    let file = site.folder.path().join("chart.yaml");
    std::fs::write(&file, output(&mut helm).unwrap()).unwrap();
    output(site.cluster.kubectl().args(["apply", "--filename"]).arg(file)).unwrap();
}

/// A kubeconfig for a new account with this ClusterRole in the site's namespace.
fn account(site: &Site, role: &str) -> PathBuf {
    static DEPLOYED: Once = Once::new();
    DEPLOYED.call_once(|| deploy(site));
    let name = role.replace(':', "-");
    site.must(&format!("create rolebinding {name} --clusterrole={role} --serviceaccount={}:{name}", site.namespace));
    site.cluster.kubeconfig_for(&site.namespace, &name).unwrap()
}

/// An account that can do an operator's work on the lock `a`, but cannot see who leads.
pub fn operator_without_election(site: &Site) -> PathBuf {
    site.must("create role locks --verb=* --resource=dlock,dlock/status,dclaim,dclaim/status");
    site.must("create role watch --verb=list,watch,create --resource=leases");
    site.must("create role one --verb=get,update --resource=leases --resource-name=distlock-a");
    site.must("create role ids --verb=get --resource=leases --resource-name=a.once.distlock.dev");
    for role in ["locks", "watch", "one", "ids"] {
        site.must(&format!("create rolebinding {role} --role={role} --serviceaccount={}:second", site.namespace));
    }
    site.cluster.kubeconfig_for(&site.namespace, "second").unwrap()
}

/// A pod that holds the lock `a`. No node is there to run it.
fn pod_holder(site: &Site) -> Holder {
    site.lock("a", json!({"leaseDurationSeconds": 4}));
    let spec = json!({
        "schedulingGates": [{"name": LABEL}], "terminationGracePeriodSeconds": 1, "containers": [{"name": "c", "image": "none"}],
    });
    site.try_apply::<Pod>("p", json!({"metadata": {"labels": {LABEL: "a"}}, "spec": spec})).unwrap();
    site.until("a", |status| status.holder.is_some()).holders.remove(0)
}

#[apply(live)]
fn the_roles_are_enough() {
    let (site, redis) = (Site::without_operator(&CLUSTER), Redis::start());
    let (operator, contender) = (account(&site, OPERATOR_ROLE), account(&site, "distlock-contender"));
    site.start_operator(|command| _ = command.env("KUBECONFIG", operator));
    site.secret("s", &[("url", &redis.url())]);
    site.lock("l", json!({"holderPolicy": {"holder": "first"}}));
    site.lock("r", json!({"backend": {"redis": {"urlFrom": {"name": "s", "key": "url"}}}}));
    eventually("an Event is recorded", || site.must("get events").contains("first"));

    let run = |args: &[&str]| site.run(&[args, &["--kubeconfig", contender.to_str().unwrap()]].concat(), "true");
    run(&["r"]).assert_exits(0);
    run(&["l", "--no-wait"]).assert_exits(75);
    let mut refused = run(&["new", "--create"]);
    refused.assert_exits(77);
    assert!(refused.stderr().contains("cannot create resource \"distributedlocks\""), "{}", refused.stderr());
    site.must("delete dlock --all --timeout=90s");
    assert!(!site.operator().log().contains("forbidden"), "{}", site.operator().log());
}

#[apply(live)]
fn only_one_who_may_delete_a_pod_ends_its_hold() {
    let site = Site::new();
    let kubeconfig = account(&site, "distlock-contender");
    let holder = pod_holder(&site);
    let (claim, uid) = (holder.claim.unwrap(), holder.claim_uid.unwrap());
    let refusal = |line: &str, input: &str| {
        let mut args: Vec<_> = line.split(' ').collect();
        args.extend(["--kubeconfig", kubeconfig.to_str().unwrap()]);
        String::from_utf8(site.kubectl(&args, input).stderr).unwrap()
    };
    eventually("the policy is in force", || {
        refusal(&format!("delete dclaim/{claim} --dry-run=server"), "").contains("you may not")
    });
    assert!(refusal(&format!("annotate dclaim/{claim} distlock.dev/forced-by=me"), "").contains("you may not"));
    let statement = json!({"distlock.dev/released": uid, "distlock.dev/assumed-stopped-by": "me"});
    let impostor = json!({
        "apiVersion": "distlock.dev/v1alpha1", "kind": "LockClaim", "spec": {"lock": "a"},
        "metadata": {"name": "impostor", "annotations": statement},
    });
    assert_eq!(refusal("create --filename=-", &impostor.to_string()), "");
    eventually("the operator has read it", || site.get::<LockClaim>("impostor").is_none());
    assert!(refusal(&format!("annotate dlock/a distlock.dev/released={uid}"), "").contains("cannot patch"));
    site.until_renewed("a", 1);

    site.claim("own", json!({"lock": "a"}));
    let own = site.get::<LockClaim>("own").unwrap().metadata.uid.unwrap();
    assert_eq!(
        refusal(&format!("annotate dclaim/own distlock.dev/released={own} distlock.dev/assumed-stopped-by=me"), ""),
        ""
    );
}

#[apply(live)]
fn a_lock_goes_though_the_operator_has_lost_its_rights_on_pods() {
    let site = Site::new();
    pod_holder(&site);
    site.operator().kill().unwrap();
    site.must(
        "delete dlock/a dclaim/NAME --wait=false"
            .replace("NAME", site.status("a").holders[0].claim.as_ref().unwrap())
            .as_str(),
    );
    let kubeconfig = operator_without_election(&site);
    let _operator = site.extra_operator(|command| _ = command.env("KUBECONFIG", kubeconfig));
    eventually("the lock is gone", || site.get::<DistributedLock>("a").is_none());
}

#[apply(live)]
fn a_pod_keeps_its_lock_through_brief_refusals_that_lie_apart() {
    let site = Site::without_operator(&CLUSTER);
    let kubeconfig = operator_without_election(&site);
    // Not through kubectl, whose start could make a refusal last.
    let allow = |verbs: &[&str]| {
        site.try_apply::<Role>("pods", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]}))
            .unwrap()
    };
    allow(&["*"]);
    site.must(&format!("create rolebinding pods --role=pods --serviceaccount={}:second", site.namespace));
    site.start_operator(|command| _ = command.env("KUBECONFIG", kubeconfig));
    pod_holder(&site);
    // Without its label the pod is read every second.
    site.must(&format!("label pod p {LABEL}-"));
    site.must("delete dlock/a --wait=false");

    let refusals = || site.operator().log().matches("cannot get resource \"pods\"").count();
    for renewals_after in [6, 2] {
        let before = refusals();
        allow(&["list", "watch", "patch", "delete"]);
        eventually("a read is refused", || refusals() > before || site.status("a").holders[0].stopping.is_some());
        allow(&["*"]);
        assert_eq!(site.status("a").holders[0].stopping, None);
        site.until_renewed("a", renewals_after);
    }
    assert_eq!(site.status("a").holders[0].stopping, None);
}

#[apply(live)]
fn run_names_the_right_that_it_lacks() {
    let site = Site::new();
    site.lock("a", json!({}));
    let kubeconfig = CLUSTER.kubeconfig_for(&site.namespace, "user").unwrap();
    for (verb, resource) in [("get", "distributedlocks"), ("create", "lockclaims"), ("watch", "lockclaims")] {
        eventually("the right is named", || {
            let mut run = site.run(&["a", "--kubeconfig", kubeconfig.to_str().unwrap()], "echo ran");
            run.assert_exits(77);
            assert_eq!(run.stdout(), "");
            run.stderr().contains(&format!("cannot {verb} resource \"{resource}\""))
        });
        let verbs = if verb == "create" { "create,patch,delete" } else { verb };
        site.must(&format!("create role {verb} --verb={verbs} --resource={resource}"));
        site.must(&format!("create rolebinding {verb} --role={verb} --serviceaccount={}:user", site.namespace));
    }
}

#[apply(live)]
fn a_lock_reaches_only_the_secrets_and_leases_that_its_author_could() {
    let site = Site::without_operator(&CLUSTER);
    account(&site, "distlock-contender");
    site.must("create role author --verb=* --resource=dlock");
    site.must("create role own --verb=get,update --resource=secrets,leases --resource-name=own");
    for role in ["author", "own"] {
        site.must(&format!("create rolebinding {role} --role={role} --user=author"));
    }
    let apply = |spec: &serde_json::Value, dry_run: &str| {
        let lock = json!({"apiVersion": "distlock.dev/v1alpha1", "kind": "DistributedLock", "metadata": {"name": "a"}, "spec": spec});
        let output = site.kubectl(&["apply", "--as=author", dry_run, "--filename=-"], &lock.to_string());
        String::from_utf8(output.stderr).unwrap()
    };
    let specs = |name: &str| {
        let (key, url) = (json!({"name": name, "key": "k"}), "redis://a");
        [
            json!({"backend": {"sql": {"urlFrom": key}}}),
            json!({"backend": {"redlock": {"urls": [url, url, url], "passwordFrom": key}}}),
            json!({"backend": {"redis": {"sentinel": {"urls": [url], "masterName": "m", "passwordFrom": key}}}}),
            json!({"backend": {"zookeeper": {"url": "a:1", "tls": {"secretName": name}}}}),
            json!({"key": name}),
        ]
    };
    for (closed, open) in specs("closed").iter().zip(&specs("own")) {
        eventually("it is refused", || apply(closed, "--dry-run=server").contains("you may not"));
        assert_eq!(apply(open, "--dry-run=server"), "");
    }

    // A template may render what it leaves unset as null, and the server stores that.
    let create = |name: &str| {
        let redis = json!({"urlFrom": {"name": name, "key": "k"}, "passwordFrom": null, "tls": null, "sentinel": null});
        let backend = json!({"kubernetes": null, "memcached": null, "redlock": null, "sql": null, "redis": redis});
        let spec = json!({"backend": backend, "key": "closed"});
        let lock = json!({"apiVersion": "distlock.dev/v1alpha1", "kind": "DistributedLock", "metadata": {"name": "a"}, "spec": spec});
        let output = site.kubectl(&["create", "--as=author", "--dry-run=server", "--filename=-"], &lock.to_string());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(create("closed").contains("you may not get the Secret"), "{}", create("closed"));
    assert_eq!(create("own"), "");

    // Pointing somebody else's password at another address is as good as reading it.
    let redis = |url, lease| json!({"leaseDurationSeconds": lease, "backend": {"redis": {"url": url, "passwordFrom": {"name": "closed", "key": "k"}}}});
    site.lock("a", redis("redis://a", 30));
    assert!(!apply(&redis("redis://a", 60), "--dry-run=none").contains("you may not"));
    assert!(apply(&redis("redis://b", 60), "--dry-run=none").contains("you may not"));
    // So is pointing it at another key.
    let mut other_key = redis("redis://a", 60);
    other_key["key"] = json!("theirs");
    assert!(apply(&other_key, "--dry-run=none").contains("you may not"));
}

#[apply(live)]
fn namespaces_share_neither_secrets_nor_keys() {
    let ([ours, theirs], redis) = ([(); 2].map(|()| Site::without_operator(&CLUSTER)), Redis::start());
    let scope = ["--watch-namespace", &ours.namespace, "--watch-namespace", &theirs.namespace];
    ours.start_operator(|command| _ = command.args(scope));
    let spec = |from| json!({"backend": {"redis": {"urlFrom": from}}, "holderPolicy": {"holder": "x"}});
    theirs.secret("s", &[("url", &redis.url())]);
    theirs.lock("a", spec(json!({"name": "s", "key": "url"})));
    theirs.until_reason("a", "Acquired", "Held");

    let across = spec(json!({"name": "s", "key": "url", "namespace": theirs.namespace}));
    assert!(ours.try_apply::<DistributedLock>("a", json!({"spec": across})).unwrap_err().contains("urlFrom.namespace"));
    ours.lock("a", spec(json!({"name": "s", "key": "url"})));
    assert!(ours.until_reason("a", "Ready", "SecretUnavailable").contains("no Secret s"));
    ours.secret("s", &[("url", &redis.url())]);
    ours.until_reason("a", "Acquired", "Held");
}
