//! Status conditions, and the types and reasons that scripts may match on.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const ACQUIRED: &str = "Acquired";
pub const GRANTED: &str = "Granted";

/// Reasons other than a store's faults, which [`FaultKind`] names.
pub mod reason {
    pub const STORE_ANSWERS: &str = "StoreAnswers";
    pub const HELD: &str = "Held";
    pub const FREE: &str = "Free";
    pub const HELD_ELSEWHERE: &str = "HeldElsewhere";
    pub const YIELDING: &str = "Yielding";
    pub const STOPPING: &str = "Stopping";
    pub const PENDING: &str = "Pending";
    pub const WAITING: &str = "Waiting";
    pub const LOCK_NOT_FOUND: &str = "LockNotFound";
    pub const NOT_SERVED: &str = "NotServed";
    pub const INVALID_SPEC: &str = "InvalidSpec";
    pub const INVALID_ID: &str = "InvalidId";
    pub const LOCK_REPLACED: &str = "LockReplaced";
    pub const KEY_LOST: &str = "KeyLost";
    pub const RENEWAL_FAILED: &str = "RenewalFailed";
    pub const CLAIM_DELETED: &str = "ClaimDeleted";
    pub const CONTAINER_ENDED: &str = "ContainerEnded";
    pub const HEARTBEAT_MISSED: &str = "HeartbeatMissed";
    pub const MIN_HOLD: &str = "MinHold";
    pub const MAX_HOLD_EXCEEDED: &str = "MaxHoldExceeded";
    pub const TTL_EXPIRED: &str = "TtlExpired";
    pub const FORCED_RELEASE: &str = "ForcedRelease";
    pub const NAMESPACE_DELETED: &str = "NamespaceDeleted";
    pub const ASSUMED_STOPPED: &str = "AssumedStopped";
    pub const POD_GONE: &str = "PodGone";
    pub const NOT_GRANTED: &str = "NotGranted";
    pub const ALREADY_DONE: &str = "AlreadyDone";
    pub const QUEUE_FULL: &str = "QueueFull";
    pub const RELEASED: &str = "Released";
    pub const SUPERSEDED: &str = "Superseded";

    /// Why a hold ended or is ending, for people.
    pub fn explain(why: &str) -> &str {
        match why {
            KEY_LOST => "the lock's key is gone from the store, or has another owner",
            RENEWAL_FAILED => "the key could not be renewed in the store",
            CLAIM_DELETED => "its claim was deleted",
            CONTAINER_ENDED => "the container in which it ran has ended",
            HEARTBEAT_MISSED => "no heartbeat came for a whole lease duration",
            LOCK_REPLACED => "the lock was deleted and created again",
            MAX_HOLD_EXCEEDED => "it held the lock for longer than maxHoldSeconds",
            TTL_EXPIRED => "its time is up",
            FORCED_RELEASE => "its release was forced",
            NAMESPACE_DELETED => "the namespace of its lock is being deleted",
            ASSUMED_STOPPED => "a person declared it stopped with --assume-stopped",
            POD_GONE => "its pod is gone, and the kubelet has not confirmed that its containers stopped",
            NOT_GRANTED => {
                "its pod started without waiting for the lock; it needs the scheduling gate distlock.dev/lock, or an \
                 init container that runs `distlock wait`"
            }
            RELEASED => "it released the lock",
            other => other,
        }
    }
}

/// One aspect of the resource's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The condition's name.
    pub r#type: String,
    /// `True` or `False`.
    pub status: String,
    /// Why, as one CamelCase word for programs.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// The `metadata.generation` that this condition is based on.
    pub observed_generation: i64,
    /// When `status` last changed.
    pub last_transition_time: Time,
}

/// What a condition says, without its bookkeeping.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

/// Why a lock is not `Ready`. The message is shown in status, so it holds no secret and no stored value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The spec, or what a Secret holds, cannot work as written.
    InvalidSpec,
    /// The store could not keep this ID's key distinct. Other namespaces read the message, so it names no address.
    InvalidId,
    /// A claim names a lock in a namespace that the operator does not watch.
    NotServed,
    SecretUnavailable,
    /// No answer, or none in time. The call may still have taken effect.
    StoreUnreachable,
    /// A login, a certificate or a permission was refused.
    AccessDenied,
    /// The store answered, but cannot hold the lock as it is set up.
    StoreRefused,
}

impl Condition {
    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.r#type == kind)
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

impl Verdict {
    pub fn yes(reason: &str, message: impl Into<String>) -> Self {
        Self { holds: true, reason: reason.into(), message: message.into() }
    }

    pub fn no(reason: &str, message: impl Into<String>) -> Self {
        Self { holds: false, ..Self::yes(reason, message) }
    }

    /// Keeps the earlier transition time unless the status flips, so that an unchanged verdict needs no write.
    pub fn into_condition(self, kind: &str, earlier: &[Condition], generation: i64, now: Timestamp) -> Condition {
        let unchanged = Condition::find(earlier, kind).filter(|condition| condition.holds() == self.holds);
        Condition {
            r#type: kind.into(),
            status: if self.holds { "True" } else { "False" }.into(),
            reason: self.reason,
            message: self.message,
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(now), |condition| condition.last_transition_time.clone()),
        }
    }
}

impl From<&Fault> for Verdict {
    fn from(fault: &Fault) -> Self {
        Self::no(&format!("{:?}", fault.kind), &fault.message)
    }
}

impl Fault {
    /// Whether no answer came, so the call may have taken effect.
    pub fn is_unanswered(&self) -> bool {
        self.kind == FaultKind::StoreUnreachable
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::InvalidSpec, message: message.into() }
    }

    pub fn invalid_id(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::InvalidId, message: message.into() }
    }

    pub fn secret(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::SecretUnavailable, message: message.into() }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::StoreUnreachable, message: message.into() }
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::AccessDenied, message: message.into() }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::StoreRefused, message: message.into() }
    }
}
