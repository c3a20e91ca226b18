//! What claims and pods show of a lock that is missing, or that the user may not read.

use kube::ResourceExt;

use super::{Case, Finding, Reason};
use crate::{
    api::{
        ClaimStatus, LockClaim,
        condition::{Condition, reason},
    },
    cli::status::subject::Visibility,
};

/// Of those that wait in vain, this many are named.
const MOST_NAMED: usize = 5;

impl Case<'_> {
    pub(super) fn no_such_lock(&self) -> Option<Finding> {
        let name = &self.subject.name;
        let pods = self.evidence.stranded_pods.get(name).map_or(&[][..], Vec::as_slice);
        let is_plainly_missing = matches!(self.subject.visibility, Visibility::Absent) && name.id.is_none();
        let is_refused = |claim: &LockClaim| claim.status.as_ref().is_some_and(|it| it.says(reason::LOCK_NOT_FOUND));
        let claims = self.waiters().filter(|claim| is_plainly_missing || is_refused(claim));
        let mut waiters: Vec<_> = pods.iter().map(|pod| format!("the pod {}", pod.name_any())).collect();
        waiters.extend(claims.map(|claim| format!("the claim {}", claim.name_any())));
        if waiters.is_empty() {
            return None;
        }
        if waiters.len() > MOST_NAMED {
            let others = waiters.split_off(MOST_NAMED).len();
            waiters.push(format!("{others} more"));
        }
        let message =
            format!("{}. Waiting for it: {}", name.not_found(self.subject.user_namespace()), waiters.join(", "));
        let list = self.hints.in_namespace(&name.namespace).kubectl("get dlock,dtemplate");
        let mut finding = Finding::new(Reason::NoSuchLock, message);
        if let Some(pod) = pods.first() {
            let hints = self.hints.in_namespace(&pod.namespace().unwrap_or_default());
            finding =
                finding.then("see what the operator says", hints.kubectl(&format!("describe pod {}", pod.name_any())));
        }
        if matches!(self.subject.visibility, Visibility::Absent) {
            finding = finding.then("see which locks there are", list);
        }
        Some(finding)
    }

    /// The most pressing thing that the operator has told a claim that it has not granted.
    pub(super) fn in_answers(&self) -> Option<Finding> {
        let statuses = self.evidence.claims_on(&self.subject.name).iter().filter_map(|claim| claim.status.as_ref());
        let findings = statuses.filter_map(|status| self.in_answer(status, status.answer()?));
        findings.min_by_key(|finding| finding.reason)
    }

    fn in_answer(&self, status: &ClaimStatus, answer: &Condition) -> Option<Finding> {
        let reason = match (answer.reason.as_str(), status.lock_fault.as_deref()) {
            (reason::NOT_SERVED, _) => Reason::NoOperator,
            (reason::INVALID_ID | reason::INVALID_SPEC, _) => Reason::Misconfigured,
            (reason::WAITING, Some(fault)) => Reason::of_fault(fault),
            (reason::WAITING, None) if self.subject.ledger.holders.is_empty() => {
                let message = "no holder is in this namespace; someone who may read the lock can see why these \
                               claims are waiting";
                return Some(Finding::new(Reason::Waiting, message));
            }
            _ => return None,
        };
        Some(Finding::new(reason, &answer.message))
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = &LockClaim> {
        self.evidence.waiters_on(&self.subject.name)
    }
}
