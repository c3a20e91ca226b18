//! What keeps one holder in the ledger, and how a person ends its hold.

use super::{Case, Finding, Reason};
use crate::{
    api::{
        Holder, HolderKind, KeepAlive,
        condition::reason,
        pod::{START_PATIENCE, trouble},
    },
    cli::output::span,
};

impl Case<'_> {
    pub(super) fn of_holder(&self, holder: &Holder) -> Finding {
        if holder.finished {
            return Finding::new(Reason::MinHold, holder.describe())
                .then("to pass it on now", self.release(holder, " --force"));
        }
        self.node_unreachable(holder).or_else(|| self.never_started(holder)).unwrap_or_else(|| self.at_work(holder))
    }

    fn node_unreachable(&self, holder: &Holder) -> Option<Finding> {
        let (pod, node) = (holder.pod.as_ref()?, self.evidence.node_name(holder)?);
        let conditions = self.evidence.nodes.get(&node).and_then(|node| node.status.as_ref()?.conditions.as_ref());
        let ready = conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
        let deadline = self.evidence.pod_of(holder).and_then(|pod| pod.metadata.deletion_timestamp.as_ref());
        let sign = match ready {
            Some(ready) if ready.status == "True" => return None,
            Some(_) => "is not ready",
            None if deadline.is_some_and(|it| self.is_well_past(it.0)) => "has not confirmed its deletion in time",
            None => return None,
        };
        let message = format!("the pod {pod} holds the lock, and may still run: its node {node} {sign}");
        let finding = Finding::new(Reason::NodeUnreachable, message)
            .then("look at the node", self.hints.kubectl_anywhere(&format!("describe node {node}")))
            .then(
                "delete the pod, and pass the lock on after its grace period and a lease",
                self.release(holder, " --force"),
            )
            .then("or at once, if you know that the node is off", self.release(holder, " --force --assume-stopped"));
        Some(finding)
    }

    fn never_started(&self, holder: &Holder) -> Option<Finding> {
        let (name, pod) = (holder.pod.as_ref().filter(|_| holder.is_active())?, self.evidence.pod_of(holder)?);
        let status = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Pending"))?;
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();

        // An init container may be the very work that the lock is for.
        let is_at_work = containers.filter_map(|it| it.state.as_ref()).any(|state| state.running.is_some());
        let is_late = !is_at_work && self.evidence.now.duration_since(holder.acquired_at.0) > START_PATIENCE;
        let cause = trouble(status).or(is_late.then(|| "it is still Pending".into()))?;
        let finding =
            Finding::new(Reason::NeverStarted, format!("the pod {name} holds the lock but has not started: {cause}"))
                .then("see why", self.hints.kubectl(&format!("describe pod {name}")))
                .then("pass the lock on", self.hints.kubectl(&format!("delete pod {name}")));
        Some(finding)
    }

    fn at_work(&self, holder: &Holder) -> Finding {
        if let Some(why) = &holder.stopping {
            let (why, longest) = (reason::explain(why), span(holder.time_to_stop()));
            let message = format!("{:?} was asked to stop, as {why}. It has up to {longest} to do so", holder.name);
            return Finding::new(Reason::Stopping, message)
                .then("if you know that it has stopped", self.release(holder, " --force --assume-stopped"));
        }
        let finding = Finding::new(Reason::Held, holder.describe());
        match holder.keep_alive {
            KeepAlive::Manual => finding.then("when its work is over", self.release(holder, "")),
            _ => finding.then("to stop it and pass the lock on", self.release(holder, " --force")),
        }
    }

    fn release(&self, holder: &Holder, flags: &str) -> String {
        match holder.claim.as_ref().filter(|_| holder.kind() != HolderKind::Standing) {
            Some(claim) => self.hints.distlock(&format!("release {claim}{flags}")),
            None if holder.finished => self.hints.kubectl(&format!("edit dlock {}", self.name)),
            None => self.hints.drop_standing_holder(&self.name),
        }
    }
}
