//! Rounds that must fail, with real processes. Each lock is broken from outside, by a script around `distlock run`.

use super::{check::Anomaly, fault::Kind, logs, report::Report, round::Plan, short_round, stores::Backend};
use crate::harness::CLUSTER;

/// Takes the lock only to fetch a token, and runs the command after the release.
const RELEASES_EARLY: &str = r#"
run=()
while [ "$1" != -- ]; do run+=("$1"); shift; done
shift
DISTLOCK_FENCING_TOKEN=$("${run[@]}" -- printenv DISTLOCK_FENCING_TOKEN)
export DISTLOCK_FENCING_TOKEN
exec "$@"
"#;

/// Lets every command in as Shared, whatever it asked for.
const IGNORES_MODES: &str = r#"
run=()
while [ "$1" != -- ]; do [ "$1" = --shared ] || run+=("$1"); shift; done
exec "${run[@]}" --shared "$@"
"#;

#[apply(live)]
fn a_lock_that_releases_early_fails_though_tokens_save_every_update() {
    let report = run(Plan { sabotage: Some(RELEASES_EARLY), ..one_frozen_holder("releases-early") });
    assert!(has_violation(&report, Anomaly::Overlap), "{report}");
    assert_eq!(report.tally(Anomaly::LostDespiteToken).outside, 0, "{report}");
}

#[apply(live)]
fn a_lock_that_ignores_modes_fails() {
    let report = run(Plan { sabotage: Some(IGNORES_MODES), ..one_frozen_holder("ignores-modes") });
    assert!(has_violation(&report, Anomaly::Overlap), "{report}");
}

#[apply(live)]
fn frozen_holders_lose_updates_unless_tokens_are_checked() {
    let (unchecked, checked) = std::thread::scope(|scope| {
        let unchecked = scope.spawn(|| run(Plan { checks_tokens: false, ..one_frozen_holder("unchecked") }));
        let checked = run(one_frozen_holder("checked"));
        (unchecked.join().unwrap(), checked)
    });
    assert!(has_violation(&unchecked, Anomaly::LostDespiteToken), "{unchecked}");
    assert!(checked.tally(Anomaly::Overlap).inside > 0, "{checked}");
    assert!(checked.tally(Anomaly::LostUnguarded).inside > 0, "{checked}");
    assert!(checked.violations().is_empty(), "{checked}");
}

/// The one fault that can excuse an overlap in a cluster, so a broken lock has its best chance to pass.
fn one_frozen_holder(name: &str) -> Plan {
    let (backends, kinds) = (vec![Backend::Lease], vec![Kind::FreezeHolder]);
    // This seed freezes an Exclusive holder. A Shared one's late write may be lost to its peers, which is no anomaly.
    Plan { seed: 3, backends, kinds, grants: 1, faults: 1, logs: logs(name), ..short_round() }
}

fn run(plan: Plan) -> Report {
    plan.run([&CLUSTER; 2])
}

fn has_violation(report: &Report, anomaly: Anomaly) -> bool {
    report.violations().iter().any(|violation| violation.contains(&format!("{anomaly:?}: ")))
}
