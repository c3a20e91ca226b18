//! Tokens, client certificates, impersonation and OIDC.

use std::{fs, time::SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use xtask::certs::Authority;

use super::{
    bed::{Bed, base64, certified, with},
    case::Case,
    stand_ins,
};
use crate::harness::{CLUSTER, Site};

const UNKNOWN: &str = "does not accept these credentials";

pub fn cases(bed: &Bed) -> Vec<Case> {
    [tokens(bed), certificates(bed), impersonation(bed), providers(bed)].into_iter().flatten().collect()
}

fn tokens(bed: &Bed) -> Vec<Case> {
    let in_file = json!({"tokenFile": "token"});
    let both = json!({"tokenFile": "token", "token": bed.one});
    vec![
        bed.case("a tokenFile with a final newline")
            .user(in_file.clone())
            .file("kube/token", format!("{}\n", bed.two))
            .logs_in_as("two"),
        bed.case("a path through a folder that is not there")
            .user(json!({"tokenFile": "nowhere/../../token"}))
            .file("token", &bed.two)
            .logs_in_as("two"),
        bed.case("a missing tokenFile").user(in_file.clone()).gets_refused("kube/token"),
        bed.case("an empty tokenFile").user(in_file).file("kube/token", "").gets_refused("is empty"),
        bed.case("tokenFile before token").user(both.clone()).file("kube/token", &bed.two).logs_in_as("two"),
        bed.case("token, if the tokenFile is missing").user(both).logs_in_as("one"),
        bed.case("a wrong token").user(json!({"token": "hunter2"})).gets_refused(UNKNOWN),
        bed.case("a newline in a token").user(json!({"token": format!("{}\n", bed.one)})).gets_refused("line break"),
        bed.case("a password").user(json!({"username": "a", "password": "hunter2"})).gets_refused(UNKNOWN),
        bed.case("a password and a token").user(json!({"username": "a", "token": bed.one})).gets_refused("keep one"),
        bed.case("a user that is gone").context(json!({"user": "gone"})).gets_refused("no credentials"),
    ]
}

fn certificates(bed: &Bed) -> Vec<Case> {
    let (alice, authority) = (&bed.alice, CLUSTER.authority());
    let altered = |name, fields| {
        let case = bed.case(name).user(with(certified(alice), fields));
        case.file("kube/crt", &alice.cert_pem).file("kube/key", &alice.key_pem)
    };
    let in_files = |certificate, key| json!({"client-certificate": certificate, "client-key": key, "client-certificate-data": null, "client-key-data": null});
    let wrapped = base64(&alice.cert_pem).replace('A', "A\n");
    vec![
        altered("a certificate as data", json!({})).logs_in_as("alice"),
        altered("a certificate in files", in_files("crt", "./key")).logs_in_as("alice"),
        altered("both in one file, among text", in_files("both", "both"))
            .file("kube/both", format!("Bag Attributes\n{}{}", alice.key_pem, alice.cert_pem))
            .logs_in_as("alice"),
        altered("data and a file", json!({"client-key": "key", "client-key-data": null})).logs_in_as("alice"),
        altered("base64 in lines", json!({"client-certificate-data": wrapped})).logs_in_as("alice"),
        altered("a certificate before a token", json!({"token": bed.one})).logs_in_as("alice"),
        altered("two certificates", json!({"client-certificate": "crt"})).gets_refused("keep one"),
        altered("two keys", json!({"client-key": "key"})).gets_refused("keep one"),
        altered("no key", json!({"client-key-data": null})).gets_refused("without its key"),
        altered("a missing key", in_files("crt", "mislaid")).gets_refused("mislaid"),
        altered("another's key", json!({"client-key-data": base64(&bed.deputy.key_pem)}))
            .gets_refused("does not belong"),
        altered("no PEM", json!({"client-certificate-data": base64("text")})).gets_refused("not a PEM certificate"),
        altered("no base64", json!({"client-key-data": alice.key_pem})).gets_refused("not base64"),
        bed.case("a key alone is ignored").user(json!({"token": bed.one, "client-key": "mislaid"})).logs_in_as("one"),
        bed.case("X.509 version 1").user(certified(&authority.issue_version_1("old").unwrap())).logs_in_as("old"),
        bed.case("an expired certificate")
            .user(certified(&authority.issue_until("late", SystemTime::UNIX_EPOCH).unwrap()))
            .gets_refused(UNKNOWN),
        bed.case("a stranger's certificate")
            .user(certified(&Authority::new().unwrap().issue("alice").unwrap()))
            .gets_refused(UNKNOWN),
    ]
}

fn impersonation(bed: &Bed) -> Vec<Case> {
    let deputy = |name, fields| bed.case(name).user(with(certified(&bed.deputy), fields));
    vec![
        deputy("as", json!({"as": "bob"})).logs_in_as("bob"),
        deputy("as, beyond ASCII", json!({"as": "zoë"})).logs_in_as("zoë"),
        deputy("as-groups", json!({"as": "bob", "as-groups": ["a", "system:masters"]})).gets_in(),
        deputy("as-uid", json!({"as": "bob", "as-uid": "7"})).may_not_impersonate("uids"),
        deputy("as-user-extra", json!({"as": "bob", "as-user-extra": {"example.com/why": ["test"]}}))
            .may_not_impersonate("userextras/example.com/why"),
        deputy("as-groups without as", json!({"as-groups": ["a"]})).gets_refused("without a user"),
    ]
}

fn providers(bed: &Bed) -> Vec<Case> {
    let settings = oidc_settings(&bed.two);
    let oidc = |name, fields| bed.case(name).user(oidc_user(with(settings.clone(), fields)));
    vec![
        oidc("a valid ID token", json!({"id-token": bed.one})).logs_in_as("one"),
        oidc("an expired ID token", json!({})).logs_in_as("two"),
        oidc("only a refresh token", json!({"id-token": null})).logs_in_as("two"),
        oidc("no refresh token", json!({"refresh-token": null})).gets_refused("refresh-token"),
        oidc("a spent refresh token", json!({"refresh-token": "hunter2"})).gets_refused("OIDC issuer"),
        oidc("an unknown issuer", json!({"idp-certificate-authority-data": null})).gets_refused("unknown authority"),
        oidc("no client-id", json!({"id-token": bed.one, "client-id": null})).gets_refused("client-id"),
        bed.case("the gcp provider")
            .user(json!({"auth-provider": {"name": "gcp", "config": {"id-token": bed.one}}}))
            .gets_refused("exec plugin"),
    ]
}

/// With an expired ID token, and an issuer that refreshes it to `fresh`.
fn oidc_settings(fresh: &str) -> Value {
    json!({
        "idp-issuer-url": stand_ins::oidc_issuer(fresh),
        "idp-certificate-authority-data": base64(&CLUSTER.authority().ca_pem),
        "client-id": "kubernetes",
        "id-token": format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1000}"#)),
        "refresh-token": "first",
    })
}

fn oidc_user(settings: Value) -> Value {
    json!({"auth-provider": {"name": "oidc", "config": settings}})
}

#[apply(live)]
fn refreshed_oidc_tokens_are_saved_for_kubectl() {
    let site = Site::without_operator(&CLUSTER);
    site.must("create serviceaccount person");
    let token = site.must("create token person");
    let kubeconfig = site.kubeconfig_as(oidc_user(oidc_settings(token.trim())));
    let flag = format!("--kubeconfig={}", kubeconfig.display());
    site.expect(&format!("status {flag}"), 77, ":person\" cannot list");

    let saved = site.must(&format!("config view --raw {flag}"));
    assert!(saved.contains("refresh-token: second") && saved.contains(token.trim()), "{saved}");
    assert!(site.must(&format!("auth whoami {flag}")).contains(":person"));
    assert!(!fs::exists(kubeconfig.with_added_extension("lock")).unwrap());
}
