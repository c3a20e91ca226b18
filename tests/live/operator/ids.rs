//! The locks that the operator makes from a template.

use distlock::api::{DistributedLock, LockClaim, LockName, LockTemplate};
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Site, eventually};

const IDS: [&str; 7] = ["Acme GmbH/42", "acme gmbh/42", "{a}", "..", "é", "e", " e"];

fn template(site: &Site, spec: Value) {
    site.try_apply::<LockTemplate>("exports", json!({"spec": spec})).unwrap();
}

fn lock_of(site: &Site, id: &str) -> String {
    LockName::new(None, "exports", Some(id)).unwrap().resolve(&site.namespace).object_name()
}

on_lease_and_redis! {
    fn each_id_has_a_lock_of_its_own_that_leaves_nothing_behind(backend: Value) {
        let site = Site::new();
        template(&site, json!({"backend": backend}));
        for (number, id) in IDS.iter().enumerate() {
            site.claim(&format!("c{number}"), json!({"lock": "exports", "id": id}));
        }
        let tokens: Vec<_> = (0..IDS.len()).map(|number| site.until_answer(&format!("c{number}"), "Held").fencing_token).collect();
        site.claim("second", json!({"lock": "exports", "id": IDS[0]}));
        site.until_answer("second", "Waiting");
        assert!(site.must("get dlock").contains(IDS[0]));

        // Only a claim with the ID gets an ID's lock.
        site.claim("direct", json!({"lock": lock_of(&site, IDS[1])}));
        site.until_answer("direct", "LockNotFound");
        site.must("delete dclaim --all");
        eventually("the locks are collected", || site.must("get dlock,events --output=name").is_empty());
        let leases = site.must("get leases --output=name");
        assert!(leases.lines().all(|lease| lease.ends_with(".distlock.dev")), "{leases}");

        site.claim("again", json!({"lock": "exports", "id": IDS[0]}));
        assert!(site.until_answer("again", "Held").fencing_token > tokens[0]);
    }
}

#[apply(live)]
fn an_edit_applies_to_a_held_lock_and_a_deletion_lets_its_holders_finish() {
    let site = Site::new();
    let claim = json!({"lock": "exports", "id": "7"});
    site.claim("first", claim.clone());
    assert!(site.until_answer("first", "LockNotFound").answer().unwrap().message.contains("no LockTemplate"));
    template(&site, json!({"leaseDurationSeconds": 4}));
    site.until_answer("first", "Held");
    site.claim("second", claim.clone());
    site.until_answer("second", "Waiting");
    template(&site, json!({"leaseDurationSeconds": 4, "holderPolicy": {"maxHolders": 2}}));
    site.until_answer("second", "Held");

    let lock = lock_of(&site, "7");
    site.delete::<LockTemplate>("exports");
    eventually("the lock is deleted", || {
        site.get::<DistributedLock>(&lock).unwrap().metadata.deletion_timestamp.is_some()
    });
    site.delete::<LockClaim>("first");
    site.claim("third", claim);
    site.until(&lock, |status| status.holder.as_deref() == Some("second"));
    site.until_renewed(&lock, 1);
    site.delete::<LockClaim>("second");
    site.until_answer("third", "LockNotFound");
}

#[apply(live)]
fn an_id_or_a_template_that_cannot_work_is_refused() {
    let site = Site::new();
    let backend = json!({"zookeeper": {"url": format!("127.0.0.1:{}", xtask::free_port().unwrap())}});
    template(&site, json!({"backend": backend, "key": "/exports/$(ID)"}));
    for (claim, id, reason) in [("a", "../other", "InvalidId"), ("b", "line\nbreak", "InvalidSpec")] {
        site.claim(claim, json!({"lock": "exports", "id": id}));
        site.until_answer(claim, reason);
    }

    let site = Site::without_operator(&CLUSTER);
    for (spec, words) in [
        (json!({"backend": backend, "key": "/exports"}), "must contain $(ID)"),
        (json!({"key": "a-$(ID)"}), "remove key"),
        (json!({"holderPolicy": {"holder": "me"}}), "cannot have a standing holder"),
    ] {
        let error = site.try_apply::<LockTemplate>("exports", json!({"spec": spec})).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
