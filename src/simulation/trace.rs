//! What happened, a line an event. The test harness shows it when a test fails.

use std::fmt;

use super::Millis;
use crate::{
    api::condition::Condition,
    arbiter::{ApiCall, Claim, Lock, StoreCall, StoreReply},
    pods::Pod,
    reconciler::Call,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Trace {
    Off,
    On,
}

impl Trace {
    pub fn note(self, time: Millis, what: fmt::Arguments) {
        if self == Self::On {
            println!("{:>4}.{:03} {what}", time / 1000, time % 1000);
        }
    }
}

/// Formats only when it is printed.
pub struct Brief<'a, T>(pub &'a T);

impl fmt::Display for Brief<'_, Lock> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lock { uid, version, ledger, .. } = self.0;
        write!(f, "{uid} v{version} {} waiting={}", reasons(&ledger.conditions), ledger.waiting.unwrap_or(0))?;
        field(f, "tenure", ledger.tenure.as_ref().map(|tenure| tail(&tenure.id)))?;
        flags(f, [("finalizer", self.0.has_finalizer), ("deleting", self.0.is_deleting)])?;
        for holder in &ledger.holders {
            write!(f, " [{} token={}", holder.name, tail(&holder.fencing_token.to_string()))?;
            field(f, "stopping", holder.stopping.as_ref())?;
            field(f, "silent", holder.silence.as_ref().map(|silence| silence.milliseconds))?;
            flags(f, [("finished", holder.finished)])?;
            write!(f, "]")?;
        }
        Ok(())
    }
}

impl fmt::Display for Brief<'_, Claim> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Claim { uid, name, version, spec, status, .. } = self.0;
        write!(f, "{uid} ({name}) v{version} {:?}/{} {}", spec.mode, spec.priority, reasons(&status.conditions))?;
        field(f, "from", self.0.is_guest().then_some(&self.0.namespace))?;
        field(f, "ttl", spec.ttl_seconds)?;
        field(f, "once", spec.once.as_ref())?;
        field(f, "beat", self.0.heartbeat.as_ref())?;
        field(f, "echo", status.heartbeat.as_ref())?;
        field(f, "lease", status.lease_milliseconds)?;
        field(f, "token", status.fencing_token.map(|token| token.to_string()).as_deref().map(tail))?;
        field(f, "silent-after", status.silent_after.as_ref())?;
        field(f, "lock", status.lock_uid.as_ref())?;
        flags(f, [("released", self.0.release.is_some()), ("unconfirmed", self.0.is_unconfirmed)])?;
        flags(f, [("ended", status.is_ended()), ("forced", self.0.forced_by.is_some())])
    }
}

impl fmt::Display for Brief<'_, Pod> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pod = self.0;
        write!(f, "{} ({}) v{} {:?}", pod.uid, pod.name, pod.version, pod.progress)?;
        flags(f, [("gated", pod.is_gated), ("bound", pod.node.is_some()), ("deleting", pod.is_deleting)])?;
        flags(f, [("unlabelled", !pod.names_lock()), ("ready", pod.is_ready_to_release)])?;
        flags(f, [("released", pod.is_marked_released)])
    }
}

impl fmt::Display for Brief<'_, Call> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Call::Api(
                call @ (ApiCall::ReadClaim(claim) | ApiCall::DeleteClaim(claim) | ApiCall::Answer { claim, .. }),
            ) => {
                write!(f, "{} {}", call.name(), claim.uid)
            }
            Call::Api(call) => write!(f, "{}", call.name()),
            Call::Pod(call) => write!(f, "{} {}", call.name(), call.pod().uid),
            Call::Label(call) => write!(f, "SetLabel {} {}", call.pod.name, call.is_active),
            Call::Template(call) => write!(f, "{}", call.name()),
            Call::Store(StoreCall::Inspect(_)) => write!(f, "Inspect"),
            Call::Store(StoreCall::Acquire(tenure, _)) => write!(f, "Acquire {}", tail(&tenure.id)),
            Call::Store(StoreCall::Renew(tenure)) => write!(f, "Renew {}", tail(&tenure.id)),
            Call::Store(StoreCall::Mint(tenure, _)) => write!(f, "Mint {}", tail(&tenure.id)),
            Call::Store(StoreCall::Release(tenure)) => write!(f, "Release {}", tail(&tenure.id)),
        }
    }
}

impl fmt::Display for Brief<'_, StoreReply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            StoreReply::Inspected { occupant, .. } => write!(f, "{occupant:?}"),
            StoreReply::Held { valid_for, .. } => write!(f, "held for {valid_for:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}

fn reasons(conditions: &[Condition]) -> String {
    conditions.iter().map(|condition| condition.reason.as_str()).collect::<Vec<_>>().join(",")
}

fn tail(text: &str) -> &str {
    &text[text.len().saturating_sub(6)..]
}

fn field(f: &mut fmt::Formatter<'_>, name: &str, value: Option<impl fmt::Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(f, " {name}={value}"))
}

fn flags<const N: usize>(f: &mut fmt::Formatter<'_>, flags: [(&str, bool); N]) -> fmt::Result {
    flags.iter().filter(|(_, is_set)| *is_set).try_for_each(|(name, _)| write!(f, " {name}"))
}
