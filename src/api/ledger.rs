//! A lock's status. It is the record of who holds, and a write to it is the only point at which a grant commits.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    FencingToken, KeepAlive, Mode,
    condition::{Condition, reason},
    timing::{Lease, seconds},
};

/// Who holds the lock. Written by the operator alone.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// The `metadata.generation` that this status answers; -1 until the operator has seen the lock.
    #[serde(default = "unseen")]
    pub observed_generation: i64,

    /// The kind of store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,

    /// The key, row, path or Lease name in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,

    /// The longest-standing holder. Absent when nobody holds through this resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,

    /// Until when that holder's lease is sure to last, by the operator's clock. Not every renewal moves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,

    /// That holder's fencing token: a decimal number above that of every earlier grant of this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fencing_token: Option<FencingToken>,

    /// Every holder, longest-standing first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,

    /// How many live contenders wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<i32>,

    /// `Ready`: the spec is valid and the store answers. `Acquired`: somebody holds through this resource; where `holderPolicy.holder` is set, that very holder does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    /// What the store can be trusted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreStatus>,

    /// The highest token issued. Kept while the lock is free, so that tokens rise even if the store loses its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_fencing_token: Option<FencingToken>,

    /// The present unbroken period of holding the key in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenure: Option<Tenure>,

    /// The last period of holding, which any operator may clear from the store once its holders are gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_tenure: Option<Tenure>,

    /// The standing holder's place in the queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<StandingPlace>,

    /// The last 64 `once` IDs that succeeded, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub completed: Vec<Completion>,

    /// The last 5 holds that ended, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastHold>,
}

/// Work that has succeeded, and is not to run again.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Completion {
    /// The claim's `once` ID.
    pub id: String,

    /// The token of the grant under which it succeeded.
    pub fencing_token: FencingToken,
}

/// A hold that has ended.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastHold {
    /// The holder's display name.
    pub name: String,

    /// Its fencing token.
    pub fencing_token: FencingToken,

    /// When it was granted.
    pub acquired_at: MicroTime,

    /// When the operator knew that it had stopped.
    pub ended_at: MicroTime,

    /// `Released`, `AssumedStopped`, or why it was asked to stop.
    pub outcome: String,

    /// Who forced its release, in their own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_by: Option<String>,
}

/// One grant.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// The holder's display name.
    pub name: String,

    /// The LockClaim's name. Absent for the standing holder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,

    /// The LockClaim's UID, which is the holder's identity. Absent for the standing holder.
    #[serde(default, rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,

    /// The pod that holds through its label.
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

    /// Whether it holds alone or beside other Shared holders.
    pub mode: Mode,

    /// `Heartbeat` holders are cleared when they go silent. `Pod` ones hold until their pod has ended. `Manual` ones hold until a person or a time limit ends them.
    pub keep_alive: KeepAlive,

    /// The claim's time limit, from `acquiredAt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<i32>,

    /// The claim's `once` ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once: Option<String>,

    /// This grant's fencing token; 0 for a pod that started without a grant.
    pub fencing_token: FencingToken,

    /// When it was granted.
    pub acquired_at: MicroTime,

    /// How long the operator that granted it had seen it wait.
    #[serde(default)]
    pub waited_milliseconds: i64,

    /// Until when its lease is sure to last, by the operator's clock. Not every renewal moves it.
    pub expires_at: Time,

    /// The lease, fixed for the length of this grant.
    pub lease_milliseconds: i64,

    /// Why it was asked to stop. Nobody takes its place until it has stopped or its lease has run out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopping: Option<String>,

    /// Who forced its release, in their own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_by: Option<String>,

    /// True when it has ended, and only `minHoldSeconds` keeps its place taken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,

    /// How long it is known to have been silent, so that a restarted operator need not count from nothing. For a holder with `ttlSeconds`, how long it is known to have held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
}

/// Time that operators have measured since a holder's last sign of life.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    /// The heartbeat that it is counted from. Absent when it is counted from the request to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<String>,

    /// At least this long has passed since.
    pub milliseconds: i64,
}

/// One unbroken period of holding a key, shared by every holder in it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenure {
    /// The owner that the store shows: a UUID that is never used again.
    pub id: String,

    /// What each renewal asks of the store. Fixed, so that a late renewal never shortens the key's life.
    pub lease_seconds: i32,
}

/// Where the standing holder stands among the claims.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandingPlace {
    /// The value of `holderPolicy.holder` that queued.
    pub holder: String,

    /// It comes after every claim with this ticket or a lower one.
    pub ticket: i64,

    /// True once `maxHoldSeconds` has ended its hold. It queues again only under another name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

/// What the store can be trusted with.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreStatus {
    /// `Consensus`: a held key survives the loss of a minority of servers. `DurableServer`: it survives a restart of the one server, but perhaps not a failover. `BestEffort`: a restart, failover or eviction can drop it. `Session`: it goes with the operator's connection, so a restart of the operator frees it too.
    pub guarantee: Guarantee,

    /// The SQL table that holds the key, as `schema.table`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,

    /// The lease that holders get, where the store promises less than `leaseDurationSeconds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effective_lease_milliseconds: Option<i64>,

    /// Something in the store that can drop a held key, weaken tokens or block the lock, and what to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guarantee {
    Consensus,
    DurableServer,
    BestEffort,
    Session,
}

impl Ledger {
    /// Whether the work with this `once` ID has succeeded.
    pub fn has_completed(&self, id: Option<&String>) -> bool {
        self.completed.iter().any(|done| Some(&done.id) == id)
    }
}

impl Holder {
    pub fn lease(&self) -> Lease {
        Lease::from_millis(self.lease_milliseconds)
    }

    /// Whether it holds, and has not been asked to stop.
    pub fn is_active(&self) -> bool {
        self.stopping.is_none() && !self.finished
    }

    /// Whether its hold rests on heartbeats.
    pub fn beats(&self) -> bool {
        self.keep_alive == KeepAlive::Heartbeat && !self.finished
    }

    /// Whether a limit or a person has ended its hold, rather than a fault.
    pub fn is_dismissed(&self) -> bool {
        matches!(
            self.stopping.as_deref(),
            Some(reason::MAX_HOLD_EXCEEDED | reason::TTL_EXPIRED | reason::FORCED_RELEASE)
        )
    }

    /// How long it is waited for when it should have stopped but has not said so.
    pub fn time_to_stop(&self) -> Duration {
        self.lease().duration() + seconds(self.pod_grace_seconds.unwrap_or(0))
    }

    /// For people. It says how the hold ends where no missed heartbeat will end it.
    pub fn describe(&self) -> String {
        let name = &self.name;
        match (self.keep_alive, &self.claim) {
            _ if self.finished => format!("{name:?} has ended, and the lock stays taken for minHoldSeconds"),
            (KeepAlive::Heartbeat, _) => format!("held by {name:?}"),
            (KeepAlive::Pod, _) => format!("held by the pod {name}"),
            (KeepAlive::Manual, Some(claim)) if self.ttl_seconds.is_some() => {
                format!("held by {name:?} until the LockClaim {claim} is released or its time is up")
            }
            (KeepAlive::Manual, Some(claim)) => format!("held by {name:?} until the LockClaim {claim} is deleted"),
            (KeepAlive::Manual, None) => format!("held by {name:?} until spec.holderPolicy.holder changes"),
        }
    }
}

impl Tenure {
    pub fn lease(&self) -> Lease {
        Lease::from_seconds(self.lease_seconds)
    }
}

fn unseen() -> i64 {
    -1
}
