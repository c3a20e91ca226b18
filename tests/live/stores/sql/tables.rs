//! Tables that are missing, and tables that others made.

use std::{sync::Barrier, thread, time::Instant};

use distlock::{
    api::{
        Guarantee,
        condition::{FaultKind::*, READY},
    },
    backend::{Occupant, Secrets},
};
use serde_json::json;

use super::{Engine, KEY_ONLY, LONG, RECIPES, assert_fault, shared};
use crate::{
    harness::{Site, eventually, unique},
    suite::Rig,
};

on_every_engine! {
    racing_locks_create_the_table
    a_dropped_table_is_created_again
    a_role_that_may_create_nothing_needs_only_the_lock_table
    every_shape_of_table_holds_renews_and_lapses
    a_table_that_cannot_lock_says_why
    keys_are_bytes_and_names_are_text
    a_folding_collation_never_lends_another_row
    a_stale_record_never_claims_an_outsiders_row
    an_idle_lock_clears_a_dead_row_for_applications_that_see_no_expiry
    recipes_exclude_one_another
}

fn racing_locks_create_the_table(engine: Engine) {
    let database = shared(engine);
    for _ in 0..20 {
        let table = unique();
        // Four operators, with five locks each.
        let rigs = [0, 1, 2, 0].map(|recipe| database.rig("", json!({"table": table, "recipe": RECIPES[recipe]})));
        let start = Barrier::new(20);
        thread::scope(|scope| {
            for rig in rigs.iter().cycle().take(20) {
                let (mut probe, start) = (Rig { store: rig.store.clone(), key: unique() }.probe(LONG), &start);
                scope.spawn(move || {
                    start.wait();
                    // On a busy machine MySQL's one-second wait for a rival's CREATE can run out, which is no refusal.
                    eventually("it has the key", || match probe.acquire() {
                        Ok(_) => probe.keeps(),
                        Err(fault) => {
                            assert_eq!(fault.kind, StoreUnreachable, "{fault}");
                            false
                        }
                    });
                    probe.release().unwrap();
                });
            }
        });
    }
}

fn a_dropped_table_is_created_again(engine: Engine) {
    let database = engine.database();
    let rig = database.rig("k", json!({}));
    let mut owner = rig.probe(LONG);
    assert_eq!(owner.inspect().unwrap().guarantee, Guarantee::DurableServer);
    assert!(owner.takes());
    assert_eq!(owner.token(7), 7);

    database.session().run("DROP TABLE distributed_lock");
    assert!(!owner.keeps());
    let mut next = rig.probe(LONG);
    assert!(next.takes());
    assert_eq!(next.token(1), 8);
}

fn a_role_that_may_create_nothing_needs_only_the_lock_table(engine: Engine) {
    let database = engine.database().with(&format!(
        "CREATE TABLE distributed_lock (lock_key VARCHAR(64) PRIMARY KEY, client_id VARCHAR(64), expire_time {}, version INT); \
         CREATE TABLE other (id INT)",
        engine.pick("timestamptz", "DATETIME")
    ));
    let url = database.url_as(&database.user_with("SELECT, INSERT, UPDATE, DELETE"));
    for recipe in RECIPES {
        let rig = database.rig(recipe, json!({"url": url, "recipe": recipe}));
        let mut owner = rig.probe(LONG);
        assert!(owner.takes() && !rig.probe(LONG).takes());
        assert_eq!(owner.token(41), 41);
        assert!(owner.inspect().unwrap().warning.unwrap().contains("no token counter"));
        owner.release().unwrap();
        assert!(rig.probe(2).takes());
    }
    let missing = database.rig("k", json!({"url": url, "table": "missing"}));
    assert_fault(missing.probe(2).inspect(), AccessDenied, "may not create it");
    let reader = database.rig("k", json!({"url": database.url_as(&database.user_with("SELECT"))}));
    assert_fault(reader.probe(2).inspect(), AccessDenied, "grant the role");

    let user = database.user_with("SELECT, INSERT, UPDATE, DELETE");
    assert_eq!(database.rig("k", json!({})).probe(2).inspect().unwrap().warning, None);
    database.admin().run(&format!("GRANT SELECT ON distributed_lock_distlock_tokens TO {user}"));
    let uncounted = database.rig("k", json!({"url": database.url_as(&user)}));
    assert_fault(uncounted.probe(2).acquire(), AccessDenied, "distlock_tokens");

    database.session().run("ALTER TABLE distributed_lock DROP COLUMN expire_time");
    assert_fault(database.rig("k", json!({"url": url})).probe(2).inspect(), AccessDenied, "distlock_owners");
}

fn every_shape_of_table_holds_renews_and_lapses(engine: Engine) {
    let database = shared(engine);
    let (coarse, instant) = engine.pick(("timestamp(0)", "timestamptz"), ("DATETIME", "TIMESTAMP(3) NULL"));
    let uuid = engine.pick("uuid", "CHAR(36)");
    let mapped = json!({"key": "Name", "owner": "locked_by", "expiry": "lock_until", "version": "revision"});
    let shapes = [
        (
            format!(
                "lock_key VARCHAR(9) UNIQUE, id SERIAL, client_id VARCHAR(36) NOT NULL, expire_time {coarse} NOT NULL"
            ),
            json!({}),
        ),
        (format!("lock_key BIGINT PRIMARY KEY, expire_time {instant}, version TEXT"), json!({})),
        ("lock_key CHAR(9) PRIMARY KEY, client_id TEXT".into(), json!({})),
        ("lock_key CHAR(9) PRIMARY KEY, client_id TEXT, version INT".into(), json!({"recipe": "Optimistic"})),
        (
            format!("name CHAR(9) PRIMARY KEY, locked_by {uuid} NOT NULL, lock_until {coarse}, revision INT NOT NULL"),
            json!({"recipe": "Optimistic", "columns": mapped}),
        ),
        ("id INT PRIMARY KEY".into(), json!({"recipe": "Pessimistic", "columns": {"key": "id"}})),
    ];
    thread::scope(|scope| {
        for (columns, mut fields) in shapes {
            let (database, table) = (&database, unique());
            scope.spawn(move || {
                database.session().run(&format!("CREATE TABLE {table} ({columns})"));
                (fields["table"], fields["timeZone"]) = (json!(table), json!("UTC"));
                let rig = database.rig("42", fields);
                let (mut owner, mut rival) = (rig.probe(3), rig.probe(LONG));
                let (taken, valid_for) = owner.take_timed();
                rival.take();
                assert!(taken.elapsed() >= valid_for, "{columns}");
                assert!(!owner.keeps() && rival.keeps() && !owner.takes(), "{columns}");
                let token = rival.expect_token(5, 5);
                rival.expect_token(1, token + 1);
                rival.release().unwrap();
                assert!(!rival.keeps() && rig.probe(2).takes(), "{columns}");
            });
        }
    });
}

fn a_table_that_cannot_lock_says_why(engine: Engine) {
    let database = shared(engine);
    let mut cases = vec![
        ("(lock_key VARCHAR(99))", json!({}), "no primary key or unique index"),
        ("(lock_key VARCHAR(99), region INT, PRIMARY KEY (lock_key, region))", json!({}), "no primary key or unique"),
        ("(lock_key VARCHAR(6) PRIMARY KEY)", json!({}), "has 7 characters, and the key column takes 6"),
        ("(lock_key INT PRIMARY KEY)", json!({}), "plain integers"),
        ("(name VARCHAR(99) PRIMARY KEY)", json!({}), "set columns.key"),
        ("(lock_key VARCHAR(99) PRIMARY KEY)", json!({"columns": {"expiry": "typo"}}), "no column \"typo\""),
        ("(lock_key VARCHAR(99) PRIMARY KEY, client_id VARCHAR(32))", json!({}), "at least 36 characters"),
        ("(lock_key VARCHAR(99) PRIMARY KEY, expire_time BIGINT)", json!({}), "must be a timestamp"),
        ("(lock_key VARCHAR(99) PRIMARY KEY, client_id TEXT)", json!({"recipe": "Optimistic"}), "set columns.version"),
        ("(lock_key VARCHAR(99) PRIMARY KEY, note TEXT NOT NULL)", json!({}), "NOT NULL column with no default"),
    ];
    if engine != Engine::Postgres {
        cases.extend([
            ("(lock_key VARCHAR(99) PRIMARY KEY) ENGINE = MyISAM", json!({}), "InnoDB"),
            ("(lock_key VARCHAR(99), client_id TEXT, UNIQUE (lock_key(4)))", json!({}), "the key column takes 4"),
            ("(lock_key VARCHAR(99), UNIQUE (lock_key(50)))", json!({}), "an index on its whole key"),
            ("(lock_key VARCHAR(99) CHARACTER SET latin1 PRIMARY KEY)", json!({}), "character set"),
            ("(lock_key VARCHAR(99) CHARACTER SET utf8mb3 PRIMARY KEY)", json!({}), "character set"),
        ]);
    }
    for (definition, mut fields, words) in cases {
        let (table, mut session) = (unique(), database.session());
        session.run(&format!("CREATE TABLE {table} {definition}"));
        fields["table"] = json!(table);
        let mut probe = database.rig("order:🔒", fields).probe(2);
        assert_fault(probe.inspect(), StoreRefused, words);
        assert_fault(probe.acquire(), StoreRefused, words);
        assert_eq!(session.run(&format!("SELECT COUNT(*) FROM {table}")), ["0"]);
    }
}

fn keys_are_bytes_and_names_are_text(engine: Engine) {
    let database = engine.database();
    let columns = json!({"key": "select", "owner": "a\"b`c", "expiry": "x'; --", "version": "$1 ? \\"});
    let table = format!("{}.Odd \"t` '); --", engine.pick("public", &database.name));
    let rig = database.rig("", json!({"table": table, "columns": columns}));
    let probe = |key: &str| Rig { store: rig.store.clone(), key: key.into() }.probe(LONG);

    let longest: String = (0..512).map(|_| fastrand::char('\u{10000}'..'\u{20000}')).collect();
    let keys = ["a", "A", "á", "a ", "'); DROP TABLE x; --", "\\", "\\'", "%", "\n", &longest];
    for (mut probe, key) in keys.map(|key| (probe(key), key)) {
        assert!(probe.takes(), "{key}");
        assert_eq!(probe.token(1), 1, "{key}");
    }
    assert!(keys.iter().all(|key| !probe(key).takes()));
    assert_fault(probe(&(longest + "a")).inspect(), StoreRefused, "longer than 2048 bytes");
    assert_fault(probe("a\0b").inspect(), StoreRefused, "NUL");
    let too_long = json!({"sql": {"url": database.url(), "table": "t".repeat(65)}});
    assert_fault(Rig::open(too_long, Secrets::default()).map(drop), InvalidSpec, "cannot name");
}

fn a_folding_collation_never_lends_another_row(engine: Engine) {
    let database = engine.database();
    let mut app = database.session();
    if engine == Engine::Postgres {
        app.run("CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level1', deterministic = false)");
    }
    app.run(&format!(
        "CREATE TABLE distributed_lock (lock_key VARCHAR(64) COLLATE {} PRIMARY KEY, client_id TEXT, expire_time {})",
        engine.pick("folding", "utf8mb4_general_ci"),
        engine.pick("timestamptz", "DATETIME")
    ));
    let mut upper = database.rig("ORDER", json!({})).probe(LONG);
    assert!(upper.takes());

    let mut lower = database.rig("order", json!({})).resume(&upper.tenure);
    assert_fault(lower.inspect(), StoreRefused, "collation");
    assert_fault(lower.acquire(), StoreRefused, "collation");
    assert!(!lower.keeps());
    lower.release().unwrap();
    assert!(upper.keeps());

    app.run(&format!("UPDATE distributed_lock SET expire_time = {}", engine.in_seconds(-5)));
    assert!(lower.takes());
    assert_eq!(app.run("SELECT lock_key FROM distributed_lock"), ["order"]);
}

fn a_stale_record_never_claims_an_outsiders_row(engine: Engine) {
    let with_owner = "CREATE TABLE distributed_lock (lock_key VARCHAR(100) PRIMARY KEY, client_id TEXT)";
    for definition in [KEY_ONLY, with_owner] {
        let database = engine.database().with(definition);
        let (rig, mut app) = (database.rig("k", json!({})), database.session());
        let mut owner = rig.probe(LONG);
        assert!(owner.takes());
        assert_eq!(rig.probe(2).inspect().unwrap().warning, None);

        // Our operator is away. A person clears its row, and an application takes the key.
        app.run("DELETE FROM distributed_lock; INSERT INTO distributed_lock (lock_key) VALUES ('k')");
        app.run("UPDATE distributed_lock_distlock_owners SET expire_time = '2000-01-01'");
        assert!(!rig.probe(2).takes());
        let inspection = owner.inspect().unwrap();
        assert_eq!(inspection.occupant, Occupant::Other);
        assert!(inspection.warning.unwrap().contains("delete it if its owner is gone"));
        assert!(!owner.takes() && !owner.keeps());
        owner.release().unwrap();
        assert_eq!(app.change("DELETE FROM distributed_lock").unwrap(), 1);
        assert!(rig.probe(2).takes());
    }
}

fn an_idle_lock_clears_a_dead_row_for_applications_that_see_no_expiry(engine: Engine) {
    let database = engine.database().with(KEY_ONLY);
    let (rig, mut app) = (database.rig("k", json!({})), database.session());
    let (mut idle, taken) = (rig.probe(2), Instant::now());
    let valid_for = rig.probe(2).take();
    eventually("the application has the key", || {
        idle.inspect().unwrap();
        app.change("INSERT INTO distributed_lock VALUES ('k')").is_ok()
    });
    assert!(taken.elapsed() >= valid_for);
    assert_eq!(idle.inspect().unwrap().occupant, Occupant::Other);
}

fn recipes_exclude_one_another(engine: Engine) {
    let database = engine.database();
    for (first, second) in RECIPES.into_iter().flat_map(|first| RECIPES.map(|second| (first, second))) {
        let key = unique();
        let [mut owner, mut rival] = [first, second].map(|it| database.rig(&key, json!({"recipe": it})).probe(LONG));
        assert!(owner.takes() && !rival.takes(), "{first} then {second}");
        assert_eq!(rival.inspect().unwrap().occupant, Occupant::Other);
        assert_eq!(owner.token(1), 1);
        owner.release().unwrap();
        assert!(rival.takes(), "{first} then {second}");
        assert_eq!(rival.token(1), 2);
        rival.release().unwrap();
    }

    let [mut late, mut locker] = [0, 2].map(|it| database.rig("late", json!({"recipe": RECIPES[it]})).probe(LONG));
    assert!(late.takes());
    database.session().run("UPDATE distributed_lock SET expire_time = '2000-01-01' WHERE lock_key = 'late'");
    assert!(locker.takes() && !late.keeps());
    locker.release().unwrap();
    assert!(!late.keeps(), "a tenure went on after another had held the key");

    // The row lock's side has surveyed the table before the other side gives it a table of owners.
    let database = engine.database().with(KEY_ONLY);
    let pessimistic = database.rig("other", json!({"recipe": "Pessimistic"}));
    pessimistic.probe(2).inspect().unwrap();
    let mut owner = database.rig("k", json!({})).probe(LONG);
    assert!(owner.takes());
    let mut locker = Rig { key: "k".into(), ..pessimistic }.probe(LONG);
    assert!(!locker.takes() && !locker.takes() && owner.keeps());
}

#[apply(live)]
fn postgres_finds_a_table_that_was_named_without_quotes() {
    let database = Engine::Postgres.database().with("CREATE UNLOGGED TABLE INT_LOCK (LOCK_KEY text PRIMARY KEY)");
    let mut owner = database.rig("k", json!({"table": "INT_LOCK", "columns": {"key": "LOCK_KEY"}})).probe(LONG);
    assert!(owner.takes());
    assert_eq!(database.session().run("SELECT lock_key FROM int_lock"), ["k"]);
    let inspection = owner.inspect().unwrap();
    assert_eq!(inspection.guarantee, Guarantee::BestEffort);
    assert!(inspection.warning.unwrap().contains("UNLOGGED"));
}

#[apply(live)]
fn status_shows_the_table_and_what_its_recipe_guarantees() {
    let (database, site) = (shared(Engine::Postgres), Site::new());
    for (lock, recipe, guarantee) in
        [("row", "UniqueRow", Guarantee::DurableServer), ("pinned", "Pessimistic", Guarantee::Session)]
    {
        let table = unique();
        site.lock(lock, json!({"backend": database.subject(json!({"table": table, "recipe": recipe})).spec()}));
        site.until_reason(lock, READY, "StoreAnswers");
        let store = site.status(lock).store.unwrap();
        assert_eq!((store.guarantee, store.table), (guarantee, Some(format!("public.{table}"))));
    }
}

#[apply(live)]
fn postgres_never_guesses_the_zone_of_an_expiry() {
    let table = "CREATE TABLE distributed_lock (lock_key text PRIMARY KEY, client_id text, expire_time timestamp)";
    let database = Engine::Postgres.database().with(table);
    database.admin().run(&format!("ALTER ROLE {} SET timezone = 'America/New_York'", database.name));
    assert_fault(database.rig("k", json!({})).probe(2).acquire(), StoreRefused, "set spec.backend.sql.timeZone");
}

#[apply(live)]
fn ready_names_a_missing_index_until_it_is_added() {
    let database = Engine::Postgres.database().with("CREATE TABLE locks (name text)");
    let site = Site::new();
    let backend = database.subject(json!({"table": "locks", "columns": {"key": "name"}})).spec();
    site.lock("a", json!({"backend": backend}));
    assert!(site.until_reason("a", READY, "StoreRefused").contains("no primary key or unique index"));

    database.session().run("CREATE UNIQUE INDEX ON locks (name)");
    site.until_reason("a", READY, "StoreAnswers");
    site.hold("a").finish();
}
