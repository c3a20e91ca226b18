//! What a contender is waiting for, in words for a person.

use std::{fmt, time::Duration};

use crate::{
    api::{
        ClaimStatus, Holder, HolderKind, Ledger,
        condition::{ACQUIRED, Condition, READY, reason},
    },
    transport::NO_REPLY,
};

/// A reply that takes longer than this is reported as late. A contender also waits at least this long for its first
/// answer, however short its timeout is.
pub(crate) const PROMPT: Duration = Duration::from_secs(2);

/// What keeps a contender waiting.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Who holds the lock.
    Busy(String),
    /// Why the lock is not ready.
    Store(String),
    /// The operator has not answered.
    Operator,
    /// How the last call failed.
    ApiServer(String),
}

impl Obstacle {
    pub(crate) fn silent_api_server() -> Self {
        Self::ApiServer(NO_REPLY.into())
    }

    pub(super) fn fault(ledger: &Ledger) -> Option<Self> {
        let ready = Condition::find(&ledger.conditions, READY)?;
        (!ready.holds()).then(|| Self::Store(ready.message.clone()))
    }

    /// What the ledger says keeps the claim named `own` waiting. `None` between two holders, and once it is granted.
    pub(crate) fn in_ledger(ledger: &Ledger, own: &str) -> Option<Self> {
        if ledger.holders.iter().any(|holder| holder.claim.as_deref() == Some(own)) {
            return None;
        }
        let acquired = Condition::find(&ledger.conditions, ACQUIRED)?;
        match (Self::fault(ledger), ledger.holders.first()) {
            (Some(fault), _) => Some(fault),
            (None, Some(first)) if first.stopping.is_none() => Some(Self::Busy(match ledger.holders.len() {
                1 => format!("{} (since {})", describe(first), first.acquired_at.0),
                count => {
                    let note = acquired.message.strip_prefix(&first.describe()).unwrap_or_default();
                    format!("{}; it has {count} holders{note}", describe(first))
                }
            })),
            _ => (acquired.reason != reason::FREE).then(|| Self::Busy(acquired.message.clone())),
        }
    }

    /// What a waiter's own claim says. That is all that one from another namespace may know.
    pub(crate) fn in_answer(status: &ClaimStatus) -> Self {
        let message = status.answer().map(|answer| answer.message.clone()).unwrap_or_default();
        if status.lock_fault.is_some() { Self::Store(message) } else { Self::Busy(message) }
    }
}

/// A waiter is told who holds, but not how to end that hold: it may be a freeze that is meant to keep the waiter out.
fn describe(holder: &Holder) -> String {
    match holder.kind() {
        HolderKind::Ttl(_) | HolderKind::Manual | HolderKind::Standing if !holder.finished => {
            format!("held by {:?}", holder.name)
        }
        _ => holder.describe(),
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy(holder) => f.write_str(holder),
            Self::Store(cause) => write!(f, "the lock's store is not ready: {cause}"),
            Self::Operator => f.write_str(
                "the distlock operator is not answering in time; if this lasts, check that it runs and watches \
                 this namespace",
            ),
            Self::ApiServer(cause) => write!(
                f,
                "the API server is not answering: {cause}; check the kubeconfig. In a service mesh, start the proxy \
                 first, or let the API server's port bypass it"
            ),
        }
    }
}
