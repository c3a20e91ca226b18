//! The locks in `examples/`, each against its real server with only the addresses swapped.

use std::fs;

use distlock::api::condition::{Condition, READY};

use super::{
    memcached::server::SHARED,
    sql::servers::{AUTHORITY, Engine, PASSWORD},
    zookeeper::servers::{ENSEMBLE, url},
};
use crate::harness::{Contender, Site};

/// Applies an example, with each address in it replaced by another.
#[track_caller]
pub fn apply(site: &Site, file: &str, addresses: &[(impl AsRef<str>, String)]) {
    let mut text = fs::read_to_string(format!("{}/examples/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    for (written, real) in addresses {
        assert!(text.contains(written.as_ref()), "{file} no longer names {}", written.as_ref());
        text = text.replace(written.as_ref(), real);
    }
    let output = site.kubectl(&["apply", "--filename=-"], &text);
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Holds the lock, and returns the holder with the tenure that the store should show.
#[track_caller]
pub fn hold(site: &Site, lock: &str) -> (Contender, String) {
    site.until(lock, |status| Condition::find(&status.conditions, READY).is_some_and(Condition::holds));
    (site.hold(lock), site.status(lock).tenure.unwrap().id)
}

const AS_WRITTEN: &[(&str, String)] = &[];

#[apply(live)]
fn a_lock_and_a_claim() {
    let site = Site::new();
    apply(&site, "lock.yaml", AS_WRITTEN);
    site.run(&["migrate"], "true").assert_exits(0);
    apply(&site, "claim.yaml", AS_WRITTEN);
    site.must("wait dclaim/freeze --for=condition=Granted --timeout=90s");
    site.run(&["migrate", "--no-wait"], "true").assert_exits(75);
    site.must("delete dclaim/freeze");
    site.run(&["migrate"], "true").assert_exits(0);
}

#[apply(live)]
fn a_standing_holder() {
    let site = Site::new();
    apply(&site, "standing-holder.yaml", AS_WRITTEN);
    site.must("wait dlock/deploys --for=condition=Acquired --timeout=90s");
    assert_eq!(site.status("deploys").holder.as_deref(), Some("maintenance"));
    site.run(&["deploys", "--no-wait"], "true").assert_exits(75);
}

#[apply(live)]
fn memcached() {
    let site = Site::new();
    apply(&site, "memcached.yaml", &[("memcached.data:11211", SHARED.url())]);
    let (mut holder, tenure) = hold(&site, "warm-cache");
    assert!(SHARED.get("cache:warm").unwrap().contains(&tenure));
    holder.finish();
}

#[apply(live)]
fn zookeeper() {
    let site = Site::new();
    apply(&site, "zookeeper.yaml", &[("zk-0.zk.data:2181,zk-1.zk.data:2181,zk-2.zk.data:2181", url(&ENSEMBLE.ports))]);
    let (mut holder, _) = hold(&site, "orders");
    ENSEMBLE.outsider().until_children("/locks/orders", 1);
    holder.finish();
}

#[apply(live)]
fn sql() {
    let (site, database) = (Site::new(), Engine::Postgres.database());
    site.secret("orders-db", &[("password", PASSWORD)]);
    let address = format!("{0}@127.0.0.1:{1}/{0}", database.name, database.port);
    apply(&site, "sql.yaml", &[("app@postgres.data:5432/orders", address)]);
    let (mut holder, tenure) = hold(&site, "migrate");
    assert_eq!(database.session().run("SELECT client_id FROM distributed_lock"), [tenure]);
    holder.finish();
}

#[apply(live)]
fn sql_with_an_existing_table() {
    let table = "CREATE TABLE job_locks (name text PRIMARY KEY, locked_by text, lock_until timestamp, revision int)";
    let (site, database) = (Site::new(), Engine::Postgres.database().with(table));
    site.secret("orders-db", &[("url", &database.url().replace("=disable", "=verify-full"))]);
    site.secret("orders-db-tls", &[("ca.crt", &AUTHORITY.ca_pem)]);
    apply(&site, "sql-existing-table.yaml", AS_WRITTEN);
    let (mut holder, tenure) = hold(&site, "settlement");
    assert_eq!(database.session().run("SELECT locked_by FROM job_locks WHERE name = 'order:settlement'"), [tenure]);
    holder.finish();
}
