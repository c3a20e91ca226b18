//! A lock's status. It is the record of who holds, and a write to it is the only point at which a grant commits.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{FencingToken, Holder, Location, RequestStamp, condition::Condition, timing::Lease};

/// Who holds the lock. Only the operator writes this.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// The `metadata.generation` that this status is based on; -1 until the operator has seen the lock.
    #[serde(default = "unseen")]
    pub observed_generation: i64,

    /// The kind of store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,

    /// The key, row, path or Kubernetes Lease name in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,

    /// The holder that has held the lock longest. Absent if there is none, even while another cluster or application holds the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,

    /// That holder's hold is valid at least until this time, by the operator's clock. It is not updated at every renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,

    /// That holder's fencing token: a decimal number that is higher than that of every earlier grant of this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fencing_token: Option<FencingToken>,

    /// All holders, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,

    /// How many claims are waiting, not counting those whose heartbeats have stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<i32>,

    /// `Ready`: the spec is valid and the store answers. `Acquired`: this lock has a holder. If `holderPolicy.holder` is set, `Acquired` is true only while that holder has the lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    /// How reliably the store keeps the lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreStatus>,

    /// The highest fencing token issued. Kept while the lock is free, so that tokens keep rising even if the store loses its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_fencing_token: Option<FencingToken>,

    /// The owner under which the operator now holds the key in the store. It stays the same while the key is held without a break.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenure: Option<Tenure>,

    /// The previous owner of the key. Any operator may remove it from the store once its holders are gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_tenure: Option<Tenure>,

    /// The backend and key in use, or last used. After an edit to either, current holders keep using these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "unchecked_object")]
    pub location: Option<Location>,

    /// True once the operator has taken over the holders and `once` IDs of any earlier lock of this name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub initialized: bool,

    /// The place of `holderPolicy.holder` in the queue, which it keeps even if its claim is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<StandingPlace>,

    /// With `queue: NewestOnly`, up to 16 of the newest requests that were granted. An older request that arrives after them is rejected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub newest_granted: Vec<RequestStamp>,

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

    /// The fencing token with which the work succeeded.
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

    /// When the operator learned that it had stopped.
    pub ended_at: MicroTime,

    /// `Released`, `AssumedStopped`, or why it was asked to stop.
    pub outcome: String,

    /// Who forced its release, as reported by their client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_by: Option<String>,

    /// Who ran `distlock release` on a hand-written claim, as reported by their client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_by: Option<String>,
}

/// One unbroken period of holding a key, shared by every holder in it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenure {
    /// The owner that the store shows: a UUID that is never used again.
    pub id: String,

    /// The expiry that each renewal sets in the store. It never decreases, so that a late renewal cannot make the key expire sooner.
    pub lease_seconds: i32,
}

/// Where the standing holder stands among the claims.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandingPlace {
    /// The value of `holderPolicy.holder` when it joined the queue.
    pub holder: String,

    /// It queues behind every claim whose `status.ticket` is this or lower.
    pub ticket: i64,

    /// True once `maxHoldSeconds` has ended its hold. It queues again only if `holderPolicy.holder` is given another name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

/// How reliably the store keeps the lock.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreStatus {
    /// `Consensus`: a held key survives the loss of a minority of servers. `DurableServer`: it survives a restart of the server, but perhaps not a failover. `BestEffort`: a restart, failover or eviction can drop it. `Session`: it lasts only as long as the operator's connection, so restarting the operator also frees it.
    pub guarantee: Guarantee,

    /// The SQL table that holds the key, as `schema.table`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,

    /// The lease duration that holders get, if the store allows less than `leaseDurationSeconds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effective_lease_milliseconds: Option<i64>,

    /// A problem in the store that can drop a held key, weaken fencing tokens or block the lock, and how to fix it.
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

impl Tenure {
    pub fn lease(&self) -> Lease {
        Lease::from_seconds(self.lease_seconds)
    }
}

/// The spec's schema has checked what is copied here, and a second copy of it would slow every write.
fn unchecked_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn unseen() -> i64 {
    -1
}
