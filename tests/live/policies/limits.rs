//! `minHoldSeconds` and `maxHoldSeconds`.

use distlock::api::condition::ACQUIRED;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::Site;

#[apply(live)]
fn both_limits_count_from_the_grant_across_an_operator_restart() {
    let site = Site::new();
    site.lock("least", json!({"holderPolicy": {"minHoldSeconds": 6}}));
    site.lock("most", json!({"holderPolicy": {"maxHoldSeconds": 6}}));
    let (mut brief, mut endless) = (site.hold("least"), site.hold("most"));
    brief.finish();
    site.until_reason("least", ACQUIRED, "MinHold");
    let next = site.contend("least");
    site.operator().restart().unwrap();

    endless.assert_exits(76);
    assert!(endless.stderr().contains("maxHoldSeconds"), "{}", endless.stderr());
    let past = site.until("most", |status| status.holders.is_empty()).history.remove(0);
    assert_eq!(past.outcome, "MaxHoldExceeded");
    assert!(past.ended_at.0.duration_since(past.acquired_at.0).as_secs() >= 6, "{past:?}");

    next.token();
    let status = site.status("least");
    let between_grants = status.holders[0].acquired_at.0.duration_since(status.history[0].acquired_at.0);
    assert!(between_grants.as_secs() >= 6, "{status:#?}");
}

#[apply(live)]
fn an_acquire_that_is_killed_as_it_waits_does_not_hold_for_its_time() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 6}));
    let mut holder = site.hold("a");
    let killed = site.spawn(&mut site.distlock("acquire", &["a", "--ttl=30m", "--holder=killed"]));
    site.until("a", |status| status.waiting == Some(1));
    killed.signal(Signal::SIGKILL);
    holder.finish();
    let status = site.until("a", |status| status.history.len() == 2);
    assert_eq!((&*status.history[1].name, &*status.history[1].outcome), ("killed", "HeartbeatMissed"));
}
