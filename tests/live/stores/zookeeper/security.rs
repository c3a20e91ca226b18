//! TLS, logins, and Secrets that change under a holder.

use std::{fs, path::Path, sync::LazyLock};

use distlock::{
    api::condition::{Fault, FaultKind, READY},
    backend::{Secrets, Tls},
};
use serde_json::{Value, json};
use xtask::{certs::Authority, free_port};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission, SaslOptions};

use super::{
    LONG, SINGLE,
    servers::{Outsider, ZooKeeper, url},
};
use crate::{
    harness::{Site, block_on, eventually, unique},
    suite::Rig,
};

/// Demands a SASL login, and on its TLS port a client certificate too.
struct Guarded {
    zookeeper: ZooKeeper,
    tls_port: u16,
    authority: Authority,
}

static GUARDED: LazyLock<Guarded> = LazyLock::new(|| {
    let (authority, tls_port) = (Authority::new().unwrap(), free_port().unwrap());
    let zookeeper = ZooKeeper::single(|folder| {
        let users = r#"user_old="hunter2" user_new="hunter3""#;
        let jaas = format!("Server {{ org.apache.zookeeper.server.auth.DigestLoginModule required {users}; }};");
        fs::write(folder.join("jaas.conf"), jaas).unwrap();
        tls_settings(folder, &authority, tls_port)
            + "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
               sessionRequireClientSASLAuth=true\n"
    });
    zookeeper.servers[0].wait_for_port(tls_port).unwrap();
    Guarded { zookeeper, tls_port, authority }
});

/// Writes the server's certificates, and returns the lines for zoo.cfg that open its TLS port.
fn tls_settings(folder: &Path, authority: &Authority, tls_port: u16) -> String {
    let identity = authority.issue("zookeeper").unwrap();
    fs::write(folder.join("server.pem"), identity.key_pem + &identity.cert_pem).unwrap();
    fs::write(folder.join("ca.pem"), &authority.ca_pem).unwrap();
    format!(
        "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         secureClientPortAddress=127.0.0.1\nsecureClientPort={tls_port}\n\
         ssl.keyStore.location={0}/server.pem\nssl.trustStore.location={0}/ca.pem\n",
        folder.display()
    )
}

fn login(url: &str, user: &str, login: &str) -> Value {
    let password = json!({"name": "login", "key": user});
    json!({"zookeeper": {"url": url, "username": user, "passwordFrom": password, "login": login}})
}

fn secrets(password: &str, tls: Option<Tls>) -> Secrets {
    Secrets { password: Some(password.into()), tls, ..Secrets::default() }
}

fn tls(trusted: Option<&Authority>, issuer: Option<&Authority>) -> Option<Tls> {
    let identity = issuer.map(|issuer| issuer.issue("distlock").unwrap()).map(|it| (it.cert_pem, it.key_pem));
    Some(Tls { ca: trusted.map(|trusted| trusted.ca_pem.clone()), identity })
}

#[track_caller]
fn assert_refused(backend: Value, secrets: Secrets, kind: FaultKind, cause: &str) {
    let fault: Fault = Rig::open(backend, secrets).and_then(|rig| rig.probe(LONG).acquire()).unwrap_err();
    assert!(fault.kind == kind && fault.message.contains(cause) && !fault.message.contains("hunter"), "{fault:?}");
}

#[apply(live)]
fn tls_checks_both_sides() {
    let (ours, other) = (Some(&GUARDED.authority), Authority::new().unwrap());
    let backend = login(&url(&[GUARDED.tls_port]), "old", "SASL");
    let mut probe = Rig::open(backend.clone(), secrets("hunter2", tls(ours, ours))).unwrap().probe(LONG);
    probe.take();
    probe.release().unwrap();

    let not_pem = Some(Tls { ca: Some("hunter2".into()), identity: None });
    for (tls, kind, cause) in [
        (tls(Some(&other), ours), FaultKind::AccessDenied, "not trusted"),
        (tls(ours, None), FaultKind::AccessDenied, "client certificate"),
        (tls(ours, Some(&other)), FaultKind::AccessDenied, "client certificate"),
        (None, FaultKind::StoreUnreachable, "whether it needs tls"),
        (not_pem, FaultKind::InvalidSpec, "ca.crt"),
    ] {
        assert_refused(backend.clone(), secrets("hunter2", tls), kind, cause);
    }
    let plain = login(&url(&GUARDED.zookeeper.ports), "old", "SASL");
    assert_refused(plain, secrets("hunter2", tls(ours, ours)), FaultKind::StoreUnreachable, "tls");
}

#[apply(live)]
fn a_sasl_login_is_checked() {
    let url = url(&GUARDED.zookeeper.ports);
    // Now and then the server answers the login ahead of the handshake.
    for _ in 0..200 {
        assert!(Rig::open(login(&url, "old", "SASL"), secrets("hunter2", None)).unwrap().probe(LONG).takes());
    }
    // Now and then the server hangs up before it has said why.
    for _ in 0..100 {
        assert_refused(login(&url, "old", "SASL"), secrets("hunter3", None), FaultKind::AccessDenied, "login");
    }
    assert_refused(json!({"zookeeper": {"url": url}}), Secrets::default(), FaultKind::AccessDenied, "login");
}

#[apply(live)]
fn a_digest_login_passes_an_acl() {
    let (admin, chroot) = (SINGLE.outsider(), format!("/{}", unique()));
    block_on(admin.0.auth("digest", b"app:hunter2")).unwrap();
    let acl = [Acl::new(Permission::ALL, AuthId::authed())];
    block_on(admin.0.create(&chroot, b"", &CreateMode::Persistent.with_acls(Acls::new(&acl)))).unwrap();
    let backend = login(&(url(&SINGLE.ports) + &chroot), "app", "Digest");

    assert_refused(backend.clone(), secrets("hunter3", None), FaultKind::AccessDenied, "ACL");
    let mut probe = Rig::open(backend, secrets("hunter2", None)).unwrap().probe(LONG);
    assert!(probe.takes());
    assert_eq!(probe.token(1), 1);
    probe.release().unwrap();
}

#[apply(live)]
fn a_client_certificate_is_a_login_if_the_server_asks_for_it() {
    for (client_auth, is_open) in [("need", false), ("none", true)] {
        let (authority, tls_port) = (Authority::new().unwrap(), free_port().unwrap());
        let zookeeper = ZooKeeper::single(|folder| {
            tls_settings(folder, &authority, tls_port) + &format!("ssl.clientAuth={client_auth}\n")
        });
        zookeeper.servers[0].wait_for_port(tls_port).unwrap();
        let secrets = Secrets { tls: tls(Some(&authority), Some(&authority)), ..Secrets::default() };
        let rig = Rig::open(json!({"zookeeper": {"url": url(&[tls_port])}}), secrets).unwrap();
        rig.probe(LONG).take();
        let listing = block_on(zookeeper.outsider().0.list_children(&rig.key));
        assert_eq!(listing.err(), (!is_open).then_some(Error::NoAuth));
    }
}

#[apply(live)]
fn a_holder_outlives_a_rotation_of_its_secrets() {
    let site = Site::new();
    let issue = || {
        let identity = GUARDED.authority.issue("distlock").unwrap();
        let ca = &GUARDED.authority.ca_pem;
        site.secret("tls", &[("ca.crt", ca), ("tls.crt", &identity.cert_pem), ("tls.key", &identity.key_pem)]);
    };
    let apply = |user| {
        let mut backend = login(&url(&[GUARDED.tls_port]), user, "SASL");
        backend["zookeeper"]["tls"] = json!({"secretName": "tls"});
        site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 8}));
    };
    let connector = Client::connector().with_sasl(SaslOptions::digest_md5("old", "hunter2"));
    let connector = connector.with_session_timeout(super::servers::MAX_SESSION);
    let outsider = Outsider(block_on(connector.connect(&url(&GUARDED.zookeeper.ports))).unwrap());
    issue();
    site.secret("login", &[("old", "hunter2\n"), ("new", "hunter3\r\n")]);
    apply("old");
    let mut holder = site.hold("a");
    let node = outsider.lock_node(&site.status("a").key.unwrap());
    let session = || outsider.get(&node).unwrap().1.ephemeral_owner;

    for rotate in [&issue as &dyn Fn(), &|| apply("new")] {
        let before = session();
        rotate();
        eventually("the node is in a new session", || session() != before);
    }
    site.until_renewed("a", 5);
    site.until_reason("a", READY, "StoreAnswers");
    holder.finish();
    assert!(!site.operator().log().contains("hunter"));
}
