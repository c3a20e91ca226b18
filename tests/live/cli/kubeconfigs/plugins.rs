//! Credential plugins. What one leaves in `notes` must be the same under distlock as under kubectl.

use std::fs;

use serde_json::{Value, json};

use super::{
    bed::{Bed, certified, with},
    case::Case,
};
use crate::harness::{CLUSTER, Site};

const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

/// Notes each run, with its request, its arguments and what it finds on its standard input.
const SCRIPT: &str = r#"#!/bin/sh
printf '%s "%s" "%s"\n' "$KUBERNETES_EXEC_INFO" "$#:$*" "${COLOR-unset}" >>notes
if [ -t 0 ]; then echo '"terminal"'; else cat; fi >>notes
printf '%s\n' "$REPLY_TEXT"
"#;

pub fn cases(bed: &Bed) -> Vec<Case> {
    let token = json!({"token": bed.two});
    let alice = json!({"clientCertificateData": bed.alice.cert_pem, "clientKeyData": bed.alice.key_pem});
    let exec = |fields| {
        let command = json!({"apiVersion": V1, "interactiveMode": "IfAvailable", "command": "/bin/sh"});
        with(with(command, json!({"args": ["../kube/plugin"]})), fields)
    };
    let case = |name, fields| {
        let draft = bed.case(name).file("kube/plugin", SCRIPT).user(json!({"exec": exec(fields)}));
        draft.env("REPLY_TEXT", &reply(V1, &token))
    };
    let replying = |name, status: Value| case(name, json!({})).env("REPLY_TEXT", &reply(V1, &status));
    let beside = |name, user: Value| case(name, json!({})).user(with(user, json!({"exec": exec(json!({}))})));
    let expiring = |time: &str| with(token.clone(), json!({"expirationTimestamp": time}));
    let extensions = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ""}}]);
    vec![
        case("a plugin runs once, and gets none of the input", json!({})).logs_in_as("two"),
        case("IfAvailable at a terminal", json!({})).at_a_terminal().logs_in_as("two"),
        case("Never at a terminal", json!({"interactiveMode": "Never"})).at_a_terminal().logs_in_as("two"),
        case("Always at a terminal", json!({"interactiveMode": "Always"})).at_a_terminal().logs_in_as("two"),
        case("Always without one", json!({"interactiveMode": "Always"})).gets_refused("needs a terminal"),
        case("v1 without interactiveMode", json!({"interactiveMode": null})).gets_refused("interactiveMode"),
        case("v1beta1 without interactiveMode", json!({"apiVersion": V1BETA1, "interactiveMode": null}))
            .env("REPLY_TEXT", &reply(V1BETA1, &token))
            .at_a_terminal()
            .logs_in_as("two"),
        case("v1alpha1", json!({"apiVersion": "client.authentication.k8s.io/v1alpha1"})).gets_refused("v1beta1"),
        case("a reply in another version", json!({"apiVersion": V1BETA1})).gets_refused("another apiVersion"),
        case("arguments stay as they are", json!({"args": ["../kube/plugin", "", "a  b", "$HOME"]})).logs_in_as("two"),
        case("inherited variables", json!({"env": null})).env("COLOR", "red").logs_in_as("two"),
        case("env before the inherited", json!({"env": [{"name": "COLOR", "value": "blue"}]}))
            .env("COLOR", "red")
            .logs_in_as("two"),
        case("env without a value", json!({"env": [{"name": "COLOR"}]})).env("COLOR", "red").logs_in_as("two"),
        case("env without a name", json!({"env": [{"value": "hunter2"}]})).gets_refused("without a name"),
        case("provideClusterInfo", json!({"provideClusterInfo": true})).logs_in_as("two"),
        case("provideClusterInfo, with a file and an extension", json!({"provideClusterInfo": true}))
            .cluster(json!({"certificate-authority-data": null, "certificate-authority": "ca"}))
            .cluster(json!({"tls-server-name": "localhost", "extensions": extensions}))
            .file("kube/ca", &CLUSTER.authority().ca_pem)
            .logs_in_as("two"),
        case("a command relative to the kubeconfig", json!({"command": "../../../../../../../../../../bin/sh"}))
            .logs_in_as("two"),
        case("a command beside the kubeconfig", json!({"command": "./mislaid"})).gets_refused("kube/mislaid"),
        case("a command in PATH", json!({"command": "sh"})).logs_in_as("two"),
        case("a missing command", json!({"command": "mislaid", "installHint": "Ask Pat."})).gets_refused("Ask Pat."),
        case("no command", json!({"command": null})).gets_refused("without a command"),
        case("a plugin that fails", json!({"args": ["-c", "echo hunter2; echo the session has expired >&2; exit 1"]}))
            .gets_refused("the session has expired"),
        case("a bare token", json!({})).env("REPLY_TEXT", &bed.two).gets_refused("ExecCredential"),
        case("a reply in YAML", json!({}))
            .env("REPLY_TEXT", &format!("apiVersion: {V1}\nkind: ExecCredential\nstatus:\n  token: {}", bed.two))
            .logs_in_as("two"),
        replying("a plugin's certificate", alice.clone()).logs_in_as("alice"),
        replying("a certificate without its key", with(alice, json!({"clientKeyData": null}))).gets_refused("only one"),
        replying("an empty status", json!({})).gets_refused("neither"),
        replying("a far expiry", expiring("2999-01-01T00:00:00+02:00")).logs_in_as("two"),
        replying("Go's zero time", expiring("0001-01-01T00:00:00Z")).logs_in_as("two"),
        replying("an expiry that is no time", expiring("soon")).gets_refused("expirationTimestamp"),
        beside("a token before a plugin", json!({"token": bed.one})).logs_in_as("one"),
        beside("a certificate before a plugin", certified(&bed.alice)).logs_in_as("alice"),
        beside("a plugin and a provider", json!({"auth-provider": {"name": "oidc"}})).gets_refused("keep one"),
        case("no plugin runs for plain HTTP", json!({}))
            .cluster(json!({"server": format!("http://127.0.0.1:{}", bed.gateway.port)}))
            .logs_in_as("gateway"),
    ]
}

fn reply(version: &str, status: &Value) -> String {
    json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string()
}

#[apply(live)]
fn the_command_gets_all_of_its_input_and_the_plugin_runs_once() {
    let site = Site::new();
    let whole: Value = serde_saphyr::from_str(&fs::read_to_string(CLUSTER.kubeconfig()).unwrap()).unwrap();
    let script = "read -r line; echo ran >>runs; echo \"$0\"";
    let args = json!(["-c", script, reply(V1BETA1, &whole["users"][0]["user"])]);
    let kubeconfig = site.kubeconfig_as(json!({"exec": {"apiVersion": V1BETA1, "command": "sh", "args": args}}));
    let input = site.folder.path().join("input");
    fs::write(&input, "1\n2\n3\n4\n").unwrap();

    let mut run = site.distlock("run", &["a", "--create", "--", "cat"]);
    let output = run.env("KUBECONFIG", kubeconfig).stdin(fs::File::open(input).unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, b"1\n2\n3\n4\n");
    assert_eq!(fs::read_to_string(site.folder.path().join("runs")).unwrap(), "ran\n");
}
