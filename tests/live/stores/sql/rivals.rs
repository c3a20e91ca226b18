//! Applications that lock the same row in plain SQL.

use std::{fs::File, io::Write, thread, time::Duration};

use distlock::{api::condition::FaultKind, backend::Occupant};
use serde_json::json;

use super::{Engine, KEY_ONLY, LONG, RECIPES, assert_fault, servers::Session};
use crate::harness::{Journal, Site, eventually, poll};

on_every_engine! {
    a_row_is_taken_only_once_its_own_expiry_has_passed
    a_late_renewal_beats_a_swap_on_the_old_version
    no_call_waits_for_an_outsiders_transaction
    we_take_turns_with_plain_sessions
}

fn a_row_is_taken_only_once_its_own_expiry_has_passed(engine: Engine) {
    let database = engine.database();
    database.rig("k", json!({})).probe(2).inspect().unwrap();
    let mut app = database.session();
    for recipe in RECIPES {
        let mut probe = database.rig("k", json!({"recipe": recipe})).probe(LONG);
        app.run("DELETE FROM distributed_lock");
        app.run("INSERT INTO distributed_lock (lock_key, client_id, expire_time) VALUES ('k', 'app', NULL)");
        for expiry in ["NULL".into(), engine.in_seconds(LONG)] {
            app.run(&format!("UPDATE distributed_lock SET expire_time = {expiry}"));
            assert_eq!(probe.inspect().unwrap().occupant, Occupant::Other);
            assert!(!probe.takes() && !probe.keeps());
            probe.release().unwrap();
            assert_eq!(app.run("SELECT CONCAT(client_id, version) FROM distributed_lock"), ["app0"]);
        }
        app.run(&format!("UPDATE distributed_lock SET expire_time = {}", engine.in_seconds(-1)));
        assert_eq!(probe.inspect().unwrap().occupant, Occupant::Nobody);
        assert!(probe.takes());
        probe.release().unwrap();
    }
}

fn a_late_renewal_beats_a_swap_on_the_old_version(engine: Engine) {
    let database = engine.database();
    let (mut owner, mut app) = (database.rig("k", json!({"recipe": "Optimistic"})).probe(LONG), database.session());
    assert!(owner.takes());
    app.run("UPDATE distributed_lock SET expire_time = '2000-01-01'");
    let version = app.run("SELECT version FROM distributed_lock").remove(0);
    assert!(owner.keeps());
    let swap =
        format!("UPDATE distributed_lock SET client_id = 'app', version = version + 1 WHERE version = {version}");
    assert_eq!(app.change(&swap).unwrap(), 0);
}

/// The outsider's transaction stays open throughout, so a call that waited for it would time out.
fn no_call_waits_for_an_outsiders_transaction(engine: Engine) {
    let database = engine.database();
    let mut app = database.session();
    for recipe in RECIPES {
        let rig = database.rig(recipe, json!({"recipe": recipe}));
        let mut probe = rig.probe(LONG);
        probe.inspect().unwrap();
        app.run("DELETE FROM distributed_lock");
        let insert = format!("INSERT INTO distributed_lock (lock_key, expire_time) VALUES ('{recipe}', '2000-01-01')");
        let lock = format!("BEGIN; SELECT 1 FROM distributed_lock WHERE lock_key = '{recipe}' FOR UPDATE");

        app.run(&format!("BEGIN; {insert}"));
        assert!(!probe.takes());
        app.run("COMMIT");

        app.run(&lock);
        assert_eq!(probe.inspect().unwrap().occupant, Occupant::Other);
        assert!(!probe.takes() && !probe.keeps());
        probe.release().unwrap();
        app.run("COMMIT");

        assert!(probe.takes());
        if recipe != "Pessimistic" {
            app.run(&lock);
            assert_fault(probe.renew(), FaultKind::StoreUnreachable, "locked for another session");
            app.run("COMMIT");
            assert!(probe.keeps());
        }
        probe.release().unwrap();
    }
}

fn we_take_turns_with_plain_sessions(engine: Engine) {
    let site = Site::new();
    let (now, later) = (engine.in_seconds(0), engine.in_seconds(LONG));
    let delete = |app: &mut Session| assert_eq!(app.change("DELETE FROM distributed_lock").unwrap(), 1);

    let insert =
        format!("INSERT INTO distributed_lock (lock_key, client_id, expire_time) VALUES ('k', 'app', {later})");
    let take = |app: &mut Session| {
        app.change(&format!("DELETE FROM distributed_lock WHERE lock_key = 'k' AND expire_time < {now}; {insert}"))
            .is_ok()
    };
    take_turns(&site, engine, "UniqueRow", None, take, delete);

    let take = |app: &mut Session| app.change("INSERT INTO distributed_lock VALUES ('k')").is_ok();
    take_turns(&site, engine, "UniqueRow", Some(KEY_ONLY), take, delete);

    let take = |app: &mut Session| {
        let free =
            app.run(&format!("SELECT version FROM distributed_lock WHERE client_id IS NULL OR expire_time < {now}"));
        let swap =
            format!("UPDATE distributed_lock SET client_id = 'app', expire_time = {later}, version = version + 1");
        free.first().is_some_and(|version| app.change(&format!("{swap} WHERE version = {version}")).unwrap() == 1)
    };
    take_turns(&site, engine, "Optimistic", None, take, |app| {
        let free = "UPDATE distributed_lock SET client_id = NULL, expire_time = NULL, version = version + 1";
        assert_eq!(app.change(&format!("{free} WHERE client_id = 'app'")).unwrap(), 1);
    });

    let take =
        |app: &mut Session| app.run("BEGIN; SELECT 1 FROM distributed_lock WHERE lock_key = 'k' FOR UPDATE") == ["1"];
    take_turns(&site, engine, "Pessimistic", None, take, |app| drop(app.run("COMMIT")));
}

fn take_turns(
    site: &Site,
    engine: Engine,
    recipe: &str,
    table: Option<&str>,
    take: impl Fn(&mut Session) -> bool,
    free: impl Fn(&mut Session),
) {
    let (database, journal) = (engine.database(), Journal::new());
    let mut app = database.session();
    table.map(|table| app.run(table));
    site.lock(&database.name, json!({"backend": database.subject(json!({"recipe": recipe})).spec(), "key": "k"}));
    site.until_reason(&database.name, "Ready", "StoreAnswers");

    // Two, so that our queue is never empty.
    let mut ours = [(); 2].map(|()| journal.take_turns(site, &database.name, "distlock"));
    let mut marks = File::options().append(true).open(journal.path()).unwrap();
    eventually("each side has had the key back", || {
        if take(&mut app) {
            marks.write_all(b"start app\n").unwrap();
            thread::sleep(Duration::from_millis(30));
            marks.write_all(b"end app\n").unwrap();
            free(&mut app);
        }
        journal.changes_of_side() >= 3
    });
    journal.stop();
    ours.iter_mut().for_each(|contender| contender.assert_exits(0));
    journal.assert_exclusive();
}

#[apply(live)]
fn an_index_is_built_concurrently_under_the_lock_while_others_wait() {
    let database = Engine::Postgres.database().with("CREATE TABLE orders AS SELECT generate_series(1, 100) id");
    let mut admin = database.admin();
    // At this level an open transaction would keep its snapshot.
    admin.run(&format!("ALTER DATABASE {} SET default_transaction_isolation = 'repeatable read'", database.name));
    for recipe in RECIPES {
        let [mut owner, mut second, mut third] =
            [(); 3].map(|()| database.rig(recipe, json!({"recipe": recipe})).probe(LONG));
        assert!(owner.takes() && !second.takes() && !third.takes());
        owner.token(1);
        let mut migration = database.session();
        let build = thread::spawn(move || migration.run(&format!("CREATE INDEX CONCURRENTLY {recipe} ON orders (id)")));
        eventually("the index is built", || {
            assert!(owner.keeps() && !second.takes() && !third.takes());
            build.is_finished()
        });
        build.join().unwrap();
        assert_eq!(
            admin.run(&format!("SELECT indisvalid FROM pg_index WHERE indexrelid = '{recipe}'::regclass")),
            ["t"]
        );

        let open = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() \
                    AND application_name = 'distlock' AND xact_start IS NOT NULL";
        let expected = if recipe == "Pessimistic" { "1" } else { "0" };
        assert!(poll(|| (admin.run(open) == [expected]).then_some(())).is_some(), "{recipe}");
        owner.release().unwrap();
    }
}
