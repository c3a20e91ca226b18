//! Judges one lane's history.

use std::time::Duration;

use super::{
    excuse::Excuses,
    fault::Kind,
    history::{Grant, History, Strike},
    limits, rules,
    stores::Backend,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anomaly {
    /// Two commands ran at once that may not: in two clusters, in two modes, or beyond `maxHolders`.
    Overlap,
    /// Not above that of every grant before it.
    FallingToken,
    /// A `distlock run` exited 76.
    StoppedHolder,
    /// An update was lost at the counter that takes any write.
    LostUnguarded,
    /// An update was lost at the counter that checks tokens.
    LostDespiteToken,
}

pub struct Finding {
    pub anomaly: Anomaly,
    /// The fault that puts it within the stated limits. With none, it is a violation.
    pub excuse: Option<Kind>,
    evidence: String,
}

pub struct Verdict {
    pub backend: Backend,
    pub history: History,
    pub findings: Vec<Finding>,
    /// For each strike, from its healing until the lock was passed on.
    pub recoveries: Vec<Option<Duration>>,
    /// How many outages within the margin a caught holder is known to have outlived.
    pub ridden_out: usize,
    pub violations: Vec<String>,
}

impl Verdict {
    pub fn on(backend: Backend, history: History, has_the_machine: bool) -> Self {
        let excuses = Excuses { backend, history: &history };
        let mut violations = history.mishaps.clone();
        let mut findings = overlaps(&history, &excuses);
        findings.extend(falling_tokens(&history, &excuses));
        findings.extend(stopped_holders(&history, &excuses));
        findings.extend(lost_at_either_counter(&history, &excuses, &mut violations));
        for finding in findings.iter().filter(|finding| finding.excuse.is_none()) {
            violations.push(format!("{:?}: {}", finding.anomaly, finding.evidence));
        }

        let mut recoveries = Vec::new();
        for strike in &history.strikes {
            let first = passed_on(&history, strike).map(|at| at - strike.healed);
            let last = history.resumed(strike.healed, backend.clusters()).map(|at| at - strike.healed);
            let times = [("one cluster", first), ("every cluster", last)];
            for ((what, took), limit) in times.into_iter().zip(limits::recovery(has_the_machine)) {
                if took.is_none_or(|took| took > limit) {
                    violations.push(format!("recovery of {what} took {took:.1?}, over {limit:?}, after {strike:?}"));
                }
            }
            recoveries.push(first);
        }
        violations.extend(history.leftovers.iter().map(|what| format!("left behind: {what}")));
        let ridden_out = history.strikes.iter().filter(|strike| was_ridden_out(backend, &history, strike)).count();
        Self { backend, history, findings, recoveries, ridden_out, violations }
    }
}

impl Finding {
    fn between(anomaly: Anomaly, history: &History, pair: [usize; 2], excuse: Option<Kind>) -> Self {
        let [earlier, later] = pair.map(|index| &history.grants[index]);
        Self { anomaly, excuse, evidence: format!("{earlier:?} and {later:?}") }
    }
}

/// One for each holder that should have been gone before a command started.
fn overlaps(history: &History, excuses: &Excuses) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (later, grant) in history.grants.iter().enumerate() {
        let (mut peers, rivals): (Vec<_>, Vec<_>) = history
            .at_work_beside(later)
            .partition(|earlier| rules::may_hold_together(&history.grants[*earlier], grant));
        // A holder that slept past its deadline has given up its place, so it is the first to count as one too many.
        peers.sort_by_key(|earlier| excuses.overlap(*earlier, later).is_none());
        let too_many = (peers.len() + 1).saturating_sub(rules::capacity(grant.cluster, grant.mode));
        for &earlier in rivals.iter().chain(&peers[..too_many]) {
            let excuse = excuses.overlap(earlier, later);
            findings.push(Finding::between(Anomaly::Overlap, history, [earlier, later], excuse));
        }
    }
    findings
}

/// One for each grant whose token is too low. It is excused only if it is so against every higher token before it.
fn falling_tokens(history: &History, excuses: &Excuses) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (later, grant) in history.grants.iter().enumerate() {
        let too_high = (0..later).rev().filter(|earlier| is_out_of_order(&history.grants[*earlier], grant));
        let judged = too_high.map(|earlier| (earlier, excuses.falling_token(earlier, later)));
        if let Some((earlier, excuse)) = judged.min_by_key(|(_, excuse)| excuse.is_some()) {
            findings.push(Finding::between(Anomaly::FallingToken, history, [earlier, later], excuse));
        }
    }
    findings
}

/// Holders that are let in together may start their commands in any order, but never share a token.
fn is_out_of_order(earlier: &Grant, later: &Grant) -> bool {
    let may_have_been_granted_first = rules::may_hold_together(earlier, later) && later.asked < earlier.started;
    later.token == earlier.token || later.token < earlier.token && !may_have_been_granted_first
}

fn stopped_holders(history: &History, excuses: &Excuses) -> Vec<Finding> {
    let findings = history.losses.iter().map(|loss| {
        let last_fault = history.strikes.iter().rfind(|strike| strike.span.start <= loss.run.end);
        let evidence = format!("{loss:?}, after {last_fault:?}; worker-{}.log says why", loss.worker);
        Finding { anomaly: Anomaly::StoppedHolder, excuse: excuses.loss(loss), evidence }
    });
    findings.collect()
}

fn lost_at_either_counter(history: &History, excuses: &Excuses, violations: &mut Vec<String>) -> Vec<Finding> {
    let grants = &history.grants;
    // The lock does not keep holders that it lets in together from overwriting each other.
    let are_rivals = |[earlier, later]: &[usize; 2]| !rules::may_hold_together(&grants[*earlier], &grants[*later]);
    let mut findings = Vec::new();
    for [earlier, later] in lost_updates(grants, |_| true, history.unguarded, violations).into_iter().filter(are_rivals)
    {
        let excuse = excuses.overlap(earlier, later);
        findings.push(Finding::between(Anomaly::LostUnguarded, history, [earlier, later], excuse));
    }
    let despite_token = lost_updates(grants, |grant| !grant.was_refused, history.fenced, violations);
    for [earlier, later] in despite_token.into_iter().filter(are_rivals) {
        // It takes both an overlap and a shared token, and each needs its excuse.
        let share_a_token = grants[earlier].token == grants[later].token;
        let may_share = share_a_token && excuses.falling_token(earlier, later).is_some();
        let excuse = excuses.overlap(earlier, later).filter(|_| may_share);
        findings.push(Finding::between(Anomaly::LostDespiteToken, history, [earlier, later], excuse));
    }
    findings
}

/// Walks back from the last write to the write that it read, and so on. Each write off that path was lost, and is
/// paired with the grant that wrote over it.
fn lost_updates(
    grants: &[Grant],
    is_accepted: impl Fn(&Grant) -> bool,
    final_value: usize,
    violations: &mut Vec<String>,
) -> Vec<[usize; 2]> {
    let accepted = grants.iter().enumerate().filter(|(_, grant)| is_accepted(grant));
    let mut writes: Vec<_> = accepted.filter_map(|(index, grant)| Some((grant.wrote?, index))).collect();
    writes.sort();
    let (mut lost, mut survivor) = (Vec::new(), None::<usize>);
    for &(time, writer) in writes.iter().rev() {
        match survivor.filter(|survivor| grants[*survivor].started < time) {
            Some(survivor) => lost.push([survivor.min(writer), survivor.max(writer)]),
            None => survivor = Some(writer),
        }
    }
    if writes.len() - lost.len() != final_value {
        violations.push(format!(
            "a counter is {final_value} after {} writes, {} of them lost",
            writes.len(),
            lost.len()
        ));
    }
    lost
}

/// When the next update began. One that only joins a dead holder shows no recovery.
fn passed_on(history: &History, strike: &Strike) -> Option<Duration> {
    let dead = strike.caught.map(|index| &history.grants[index]).filter(|caught| caught.wrote.is_none());
    let joins_the_dead = |next: &Grant| dead.is_some_and(|dead| rules::may_hold_together(dead, next));
    history.updates_since(strike.healed).find(|next| !joins_the_dead(next)).map(|next| next.started)
}

/// Only a holder that was still at work when its old terms ran out shows that renewals came back in time.
fn was_ridden_out(backend: Backend, history: &History, strike: &Strike) -> bool {
    let Some(caught) = strike.caught else { return false };
    limits::is_within_margin(backend, strike)
        && history.grants[caught].last_alive > limits::needs_renewal_by(strike)
        && history.losses.iter().all(|loss| loss.grant != Some(caught))
}
