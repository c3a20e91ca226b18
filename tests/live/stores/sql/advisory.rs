//! `Advisory`, against plain sessions and sqlx's migrator.

use std::thread;

use distlock::{
    api::{
        Guarantee,
        condition::{FaultKind::StoreRefused, READY},
    },
    backend::Occupant,
};
use serde_json::json;
use sqlx::{
    AssertSqlSafe, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use super::{Database, Engine, LONG, assert_fault, servers::Session};
use crate::{
    harness::{Site, block_on, eventually},
    suite::{self, Probe},
};

on_every_engine! {
    a_session_that_has_the_lock_excludes_us_and_we_exclude_it
    a_role_that_may_create_nothing_holds_without_a_counter
}

fn probe(database: &Database, key: &str) -> Probe {
    database.rig(key, json!({"recipe": "Advisory"})).probe(LONG)
}

fn a_session_that_has_the_lock_excludes_us_and_we_exclude_it(engine: Engine) {
    let database = engine.database();
    let name = format!("It's {}", database.name);
    let keys =
        engine.pick(vec!["72707369", "-449839634", "6939591962871035475", "1697644014,0", "-1, -2"], vec![&name]);
    let mut app = database.session();
    for key in keys {
        let quoted = key.replace('\'', "''");
        let lock =
            engine.pick(format!("SELECT pg_try_advisory_lock({key})::int"), format!("SELECT GET_LOCK('{quoted}', 0)"));
        let mut ours = probe(&database, key);
        assert_eq!(app.run(&lock), ["1"]);
        assert_eq!(ours.inspect().unwrap().occupant, Occupant::Other, "{key}");
        assert!(!ours.takes(), "{key}");
        app.run(engine.pick("SELECT pg_advisory_unlock_all()", "SELECT RELEASE_ALL_LOCKS()"));

        let inspection = ours.inspect().unwrap();
        assert_eq!((inspection.occupant, inspection.guarantee), (Occupant::Nobody, Guarantee::Session));
        assert!(ours.takes());
        assert_eq!(app.run(&lock), ["0"], "{key}");
        ours.release().unwrap();
    }
    for (key, words) in engine.pick(
        [("orders", "64-bit integer"), ("1684632436,1819239275", "distlock reserves")],
        [(&"k".repeat(65), "64 characters"), ("distlock:server:0", "distlock reserves")],
    ) {
        assert_fault(probe(&database, key).inspect(), StoreRefused, words);
        assert_fault(probe(&database, key).acquire(), StoreRefused, words);
    }
}

#[apply(live)]
fn sqlx_migrations_take_turns_with_us_on_postgres() {
    sqlx_migrations_wait_for_us_and_we_for_them(Engine::Postgres)
}

/// On MariaDB, sqlx takes no lock at all: it asks with a time-out that MariaDB refuses, and ignores the answer.
#[apply(live)]
fn sqlx_migrations_take_turns_with_us_on_mysql() {
    sqlx_migrations_wait_for_us_and_we_for_them(Engine::MySql)
}

fn sqlx_migrations_wait_for_us_and_we_for_them(engine: Engine) {
    let database = engine.database().with("CREATE TABLE gate (id INT PRIMARY KEY); INSERT INTO gate VALUES (1)");
    let mut admin = database.admin();
    let number = 1_026_731_422 * crc32(&database.name);
    let mut ours = probe(&database, &engine.pick(number.to_string(), format!("{number:x}")));
    assert!(ours.takes());

    // The gate keeps the migration in progress once it has the lock.
    admin.run("BEGIN; SELECT id FROM gate FOR UPDATE");
    let mut session = database.session();
    let migrating = thread::spawn(move || {
        let sql = AssertSqlSafe("UPDATE gate SET id = 2").into_sql_str();
        let migrator =
            Migrator::with_migrations(vec![Migration::new(1, "open".into(), MigrationType::Simple, sql, false)]);
        match &mut session {
            Session::Postgres(connection) => block_on(migrator.run(connection)),
            Session::MySql(connection) => block_on(migrator.run(connection)),
        }
    });
    let has_begun = || database.session().try_run("SELECT 1 FROM _sqlx_migrations").is_ok();
    eventually("the migrator waits", || database.is_anyone_waiting());
    assert!(!has_begun());

    ours.release().unwrap();
    eventually("the migrator has begun", has_begun);
    assert!(!ours.takes());
    admin.run("COMMIT");
    migrating.join().unwrap().unwrap();
    ours.take();
    ours.release().unwrap();
}

fn a_role_that_may_create_nothing_holds_without_a_counter(engine: Engine) {
    let database = engine.database().with("CREATE TABLE distributed_lock (id INT)");
    let url = database.url_as(&database.user_with("SELECT"));
    let key = fastrand::u32(..).to_string();
    let mut owner = database.rig(&key, json!({"url": url, "recipe": "Advisory"})).probe(LONG);
    assert!(owner.takes() && !probe(&database, &key).takes());
    assert_eq!(owner.token(41), 41);
    assert!(owner.inspect().unwrap().warning.unwrap().contains("no token counter"));
    owner.release().unwrap();
}

#[apply(live)]
fn advisory_locks_and_row_locks_have_one_share_of_the_connections() {
    let database = Engine::Postgres.database();
    database.admin().run(&format!("ALTER ROLE {} CONNECTION LIMIT 8", database.name));
    let mut row_lock = database.rig("k", json!({"recipe": "Pessimistic"})).probe(LONG);
    let [mut first, mut second] = ["1", "2"].map(|key| probe(&database, key));
    assert!(row_lock.takes() && first.takes());
    assert_fault(second.acquire(), StoreRefused, "2 of the 8 connections");
    assert_eq!(first.release().and(row_lock.release()), Ok(()));
    assert!(second.takes());
    second.release().unwrap();
}

#[apply(live)]
fn it_works_behind_pgbouncer_and_leaves_no_lock_on_a_pooled_connection() {
    let (database, _pgbouncer) = Engine::Postgres.database().behind_pgbouncer();
    let subject = database.subject(json!({"recipe": "Advisory"}));
    suite::hold::tokens_rise_across_tenures(&subject);
    let [mut owner, mut rival] = [(); 2].map(|()| probe(&database, "7"));
    assert!(owner.takes() && !rival.takes() && !rival.takes());
    owner.release().unwrap();
    assert_eq!(rival.inspect().unwrap().occupant, Occupant::Nobody);
}

#[apply(live)]
fn status_shows_the_number_that_a_default_key_becomes() {
    let (database, site) = (Engine::Postgres.database(), Site::new());
    site.lock("a", json!({"backend": database.subject(json!({"recipe": "Advisory"})).spec()}));
    site.until_reason("a", READY, "StoreAnswers");
    let mut holder = site.hold("a");
    let status = site.status("a");
    assert_eq!(status.store.unwrap().guarantee, Guarantee::Session);
    assert_eq!(database.session().run(&format!("SELECT pg_try_advisory_lock({})", status.key.unwrap())), ["f"]);
    holder.finish();
}

/// By MariaDB, as the manual has people do.
pub fn crc32(text: &str) -> i64 {
    super::shared(Engine::MariaDb).session().run(&format!("SELECT CRC32('{text}')"))[0].parse().unwrap()
}
