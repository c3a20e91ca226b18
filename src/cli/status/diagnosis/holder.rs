//! What keeps one holder in the ledger, and how a person ends its hold.

use super::{Case, Finding, Reason};
use crate::{
    api::{Holder, HolderKind, condition::reason},
    cli::output::span,
};

impl Case<'_> {
    pub(super) fn of_holder(&self, holder: &Holder) -> Finding {
        if holder.finished {
            return Finding::new(Reason::MinHold, holder.describe())
                .then("to pass it on now", self.release(holder, " --force"));
        }
        let trouble = self.node_unreachable(holder).or_else(|| self.of_pod(holder)).or_else(|| self.deadlock(holder));
        trouble.unwrap_or_else(|| self.at_work(holder))
    }

    fn deadlock(&self, holder: &Holder) -> Option<Finding> {
        let awaited = self.deadlocks.get(holder.claim_uid.as_deref().filter(|_| holder.is_active())?)?;
        let awaited = awaited.relative_to(&self.hints.namespace);
        let message = format!(
            "{:?} holds this lock and waits for {:?}, whose holders can never finish: nested runs are deadlocked. \
             Take such locks in one `run`, with --also",
            holder.name,
            awaited.to_string(),
        );
        let finding = Finding::new(Reason::Deadlock, message)
            .then("see the other lock", self.hints.status(&awaited))
            .then("stop this holder", self.release(holder, " --force"));
        Some(finding)
    }

    fn node_unreachable(&self, holder: &Holder) -> Option<Finding> {
        let (pod, node) = (holder.pod.as_ref()?, self.evidence.node_name(holder)?);
        let conditions = self.evidence.nodes.get(&node).and_then(|node| node.status.as_ref()?.conditions.as_ref());
        let ready = conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
        let deadline = self.evidence.pod_of(holder).and_then(|pod| pod.metadata.deletion_timestamp.as_ref());
        let sign = match ready {
            Some(ready) if ready.status == "True" => return None,
            Some(_) => "is not ready",
            None if deadline.is_some_and(|it| self.evidence.is_well_past(it.0)) => {
                "has not confirmed the pod's deletion in time"
            }
            None => return None,
        };
        let message = format!("the pod {pod} holds the lock, and may still run: its node {node} {sign}");
        let finding = Finding::new(Reason::NodeUnreachable, message)
            .then("look at the node", self.hints.kubectl_anywhere(&format!("describe node {node}")))
            .then(
                "delete the pod, and pass the lock on after its grace period plus one lease duration",
                self.release(holder, " --force"),
            )
            .then(
                "or pass it on at once, if you know that the node is off",
                self.release(holder, " --force --assume-stopped"),
            );
        Some(finding)
    }

    fn at_work(&self, holder: &Holder) -> Finding {
        if let Some(why) = &holder.stopping {
            let (why, longest) = (reason::explain(why), span(holder.time_to_stop()));
            let message = format!("{:?} was asked to stop: {why}. It has up to {longest} to do so", holder.name);
            return Finding::new(Reason::Stopping, message)
                .then("if you know that it has stopped", self.release(holder, " --force --assume-stopped"));
        }
        let finding = Finding::new(Reason::Held, holder.describe() + &self.time_left(holder));
        match holder.kind() {
            HolderKind::Ttl(_) if self.is_own(holder) => {
                finding.then("when its work is over", self.release(holder, ""))
            }
            // It may be a freeze, which those whom it keeps out are not to lift.
            HolderKind::Manual if self.is_own(holder) => finding.then(
                "if this hold is yours and no longer needed; the release is recorded with your user name",
                self.release(holder, ""),
            ),
            HolderKind::Standing => {
                finding.then("if this hold is yours and no longer needed", self.release(holder, ""))
            }
            _ => finding.then("to stop it and pass the lock on", self.release(holder, " --force")),
        }
    }

    /// For a hold with a time limit. It is a guess, as the operator times the limit by a clock of its own.
    fn time_left(&self, holder: &Holder) -> String {
        let HolderKind::Ttl(limit) = holder.kind() else { return String::new() };
        let since = holder.renewed_at.as_ref().unwrap_or(&holder.acquired_at).0;
        let passed = self.evidence.now.duration_since(since).try_into().unwrap_or_default();
        format!(", in about {}", span(limit.saturating_sub(passed)))
    }

    /// Whether the holder's claim is in the namespace from which the lock is seen.
    fn is_own(&self, holder: &Holder) -> bool {
        self.subject.namespace_of(holder) == self.hints.namespace
    }

    fn release(&self, holder: &Holder, flags: &str) -> String {
        match holder.claim.as_ref().filter(|_| holder.kind() != HolderKind::Standing) {
            Some(claim) if self.is_own(holder) => self.hints.distlock(&format!("release {claim}{flags}")),
            Some(claim) => {
                self.hints.distlock(&format!("release {}/{claim}{flags}", self.subject.namespace_of(holder)))
            }
            None if holder.finished => self.hints.kubectl(&format!("edit {}", self.spec_owner())),
            None => self.hints.drop_standing_holder(&self.subject.name.name),
        }
    }
}
