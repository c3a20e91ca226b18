//! Kubeconfigs as people really save them.

use std::{env, ffi::OsStr, fs, path::PathBuf};

use serde_json::{Value, json};

use crate::harness::{CLUSTER, Contender, Site};

fn administrators() -> String {
    fs::read_to_string(CLUSTER.kubeconfig()).unwrap()
}

fn save(site: &Site, name: &str, text: &str) -> PathBuf {
    let path = site.folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

fn run_with(site: &Site, kubeconfig: impl AsRef<OsStr>) -> Contender {
    site.spawn(site.distlock("run", &["a", "--create", "--", "true"]).env("KUBECONFIG", kubeconfig))
}

#[apply(live)]
fn several_files_are_merged_and_the_first_to_name_a_user_wins() {
    let site = Site::new();
    let whole: Value = serde_saphyr::from_str(&administrators()).unwrap();
    let [context, cluster, user] = [
        ("context", json!({"current-context": whole["current-context"], "contexts": whole["contexts"]})),
        ("cluster", json!({"current-context": "", "clusters": whole["clusters"]})),
        ("user", json!({"users": whole["users"]})),
    ]
    .map(|(name, part)| save(&site, name, &part.to_string()));
    let stale = site.kubeconfig_as(json!({"token": "stale"}));
    run_with(&site, env::join_paths([&cluster, &context, &user, &stale]).unwrap()).assert_exits(0);
    run_with(&site, env::join_paths([&context, &cluster, &stale, &user]).unwrap()).assert_exits(77);
}

#[apply(live)]
fn a_missing_file_among_several_is_named() {
    let site = Site::without_operator(&CLUSTER);
    let missing = site.folder.path().join("mislaid");
    let mut run = run_with(&site, env::join_paths([missing.as_path(), CLUSTER.kubeconfig()]).unwrap());
    run.assert_exits(69);
    assert!(run.stderr().contains("mislaid"), "{}", run.stderr());
}

#[apply(live)]
fn a_credential_plugin_logs_in_and_one_that_fails_is_heard() {
    let site = Site::new();
    let whole: Value = serde_saphyr::from_str(&administrators()).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let status = json!({"token": whole["users"][0]["user"]["token"]});
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
    let with_plugin = |script: &str| {
        let variables = json!([{"name": "CREDENTIAL", "value": credential}]);
        let plugin = json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "env": variables});
        run_with(&site, site.kubeconfig_as(json!({"exec": plugin})))
    };
    with_plugin("echo \"$CREDENTIAL\"").assert_exits(0);
    let mut refused = with_plugin("echo the session has expired >&2; exit 1");
    refused.assert_exits(69);
    assert!(refused.stderr().contains("the session has expired"), "{}", refused.stderr());
}

#[apply(live)]
fn windows_line_endings_are_read() {
    let site = Site::new();
    run_with(&site, save(&site, "windows", &administrators().replace('\n', "\r\n"))).assert_exits(0);
}
