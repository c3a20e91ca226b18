//! Passwords, TLS, rotation, and what happens to connections.

use distlock::{
    api::condition::{FaultKind::*, READY},
    backend::{Secrets, Tls},
};
use serde_json::json;
use xtask::{certs::Authority, free_port, proxy::Proxy};

use super::{Engine, LONG, PASSWORD, assert_fault, servers::AUTHORITY, shared};
use crate::{
    harness::{CLUSTER, Site, block_on, eventually, unique},
    suite::Rig,
};

on_every_engine! {
    a_password_is_checked
    tls_verifies_the_server_and_presents_a_certificate
    a_rotated_password_disturbs_no_holder
    connections_are_shared_and_close_with_their_last_lock
}

fn a_password_is_checked(engine: Engine) {
    let database = engine.database();
    let odd = "p@ss/w#rd é%41";
    database.admin().run(&set_password(engine, &database.name, odd));
    let inspect = |login: &str, password: Option<&str>| {
        let url = engine.url(&format!("{}{login}", database.name), database.port, &database.name);
        let secrets = Secrets { password: password.map(Into::into), ..Secrets::default() };
        Rig::open(json!({"sql": {"url": url}}), secrets).unwrap().probe(2).inspect()
    };
    inspect(":p%40ss%2Fw%23rd%20%C3%A9%2541", None).unwrap();
    inspect(":stale", Some(odd)).unwrap();
    assert_fault(inspect("", Some(PASSWORD)), AccessDenied, &format!("127.0.0.1:{} refused the login", database.port));
    assert_fault(inspect("", None), AccessDenied, "refused the login");
}

fn tls_verifies_the_server_and_presents_a_certificate(engine: Engine) {
    let database = engine.database();
    let name = &database.name;
    database.admin().run(&engine.pick(
        format!("CREATE USER certified IN ROLE {name}"),
        format!("CREATE USER certified REQUIRE X509; GRANT ALL ON {name}.* TO certified"),
    ));
    // The url turns TLS off, and the Secret overrules it.
    let take = |ca: Option<&str>, signer: Option<&Authority>| {
        let identity = signer.map(|signer| signer.issue("certified").unwrap()).map(|it| (it.cert_pem, it.key_pem));
        let secrets = Secrets { tls: Some(Tls { ca: ca.map(Into::into), identity }), ..Secrets::default() };
        Rig::open(json!({"sql": {"url": engine.url("certified", database.port, name)}}), secrets)?.probe(2).acquire()
    };
    let (ours, stranger) = (Some(&*AUTHORITY), Authority::new().unwrap());
    take(Some(&AUTHORITY.ca_pem), ours).unwrap();
    take(Some(&AUTHORITY.ca_pem.replace('\n', "\r\n")), ours).unwrap();
    assert_fault(take(Some(&AUTHORITY.ca_pem), None), AccessDenied, "refused the login");
    assert!(take(Some(&AUTHORITY.ca_pem), Some(&stranger)).is_err());
    assert_fault(take(Some(&stranger.ca_pem), ours), AccessDenied, "not trusted");
    assert_fault(take(None, ours), AccessDenied, "not trusted");
    assert_fault(take(Some("not a certificate"), ours), InvalidSpec, "ca.crt");
}

fn a_rotated_password_disturbs_no_holder(engine: Engine) {
    let (database, site) = (engine.database(), Site::new());
    let url = engine.url(&database.name, database.port, &database.name) + "\n";
    let rotate = |password: &str| {
        database.admin().run(&set_password(engine, &database.name, password));
        site.secret("db", &[("url", &url), ("password", &format!("{password}\r\n")), ("ca.crt", &AUTHORITY.ca_pem)]);
    };
    rotate("first");
    let mut holders = [("row", "UniqueRow"), ("pinned", "Pessimistic")].map(|(lock, recipe)| {
        let sql = json!({
            "urlFrom": {"name": "db", "key": "url"}, "passwordFrom": {"name": "db", "key": "password"},
            "tls": {"secretName": "db"}, "recipe": recipe,
        });
        site.lock(lock, json!({"backend": {"sql": sql}, "leaseDurationSeconds": 8}));
        site.hold(lock)
    });

    rotate("second");
    site.until_renewed("pinned", 2);
    holders[1].finish();
    // From here on, only the new password gets in.
    database.end_connections();
    site.until_renewed("row", 2);
    holders[0].finish();
    site.hold("pinned").finish();
}

fn connections_are_shared_and_close_with_their_last_lock(engine: Engine) {
    let subject = shared(engine).subject(json!({"table": unique()}));
    let (rig, proxies) = Rig::new(&subject).through_proxies(&subject);
    let mut probes: Vec<_> = (0..20).map(|_| Rig { store: rig.store.clone(), key: unique() }.probe(LONG)).collect();
    assert!(probes.iter_mut().all(|probe| probe.takes()));
    assert_eq!(proxies[0].open_connections(), 1);
    block_on(async { drop((rig, probes)) });
    eventually("the connection is closed", || proxies[0].open_connections() == 0);
}

#[apply(live)]
fn a_wrong_address_is_named() {
    let inspect = |url: String| Rig::open(json!({"sql": {"url": url}}), Secrets::default()).unwrap().probe(2).inspect();
    let (login, closed) = (format!("app:{PASSWORD}"), free_port().unwrap());
    assert_fault(
        inspect(Engine::MySql.url(&login, closed, "db")),
        StoreUnreachable,
        &format!("127.0.0.1:{closed} is not answering: Connection refused"),
    );
    let no_database = Proxy::start(CLUSTER.port()).unwrap();
    assert_fault(
        inspect(format!("postgres://{login}@127.0.0.1:{}", no_database.port())),
        StoreUnreachable,
        "127.0.0.1",
    );

    let database = shared(Engine::Postgres);
    let elsewhere = Engine::Postgres.url(&format!("{}:{PASSWORD}", database.name), database.port, "absent");
    assert_fault(inspect(elsewhere), StoreRefused, "no such database");
}

#[apply(live)]
fn a_row_lock_admits_new_holders_after_its_password_has_changed() {
    let (database, site) = (Engine::Postgres.database(), Site::new());
    let url = Engine::Postgres.url(&database.name, database.port, &database.name);
    let sql = json!({"url": url, "passwordFrom": {"name": "db", "key": "password"}, "recipe": "Pessimistic"});
    site.secret("db", &[("password", PASSWORD)]);
    site.lock("a", json!({"backend": {"sql": sql}, "holderPolicy": {"maxHolders": 2}}));
    let mut first = site.hold("a");

    let mut admin = database.admin();
    admin.run(&set_password(Engine::Postgres, &database.name, "second"));
    admin.run(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{}' AND xact_start IS NULL",
        database.name
    ));
    site.secret("db", &[("password", "second")]);
    let mut second = site.hold("a");
    assert!(second.token() > first.token());
    first.finish();
    second.finish();
}

#[apply(live)]
fn the_operators_own_options_are_refused() {
    let (database, site) = (shared(Engine::Postgres), Site::without_operator(&CLUSTER));
    site.start_operator(|command| _ = command.env("PGOPTIONS", "-c search_path=elsewhere"));
    site.lock("a", json!({"backend": {"sql": {"url": database.url()}}}));
    assert!(site.until_reason("a", READY, "InvalidSpec").contains("PGOPTIONS"));
}

#[apply(live)]
fn the_operators_own_password_is_not_lent() {
    let (database, site) = (shared(Engine::Postgres), Site::without_operator(&CLUSTER));
    site.start_operator(|command| _ = command.env("PGPASSWORD", PASSWORD));
    let url = Engine::Postgres.url(&database.name, database.port, &database.name);
    site.lock("a", json!({"backend": {"sql": {"url": url}}}));
    site.until_reason("a", READY, "AccessDenied");
}

fn set_password(engine: Engine, user: &str, password: &str) -> String {
    format!("ALTER USER {user} {} '{password}'", engine.pick("PASSWORD", "IDENTIFIED BY"))
}
