//! TLS, logins, and Secrets that change under a holder.

use distlock::{
    api::condition::{FaultKind, READY},
    backend::{Secrets, Tls},
};
use serde_json::{Value, json};
use xtask::{certs::Authority, proxy::Proxy};

use super::{LONG, SHARED, server::Memcached};
use crate::{
    harness::{CLUSTER, Site, eventually},
    suite::Rig,
};

/// Demands TLS with a client certificate, and a login.
fn guarded(authority: &Authority) -> Memcached {
    let identity = authority.issue("memcached").unwrap();
    let options = "ssl_chain_cert=tls.crt,ssl_key=tls.key,ssl_ca_cert=ca.crt,ssl_verify_mode=2";
    let files = [
        ("tls.crt", identity.cert_pem.as_str()),
        ("tls.key", &identity.key_pem),
        ("ca.crt", &authority.ca_pem),
        ("users", "app:hunter2\napp:hunter3\n"),
    ];
    Memcached::start(&["--enable-ssl", "-o", options, "--auth-file=users"], &files)
}

fn login(url: &str) -> Value {
    json!({"memcached": {"url": url, "username": "app", "passwordFrom": {"name": "login", "key": "password"}}})
}

fn secrets(password: &str, tls: Option<Tls>) -> Secrets {
    Secrets { password: Some(password.into()), tls, ..Secrets::default() }
}

fn tls(trusted: &Authority, issuer: Option<&Authority>) -> Option<Tls> {
    let identity = issuer.map(|issuer| issuer.issue("distlock").unwrap()).map(|it| (it.cert_pem, it.key_pem));
    Some(Tls { ca: Some(trusted.ca_pem.clone()), identity })
}

#[track_caller]
fn refusal(backend: Value, secrets: Secrets, cause: &str) -> FaultKind {
    let fault = Rig::open(backend, secrets).and_then(|rig| rig.probe(LONG).inspect()).unwrap_err();
    assert!(fault.message.contains(cause) && !fault.message.contains("hunter"), "{fault:?}");
    fault.kind
}

#[apply(live)]
fn tls_and_the_login_are_checked() {
    let (ours, other) = (Authority::new().unwrap(), Authority::new().unwrap());
    let memcached = guarded(&ours);
    let (backend, good) = (login(&memcached.url()), tls(&ours, Some(&ours)));
    assert!(Rig::open(backend.clone(), secrets("hunter2", good.clone())).unwrap().probe(LONG).takes());

    let anonymous = json!({"memcached": {"url": memcached.url()}});
    let only_tls = Secrets { tls: good.clone(), ..Secrets::default() };
    assert_eq!(refusal(anonymous, only_tls, "requires a login"), FaultKind::AccessDenied);
    for (secrets, cause) in [
        (secrets("hunter4", good.clone()), "refused the login"),
        (secrets("hunter2", tls(&other, Some(&ours))), "not trusted"),
    ] {
        assert_eq!(refusal(backend.clone(), secrets, cause), FaultKind::AccessDenied);
    }
    // The server resets the connection as it sends its alert, so that either may arrive.
    refusal(backend.clone(), secrets("hunter2", tls(&ours, None)), "tls");
    refusal(backend.clone(), secrets("hunter2", tls(&ours, Some(&other))), "tls");
    refusal(backend.clone(), secrets("hunter2", None), "tls");
    assert_eq!(refusal(backend, secrets("hunter2 \r\nflush_all", good), "space"), FaultKind::InvalidSpec);
}

#[apply(live)]
fn a_server_that_wants_no_login_is_not_sent_the_password() {
    let memcached = Memcached::start(&[], &[]);
    Rig::open(login(&memcached.url()), secrets("hunter2", None)).unwrap().probe(LONG).inspect().unwrap();
    assert_eq!(memcached.stat("cmd_set"), 0);
}

#[apply(live)]
fn another_service_or_a_bad_url_is_named_and_not_repeated() {
    let backend = |url: &str| json!({"memcached": {"url": url}});
    let fault = Rig::open(backend(&format!("127.0.0.1:{}", CLUSTER.port())), Secrets::default())
        .and_then(|rig| rig.probe(LONG).inspect())
        .unwrap_err();
    assert!(fault.message.contains("check url and tls") && !fault.message.contains("HTTP"), "{fault}");

    for url in ["app:hunter2@127.0.0.1:1", "memcached://127.0.0.1:1", "127.0.0.1:1,127.0.0.1:2", "/no/such.sock"] {
        assert_eq!(refusal(backend(url), Secrets::default(), "host:port"), FaultKind::InvalidSpec);
    }
    assert!(Rig::open(backend(&format!("{}\r\n", SHARED.url())), Secrets::default()).unwrap().probe(2).takes());
}

#[apply(live)]
fn a_holder_outlives_a_rotation_of_its_secrets() {
    let (authority, site) = (Authority::new().unwrap(), Site::new());
    let memcached = guarded(&authority);
    let proxies = [(); 2].map(|()| Proxy::start(memcached.port).unwrap());
    let issue = |proxy: &Proxy, password| {
        let identity = authority.issue("distlock").unwrap();
        site.secret(
            "login",
            &[
                ("url", &format!("localhost:{}\n", proxy.port())),
                ("password", password),
                ("ca.crt", &authority.ca_pem),
                ("tls.crt", &identity.cert_pem),
                ("tls.key", &identity.key_pem),
            ],
        );
    };
    let backend = json!({"memcached": {
        "urlFrom": {"name": "login", "key": "url"},
        "username": "app",
        "passwordFrom": {"name": "login", "key": "password"},
        "tls": {"secretName": "login"},
    }});
    issue(&proxies[0], "hunter2\n");
    site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 6}));
    let mut holder = site.hold("a");

    issue(&proxies[1], "hunter3\r\n");
    eventually("it has moved over", || proxies[0].open_connections() == 0 && proxies[1].open_connections() > 0);
    site.until_renewed("a", 2);
    site.until_reason("a", READY, "StoreAnswers");
    holder.finish();
    assert!(!site.operator().log().contains("hunter"));
}
