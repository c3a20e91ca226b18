//! Credentials that run out while a client lives.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use distlock::transport::{self, ApiError, Options};
use k8s_openapi::{api::authentication::v1::SelfSubjectReview, jiff::Timestamp};
use kube::{Api, Client};
use serde_json::{Value, json};
use xtask::certs::Identity;

use crate::harness::{CLUSTER, Site, block_on, eventually, poll, unique};

const VERSION: &str = "client.authentication.k8s.io/v1";

/// A kubeconfig whose plugin gives `first` once. Each later run does `meanwhile`, and gives `second`.
fn plugin(site: &Site, first: Value, meanwhile: &str, second: Value) -> PathBuf {
    let script = format!(r#"cd "$0"; if mkdir "$1" 2>&-; then printf %s "$2"; else {meanwhile}; printf %s "$3"; fi"#);
    let [first, second] =
        [first, second].map(|it| json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": it}).to_string());
    let args = json!(["-c", script, site.folder.path(), unique(), first, second]);
    site.kubeconfig_as(
        json!({"exec": {"apiVersion": VERSION, "interactiveMode": "Never", "command": "sh", "args": args}}),
    )
}

fn connect(kubeconfig: PathBuf) -> Client {
    block_on(transport::connect(&Options { kubeconfig: Some(kubeconfig), ..Options::default() })).unwrap()
}

fn who(client: &Client) -> Result<String, ApiError> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = block_on(transport::call(reviews.create(&Default::default(), &Default::default())))?;
    let name = review.status.unwrap().user_info.unwrap().username.unwrap();
    Ok(name.rsplit(':').next().unwrap().into())
}

fn token(site: &Site, account: &str) -> Value {
    site.must(&format!("create serviceaccount {account}"));
    json!({"token": site.must(&format!("create token {account}")).trim()})
}

fn certificate(identity: Identity) -> Value {
    json!({"clientCertificateData": identity.cert_pem, "clientKeyData": identity.key_pem})
}

fn certificate_of(name: &str) -> Value {
    certificate(CLUSTER.authority().issue(name).unwrap())
}

fn expiring_in(seconds: u64, mut status: Value) -> Value {
    status["expirationTimestamp"] = json!((Timestamp::now() + Duration::from_secs(seconds)).to_string());
    status
}

#[apply(live)]
fn a_token_or_a_certificate_is_renewed_at_its_stated_expiry_and_no_call_fails() {
    let site = Site::without_operator(&CLUSTER);
    let tokens = ["first", "second"].map(|name| token(&site, name));
    for [first, second] in [tokens, ["first", "second"].map(certificate_of)] {
        let client = connect(plugin(&site, expiring_in(2, first), "true", second));
        eventually("the second credential is in use", || who(&client).unwrap() == "second");
    }
}

#[apply(live)]
fn a_refused_token_is_fetched_again_from_its_plugin_or_its_file() {
    let site = Site::without_operator(&CLUSTER);
    let (stale, fresh) = (json!({"token": "stale"}), token(&site, "fresh"));
    let file = site.folder.path().join("token");
    fs::write(&file, "stale").unwrap();
    let kubeconfigs = [plugin(&site, stale, "true", fresh.clone()), site.kubeconfig_as(json!({"tokenFile": file}))];
    let clients = kubeconfigs.map(connect);
    fs::write(&file, fresh["token"].as_str().unwrap()).unwrap();
    for client in clients {
        assert_eq!(poll(|| who(&client).ok()).as_deref(), Some("fresh"));
    }
}

#[apply(live)]
fn calls_go_on_beside_a_slow_renewal_and_then_name_it() {
    let site = Site::without_operator(&CLUSTER);
    let marker = site.folder.path().join("renewing");
    let hang = "touch renewing; while [ -e renewing ]; do sleep 0.1; done";
    let client = connect(plugin(&site, expiring_in(8, certificate_of("first")), hang, certificate_of("second")));
    eventually("a call works while the plugin runs", || {
        let is_renewing = marker.exists();
        assert_eq!(who(&client).unwrap(), "first");
        is_renewing
    });
    let failure = poll(|| who(&client).err());
    assert!(matches!(&failure, Some(ApiError::Login(why)) if why.contains("credential plugin")), "{failure:?}");
    fs::remove_file(marker).unwrap();
    assert_eq!(poll(|| who(&client).ok()).as_deref(), Some("second"));
}

#[apply(live)]
fn a_run_outlasts_a_certificate_whose_expiry_the_plugin_does_not_state() {
    let site = Site::new();
    site.must("create rolebinding holder --clusterrole=cluster-admin --user=holder");
    site.lock("a", json!({}));
    site.until_reason("a", "Acquired", "Free");
    let end = SystemTime::now() + Duration::from_secs(5);
    let first = certificate(CLUSTER.authority().issue_until("holder", end).unwrap());
    let kubeconfig = plugin(&site, first, "true", certificate_of("holder"));
    let mut run = site.run(&["a", "--kubeconfig", kubeconfig.to_str().unwrap()], crate::harness::HOLD);
    run.token();
    eventually("the first certificate has expired", || SystemTime::now() > end);
    run.finish();
    assert!(!run.stderr().contains("credentials"), "{}", run.stderr());
    site.until_reason("a", "Acquired", "Free");
}
