//! What `Pessimistic` asks of a server: row locks that work, and a connection for each.

use distlock::api::condition::{FaultKind::StoreRefused, READY};
use serde_json::json;

use super::{Database, Engine, LONG, assert_fault, impostors::Front, shared};
use crate::{
    harness::{Site, unique},
    suite::{Probe, Rig},
};

on_every_engine! {
    a_server_that_does_not_lock_rows_is_refused
    row_locks_take_a_quarter_of_a_roles_connections
    row_locks_take_a_quarter_of_a_servers_connections
}

/// TiDB is reported to treat the clause as this front does.
fn a_server_that_does_not_lock_rows_is_refused(engine: Engine) {
    let (database, table) = (shared(engine), unique());
    let front = Front::start("127.0.0.1", database.port, Some("FOR UPDATE SKIP LOCKED"));
    let database = Database { port: front.port, ..database };

    let rig = database.rig("k", json!({"table": table, "recipe": "Pessimistic"}));
    assert_fault(rig.probe(LONG).acquire(), StoreRefused, "let a second session lock");
    assert_fault(rig.probe(LONG).inspect(), StoreRefused, "let a second session lock");
    let without_a_row = Rig { key: unique(), ..rig };
    assert_fault(without_a_row.probe(LONG).inspect(), StoreRefused, "let a second session lock");

    // The recipes that the refusal points to do not rest on that clause.
    for recipe in ["UniqueRow", "Optimistic"] {
        let rig = database.rig(recipe, json!({"table": table, "recipe": recipe}));
        assert!(rig.probe(LONG).takes() && !rig.probe(LONG).takes());
    }
}

fn row_locks_take_a_quarter_of_a_roles_connections(engine: Engine) {
    let limits = engine.pick(
        vec![
            ("ALTER ROLE {} CONNECTION LIMIT 12", "this role"),
            ("ALTER DATABASE {} CONNECTION LIMIT 12", "this database"),
        ],
        vec![("ALTER USER {} WITH MAX_USER_CONNECTIONS 12", "this role")],
    );
    for (limit, scope) in limits {
        let database = engine.database();
        database.admin().run(&limit.replace("{}", &database.name));
        let operators = [pessimistic(&database), pessimistic(&database)];

        let (mut holders, mut refused) = take_until_refused(&operators);
        assert_eq!(holders.len(), 3);
        assert_fault(refused.acquire(), StoreRefused, &format!("3 of the 12 connections that it allows {scope}"));
        assert!(holders.iter_mut().all(|holder| holder.keeps()));
        holders[0].token(1);
        database.session().run("SELECT 1");

        holders[0].release().unwrap();
        assert!(refused.takes());
        holders.iter_mut().chain([&mut refused]).for_each(|holder| holder.release().unwrap());
    }
}

fn row_locks_take_a_quarter_of_a_servers_connections(engine: Engine) {
    let instance = engine.spare();
    // This ends the row locks that other tests have left.
    instance.restart();
    let operators = [pessimistic(&instance.database()), pessimistic(&instance.database())];
    let (mut holders, _) = take_until_refused(&operators);
    // The server allows 300, of which PostgreSQL keeps 3 for superusers.
    assert_eq!(holders.len(), engine.pick(74, 75));
    holders.iter_mut().for_each(|holder| holder.release().unwrap());
}

#[apply(live)]
fn a_lock_with_no_connection_left_says_so_and_is_granted_once_there_is_one() {
    let (database, site) = (Engine::Postgres.database(), Site::new());
    database.admin().run(&format!("ALTER ROLE {} CONNECTION LIMIT 7", database.name));
    for lock in ["a", "b"] {
        site.lock(lock, json!({"backend": database.subject(json!({"recipe": "Pessimistic"})).spec()}));
    }
    let mut holder = site.hold("a");
    let mut waiter = site.contend("b");
    assert!(site.until_reason("b", READY, "StoreRefused").contains("1 of the 7 connections"));

    holder.finish();
    waiter.token();
    site.until_reason("b", READY, "StoreAnswers");
    waiter.finish();
}

fn pessimistic(database: &Database) -> Rig {
    database.rig("", json!({"recipe": "Pessimistic"}))
}

/// Takes new keys through each operator in turn. Returns their holders, and the first that was refused.
fn take_until_refused(operators: &[Rig]) -> (Vec<Probe>, Probe) {
    let mut holders = Vec::new();
    loop {
        let store = operators[holders.len() % operators.len()].store.clone();
        let mut probe = Rig { store, key: unique() }.probe(LONG);
        let outcome = probe.acquire();
        if outcome.is_err() {
            assert_fault(outcome, StoreRefused, "Pessimistic locks");
            return (holders, probe);
        }
        assert!(probe.keeps());
        holders.push(probe);
    }
}
