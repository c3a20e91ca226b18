//! A restored namespace under today's operator, and what its users and old clients must see there.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    LEASE_SECONDS,
    client::{self, Client, State},
    fixture::{Expected, Fixture},
    objects::{Kind, Objects, items, name, text, token},
    stores::Stores,
};
use crate::harness::{HOLD, PATIENCE, Site, eventually, poll};

const LEASE: Duration = Duration::from_secs(LEASE_SECONDS as u64);

pub struct Upgraded<'a> {
    site: Site<'a>,
    objects: Objects,
    stores: &'a Stores,
    fixture: &'a Fixture,
    /// The objects as they were before today's operator started.
    restored: Vec<Value>,
    /// By the name of the claim.
    clients: BTreeMap<String, Client>,
}

impl<'a> Upgraded<'a> {
    /// Restores under the format's own CRDs, and then upgrades as the chart does: the CRDs, and then the operator.
    pub fn start(site: Site<'a>, stores: &'a Stores, fixture: &'a Fixture) -> Self {
        let objects = Objects::of(&site);
        let dumped = fixture.objects.iter().map(|object| stores.fill_in_addresses(object)).collect();
        let restored = objects.restore(dumped, fixture.captured_at);
        site.cluster.install_crds(concat!(env!("CARGO_MANIFEST_DIR"), "/crds")).unwrap();

        // Leases run from here on.
        stores.restore(&fixture.records);
        let claims = restored.iter().filter(|object| Kind::of(object) == Kind::Claim);
        let clients = claims.filter_map(|claim| Some((name(claim).into(), Client::resume(&objects, claim)?))).collect();
        site.start_operator(|_| {});
        Self { site, objects, stores, fixture, restored, clients }
    }

    /// Waits until every hold has been renewed at a time when all that was restored would have lapsed.
    pub fn watch_for_a_lease(&self) {
        let (began, goal) = (Instant::now(), Timestamp::now() + 2 * LEASE);
        let is_renewed = |lock: &Value| {
            let expiry = lock["status"]["expiresAt"].as_str();
            expiry.is_none_or(|expiry| expiry.parse::<Timestamp>().unwrap() > goal)
        };
        let is_echoed = |(claim, client): (&String, &Client)| match client.state() {
            State::Waiting => true,
            State::Working { confirmed, .. } => confirmed > began + LEASE,
            State::Failed(why) => panic!("the client of {claim} was disturbed: {why}"),
        };
        loop {
            let unechoed = self.clients.iter().filter(|client| !is_echoed(*client)).count();
            if unechoed == 0 && self.objects.list(Kind::Lock).iter().all(is_renewed) {
                return;
            }
            assert!(began.elapsed() < PATIENCE, "some holds are not renewed, and {unechoed} clients have no echo");
            thread::sleep(Duration::from_millis(250));
        }
    }

    pub fn assert_objects_are_undisturbed(&self) {
        let present = self.objects.dump();
        for before in &self.restored {
            let is_same = |object: &&Value| object["metadata"]["uid"] == before["metadata"]["uid"];
            let Some(after) = present.iter().find(is_same) else { panic!("{} is gone", name(before)) };
            assert!(after["metadata"]["deletionTimestamp"].is_null(), "{} is being deleted", name(before));
            assert_kept(name(before), &must_last(before), after);
        }
        for expected in &self.fixture.locks {
            let status = self.objects.status(&expected.lock);
            let holders: Vec<_> = items(&status["holders"]).iter().map(|holder| text(&holder["name"])).collect();
            assert_eq!(holders, expected.holders, "{status:#}");
            assert!(items(&status["holders"]).iter().all(|holder| holder["stopping"].is_null()), "{status:#}");
            assert_eq!(status["waiting"].as_u64().unwrap_or(0), expected.waiters.len() as u64, "{status:#}");
        }
    }

    /// Each key still has its owner and its counter. The operator may have stored more beside them.
    pub fn assert_stores_are_undisturbed(&self) {
        let present: Vec<_> = self.stores.dump().iter().map(|record| record.lasting_part()).collect();
        for record in &self.fixture.records {
            let record = record.lasting_part();
            assert!(present.contains(&record), "the store no longer has {record:?}");
        }
    }

    /// Ends one hold after another, each in its own way, until nobody waits. Returns the last token.
    pub fn assert_turns_come_in_order(&self, expected: &Expected) -> i64 {
        let lock = &expected.lock;
        let mut ended: Vec<&str> = Vec::new();
        let mut last_token = expected.last_token;
        for due in expected.holders.iter().chain(&expected.waiters) {
            let holder = poll(|| {
                let status = self.objects.status(lock);
                items(&status["holders"]).iter().find(|holder| !ended.contains(&text(&holder["name"]))).cloned()
            });
            let Some(holder) = holder else { panic!("{due} was never granted: {:#}", self.objects.status(lock)) };
            assert_eq!(text(&holder["name"]), due, "it was granted out of turn, after {ended:?}");
            if expected.waiters.contains(due) {
                let granted = token(&holder["fencingToken"]).unwrap();
                assert!(granted > last_token, "{due} has the token {granted}, after {last_token}");
                last_token = granted;
            }
            self.end_hold(lock, &holder);
            ended.push(due);
        }
        eventually(&format!("{lock} is free"), || items(&self.objects.status(lock)["holders"]).is_empty());
        last_token
    }

    pub fn assert_finished_work_is_skipped(&self, expected: &Expected) {
        for id in &expected.once {
            let mut run = self.site.run(&[&expected.lock, "--once", id], "echo ran");
            run.assert_exits(0);
            assert_eq!(run.stdout(), "", "{id} ran again under {}", expected.lock);
        }
    }

    pub fn assert_next_token_is_above(&self, expected: &Expected, last_token: i64) {
        assert!(last_token > Timestamp::now().as_millisecond(), "the clock alone would make the token rise");
        let mut run = self.site.run(&[&expected.lock], HOLD);
        run.finish();
        assert!(run.token() > last_token, "{} gave the token {}, after {last_token}", expected.lock, run.token());
    }

    /// Waits until the holder knows of its grant, and lets it finish.
    fn end_hold(&self, lock: &str, holder: &Value) {
        let (holder_name, granted) = (text(&holder["name"]), &holder["fencingToken"]);
        let is_its_claim = |object: &&Value| {
            Kind::of(object) == Kind::Claim && object["spec"]["holder"].as_str().unwrap_or(name(object)) == holder_name
        };
        let Some(claim) = self.restored.iter().find(is_its_claim) else {
            // Only the standing holder was stored without a claim.
            return self.objects.patch(Kind::Lock, lock, &json!({"spec": {"holderPolicy": {"holder": null}}}));
        };
        let told = format!("{holder_name} has its token");
        match text(&claim["spec"]["keepAlive"]) {
            "Pod" => {
                eventually(&told, || {
                    let pod = self.objects.get(Kind::Pod, holder_name);
                    pod["metadata"]["annotations"]["distlock.dev/fencing-token"] == *granted
                        && pod["spec"]["schedulingGates"].is_null()
                });
                self.objects.report_pod(
                    holder_name,
                    "Succeeded",
                    json!({"terminated": {"exitCode": 0}, "running": null}),
                );
            }
            "Heartbeat" => {
                if let Some(client) = self.clients.get(name(claim)) {
                    eventually(&told, || client.state() != State::Waiting);
                    let state = client.state();
                    assert!(
                        matches!(&state, State::Working { token, .. } if granted == token),
                        "{holder_name}: {state:?}"
                    );
                    client.stop_heartbeats();
                }
                client::release(&self.objects, claim);
            }
            _ => {
                eventually(&told, || self.objects.get(Kind::Claim, name(claim))["status"]["fencingToken"] == *granted);
                self.objects.delete(Kind::Claim, name(claim));
            }
        }
    }
}

/// What people and programs read in an object, and no renewal changes. The operator's own bookkeeping is left out.
fn must_last(object: &Value) -> Value {
    let (spec, status) = (&object["spec"], &object["status"]);
    let pick =
        |from: &Value, fields: &[&str]| Value::from_iter(fields.iter().map(|field| (*field, from[field].clone())));
    let pick_each = |list: &Value, fields: &[&str]| match list.as_array() {
        Some(items) => items.iter().map(|item| pick(item, fields)).collect(),
        None => Value::Null,
    };
    let conditions = pick_each(&status["conditions"], &["type", "status"]);
    match Kind::of(object) {
        Kind::Lock => json!({
            "spec": spec,
            "status": {
                "conditions": conditions,
                "holder": status["holder"],
                "fencingToken": status["fencingToken"],
                "holders": pick_each(&status["holders"], &["name", "mode", "fencingToken", "acquiredAt", "ttlSeconds"]),
                "history": pick_each(&status["history"], &["name", "fencingToken", "outcome"]),
            },
        }),
        Kind::Claim => {
            json!({"spec": spec, "status": {"conditions": conditions, "fencingToken": status["fencingToken"]}})
        }
        Kind::Pod => json!({
            "metadata": pick(&object["metadata"], &["labels", "annotations"]),
            "spec": pick(spec, &["schedulingGates"]),
        }),
        // The operators' own election goes on.
        Kind::Lease if name(object).ends_with("operator.distlock.dev") => json!({}),
        Kind::Lease => json!({
            "metadata": pick(&object["metadata"], &["annotations"]),
            "spec": pick(spec, &["holderIdentity", "acquireTime", "leaseTransitions"]),
        }),
    }
}

/// Every field of `before` has the same value in `after`, which may have more fields. Null stands for an absent one.
fn assert_kept(path: &str, before: &Value, after: &Value) {
    match before {
        Value::Object(fields) => {
            for (field, value) in fields {
                assert_kept(&format!("{path}.{field}"), value, &after[field]);
            }
        }
        Value::Array(conditions) if path.ends_with(".conditions") => {
            for condition in conditions {
                let same_type = items(after).iter().find(|other| other["type"] == condition["type"]);
                let same_type = same_type.unwrap_or(&Value::Null);
                assert_eq!(same_type["status"], condition["status"], "{path} has changed: {after}");
            }
        }
        Value::Array(list) if list.len() == items(after).len() => {
            for (place, item) in list.iter().enumerate() {
                assert_kept(&format!("{path}[{place}]"), item, &after[place]);
            }
        }
        _ => assert_eq!(after, before, "{path} has changed"),
    }
}
