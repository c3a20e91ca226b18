//! Zones, changes of the clocks, and a clock that stands still. These servers run in Berlin's zone.

use std::sync::MutexGuard;

use distlock::api::condition::FaultKind;
use serde_json::json;

use super::{
    Engine, LONG, assert_fault,
    servers::{Instance, Session},
};

/// 02:30 UTC on the day that Berlin skips from 02:00 to 03:00, and ten seconds before each change of 2024.
const SKIPPED_HOUR: i64 = 1_711_852_200;
const BEFORE_SPRING: i64 = 1_711_846_790;
const BEFORE_AUTUMN: i64 = 1_729_990_790;

on_every_engine! { an_expiry_with_no_zone_is_read_in_the_zone_of_the_spec }

fn an_expiry_with_no_zone_is_read_in_the_zone_of_the_spec(engine: Engine) {
    let instance = engine.spare();
    let database = instance.database().with(&zoneless_table(engine));
    let inspect = |fields| database.rig("k", fields).probe(2).inspect();
    assert_fault(inspect(json!({})), FaultKind::StoreRefused, "set spec.backend.sql.timeZone");
    assert_fault(inspect(json!({"timeZone": "Mars/Olympus"})), FaultKind::InvalidSpec, "does not know this timeZone");

    let mut app = database.session();
    for (zone, in_postgres) in [
        (engine.pick("Europe/Berlin", "SYSTEM"), "'Europe/Berlin'"),
        ("-05:00", "INTERVAL '-05:00' HOUR TO MINUTE"),
        ("UTC", "UTC"),
    ] {
        let in_mysql = zone.replace("UTC", "+00:00");
        app.run(&engine.pick(format!("SET TIME ZONE {in_postgres}"), format!("SET time_zone = '{in_mysql}'")));
        let mut probe = database.rig("k", json!({"timeZone": zone})).probe(LONG);
        app.run(&format!("INSERT INTO distributed_lock VALUES ('k', 'app', {})", engine.in_seconds(LONG)));
        assert!(!probe.takes(), "{zone}");
        app.run(&format!("UPDATE distributed_lock SET expire_time = {}", engine.in_seconds(-5)));
        assert!(probe.takes() && probe.keeps(), "{zone}");
        let (soonest, latest) = (engine.in_seconds(LONG / 2), engine.in_seconds(LONG + 5));
        let about_a_lease =
            format!("SELECT COUNT(*) FROM distributed_lock WHERE expire_time BETWEEN {soonest} AND {latest}");
        assert_eq!(app.run(&about_a_lease), ["1"], "{zone}");
        probe.release().unwrap();
    }
}

#[apply(live)]
fn mysql_holds_on_a_stopped_clock_around_each_change() {
    holds_on_a_stopped_clock(Engine::MySql)
}
#[apply(live)]
fn mariadb_holds_on_a_stopped_clock_around_each_change() {
    holds_on_a_stopped_clock(Engine::MariaDb)
}

/// With the clock stopped a renewal changes no value, which MySQL may count as no row.
fn holds_on_a_stopped_clock(engine: Engine) {
    let clock = StoppedClock(engine.spare());
    let database = clock.0.database();
    for now in [SKIPPED_HOUR, BEFORE_SPRING, BEFORE_AUTUMN] {
        clock.set(now);
        let mut app = database.session();
        app.run(&format!("DROP TABLE IF EXISTS distributed_lock, ours; {}", zoneless_table(engine)));
        let specs = [
            json!({"table": "ours"}),
            json!({"table": "ours", "recipe": "Optimistic"}),
            json!({"timeZone": "UTC"}),
            json!({"timeZone": "SYSTEM"}),
        ];
        for (key, fields) in specs.iter().enumerate() {
            let mut owner = database.rig(&key.to_string(), fields.clone()).probe(30);
            assert!(owner.takes() && owner.keeps() && owner.keeps(), "{fields} at {now}");
        }
        for zone in ["SYSTEM", "+00:00"] {
            assert_eq!(expiries(&mut app, zone), [now + 30; 2], "read in {zone}");
        }
        for later in [now, now + 29] {
            clock.set(later);
            for (key, fields) in specs.iter().enumerate() {
                assert!(!database.rig(&key.to_string(), fields.clone()).probe(30).takes(), "{fields} at {later}");
            }
        }
        clock.set(now + 32);
        for (key, fields) in specs.iter().enumerate().take(3) {
            assert!(database.rig(&key.to_string(), fields.clone()).probe(30).takes(), "{fields} after {now}");
        }
    }
}

fn expiries(app: &mut Session, zone: &str) -> Vec<i64> {
    let seconds = app.run(&format!("SET time_zone = '{zone}'; SELECT FLOOR(UNIX_TIMESTAMP(expire_time)) FROM ours"));
    seconds.iter().map(|seconds| seconds.parse().unwrap()).collect()
}

fn zoneless_table(engine: Engine) -> String {
    let time = engine.pick("timestamp", "DATETIME");
    format!("CREATE TABLE distributed_lock (lock_key VARCHAR(64) PRIMARY KEY, client_id TEXT, expire_time {time})")
}

/// Stops the clock of each new session but the administrator's.
struct StoppedClock(MutexGuard<'static, Instance>);

impl StoppedClock {
    fn set(&self, unix_seconds: i64) {
        self.0.admin().run(&format!("SET GLOBAL init_connect = 'SET timestamp = {unix_seconds}'"));
    }
}

impl Drop for StoppedClock {
    fn drop(&mut self) {
        self.0.admin().run("SET GLOBAL init_connect = ''");
    }
}
