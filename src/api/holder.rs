//! One grant in a lock's status, with the kind of holder that it went to and the phase that it is in.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    FencingToken, KeepAlive, Mode, TtlRenewal, is_standing_claim,
    timing::{Lease, seconds},
};

/// When a lock's namespace is being deleted, a pod in another namespace gets at most this much of its grace period.
/// Otherwise it could delay that deletion for as long as it liked.
const LONGEST_GUEST_GRACE: Duration = Duration::from_secs(300);

/// One holder of the lock.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// The holder's display name.
    pub name: String,

    /// The namespace of its claim, and of its pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,

    /// The LockClaim's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,

    /// The LockClaim's UID, which identifies the holder.
    #[serde(default, rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,

    /// The pod's name, if it took the lock with the label `distlock.dev/lock`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,

    /// That pod's UID.
    #[serde(default, rename = "podUID", skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,

    /// That pod's node, once it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,

    /// That pod's termination grace period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_grace_seconds: Option<i32>,

    /// Whether it holds the lock alone, or with other `Shared` holders.
    pub mode: Mode,

    /// What ends the hold. `Heartbeat`: its heartbeats stop. `Pod`: its pod ends. `Manual`: a person or a time limit.
    pub keep_alive: KeepAlive,

    /// The hold's time limit, counted from `renewedAt` if that is set, or else from `acquiredAt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<i32>,

    /// The number of the renewal that set `ttlSeconds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<i32>,

    /// When that renewal was accepted. For display only: the operator times the limit on a monotonic clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed_at: Option<MicroTime>,

    /// The claim's `once` ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once: Option<String>,

    /// This grant's fencing token; 0 for a pod that started without a grant.
    pub fencing_token: FencingToken,

    /// When it was granted.
    pub acquired_at: MicroTime,

    /// How long it waited for the lock, as seen by the operator that granted it.
    #[serde(default)]
    pub waited_milliseconds: i64,

    /// The hold is valid at least until this time, by the operator's clock. It is not updated at every renewal.
    pub expires_at: Time,

    /// The lease duration, which stays the same for the whole hold.
    pub lease_milliseconds: i64,

    /// Why it was asked to stop. Nobody takes its place until it has stopped, or its time to stop has run out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopping: Option<String>,

    /// Who forced its release, as reported by their client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_by: Option<String>,

    /// True if it has finished, but the lock stays taken until `minHoldSeconds` have passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,

    /// How long it has gone without a heartbeat, saved so that a restarted operator can go on counting. For a holder with `ttlSeconds`, how long it has held the lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
}

/// Time that operators have measured since a holder's last sign of life.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    /// The heartbeat or renewal number from which the time is counted. Absent if it is counted from the grant, or from the request to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<String>,

    /// At least this much time has passed.
    pub milliseconds: i64,
}

/// What keeps a hold going, and so what shows that it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HolderKind {
    /// Holds while its client sends heartbeats, as `distlock run` does.
    Heartbeat,
    /// Holds until its pod has ended.
    Pod,
    /// Holds for this long unless it is released, as after `distlock acquire`.
    Ttl(Duration),
    /// Holds until its hand-written claim is deleted.
    Manual,
    /// Holds until `spec.holderPolicy.holder` changes.
    Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HolderPhase {
    Active,
    /// It has been asked to stop, and may still be at work.
    Stopping(StopReason),
    /// It has stopped, and only `minHoldSeconds` keeps its place taken.
    Finished,
}

/// Why a holder is asked to stop. The ledger and the claim show the variant's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum StopReason {
    KeyLost,
    RenewalFailed,
    HeartbeatMissed,
    ClaimDeleted,
    ContainerEnded,
    LockReplaced,
    PodGone,
    NotGranted,
    MaxHoldExceeded,
    TtlExpired,
    ForcedRelease,
    /// The namespace of a guest's lock is being deleted.
    NamespaceDeleted,
}

/// Tells one grant from every other. A token alone does not, as pods that never waited all have 0.
#[derive(PartialEq, Eq, Hash)]
pub struct GrantId(FencingToken, Option<String>);

impl Holder {
    /// A standing holder's ID leaves out the claim's UID, so that it stays the same when the claim is created again.
    pub fn grant_id(&self) -> GrantId {
        GrantId(self.fencing_token, self.claim_uid.clone().filter(|_| self.kind() != HolderKind::Standing))
    }

    pub fn kind(&self) -> HolderKind {
        match (self.keep_alive, self.ttl_seconds) {
            (KeepAlive::Heartbeat, _) => HolderKind::Heartbeat,
            (KeepAlive::Pod, _) => HolderKind::Pod,
            (KeepAlive::Manual, Some(ttl)) => HolderKind::Ttl(seconds(ttl)),
            // A standing holder in a ledger of format 1 has no claim until the operator has filed one.
            (KeepAlive::Manual, None) if self.claim.as_deref().is_none_or(is_standing_claim) => HolderKind::Standing,
            (KeepAlive::Manual, None) => HolderKind::Manual,
        }
    }

    pub fn phase(&self) -> HolderPhase {
        match &self.stopping {
            _ if self.finished => HolderPhase::Finished,
            Some(word) => HolderPhase::Stopping(StopReason::parse(word)),
            None => HolderPhase::Active,
        }
    }

    /// Records why the holder must stop. The first reason is kept, with two exceptions: a dismissal replaces a fault,
    /// and `NamespaceDeleted` replaces `ForcedRelease` or `MaxHoldExceeded`.
    pub fn ask_to_stop(&mut self, why: StopReason) {
        let is_news = match self.phase() {
            HolderPhase::Active => true,
            HolderPhase::Stopping(StopReason::ForcedRelease | StopReason::MaxHoldExceeded) => {
                why == StopReason::NamespaceDeleted
            }
            HolderPhase::Stopping(earlier) => why.is_dismissal() && !earlier.is_dismissal(),
            HolderPhase::Finished => false,
        };
        if is_news {
            self.stopping = Some(why.as_str().into());
        }
    }

    /// The renewal that set its time limit.
    pub fn ttl_renewal(&self) -> Option<TtlRenewal> {
        Some(TtlRenewal { number: self.renewal?, ttl_seconds: self.ttl_seconds? })
    }

    pub fn lease(&self) -> Lease {
        Lease::from_millis(self.lease_milliseconds)
    }

    /// Whether it holds, and has not been asked to stop.
    pub fn is_active(&self) -> bool {
        self.phase() == HolderPhase::Active
    }

    /// Whether its hold rests on heartbeats.
    pub fn beats(&self) -> bool {
        self.kind() == HolderKind::Heartbeat && !self.finished
    }

    /// Whether a limit or a person has ended its hold, rather than a fault.
    pub fn is_dismissed(&self) -> bool {
        self.stopping.as_deref().is_some_and(|word| StopReason::parse(word).is_dismissal())
    }

    /// A standing or hand-written claim whose hold a fault has ended is granted again as soon as it can be.
    pub fn queues_again(&self) -> bool {
        let is_stopped_by_fault = matches!(self.phase(), HolderPhase::Stopping(why) if !why.is_dismissal());
        is_stopped_by_fault && matches!(self.kind(), HolderKind::Manual | HolderKind::Standing)
    }

    /// Whether the key is renewed for it. Pods and scripts work on for a while after they were asked to stop.
    pub fn needs_key(&self) -> bool {
        match self.phase() {
            HolderPhase::Active | HolderPhase::Finished => true,
            HolderPhase::Stopping(_) => matches!(self.kind(), HolderKind::Pod | HolderKind::Ttl(_)),
        }
    }

    /// How long it is waited for when it should have stopped but has not said so.
    pub fn time_to_stop(&self) -> Duration {
        let grace = seconds(self.pod_grace_seconds.unwrap_or(0));
        let is_host_waiting = self.phase() == HolderPhase::Stopping(StopReason::NamespaceDeleted);
        self.lease().duration() + if is_host_waiting { grace.min(LONGEST_GUEST_GRACE) } else { grace }
    }

    /// For people. It says how the hold ends where no missed heartbeat will end it.
    pub fn describe(&self) -> String {
        let name = &self.name;
        let claim = self.claim.as_deref().unwrap_or_default();
        match self.kind() {
            _ if self.finished => format!("{name:?} has ended, and the lock stays taken for minHoldSeconds"),
            HolderKind::Heartbeat => format!("held by {name:?}"),
            HolderKind::Pod => format!("held by the pod {name}"),
            HolderKind::Ttl(_) => format!("held by {name:?} until the LockClaim {claim} is released or its time is up"),
            HolderKind::Manual => format!("held by {name:?} until the LockClaim {claim} is deleted"),
            HolderKind::Standing => format!("held by {name:?} until spec.holderPolicy.holder changes"),
        }
    }
}

impl StopReason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether a limit or a person ends the hold. Every other reason is a fault.
    pub fn is_dismissal(self) -> bool {
        matches!(self, Self::MaxHoldExceeded | Self::TtlExpired | Self::ForcedRelease | Self::NamespaceDeleted)
    }

    /// A reason that only a later version knows is treated as a lost key, so its holder is still waited out.
    fn parse(word: &str) -> Self {
        word.parse().unwrap_or(Self::KeyLost)
    }
}
