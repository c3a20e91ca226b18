//! The checker on made-up histories: each rule and each excuse, beside the nearest cases that must not be excused.
//!
//! Times are in seconds, and the lease is 4 s, so the margin is 0.75 s. Cluster 0 has the mutex, and cluster 1 the
//! semaphore of two.

use std::{ops::Range, time::Duration};

use distlock::api::Mode;
use fastrand::Rng;

use super::{
    check::{Anomaly, Anomaly::*, Verdict},
    fault::{Fault, Kind, Kind::*, Link::*},
    history::{Grant, History, Loss, Strike},
    report::Report,
    stores::Backend,
};
use crate::stores::sql::servers::Engine;

const PESSIMISTIC: Backend = Backend::Sql(Engine::Postgres, "Pessimistic");

/// What every clock shows when a fault begins.
const CLOCK: i64 = 100;

#[derive(Debug, PartialEq)]
enum Outcome {
    NotFound,
    Excused,
    Violation,
}

use Outcome::*;

#[test]
fn only_holders_of_one_mode_and_cluster_hold_together_and_up_to_the_limit() {
    let judge = |grants: &[Grant]| on(Backend::Redis, grants).outcome(Overlap);
    let (mutex, semaphore) = (|| exclusive(0, 1.0..5.0), || exclusive(1, 1.0..5.0));
    assert_eq!(judge(&[mutex(), exclusive(0, 5.0..6.0)]), NotFound);
    assert_eq!(judge(&[mutex(), exclusive(0, 4.9..6.0)]), Violation);
    assert_eq!(judge(&[mutex(), shared(0, 2.0..3.0)]), Violation);
    assert_eq!(judge(&[shared(0, 1.0..5.0), exclusive(0, 2.0..3.0)]), Violation);
    assert_eq!(judge(&[shared(0, 1.0..5.0), shared(0, 2.0..5.0), shared(0, 3.0..5.0)]), NotFound);

    assert_eq!(judge(&[semaphore(), exclusive(1, 2.0..3.0), exclusive(1, 4.0..5.0)]), NotFound);
    assert_eq!(judge(&[semaphore(), exclusive(1, 2.0..5.0), exclusive(1, 4.0..5.0)]), Violation);
    assert_eq!(judge(&[semaphore(), shared(1, 2.0..3.0)]), Violation);
    assert_eq!(judge(&[shared(1, 1.0..5.0), shared(1, 2.0..5.0), shared(1, 3.0..5.0)]), Violation);

    // Outsiders see one exclusive hold.
    assert_eq!(judge(&[shared(0, 1.0..5.0), shared(1, 2.0..3.0)]), Violation);
    assert_eq!(judge(&[semaphore(), exclusive(0, 2.0..3.0)]), Violation);
}

#[test]
fn a_frozen_holder_excuses_only_its_own_overlaps_after_its_deadline() {
    let judge = |kind, grants: &[Grant]| on(Backend::Redis, grants).fault(kind, 0, 10.0..20.0).outcome(Overlap);
    let frozen = || exclusive(0, 9.9..22.0);
    assert_eq!(judge(FreezeHolder, &[frozen(), exclusive(0, 14.0..15.0)]), Excused);
    assert_eq!(judge(FreezeHolder, &[frozen(), shared(1, 14.0..15.0)]), Excused);
    assert_eq!(judge(FreezeHolder, &[frozen(), exclusive(0, 13.5..15.0)]), Violation, "before its deadline");
    assert_eq!(judge(FreezeHolder, &[frozen(), exclusive(0, 21.0..22.0)]), Violation, "after the thaw");
    assert_eq!(judge(FreezeRun, &[frozen(), exclusive(0, 14.0..15.0)]), Violation, "the command was not frozen");
    let others_overlap = [frozen(), exclusive(0, 14.0..16.0), exclusive(0, 15.0..17.0)];
    assert_eq!(judge(FreezeHolder, &others_overlap), Violation);

    // After a wait in the queue, its last heartbeat may be older than its command, but only by so much.
    let waited = || frozen().asked_at(1.0);
    assert_eq!(judge(FreezeHolder, &[waited(), exclusive(0, 12.5..15.0)]), Excused);
    assert_eq!(judge(FreezeHolder, &[waited(), exclusive(0, 11.9..15.0)]), Violation);
}

#[test]
fn a_frozen_holder_frees_one_place_of_a_semaphore() {
    let judge = |grants: &[Grant]| on(Backend::Redis, grants).fault(FreezeHolder, 1, 10.0..20.0).outcome(Overlap);
    let full = [exclusive(1, 9.9..20.0), exclusive(1, 11.0..18.0), exclusive(1, 14.0..18.0), exclusive(1, 15.0..18.0)];
    assert_eq!(judge(&full[..2]), NotFound);
    assert_eq!(judge(&full[..3]), Excused);
    assert_eq!(judge(&full), Violation);
}

#[test]
fn a_freed_key_excuses_only_the_holder_that_had_it_then() {
    let judge = |grants: &[Grant]| on(Backend::Redis, grants).fault(WipeStore, 0, 10.0..10.5).outcome(Overlap);
    let holder = || exclusive(0, 9.0..13.0);
    assert_eq!(judge(&[holder(), exclusive(1, 11.0..12.0)]), Excused);
    assert_eq!(judge(&[holder(), exclusive(0, 11.0..12.0)]), Violation, "in one cluster");
    assert_eq!(judge(&[holder(), exclusive(1, 9.5..12.0)]), Violation, "before the fault");
    assert_eq!(judge(&[exclusive(0, 9.0..16.0), exclusive(1, 11.0..15.0)]), Violation, "for over a lease");
    let after_the_repair = [exclusive(0, 10.6..12.0).asked_at(9.0), exclusive(1, 10.7..12.0).asked_at(9.0)];
    assert_eq!(judge(&after_the_repair), Violation);
    let joins_afterwards = [shared(0, 9.0..13.0), exclusive(1, 11.0..12.0), shared(0, 11.5..12.0)];
    assert_eq!(judge(&joins_afterwards), Violation);
}

#[test]
fn a_command_that_starts_during_the_fault_held_before_it_only_if_it_was_next_in_line() {
    let judge = |grants: &[Grant]| on(Backend::Redis, grants).fault(WipeStore, 0, 10.0..10.5).outcome(Overlap);
    let (waiter, taker) = (|| exclusive(0, 10.3..11.0).asked_at(9.0), || exclusive(1, 10.2..11.0));
    assert_eq!(judge(&[taker(), waiter()]), Excused);
    assert_eq!(judge(&[taker(), waiter().asked_at(10.1)]), Violation, "it asked after the damage");
    assert_eq!(judge(&[exclusive(0, 9.0..10.1), taker(), waiter()]), Violation, "its predecessor had the key");
    assert_eq!(judge(&[shared(1, 9.0..10.1), taker(), waiter()]), Violation, "the other cluster had the key");
}

#[test]
fn only_a_fault_that_frees_this_holders_key_excuses_it() {
    let grants = [exclusive(0, 9.0..13.0), exclusive(1, 11.0..12.0)];
    let cases = [
        (Backend::Redis, WipeStore, 1, Excused),
        (Backend::Redis, KillStore, 0, Violation),
        (Backend::Redis, KillOperator, 0, Violation),
        (Backend::Memcached, KillStore, 1, Excused),
        (Backend::Memcached, FreezeStore, 0, Violation),
        (Backend::Sentinel, Failover, 1, Excused),
        (Backend::Redlock, Failover, 0, Violation),
        (PESSIMISTIC, RestartStore, 1, Excused),
        (PESSIMISTIC, KillOperator, 0, Excused),
        (PESSIMISTIC, KillOperator, 1, Violation),
        (PESSIMISTIC, Partition(OperatorToStore), 0, Excused),
        (PESSIMISTIC, Partition(OperatorToStore), 1, Violation),
        (PESSIMISTIC, Partition(OperatorToApi), 0, Violation),
        (PESSIMISTIC, SilentDrop(OperatorToStore), 0, Violation),
    ];
    for (backend, kind, cluster, expected) in cases {
        let outcome = on(backend, &grants).fault(kind, cluster, 10.0..15.0).outcome(Overlap);
        assert_eq!(outcome, expected, "{kind} in cluster {cluster} on {backend}");
    }

    // The standby has taken the key anew, long before the killed operator is back.
    let later = [exclusive(0, 12.0..13.0).asked_at(9.0), exclusive(1, 12.5..13.0)];
    assert_eq!(on(PESSIMISTIC, &later).fault(KillOperator, 0, 10.0..15.0).outcome(Overlap), Violation);
}

#[test]
fn holders_that_are_let_in_together_may_start_in_any_order() {
    let judge = |grants: &[Grant]| on(Backend::Redis, grants).outcome(FallingToken);
    let first = || shared(0, 2.0..3.0).with_token(8);
    assert_eq!(judge(&[first(), shared(0, 2.1..3.0).asked_at(1.0).with_token(7)]), NotFound);
    assert_eq!(judge(&[first(), shared(0, 2.1..3.0).asked_at(1.0).with_token(8)]), Violation);
    assert_eq!(judge(&[first(), shared(0, 2.5..3.0).with_token(7)]), Violation, "it asked later");
    assert_eq!(judge(&[first(), exclusive(0, 3.1..4.0).asked_at(1.0).with_token(7)]), Violation);
}

#[test]
fn a_token_may_fall_only_between_clusters_after_the_store_forgot_and_not_below_the_clock() {
    let judge = |kind, grants: &[Grant]| on(Backend::Redis, grants).fault(kind, 0, 10.0..10.5).outcome(FallingToken);
    let before = || exclusive(0, 1.0..2.0).with_token(CLOCK + 50);
    let after = |cluster, token| exclusive(cluster, 21.0..22.0).with_token(token);
    assert_eq!(judge(WipeStore, &[before(), after(1, CLOCK + 51)]), NotFound);
    assert_eq!(judge(WipeStore, &[before(), after(1, CLOCK + 10)]), Excused);
    assert_eq!(judge(WipeStore, &[before(), after(0, CLOCK + 10)]), Violation, "the ledger remembers");
    assert_eq!(judge(WipeStore, &[before(), after(1, CLOCK - 10)]), Violation, "below the clock");
    assert_eq!(judge(SkewClocks, &[before(), after(1, CLOCK + 10)]), Violation, "the store remembers");
    let minted_since = exclusive(0, 11.0..12.0).with_token(CLOCK + 51);
    assert_eq!(judge(WipeStore, &[before(), minted_since, after(1, CLOCK + 10)]), Violation);
    let own = exclusive(1, 0.5..0.6).with_token(CLOCK + 20);
    assert_eq!(judge(WipeStore, &[own, before(), after(1, CLOCK + 10)]), Violation, "below its own cluster's");
}

#[test]
fn a_holder_that_lost_its_key_may_start_after_the_one_that_took_it() {
    let judge = |cluster, slow: Grant| {
        let grants = [exclusive(1, 10.1..10.2).with_token(8), slow.asked_at(9.0)];
        on(PESSIMISTIC, &grants).fault(KillOperator, cluster, 10.0..15.0).outcome(FallingToken)
    };
    assert_eq!(judge(0, exclusive(0, 10.3..10.4).with_token(7)), Excused);
    assert_eq!(judge(0, exclusive(0, 10.3..10.4).with_token(8)), Violation, "the same token");
    assert_eq!(judge(0, exclusive(0, 11.0..11.1).with_token(7)), Violation, "too long after");
    assert_eq!(judge(1, exclusive(0, 10.3..10.4).with_token(7)), Violation, "the other cluster was struck");
}

#[test]
fn an_update_may_be_lost_only_in_an_overlap_that_is_excused() {
    let frozen = |grants: &[Grant]| on(Backend::Redis, grants).fault(FreezeHolder, 0, 10.0..20.0);
    let in_time = [exclusive(0, 9.9..20.0), exclusive(0, 14.0..15.0)];
    assert_eq!(frozen(&in_time).outcome(LostUnguarded), Excused);
    assert_eq!(frozen(&in_time).outcome(LostDespiteToken), NotFound);
    assert_eq!(frozen(&[exclusive(0, 9.9..20.0), exclusive(0, 11.0..12.0)]).outcome(LostUnguarded), Violation);
    assert_eq!(frozen(&[shared(0, 9.9..20.0), shared(0, 11.0..12.0)]).outcome(LostUnguarded), NotFound);
    assert_eq!(frozen(&in_time.map(|grant| grant.with_token(7))).outcome(LostDespiteToken), Violation);

    let wiped = |holder: Grant| {
        let grants = [holder, exclusive(1, 11.0..12.0)].map(|grant| grant.with_token(CLOCK));
        on(Backend::Redis, &grants).fault(WipeStore, 0, 10.0..10.5).outcome(LostDespiteToken)
    };
    assert_eq!(wiped(exclusive(0, 9.0..13.0)), Excused);
    assert_eq!(wiped(exclusive(0, 10.6..13.0)), Violation);
}

#[test]
fn a_counter_must_add_up() {
    let complaints = |unguarded| {
        let mut case = on(Backend::Redis, &[exclusive(0, 1.0..2.0), exclusive(0, 3.0..4.0)]);
        case.history.unguarded = unguarded;
        case.history.fenced = 2;
        case.verdict().violations.len()
    };
    assert_eq!(complaints(2), 0);
    assert_eq!(complaints(1), 1);
}

#[test]
fn a_holder_may_be_stopped_only_by_a_long_outage_that_reached_it_or_by_the_end_of_its_hold() {
    let (brief, long) = (|| 10.0..10.7, || 10.0..15.0);
    let cases = [
        (Backend::Redis, FreezeStore, 0, brief(), Violation),
        (Backend::Redis, FreezeStore, 1, long(), Excused),
        (Backend::Redis, FreezeApiServer, 0, brief(), Violation),
        (Backend::Redis, FreezeApiServer, 0, long(), Excused),
        (Backend::Redis, RestartOperator, 0, brief(), Violation),
        (Backend::Redis, SilentDrop(OperatorToStore), 0, brief(), Violation),
        (Backend::Redis, Partition(OperatorToStore), 0, long(), Excused),
        (Backend::Redis, Partition(OperatorToStore), 1, long(), Violation),
        (Backend::Cluster, Partition(OperatorToStore), 1, long(), Excused),
        (Backend::Redis, FreezeRun, 0, brief(), Violation),
        (Backend::Redis, FreezeRun, 0, long(), Excused),
        (Backend::Redis, KillWaiters, 0, long(), Violation),
        (Backend::Redis, SkewClocks, 0, long(), Violation),
        (Backend::Redlock, Failover, 0, long(), Violation),
        (Backend::Redis, WipeStore, 0, brief(), Excused),
        (Backend::Redis, RestartStore, 0, brief(), Violation),
        (Backend::Memcached, RestartStore, 0, brief(), Excused),
        (PESSIMISTIC, RestartOperator, 0, brief(), Excused),
        (PESSIMISTIC, RestartOperator, 1, brief(), Violation),
        (PESSIMISTIC, SilentDrop(OperatorToStore), 0, brief(), Excused),
        (PESSIMISTIC, FreezeStore, 0, brief(), Violation),
    ];
    for (backend, kind, cluster, span, expected) in cases {
        let case = on(backend, &[exclusive(0, 9.9..13.0)]).fault(kind, cluster, span.clone()).stopped(0);
        assert_eq!(case.outcome(StoppedHolder), expected, "{kind} in cluster {cluster} on {backend}, {span:?}");
    }
}

#[test]
fn a_long_outage_excuses_only_the_holders_of_its_time() {
    let judge = |held| {
        on(Backend::Redis, &[exclusive(0, held)]).fault(FreezeStore, 0, 10.0..15.0).stopped(0).outcome(StoppedHolder)
    };
    assert_eq!(judge(9.0..16.0), Excused);
    assert_eq!(judge(5.0..9.0), Violation);
    assert_eq!(judge(15.1..16.0), Violation);
    assert_eq!(judge(9.0..19.1), Violation);
    assert_eq!(on(Backend::Redis, &[exclusive(0, 1.0..2.0)]).stopped(0).outcome(StoppedHolder), Violation);

    let beside_a_frozen_one = on(Backend::Redis, &[shared(0, 9.0..15.0), shared(0, 9.5..13.0)]);
    assert_eq!(beside_a_frozen_one.fault(FreezeHolder, 0, 10.0..15.0).stopped(1).outcome(StoppedHolder), Violation);
}

#[test]
fn an_outage_is_ridden_out_only_by_a_holder_that_outlives_its_old_terms() {
    let case = |held, outage| on(Backend::Redis, &[exclusive(0, held)]).fault(FreezeStore, 0, outage);
    assert_eq!(case(9.9..13.5, 10.0..11.0).verdict().ridden_out, 1);
    assert_eq!(case(9.9..12.5, 10.0..11.0).verdict().ridden_out, 0);
    assert_eq!(case(9.9..13.5, 10.0..11.1).verdict().ridden_out, 0);
    assert_eq!(case(9.9..13.5, 10.0..11.0).stopped(0).verdict().ridden_out, 0);

    let untested = Report { least_ridden_out: 1, ..Report::default() };
    assert_eq!(untested.violations(), ["only 0 of 1 outages ridden out"]);
}

#[test]
fn the_lock_must_pass_on_and_every_cluster_resume_in_time() {
    let is_late = |grants: &[Grant]| {
        let verdict = on(Backend::Redis, grants).fault(KillHolder, 0, 10.0..10.1).verdict();
        verdict.violations.iter().any(|violation| violation.starts_with("recovery"))
    };
    let dead = || Grant { wrote: None, ..shared(0, 9.0..10.0) };
    assert!(!is_late(&[dead(), exclusive(0, 14.0..14.1), exclusive(1, 18.0..18.1)]));
    assert!(is_late(&[dead(), exclusive(0, 14.0..14.1), exclusive(1, 20.0..20.1)]));
    assert!(is_late(&[dead(), exclusive(0, 14.0..14.1), exclusive(0, 15.0..15.1)]));
    assert!(is_late(&[dead(), shared(0, 11.0..11.1), exclusive(0, 16.0..16.1), exclusive(1, 17.0..17.1)]));
}

#[test]
fn the_report_leads_with_overlaps() {
    let grants = [exclusive(0, 9.9..20.0), exclusive(0, 11.0..12.0), shared(0, 14.0..15.0), shared(1, 16.0..17.0)];
    let verdict = on(Backend::Redis, &grants).fault(FreezeHolder, 0, 10.0..20.0).verdict();
    let report = Report { verdicts: vec![verdict], ..Report::default() }.to_string();
    let expected = "**Overlaps: 1 outside the stated limits, and 2 inside** (FreezeHolder 2).";
    assert_eq!(report.lines().next(), Some(expected));
}

struct Case {
    backend: Backend,
    history: History,
}

/// The grants are in the order of their starts. The second counter refuses what the real one would.
fn on(backend: Backend, grants: &[Grant]) -> Case {
    let with_refusal = |grant: &Grant| {
        let was_refused = grants.iter().any(|other| other.token > grant.token && other.started < grant.last_alive);
        Grant { was_refused, ..grant.clone() }
    };
    Case { backend, history: History { grants: grants.iter().map(with_refusal).collect(), ..History::default() } }
}

impl Case {
    /// It does all its damage at once, and catches the first grant.
    fn fault(mut self, kind: Kind, cluster: usize, span: Range<f64>) -> Self {
        self.history.strikes.push(Strike {
            fault: Fault { cluster, ..Fault::draw(kind, 1, &mut Rng::with_seed(0)) },
            caught: Some(0),
            span: at(span.start)..at(span.end),
            damaged: at(span.start),
            healed: at(span.end),
            slowest_clocks: vec![CLOCK; 2],
        });
        self
    }

    /// The run of this grant exits 76.
    fn stopped(mut self, index: usize) -> Self {
        let Grant { cluster, worker, asked, last_alive, .. } = self.history.grants[index];
        self.history.losses.push(Loss { cluster, worker, grant: Some(index), run: asked..last_alive });
        self
    }

    fn verdict(self) -> Verdict {
        Verdict::on(self.backend, self.history, true)
    }

    /// The worst among the anomalies of this kind.
    fn outcome(self, anomaly: Anomaly) -> Outcome {
        let verdict = self.verdict();
        if verdict.violations.iter().any(|violation| violation.starts_with(&format!("{anomaly:?}: "))) {
            Violation
        } else if verdict.findings.iter().any(|finding| finding.anomaly == anomaly) {
            Excused
        } else {
            NotFound
        }
    }
}

/// It did not wait in the queue, writes at its end, and has a token that rises with its start.
fn exclusive(cluster: usize, held: Range<f64>) -> Grant {
    Grant {
        cluster,
        token: at(held.start).as_millis() as i64,
        asked: at(held.start - 0.05),
        started: at(held.start),
        last_alive: at(held.end),
        wrote: Some(at(held.end)),
        ..Grant::default()
    }
}

fn shared(cluster: usize, held: Range<f64>) -> Grant {
    Grant { mode: Mode::Shared, ..exclusive(cluster, held) }
}

impl Grant {
    fn asked_at(self, seconds: f64) -> Self {
        Self { asked: at(seconds), ..self }
    }

    fn with_token(self, token: i64) -> Self {
        Self { token, ..self }
    }
}

fn at(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}
