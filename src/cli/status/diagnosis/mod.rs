//! Why a lock is as it is, and what to type next. No I/O and no clock: the evidence has both.

mod holder;
#[cfg(test)]
mod tests;

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::ResourceExt;
use serde::Serialize;

use super::evidence::Evidence;
use crate::{
    api::{
        DistributedLock, Ledger, LockClaim,
        condition::{ACQUIRED, Condition, READY, reason},
    },
    cli::{
        hints::{Hints, quoted},
        queue,
    },
};

/// For rounded times and clocks that differ a little.
const SLACK_MILLISECONDS: i64 = 5000;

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
    StoreDown,
    Misconfigured,
    NodeUnreachable,
    NeverStarted,
    HeldElsewhere,
    Deleting,
    Stopping,
    MaxHoldExceeded,
    Held,
    MinHold,
    Free,
}

struct Case<'a> {
    name: String,
    lock: &'a DistributedLock,
    ledger: &'a Ledger,
    evidence: &'a Evidence,
    hints: &'a Hints,
}

/// Never empty.
pub fn diagnose(lock: &DistributedLock, evidence: &Evidence, hints: &Hints) -> Vec<Finding> {
    let unseen = Ledger::default();
    let case = Case { name: lock.name_any(), lock, ledger: lock.status.as_ref().unwrap_or(&unseen), evidence, hints };
    let mut findings: Vec<_> = case.ledger.holders.iter().map(|holder| case.of_holder(holder)).collect();
    findings.sort_by_key(|finding| finding.reason);
    findings.truncate(MOST_HOLDERS);
    findings.extend([case.no_operator(), case.not_ready(), case.deleting(), case.not_acquired()].into_iter().flatten());
    findings.sort_by_key(|finding| finding.reason);
    if findings.is_empty() {
        findings.push(Finding::new(Reason::Free, "nobody holds the lock"));
    }
    findings
}

impl Case<'_> {
    fn no_operator(&self) -> Option<Finding> {
        let is_ready = self.condition(READY).is_some_and(Condition::holds);
        let is_unanswered = |claim: &LockClaim| {
            queue::is_waiting(claim)
                && claim.status.as_ref().is_none_or(|status| status.answer().is_none())
                && claim.creation_timestamp().is_some_and(|created| self.is_well_past(created.0))
        };
        let edited = last_edit(self.lock);
        let is_behind = Some(self.ledger.observed_generation) < self.lock.metadata.generation;
        let elections: Vec<_> = self.evidence.elections_for(&self.hints.namespace).collect();
        let has_leader = elections.iter().any(|election| self.has_leader(election));

        // An operator that waits for a failing store is slow to answer, and renews nothing.
        let sign = if self.ledger.conditions.is_empty() {
            "none has looked at this lock yet"
        } else if is_behind && edited.is_none_or(|edited| self.is_well_past(edited)) {
            "none has seen the last edit of this lock"
        } else if is_ready && self.ledger.holders.iter().any(|it| it.is_active() && self.is_well_past(it.expires_at.0))
        {
            "a hold has run out, and was neither renewed nor cleared"
        } else if is_ready && self.evidence.claims_on(self.lock).iter().any(is_unanswered) {
            "a claim has had no answer"
        } else if !elections.is_empty() && !has_leader {
            "none renews the leader's Lease"
        } else {
            return None;
        };
        let message = format!("no operator is at work here: {sign}. Nothing is granted, and this status may be stale");
        let find = self.hints.kubectl_anywhere("get pods -A -l app.kubernetes.io/name=distlock");
        Some(Finding::new(Reason::NoOperator, message).then("check that it runs, and watches this namespace", find))
    }

    fn not_ready(&self) -> Option<Finding> {
        let ready = self.condition(READY).filter(|ready| !ready.holds())?;
        let edit = self.hints.kubectl(&format!("edit dlock {}", self.name));
        Some(if ["InvalidSpec", "SecretUnavailable", "AccessDenied"].contains(&&*ready.reason) {
            Finding::new(Reason::Misconfigured, format!("the store cannot be used: {}", ready.message))
                .then("mend the spec, or the Secret that it names", edit)
        } else {
            let message = format!("{}. Nothing is granted until that is mended", ready.message);
            let backend = self.hints.kubectl(&format!("get dlock {} -o jsonpath='{{.spec.backend}}'", self.name));
            Finding::new(Reason::StoreDown, message)
                .then("see which store to mend; the lock then recovers by itself", backend)
                .then("or, if it has moved, give its new address", edit)
        })
    }

    fn deleting(&self) -> Option<Finding> {
        self.lock.metadata.deletion_timestamp.as_ref()?;
        let message = "the lock is being deleted: it grants nothing, and goes once its holders have ended";
        let wait = self.hints.kubectl(&format!("wait dlock/{} --for=delete", self.name));
        Some(Finding::new(Reason::Deleting, message).then("wait for that", wait))
    }

    fn not_acquired(&self) -> Option<Finding> {
        let acquired = self.condition(ACQUIRED)?;
        if acquired.reason == reason::MAX_HOLD_EXCEEDED {
            let patch = self.hints.drop_standing_holder(&self.name);
            return Some(Finding::new(Reason::MaxHoldExceeded, &acquired.message).then("remove it", patch));
        }
        let key = self.ledger.key.as_deref().filter(|_| acquired.reason == reason::HELD_ELSEWHERE)?;
        let message = format!("another cluster or application holds the key {key:?}; it must be released there");
        let finding = Finding::new(Reason::HeldElsewhere, message);
        Some(if self.lock.spec.backend.kubernetes.is_some() {
            finding.then("see who holds the Lease", self.hints.kubectl(&format!("get lease {}", quoted(key))))
        } else {
            let elsewhere = Hints { cluster_flags: " --context OTHER".into(), namespace: self.hints.namespace.clone() };
            finding.then("ask each cluster that shares the store", elsewhere.distlock(&format!("status {}", self.name)))
        })
    }

    fn has_leader(&self, election: &Lease) -> bool {
        election.spec.as_ref().is_some_and(|spec| {
            let lasts = i64::from(spec.lease_duration_seconds.unwrap_or(0)) * 1000 + SLACK_MILLISECONDS;
            spec.holder_identity.as_ref().is_some_and(|leader| !leader.is_empty())
                && spec.renew_time.as_ref().is_some_and(|renewed| self.milliseconds_since(renewed.0) <= lasts)
        })
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        Condition::find(&self.ledger.conditions, kind)
    }

    fn is_well_past(&self, time: Timestamp) -> bool {
        self.milliseconds_since(time) > SLACK_MILLISECONDS
    }

    fn milliseconds_since(&self, time: Timestamp) -> i64 {
        self.evidence.now.as_millisecond() - time.as_millisecond()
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
