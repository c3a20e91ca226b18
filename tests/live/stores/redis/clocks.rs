//! Expiry follows the servers' clocks, whatever the operator's says.

use super::{redlock::FIVE, *};
use crate::harness::{CLUSTER, Site, unique};

fn a_skewed_operator_neither_takes_early_nor_holds_late(subject: &Subject) {
    for skew in ["+3m", "-3m"] {
        let (site, rig) = (Site::without_operator(&CLUSTER), Rig { key: unique(), ..Rig::new(subject) });
        site.start_operator(|command| {
            command.env("LD_PRELOAD", xtask::programs::libfaketime().unwrap());
            command.env("FAKETIME", skew).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        });
        // Less than the skew, and more than a test waits.
        let mut outsider = rig.probe(150);
        outsider.take();
        let policy = json!({"holder": "skewed"});
        site.lock(
            "a",
            json!({"backend": subject.spec(), "key": rig.key, "leaseDurationSeconds": 4, "holderPolicy": policy}),
        );
        site.until_reason("a", distlock::api::condition::ACQUIRED, "HeldElsewhere");
        assert!(outsider.keeps());
        outsider.release().unwrap();

        site.until("a", |status| status.holder.is_some());
        assert!(!outsider.takes());
        site.operator().kill().unwrap();
        outsider.take();
    }
}

live! {
    fn on_one_server() {
        a_skewed_operator_neither_takes_early_nor_holds_late(&REDIS.subject());
    }

    fn on_redlock() {
        a_skewed_operator_neither_takes_early_nor_holds_late(&redlock::subject(&*FIVE));
    }
}
