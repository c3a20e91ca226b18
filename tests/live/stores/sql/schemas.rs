//! PostgreSQL roles whose search paths lead one table name to different schemas.

use distlock::{
    api::condition::{FaultKind::StoreRefused, READY},
    backend::Occupant,
};
use serde_json::json;

use super::{Database, Engine, LONG, PASSWORD, RECIPES, assert_fault};
use crate::{
    harness::{Site, unique},
    suite::Rig,
};

#[apply(live)]
fn a_role_makes_no_table_while_another_schema_has_one_of_that_name() {
    let database = Engine::Postgres.database();
    let [first, second] = [(); 2].map(|()| role_with_a_schema(&database));
    let mut owner = rig(&database, &first, json!({})).probe(LONG);
    assert!(owner.takes());
    assert_eq!(owner.inspect().unwrap().table, Some(format!("{first}.distributed_lock")));

    for recipe in RECIPES {
        for table in ["distributed_lock", "DISTRIBUTED_LOCK"] {
            let mut rival = rig(&database, &second, json!({"recipe": recipe, "table": table})).probe(LONG);
            assert_fault(rival.acquire(), StoreRefused, &format!("{first}.distributed_lock"));
            assert_fault(rival.inspect(), StoreRefused, &format!("{second}.{table}"));
        }
    }
    let made = format!("SELECT tablename FROM pg_tables WHERE schemaname = '{second}'");
    assert_eq!(database.admin().run(&made), [""; 0]);

    // The way out that the message gives.
    database.admin().run(&format!(
        "GRANT USAGE ON SCHEMA {first} TO {second}; GRANT ALL ON ALL TABLES IN SCHEMA {first} TO {second}"
    ));
    let mut rival = rig(&database, &second, json!({"table": format!("{first}.distributed_lock")})).probe(LONG);
    assert!(!rival.takes());
    owner.release().unwrap();
    assert!(rival.takes());
}

#[apply(live)]
fn with_two_tables_of_one_name_holders_finish_and_nobody_else_starts() {
    let database = Engine::Postgres.database();
    let roles = [(); 2].map(|()| role_with_a_schema(&database));
    let tables = roles.clone().map(|role| format!("{role}.distributed_lock"));
    let by_full_name = |at: usize| rig(&database, &roles[at], json!({"table": tables[at]}));
    let mut holders = [0, 1].map(|at| by_full_name(at).probe(LONG));
    for holder in &mut holders {
        assert!(holder.takes());
        assert_eq!(holder.token(7), 7);
    }

    for (at, other) in [(0, 1), (1, 0)] {
        let by_bare_name = rig(&database, &roles[at], json!({}));
        let mut holder = by_bare_name.resume(&holders[at].tenure);
        let inspection = holder.inspect().unwrap();
        assert_eq!(inspection.occupant, Occupant::Us);
        assert!(inspection.warning.unwrap().contains(&tables[other]));
        assert!(holder.keeps());
        assert_fault(holder.mint(1), StoreRefused, &tables[other]);
        holder.release().unwrap();

        for recipe in RECIPES {
            let mut next = rig(&database, &roles[at], json!({"recipe": recipe})).probe(LONG);
            assert_fault(next.acquire(), StoreRefused, &tables[at]);
            assert_fault(next.inspect(), StoreRefused, &tables[other]);
        }
        let mut next = by_full_name(at).probe(LONG);
        assert!(next.takes());
        assert_eq!(next.token(1), 8);
    }
}

#[apply(live)]
fn an_operator_that_finds_two_tables_says_so_and_disturbs_no_holder() {
    let (database, site) = (Engine::Postgres.database(), Site::new());
    let backend = database.subject(json!({})).spec();
    site.lock("a", json!({"backend": backend, "leaseDurationSeconds": 8, "holderPolicy": {"maxHolders": 2}}));
    let mut holder = site.hold("a");
    database.session().run("CREATE SCHEMA other; CREATE TABLE other.distributed_lock (LIKE public.distributed_lock)");
    site.operator().restart().unwrap();

    let waiter = site.contend("a");
    let message = site.until_reason("a", READY, "StoreRefused");
    assert!(message.contains("public.distributed_lock") && message.contains("other.distributed_lock"), "{message}");
    site.until_renewed("a", 5);
    assert!(!waiter.is_working());
    holder.finish();
}

#[apply(live)]
fn roles_whose_search_paths_meet_at_one_table_share_it() {
    let database = Engine::Postgres.database();
    let mut owner = database.rig("k", json!({})).probe(LONG);
    assert!(owner.takes());

    // Neither of these can hold another role's lock.
    let mut other = database.session();
    other.run("CREATE SCHEMA reports; CREATE VIEW reports.distributed_lock AS TABLE public.distributed_lock");
    other.run("CREATE TEMPORARY TABLE distributed_lock (id int)");

    let role = role_with_a_schema(&database);
    other.run(&format!("GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}"));
    let mut rival = rig(&database, &role, json!({})).probe(LONG);
    assert_eq!(rival.inspect().unwrap().table.as_deref(), Some("public.distributed_lock"));
    assert!(!rival.takes());
}

/// The default search path puts a schema of the role's own name first.
fn role_with_a_schema(database: &Database) -> String {
    let role = unique();
    database.admin().run(&format!("CREATE USER {role} PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {role}"));
    role
}

fn rig(database: &Database, role: &str, mut fields: serde_json::Value) -> Rig {
    fields["url"] = json!(database.url_as(role));
    database.rig("k", fields)
}
