//! Why a lock is as it is, and what to type next. No I/O and no clock: the evidence has both.

mod claims;
mod deadlock;
mod holder;
mod pod;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::ResourceExt;
use serde::Serialize;

pub use self::deadlock::find as find_deadlocks;
use super::{
    evidence::{Evidence, SLACK_MILLISECONDS},
    subject::{Subject, Visibility},
};
use crate::{
    api::{
        DistributedLock, FullLockName, LockClaim,
        condition::{ACQUIRED, Condition, READY, reason},
    },
    cli::hints::{Hints, quoted},
};

/// Of many holders, only the most troubled are worth a person's reading.
const MOST_HOLDERS: usize = 3;

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    pub next: Vec<Step>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Step {
    pub purpose: &'static str,
    pub command: String,
}

/// The most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Reason {
    NoOperator,
    NoSuchLock,
    StoreDown,
    Misconfigured,
    Deadlock,
    NodeUnreachable,
    NeverStarted,
    CrashLooping,
    SidecarRunning,
    RolloutBlocked,
    HeldElsewhere,
    Deleting,
    Stopping,
    MaxHoldExceeded,
    Held,
    MinHold,
    Waiting,
    Free,
    Unknown,
}

/// The lock that each deadlocked holder waits for, by the UID of that holder's claim.
pub type Deadlocks<'a> = BTreeMap<&'a str, &'a FullLockName>;

struct Case<'a> {
    subject: &'a Subject,
    evidence: &'a Evidence,
    deadlocks: &'a Deadlocks<'a>,
    hints: &'a Hints,
}

/// Never empty.
pub fn diagnose(subject: &Subject, evidence: &Evidence, deadlocks: &Deadlocks, hints: &Hints) -> Vec<Finding> {
    let case = Case { subject, evidence, deadlocks, hints };
    let mut findings: Vec<_> = subject.ledger.holders.iter().map(|holder| case.of_holder(holder)).collect();
    findings.sort_by_key(|finding| finding.reason);
    findings.truncate(MOST_HOLDERS);
    let of_lock = match subject.lock() {
        Some(lock) => vec![case.no_operator(lock), case.not_ready(), case.deleting(lock), case.not_acquired(lock)],
        None => vec![case.unanswered(), case.no_such_lock(), case.in_answers()],
    };
    findings.extend(of_lock.into_iter().flatten());
    findings.sort_by_key(|finding| finding.reason);
    if findings.is_empty() {
        findings.push(case.unheld());
    }
    findings
}

impl Case<'_> {
    fn unheld(&self) -> Finding {
        match &self.subject.visibility {
            Visibility::Hidden { seen_from } => {
                let message = format!(
                    "you may not read the lock, and no claim on it in the namespace {seen_from} has a status to show"
                );
                Finding::new(Reason::Unknown, message)
            }
            Visibility::Read(_) | Visibility::Absent => Finding::new(Reason::Free, "nobody holds the lock"),
        }
    }

    fn no_operator(&self, lock: &DistributedLock) -> Option<Finding> {
        let ledger = &self.subject.ledger;
        let is_ready = self.condition(READY).is_some_and(Condition::holds);
        let is_behind = Some(ledger.observed_generation) < lock.metadata.generation;
        let has_run_out = ledger.holders.iter().any(|it| it.is_active() && self.evidence.is_well_past(it.expires_at.0));
        let elections: Vec<_> = self.evidence.elections_for(&self.hints.namespace).collect();
        let has_leader = elections.iter().any(|election| self.has_leader(election));

        // An operator that waits for a failing store is slow to answer, and renews nothing.
        let sign = if ledger.conditions.is_empty() {
            "it has no status yet"
        } else if is_behind && last_edit(lock).is_none_or(|edited| self.evidence.is_well_past(edited)) {
            "its last edit has not been processed"
        } else if is_ready && has_run_out {
            "a hold has expired, and was neither renewed nor cleared"
        } else if is_ready && let Some(finding) = self.unanswered() {
            return Some(finding);
        } else if !elections.is_empty() && !has_leader {
            "the Kubernetes Lease for leader election is not being renewed"
        } else {
            return None;
        };
        Some(self.operator_is_away(sign))
    }

    fn unanswered(&self) -> Option<Finding> {
        let has_no_answer = |claim: &LockClaim| claim.status.as_ref().is_none_or(|status| status.answer().is_none());
        let is_any_overdue = self.waiters().any(|claim| has_no_answer(claim) && self.evidence.is_old(claim));
        is_any_overdue.then(|| self.operator_is_away("a claim has had no answer"))
    }

    fn operator_is_away(&self, sign: &str) -> Finding {
        let message =
            format!("no operator is serving this lock: {sign}. Nothing is granted, and this status may be out of date");
        let find = self.hints.kubectl_anywhere("get pods -A -l app.kubernetes.io/name=distlock");
        Finding::new(Reason::NoOperator, message).then("check that the operator runs, and watches this namespace", find)
    }

    fn not_ready(&self) -> Option<Finding> {
        let ready = self.condition(READY).filter(|ready| !ready.holds())?;
        let edit = self.hints.kubectl(&format!("edit {}", self.spec_owner()));
        Some(if Reason::of_fault(&ready.reason) == Reason::Misconfigured {
            Finding::new(Reason::Misconfigured, format!("the store cannot be used: {}", ready.message))
                .then("fix the spec, or the Secret that it names", edit)
        } else {
            let message = format!("{}. Nothing is granted until that is fixed", ready.message);
            let backend = self.hints.kubectl(&format!("get {} -o jsonpath='{{.spec.backend}}'", self.spec_owner()));
            Finding::new(Reason::StoreDown, message)
                .then("see which store to fix; the lock then recovers by itself", backend)
                .then("or, if it has moved, give its new address", edit)
        })
    }

    fn deleting(&self, lock: &DistributedLock) -> Option<Finding> {
        lock.metadata.deletion_timestamp.as_ref()?;
        let message = "the lock is being deleted: it grants nothing new, and disappears once its holders have finished";
        let wait = self.hints.kubectl(&format!("wait dlock/{} --for=delete", lock.name_any()));
        Some(Finding::new(Reason::Deleting, message).then("wait for that", wait))
    }

    fn not_acquired(&self, lock: &DistributedLock) -> Option<Finding> {
        let acquired = self.condition(ACQUIRED)?;
        if acquired.reason == reason::MAX_HOLD_EXCEEDED {
            let patch = self.hints.drop_standing_holder(&lock.name_any());
            return Some(
                Finding::new(Reason::MaxHoldExceeded, &acquired.message).then("remove the standing holder", patch),
            );
        }
        let key = self.subject.ledger.key.as_deref().filter(|_| acquired.reason == reason::HELD_ELSEWHERE)?;
        let message = format!("{key:?} must be released elsewhere: {}", acquired.message);
        let finding = Finding::new(Reason::HeldElsewhere, message);
        Some(if lock.spec.backend.kubernetes.is_some() {
            finding
                .then("see who holds the Kubernetes Lease", self.hints.kubectl(&format!("get lease {}", quoted(key))))
        } else {
            let elsewhere = Hints { cluster_flags: " --context OTHER".into(), namespace: self.hints.namespace.clone() };
            finding.then(
                "ask each cluster that shares the store",
                elsewhere.status(&self.subject.name.relative_to(&elsewhere.namespace)),
            )
        })
    }

    fn has_leader(&self, election: &Lease) -> bool {
        election.spec.as_ref().is_some_and(|spec| {
            let lasts = i64::from(spec.lease_duration_seconds.unwrap_or(0)) * 1000 + SLACK_MILLISECONDS;
            spec.holder_identity.as_ref().is_some_and(|leader| !leader.is_empty())
                && spec.renew_time.as_ref().is_some_and(|renewed| self.evidence.milliseconds_since(renewed.0) <= lasts)
        })
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        Condition::find(&self.subject.ledger.conditions, kind)
    }

    /// The object to edit, as kubectl names it. An ID's lock follows its template.
    fn spec_owner(&self) -> String {
        let FullLockName { name, id, .. } = &self.subject.name;
        format!("{} {name}", if id.is_some() { "dtemplate" } else { "dlock" })
    }
}

impl Reason {
    /// Takes the reason of a `Ready` condition that is false.
    fn of_fault(fault: &str) -> Self {
        let is_in_settings =
            [reason::INVALID_SPEC, reason::INVALID_ID, "SecretUnavailable", "AccessDenied"].contains(&fault);
        if is_in_settings { Self::Misconfigured } else { Self::StoreDown }
    }
}

impl Finding {
    fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), next: Vec::new() }
    }

    fn then(mut self, purpose: &'static str, command: String) -> Self {
        self.next.push(Step { purpose, command });
        self
    }
}

/// When anything but its status was last written, as the API server has noted.
fn last_edit(lock: &DistributedLock) -> Option<Timestamp> {
    let writes = lock.managed_fields().iter().filter(|write| write.subresource.is_none());
    writes.filter_map(|write| Some(write.time.as_ref()?.0)).max()
}
