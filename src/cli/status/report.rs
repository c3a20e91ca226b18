//! All that is said of one lock, as `-o json` prints it. Nothing in it changes with time alone, nor with a renewal.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    diagnosis::{Finding, diagnose},
    evidence::Evidence,
};
use crate::{
    api::{
        DistributedLock, FencingToken, Guarantee, Holder, HolderPolicy, Mode, PastHold,
        condition::{Condition, READY},
    },
    cli::{
        hints::Hints,
        queue::{self, Waiter},
    },
};

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    pub namespace: String,
    pub lease_duration_seconds: i32,
    pub holder_policy: HolderPolicy,
    pub store: Store,
    pub holders: Vec<Holding>,
    /// As the operator counts them, which needs no right to read claims.
    pub waiting: i32,
    pub queue: Vec<Waiter>,
    pub history: Vec<PastHold>,
    pub completed: Vec<String>,
    pub diagnosis: Vec<Finding>,
    pub unread: Vec<&'static str>,
}

#[derive(PartialEq, Serialize)]
pub struct Store {
    pub backend: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    pub key: Option<String>,
    pub ready: bool,
    pub message: String,
    pub guarantee: Option<Guarantee>,
    pub warning: Option<String>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub name: String,
    pub claim: Option<String>,
    pub pod: Option<String>,
    pub node: Option<String>,
    pub mode: Mode,
    pub since: MicroTime,
    pub fencing_token: FencingToken,
    /// `Holding`, `Stopping` or `Finished`.
    pub state: &'static str,
}

impl Report {
    pub fn of(lock: &DistributedLock, evidence: &Evidence, hints: &Hints) -> Self {
        let ledger = lock.status.clone().unwrap_or_default();
        let ready = Condition::find(&ledger.conditions, READY);
        Self {
            name: lock.name_any(),
            namespace: hints.namespace.clone(),
            lease_duration_seconds: lock.spec.lease_duration_seconds,
            holder_policy: lock.spec.holder_policy.clone(),
            store: Store {
                backend: ledger.backend.clone().or_else(|| lock.spec.location().kind().map(Into::into)),
                table: ledger.store.as_ref().and_then(|store| store.table.clone()),
                key: ledger.key.clone(),
                ready: ready.is_some_and(Condition::holds),
                message: ready.map_or("the operator has not tried it yet", |ready| &ready.message).into(),
                guarantee: ledger.store.as_ref().map(|store| store.guarantee),
                warning: ledger.store.as_ref().and_then(|store| store.warning.clone()),
            },
            holders: ledger.holders.iter().map(|holder| Holding::of(holder, evidence)).collect(),
            waiting: ledger.waiting.unwrap_or(0),
            queue: queue::of(evidence.claims_on(lock).iter(), Some(&ledger)),
            diagnosis: diagnose(lock, evidence, hints),
            unread: evidence.unread.iter().copied().collect(),
            completed: ledger.completed.into_iter().map(|done| done.id).collect(),
            history: ledger.history,
        }
    }
}

impl Holding {
    fn of(holder: &Holder, evidence: &Evidence) -> Self {
        Self {
            name: holder.name.clone(),
            claim: holder.claim.clone(),
            pod: holder.pod.clone(),
            node: evidence.node_name(holder),
            mode: holder.mode,
            since: holder.acquired_at.clone(),
            fencing_token: holder.fencing_token,
            state: match holder.stopping {
                _ if holder.finished => "Finished",
                Some(_) => "Stopping",
                None => "Holding",
            },
        }
    }
}
