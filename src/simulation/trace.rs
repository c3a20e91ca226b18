//! What happened, a line an event. The test harness shows it when a test fails.

use std::fmt;

use super::Millis;
use crate::{
    api::condition::Condition,
    arbiter::{Action, Call, Claim, Lock, Pod, Reply},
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
        field(f, "ttl", spec.ttl_seconds)?;
        field(f, "once", spec.once.as_ref())?;
        field(f, "beat", self.0.heartbeat.as_ref())?;
        field(f, "echo", status.heartbeat.as_ref())?;
        field(f, "lease", status.lease_milliseconds)?;
        field(f, "token", status.fencing_token.map(|token| token.to_string()).as_deref().map(tail))?;
        field(f, "released", self.0.released.as_ref())?;
        flags(f, [("ended", status.is_ended()), ("forced", self.0.forced_by.is_some())])
    }
}

impl fmt::Display for Brief<'_, Pod> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pod = self.0;
        write!(f, "{} ({}) v{} {:?}", pod.uid, pod.name, pod.version, pod.progress)?;
        flags(f, [("gated", pod.is_gated), ("bound", pod.node.is_some()), ("deleting", pod.is_deleting)])?;
        flags(f, [("unlabelled", !pod.is_labelled), ("ready", pod.is_ready_to_release)])?;
        flags(f, [("released", pod.is_marked_released)])
    }
}

impl fmt::Display for Brief<'_, Action> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Action::Swap(_) => write!(f, "Swap"),
            Action::FileClaim(_) => write!(f, "FileClaim"),
            Action::ReadClaim(it) | Action::ReadPod(it) => write!(f, "Read {}", it.uid),
            Action::WriteClaims(writes) => writes.iter().try_for_each(|write| write!(f, "Write {} ", write.claim.uid)),
            Action::WritePods(writes) => writes.iter().try_for_each(|it| write!(f, "{:?} {} ", it.change, it.pod.uid)),
            Action::Store(Call::Inspect(_)) => write!(f, "Inspect"),
            Action::Store(Call::Acquire(tenure)) => write!(f, "Acquire {}", tail(&tenure.id)),
            Action::Store(Call::Renew(tenure)) => write!(f, "Renew {}", tail(&tenure.id)),
            Action::Store(Call::Mint(tenure, _)) => write!(f, "Mint {}", tail(&tenure.id)),
            Action::Store(Call::Release(tenure)) => write!(f, "Release {}", tail(&tenure.id)),
            other => write!(f, "{other:?}"),
        }
    }
}

impl fmt::Display for Brief<'_, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Reply::Inspected { is_ours, is_elsewhere, .. } => write!(f, "ours={is_ours} elsewhere={is_elsewhere}"),
            Reply::Held { valid_for, .. } => write!(f, "held for {valid_for:?}"),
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
