//! `distlock acquire` and `distlock release`.

use std::fs::File;

use distlock::api::{LockClaim, condition::ACQUIRED};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Site, eventually};

fn until_event(site: &Site, reason: &str) {
    let query = format!("get events --field-selector=reason={reason} --output=jsonpath={{.items[*].message}}");
    eventually(&format!("an Event {reason} names the person"), || site.must(&query).contains("by \"admin\""));
}

#[apply(live)]
fn an_acquired_lock_is_held_until_it_is_released_or_its_time_is_up() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 3}));
    let claim = site.expect("acquire a --ttl 10m", 0, "fencing token").stdout();
    assert_eq!(claim, site.claim_of_holder("a") + "\n");
    let mut next = site.spawn(&mut site.distlock("acquire", &["a", "--ttl", "2"]));
    site.until_renewed("a", 5);
    site.expect("acquire a --ttl 1 --no-wait", 75, "held by");
    assert_eq!(next.stdout(), "");
    site.expect(&format!("release {claim}"), 0, "released");

    next.assert_exits(0);
    let past = site.until("a", |status| status.holders.is_empty()).history.remove(1);
    assert!(
        past.outcome == "TtlExpired" && past.ended_at.0.duration_since(past.acquired_at.0).as_secs() >= 2,
        "{past:?}"
    );
    site.expect(&format!("release {}", next.stdout()), 76, "time");

    let unprinted = site.distlock("acquire", &["a", "--ttl", "1h"]).stdout(File::create("/dev/full").unwrap()).output();
    assert_eq!(unprinted.unwrap().status.code(), Some(1));
    site.until("a", |status| status.holders.is_empty() && status.history.len() == 3);
}

#[apply(live)]
fn a_second_release_says_that_it_is_one() {
    let site = Site::new();
    site.lock("a", json!({}));
    site.lock("lingering", json!({"holderPolicy": {"minHoldSeconds": 600}}));
    let release_again = |claim: &str| {
        let second = site.expect(&format!("release {claim}"), 76, "has been released already");
        assert!(!second.stderr().contains("another holder may have run"), "{}", second.stderr());
    };
    for lock in ["a", "lingering"] {
        let claim = site.expect(&format!("acquire {lock} --ttl 10m"), 0, "holding").stdout();
        site.expect(&format!("release {claim}"), 0, "released");
        release_again(&claim);
        site.must(&format!("delete dclaim {} --ignore-not-found", claim.trim()));
        release_again(&claim);
    }

    // The operator has yet to read the first.
    let claim = site.expect("acquire a --ttl 10m", 0, "holding").stdout();
    site.operator().kill().unwrap();
    site.expect(&format!("release {claim} -w 0.1"), 0, "not yet passed on");
    release_again(&claim);
}

#[apply(live)]
fn force_stops_the_holder_before_the_next_starts() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 8}));
    let mut holder = site.run(&["a"], "trap '' TERM; echo $$; exec cat");
    let pid = holder.numbers()[0];
    let mut unwanted = site.run(&["a", "--holder", "unwanted"], "echo ran");
    let mut next = site.run(&["a"], &format!("! kill -0 {pid}"));
    site.until("a", |status| status.waiting == Some(2));
    let waiter = site.must("get dclaim --field-selector=spec.holder=unwanted --output=name");
    site.expect(&format!("release {waiter} --force"), 0, "removed from its queue");
    unwanted.assert_exits(75);

    let claim = site.claim_of_holder("a");
    site.expect(&format!("release {claim}"), 2, "--force");
    site.expect("release a --force", 2, "is a lock");
    site.expect("release typo --force", 66, "no claim typo");
    assert!(holder.is_working());
    site.expect(&format!("release {claim} --force"), 0, "no longer holds");
    assert!(!holder.is_working());
    holder.assert_exits(76);
    assert!(holder.stderr().contains("forced"), "{}", holder.stderr());
    next.assert_exits(0);
    until_event(&site, "ForcedRelease");
}

#[apply(live)]
fn assume_stopped_waits_for_nothing_even_if_the_claim_is_gone() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 3600}));
    for is_deleted in [false, true] {
        site.hold("a").signal(Signal::SIGKILL);
        let claim = site.claim_of_holder("a");
        if is_deleted {
            site.delete::<LockClaim>(&claim);
            site.expect(&format!("release {claim} --force -w 2"), 75, "--assume-stopped");
        }
        site.expect(&format!("release {claim} --force --assume-stopped"), 0, "no longer holds");
        assert_eq!(site.status("a").history.last().unwrap().outcome, "AssumedStopped");
    }
    until_event(&site, "AssumedStopped");

    site.lock("a", json!({"holderPolicy": {"holder": "maintenance"}}));
    site.until_reason("a", ACQUIRED, "Held");
    site.paste(site.expect("release maintenance --force", 2, "standing holder").stderr().lines().last().unwrap());
    site.until_reason("a", ACQUIRED, "Free");
}
