//! Which servers are trusted, and which are given the password.

use std::fs;

use distlock::{
    api::condition::{Fault, FaultKind::*, READY},
    backend::{Inspection, Secrets, Tls},
};
use serde_json::json;
use xtask::{certs::Authority, proxy::Proxy};

use super::{
    Engine, LONG, PASSWORD, assert_fault,
    impostors::{Front, Scripted},
    servers::AUTHORITY,
    shared,
};
use crate::{
    harness::{CLUSTER, PATIENCE, Site, block_on, eventually, unique},
    suite::Rig,
};

on_every_engine! {
    only_the_named_roots_are_trusted_and_only_a_private_ca_spares_the_name
    a_connection_over_tls_ends_when_either_side_ends_it
}

const WITHHELD: &str = "asks for the password itself";

/// The operator's system roots are the authority that signed the server's certificate, as with a public one.
fn only_the_named_roots_are_trusted_and_only_a_private_ca_spares_the_name(engine: Engine) {
    let (database, site) = (shared(engine), Site::without_operator(&CLUSTER));
    let folder = xtask::scratch("roots").unwrap();
    let system_roots = folder.path().join("roots.pem");
    fs::write(&system_roots, &AUTHORITY.ca_pem).unwrap();
    site.start_operator(|command| _ = command.env("SSL_CERT_FILE", &system_roots));
    site.secret("ours", &[("ca.crt", &AUTHORITY.ca_pem)]);
    site.secret("another", &[("ca.crt", &Authority::new().unwrap().ca_pem)]);

    let front = Front::start("127.0.0.2", database.port, None);
    let certified = format!("127.0.0.1:{}", database.port);
    let uncertified = format!("127.0.0.2:{}", front.port);
    for (server, mode, secret, refusal) in [
        (&certified, "verify-full", None, None),
        (&certified, "verify-ca", None, None),
        (&certified, "verify-full", Some("ours"), None),
        (&certified, "verify-full", Some("another"), Some("not trusted")),
        (&certified, "require", Some("another"), Some("not trusted")),
        (&uncertified, "verify-full", None, Some("another name")),
        (&uncertified, "verify-ca", None, Some("another name")),
        (&uncertified, "verify-ca", Some("ours"), None),
        (&uncertified, "verify-ca", Some("another"), Some("not trusted")),
        (&uncertified, "verify-full", Some("ours"), Some("another name")),
        (&uncertified, "require", None, None),
    ] {
        let (lock, name) = (unique(), &database.name);
        let url = format!("{}://{name}:{PASSWORD}@{server}/{name}?sslmode={mode}", engine.pick("postgres", "mysql"));
        let tls = secret.map(|name| json!({"secretName": name}));
        site.lock(&lock, json!({"backend": {"sql": {"url": url, "tls": tls}}}));
        let status = site.until(&lock, |status| {
            status.conditions.iter().any(|it| it.r#type == READY && (it.holds() || it.reason == "AccessDenied"))
        });
        let ready = status.conditions.iter().find(|it| it.r#type == READY).unwrap();
        let expected = refusal.unwrap_or("the store answers");
        assert!(ready.message.contains(expected), "{server} {mode} {secret:?}: {}", ready.message);
    }
}

fn a_connection_over_tls_ends_when_either_side_ends_it(engine: Engine) {
    let database = shared(engine);
    let proxy = Proxy::start(database.port).unwrap();
    let url = engine.url(&format!("{}:{PASSWORD}", database.name), proxy.port(), &database.name);
    let rig = Rig::open(json!({"sql": {"url": url, "recipe": "Pessimistic", "table": unique()}}), verifying()).unwrap();
    let mut owner = rig.probe(LONG);
    assert!(owner.takes() && owner.keeps());

    proxy.cut();
    block_on(async { tokio::time::timeout(PATIENCE, owner.hold.changed()).await }).unwrap();
    assert!(!owner.keeps());

    owner.take();
    owner.release().unwrap();
    block_on(async { drop((rig, owner)) });
    eventually("the connections are closed", || proxy.open_connections() == 0);
}

#[apply(live)]
fn postgres_gets_a_password_in_clear_only_when_verified_or_by_sslmode() {
    let database = Engine::Postgres.database();
    database.admin().run(&format!("CREATE USER cleartext PASSWORD '{PASSWORD}' IN ROLE {}", database.name));
    let url = format!("postgres://cleartext:{PASSWORD}@127.0.0.1:{}/{}", database.port, database.name);
    for options in ["", "?sslmode=prefer", "?sslmode=allow"] {
        assert_fault(inspect(&format!("{url}{options}"), Secrets::default()), AccessDenied, WITHHELD);
    }
    for options in ["?sslmode=require", "?sslmode=disable"] {
        inspect(&format!("{url}{options}"), Secrets::default()).unwrap();
    }
    inspect(&url, verifying()).unwrap();
}

#[apply(live)]
fn mysql_gets_a_password_in_clear_only_when_verified_or_by_sslmode() {
    let database = Engine::MySql.database();
    // The server has nothing in its cache for a new user, so it needs the password itself.
    let new_user = |plugin: &str| {
        let (user, name) = (unique(), &database.name);
        let create = format!("CREATE USER {user} IDENTIFIED WITH {plugin} BY '{PASSWORD}'");
        database.admin().run(&format!("{create}; GRANT ALL ON {name}.* TO {user}"));
        format!("mysql://{user}:{PASSWORD}@127.0.0.1:{}/{name}", database.port)
    };
    for plugin in ["caching_sha2_password", "sha256_password"] {
        assert_fault(inspect(&new_user(plugin), Secrets::default()), AccessDenied, WITHHELD);
        inspect(&(new_user(plugin) + "?ssl-mode=REQUIRED"), Secrets::default()).unwrap();
        inspect(&new_user(plugin), verifying()).unwrap();
        let wrong = new_user(plugin).replace(PASSWORD, "wrong");
        assert_fault(inspect(&wrong, verifying()), AccessDenied, "refused the login");
    }

    let url = new_user("caching_sha2_password");
    for _ in 0..2 {
        assert_eq!(inspect(&url, verifying()).unwrap().warning, None);
    }
    let from_cache = inspect(&url, Secrets::default()).unwrap();
    assert!(from_cache.warning.unwrap().contains("after a restart"));
}

#[apply(live)]
fn a_login_that_keeps_the_password_needs_no_sslmode_and_prefers_tls() {
    for (engine, demand_tls) in [(Engine::Postgres, None), (Engine::MariaDb, Some("REQUIRE SSL"))] {
        let database = engine.database();
        let mut admin = database.admin();
        if let Some(demand) = demand_tls {
            admin.run(&format!("ALTER USER {} {demand}", database.name));
        }
        let url = database.url();
        let (url, _sslmode) = url.split_once('?').unwrap();
        let rig = Rig::open(json!({"sql": {"url": url}}), Secrets::default()).unwrap();
        assert_eq!(rig.probe(LONG).inspect().unwrap().warning, None);
        if engine == Engine::Postgres {
            let query = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename";
            assert_eq!(admin.run(&format!("{query} = '{}'", database.name)), ["t"]);
        }
    }

    let (without_tls, _pgbouncer) = Engine::Postgres.database().behind_pgbouncer();
    inspect(&without_tls.url().replace("?sslmode=disable", ""), Secrets::default()).unwrap();
}

#[apply(live)]
fn a_stranger_who_asks_for_the_password_does_not_get_it() {
    let packet = |number: u8, body: &[u8]| [&[body.len() as u8, 0, 0, number], body].concat();
    let greeting = |plugin: &str| {
        // Protocol 4.1 with plugins and without TLS, and a nonce in two parts.
        let start = b"\x0a8.4.0\0\x01\0\0\0abcdefgh\0\x08\x82\xff\x02\0\x08\0\x15\0\0\0\0\0\0\0\0\0\0ijklmnopqrst\0";
        packet(0, &[start, plugin.as_bytes(), b"\0"].concat())
    };
    let switch = |plugin: &str| packet(2, &[b"\xfe", plugin.as_bytes(), b"\0abcdefghijklmnopqrst\0"].concat());
    let (accepted, cleartext) = (b"R\0\0\0\x08\0\0\0\0".to_vec(), b"R\0\0\0\x08\0\0\0\x03".to_vec());
    let no_tls = b"N".to_vec();

    for (scheme, script) in [
        ("postgres", vec![vec![], no_tls.clone(), cleartext.clone()]),
        ("postgres", vec![vec![], no_tls, [accepted, cleartext].concat()]),
        ("mysql", vec![greeting("caching_sha2_password"), packet(2, b"\x01\x04")]),
        ("mysql", vec![greeting("mysql_native_password"), switch("mysql_clear_password")]),
        ("mysql", vec![greeting("mysql_clear_password"), switch("mysql_clear_password")]),
        ("mysql", vec![greeting("sha256_password"), switch("sha256_password")]),
    ] {
        for (secrets, words) in [(Secrets::default(), WITHHELD), (verifying(), "TLS")] {
            let stranger = Scripted::start(script.clone());
            let outcome = inspect(&format!("{scheme}://app:{PASSWORD}@127.0.0.1:{}/db", stranger.port), secrets);
            assert!(!stranger.heard().contains(PASSWORD), "{scheme} {script:?}");
            assert_fault(outcome, AccessDenied, words);
        }
    }
}

fn verifying() -> Secrets {
    Secrets { tls: Some(Tls { ca: Some(AUTHORITY.ca_pem.clone()), identity: None }), ..Secrets::default() }
}

fn inspect(url: &str, secrets: Secrets) -> Result<Inspection, Fault> {
    Rig::open(json!({"sql": {"url": url, "table": unique()}}), secrets)?.probe(LONG).inspect()
}
