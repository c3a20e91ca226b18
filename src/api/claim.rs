//! `LockClaim`: one contender's request, and the annotations through which its client speaks.

// Each printer column repeats `type_`, which clippy takes for a slip.
#![allow(clippy::duplicated_attributes)]

use std::cmp::Reverse;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    FencingToken, LockName, MAX_HOLD_SECONDS, MAX_ID_BYTES, TtlRenewal,
    condition::{Condition, GRANTED},
};

/// Annotations, not spec fields: a spec change would make `kubectl wait` ignore the conditions.
pub mod annotation {
    /// A value that the client has never written before.
    pub const HEARTBEAT: &str = "distlock.dev/heartbeat";
    /// The resourceVersion at which the claim was created. Heartbeats move the live one.
    pub const TICKET: &str = "distlock.dev/ticket";
    /// The pod in which the client runs, whose kubelet can tell of the client's end.
    pub const POD: &str = "distlock.dev/pod";
    /// `true`: the request will not wait for a busy lock.
    pub const NO_WAIT: &str = "distlock.dev/no-wait";
    /// On every claim of a request but its first: the resourceVersion at which that first claim was created.
    pub const REQUEST_TICKET: &str = "distlock.dev/request-ticket";
    /// Beside `REQUEST_TICKET`: the first claim's `creationTimestamp`.
    pub const REQUESTED_AT: &str = "distlock.dev/requested-at";
    /// The UIDs of the claims that cannot end while this one waits, with commas between them. Only `status` reads it.
    pub const HOLDING: &str = "distlock.dev/holding";
    /// On a claim with `ttlSeconds`: `NUMBER:SECONDS` asks for that long from now. Each request has a higher number.
    pub const RENEWAL: &str = "distlock.dev/renewal";
    /// The claim's own UID: its work has stopped. On a lock, the UID of a holder's claim that has been deleted, or
    /// that is in another namespace.
    pub const RELEASED: &str = "distlock.dev/released";
    /// Beside `RELEASED` on a hand-written claim: who released it.
    pub const RELEASED_BY: &str = "distlock.dev/released-by";
    /// Beside `RELEASED`: the work succeeded, so its `once` ID is to be recorded.
    pub const SUCCEEDED: &str = "distlock.dev/succeeded";
    /// Beside `RELEASED`: the work never began, so `minHoldSeconds` does not apply.
    pub const UNUSED: &str = "distlock.dev/unused";
    /// Beside `RELEASED`: the statement is this person's, not the holder's own.
    pub const ASSUMED_STOPPED_BY: &str = "distlock.dev/assumed-stopped-by";
    /// A claim with `ttlSeconds` needs its heartbeats until its client removes this, on seeing the grant.
    pub const UNCONFIRMED: &str = "distlock.dev/unconfirmed";
    /// This person asks that the holder be stopped.
    pub const FORCED_BY: &str = "distlock.dev/forced-by";
    /// On a lock, beside `FORCED_BY`: the UIDs of the claims whose holders are to be stopped, with commas between them.
    pub const FORCED_CLAIMS: &str = "distlock.dev/forced-claims";
    /// On a pod's claim: the UID of its Job.
    pub const JOB: &str = "distlock.dev/job";
    /// The claim asks for no hold, but that the entry of `status.completed` with this fencing token be dropped.
    pub const FORGET: &str = "distlock.dev/forget";
}

/// Which lock to take, and how.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "distlock.dev",
    version = "v1alpha1",
    kind = "LockClaim",
    shortname = "dclaim",
    namespaced,
    status = "ClaimStatus",
    doc = "A request for a DistributedLock. A claim with only `spec.lock` joins the queue, then holds the lock until the claim is deleted.",
    selectable = ".spec.lock",
    selectable = ".spec.holder",
    printcolumn(name = "Lock", type_ = "string", json_path = ".spec.lock"),
    printcolumn(name = "Holder", type_ = "string", json_path = ".spec.holder"),
    printcolumn(name = "Granted", type_ = "string", json_path = ".status.conditions[?(@.type==\"Granted\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Granted\")].reason"),
    printcolumn(name = "Token", type_ = "string", json_path = ".status.fencingToken"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Lock namespace", type_ = "string", json_path = ".spec.lockNamespace", priority = 1),
    printcolumn(name = "ID", type_ = "string", json_path = ".spec.id", priority = 1)
)]
#[x_kube(
    validation = Rule::new("has(self.pod) == (self.keepAlive == 'Pod') && !(has(self.pod) && has(self.ttlSeconds))")
        .field_path(".pod")
        .message("pod and keepAlive: Pod must be set together, and cannot be combined with ttlSeconds"),
    validation = Rule::new("has(self.once) == has(oldSelf.once) && has(self.ttlSeconds) == has(oldSelf.ttlSeconds)")
        .message("once and ttlSeconds cannot be added or removed; create another claim"),
    validation = Rule::new("has(self.lockNamespace) == has(oldSelf.lockNamespace) && has(self.id) == has(oldSelf.id)")
        .message("lockNamespace and id cannot be added or removed; create another claim"),
    validation = Rule::new("!has(self.id) || !has(self.once)")
        .field_path(".once")
        .message("once cannot be combined with id, as an ID's lock is deleted after use; remove once")
)]
#[serde(rename_all = "camelCase")]
pub struct LockClaimSpec {
    /// The name of a DistributedLock or, with `id`, of a LockTemplate. Cannot change.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("lock cannot change; create another claim"))]
    pub lock: String,

    /// The lock's namespace, if it differs from the claim's. The lock's `allowedNamespaces` must select the claim's namespace. Cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("lockNamespace cannot change; create another claim"))]
    pub lock_namespace: Option<String>,

    /// Chooses one of the LockTemplate's locks: any text of 1 to 253 bytes without control characters. Cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_ID_BYTES))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("id cannot change; create another claim"))]
    pub id: Option<String>,

    /// A name to show as the holder. Defaults to the claim's name. It is only for display: two claims with the same holder still exclude each other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_HOLDER_LENGTH))]
    pub holder: Option<String>,

    /// Several `Shared` claims can hold the lock at once, but never together with an `Exclusive` one. Cannot change.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("mode cannot change; create another claim"))]
    pub mode: Mode,

    /// A higher priority goes first, and equal priorities go in order of arrival. It never stops a current holder. For a lock in another namespace, a priority above 0 counts as 0.
    #[serde(default)]
    pub priority: i32,

    /// How long the claim holds the lock. `Manual`: until it is deleted. `Heartbeat`: while its client, such as `distlock run`, sends heartbeats. `Pod`: until its pod has ended; only the operator creates these. Cannot change.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("keepAlive cannot change; create another claim"))]
    pub keep_alive: KeepAlive,

    /// A time limit, counted from the grant. The claim holds the lock until it is deleted or the time is up, and needs no heartbeats. Cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_HOLD_SECONDS))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("ttlSeconds cannot change; create another claim"))]
    pub ttl_seconds: Option<i32>,

    /// An ID for work that should succeed only once. If the lock's `status.completed` lists it, the claim is refused with `AlreadyDone`. Cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_ONCE_LENGTH))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("once cannot change; create another claim"))]
    pub once: Option<String>,

    /// The pod for which the operator created this claim. Cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self == oldSelf").message("pod cannot change; create another claim"))]
    pub pod: Option<ClaimPod>,
}

pub const MAX_HOLDER_LENGTH: usize = 253;
pub const MAX_ONCE_LENGTH: usize = 253;

/// A pod in the claim's namespace.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimPod {
    /// The pod's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,

    /// The pod's UID, since a later pod may have the same name.
    #[schemars(length(max = 64))]
    pub uid: String,

    /// The pod's termination grace period. If the pod disappears, the operator waits at least this long for it to stop.
    pub grace_seconds: i32,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Exclusive,
    Shared,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeepAlive {
    #[default]
    Manual,
    Heartbeat,
    Pod,
}

/// Whether the claim holds the lock. Only the operator writes this.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimStatus {
    /// `Granted`: the claim holds the lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    /// The fencing token: a decimal number that is higher than that of every earlier grant of the lock's key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fencing_token: Option<FencingToken>,

    /// The last heartbeat that the operator confirmed; it confirms none from a waiter. While `Granted` is true, the hold lasts one lease duration from when that heartbeat was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<String>,

    /// This waiter's last heartbeat, if none has followed for a whole lease duration. The waiter is skipped until it sends another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silent_after: Option<String>,

    /// The lease duration, from which the client works out how often to send heartbeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_milliseconds: Option<i64>,

    /// The last renewal that the operator confirmed. Its `ttlSeconds` count from when it was requested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<TtlRenewal>,

    /// True once the claim has lost the lock for good. It is never granted again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<bool>,

    /// Its place in the queue among claims of equal priority: lower goes first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<i64>,

    /// The lock that this status is about, as `NAMESPACE/NAME` or `NAMESPACE/NAME:ID`. An operator too old for `lockNamespace` and `id` omits it, and may have granted a different lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock: Option<String>,

    /// The reason of the lock's `Ready` condition, while that is false. Set only on a waiting claim with `lockNamespace` or `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock_fault: Option<String>,

    /// That lock's UID, which distinguishes a re-created lock from an earlier one of the same name.
    #[serde(default, rename = "lockUID", skip_serializing_if = "Option::is_none")]
    pub lock_uid: Option<String>,

    /// Counts writes to this status, so that an operator with an outdated copy cannot overwrite a newer one.
    #[serde(default)]
    pub revision: i64,
}

/// Ends the name of the claim that the operator files for a standing holder. No other claim may end so.
const STANDING_SUFFIX: &str = ".standing-holder";

pub fn standing_claim_name(lock: &str) -> String {
    format!("{lock}{STANDING_SUFFIX}")
}

pub fn is_standing_claim(name: &str) -> bool {
    name.ends_with(STANDING_SUFFIX)
}

/// A waiter's place in the queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueRank {
    priority: Reverse<i32>,
    ticket: i64,
    /// A standing holder is given the ticket of the last claim before it.
    is_standing: bool,
}

impl QueueRank {
    pub fn new(claim_name: &str, priority: i32, ticket: i64) -> Self {
        Self { priority: Reverse(priority), ticket, is_standing: is_standing_claim(claim_name) }
    }
}

impl LockClaimSpec {
    pub fn lock_name(&self) -> LockName {
        LockName { namespace: self.lock_namespace.clone(), name: self.lock.clone(), id: self.id.clone() }
    }

    /// Whether a claim in this namespace asks for a lock in another.
    pub fn is_guest_from(&self, namespace: &str) -> bool {
        self.lock_namespace.as_deref().is_some_and(|host| host != namespace)
    }

    /// A guest's priority counts as at most 0, or it could keep a freeze waiting for ever.
    pub fn priority_from(&self, namespace: &str) -> i32 {
        if self.is_guest_from(namespace) { self.priority.min(0) } else { self.priority }
    }

    pub fn for_lock(lock: &LockName) -> Self {
        let LockName { namespace: lock_namespace, name: lock, id } = lock.clone();
        Self { lock, lock_namespace, id, ..Self::default() }
    }
}

impl ClaimStatus {
    pub fn answer(&self) -> Option<&Condition> {
        Condition::find(&self.conditions, GRANTED)
    }

    pub fn says(&self, reason: &str) -> bool {
        self.answer().is_some_and(|answer| answer.reason == reason)
    }

    pub fn is_granted(&self) -> bool {
        self.answer().is_some_and(Condition::holds)
    }

    pub fn is_ended(&self) -> bool {
        self.ended == Some(true)
    }
}
