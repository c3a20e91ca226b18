//! All that is said of one lock, as `-o json` prints it. Nothing in it changes with time alone, nor with a renewal.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::Serialize;

use super::{
    diagnosis::{Deadlocks, Finding, diagnose},
    evidence::Evidence,
    subject::{Subject, Visibility},
};
use crate::{
    api::{
        DistributedLock, FencingToken, FullLockName, Guarantee, Holder, HolderPolicy, Ledger, Mode, PastHold,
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
    /// That of the lock or, with an ID, of its template.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub namespace: String,
    /// The namespace whose claims are all that this report rests on, if the lock was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_from: Option<String>,
    #[serde(flatten)]
    pub settings: Option<Settings>,
    pub holders: Vec<Holding>,
    /// As the operator counts them, which needs no right to read claims.
    pub waiting: i32,
    pub queue: Vec<Waiter>,
    pub history: Vec<PastHold>,
    pub completed: Vec<String>,
    pub diagnosis: Vec<Finding>,
    pub unread: Vec<&'static str>,
}

/// What only the DistributedLock shows.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub lease_duration_seconds: i32,
    pub holder_policy: HolderPolicy,
    pub store: Store,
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
    /// Only for a holder in another namespace than the lock's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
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
    pub fn of(subject: &Subject, evidence: &Evidence, deadlocks: &Deadlocks, hints: &Hints) -> Self {
        let Subject { name, ledger, visibility } = subject;
        Self {
            name: name.name.clone(),
            id: name.id.clone(),
            namespace: name.namespace.clone(),
            seen_from: matches!(visibility, Visibility::Hidden { .. }).then(|| subject.user_namespace().into()),
            settings: subject.lock().map(|lock| Settings::of(lock, ledger)),
            holders: ledger.holders.iter().map(|holder| Holding::of(holder, subject, evidence)).collect(),
            waiting: ledger.waiting.unwrap_or(0),
            queue: queue::of(evidence.claims_on(name).iter(), Some(ledger)),
            history: ledger.history.clone(),
            completed: ledger.completed.iter().map(|done| done.id.clone()).collect(),
            diagnosis: diagnose(subject, evidence, deadlocks, hints),
            unread: evidence.unread.iter().copied().collect(),
        }
    }

    pub fn full_name(&self) -> FullLockName {
        FullLockName { namespace: self.namespace.clone(), name: self.name.clone(), id: self.id.clone() }
    }
}

impl Settings {
    fn of(lock: &DistributedLock, ledger: &Ledger) -> Self {
        let ready = Condition::find(&ledger.conditions, READY);
        Self {
            lease_duration_seconds: lock.spec.lease_duration_seconds,
            holder_policy: lock.spec.holder_policy.clone(),
            store: Store {
                backend: ledger.backend.clone().or_else(|| lock.spec.location().kind().map(Into::into)),
                table: ledger.store.as_ref().and_then(|store| store.table.clone()),
                key: ledger.key.clone(),
                ready: ready.is_some_and(Condition::holds),
                message: ready.map_or("the operator has not checked the store yet", |ready| &ready.message).into(),
                guarantee: ledger.store.as_ref().map(|store| store.guarantee),
                warning: ledger.store.as_ref().and_then(|store| store.warning.clone()),
            },
        }
    }
}

impl Holding {
    fn of(holder: &Holder, subject: &Subject, evidence: &Evidence) -> Self {
        Self {
            name: holder.name.clone(),
            namespace: holder.namespace.clone().filter(|namespace| *namespace != subject.name.namespace),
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
