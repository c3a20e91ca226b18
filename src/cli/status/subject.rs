//! One lock to report on. It may be missing, or closed to the user, and is then known by its claims alone.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::evidence::Evidence;
use crate::{
    api::{DistributedLock, FullLockName, Holder, KeepAlive, Ledger, LockClaim, annotation, timing::Lease},
    cli::queue,
};

pub struct Subject {
    pub name: FullLockName,
    pub visibility: Visibility,
    /// The lock's own, or else as much of one as its claims show.
    pub ledger: Ledger,
}

pub enum Visibility {
    Read(Box<DistributedLock>),
    /// There is no DistributedLock. For an ID that nobody uses, that is as it should be.
    Absent,
    /// The lock is in another namespace, and is seen through the claims of this one.
    Hidden {
        seen_from: String,
    },
}

impl Visibility {
    /// The namespace in which the user can act on this lock.
    pub fn user_namespace<'a>(&'a self, lock: &'a FullLockName) -> &'a str {
        match self {
            Self::Hidden { seen_from } => seen_from,
            Self::Read(_) | Self::Absent => &lock.namespace,
        }
    }
}

impl Subject {
    pub fn of_lock(lock: DistributedLock) -> Self {
        let ledger = lock.status.clone().unwrap_or_default();
        Self { name: queue::name_of(&lock), visibility: Visibility::Read(Box::new(lock)), ledger }
    }

    pub fn of_claims(name: FullLockName, visibility: Visibility, evidence: &Evidence) -> Self {
        let claims = evidence.claims_on(&name);
        let mut holders: Vec<_> = claims.iter().filter_map(|claim| holder(claim, evidence.now)).collect();
        holders.sort_by_key(|holder| holder.fencing_token);
        let waiting = evidence.waiters_on(&name).count();
        let stranded = evidence.stranded_pods.get(&name).map_or(0, Vec::len);
        let ledger = Ledger { holders, waiting: (waiting + stranded).try_into().ok(), ..Ledger::default() };
        Self { name, visibility, ledger }
    }

    pub fn lock(&self) -> Option<&DistributedLock> {
        match &self.visibility {
            Visibility::Read(lock) => Some(lock),
            Visibility::Absent | Visibility::Hidden { .. } => None,
        }
    }

    /// The namespace in which the user can act on it.
    pub fn user_namespace(&self) -> &str {
        self.visibility.user_namespace(&self.name)
    }

    pub fn namespace_of<'a>(&'a self, holder: &'a Holder) -> &'a str {
        holder.namespace.as_deref().unwrap_or(&self.name.namespace)
    }
}

/// The ledger's entry for a claim that holds, or that has been asked to stop.
fn holder(claim: &LockClaim, now: Timestamp) -> Option<Holder> {
    let (spec, status) = (&claim.spec, claim.status.as_ref()?);
    let answer = status.answer()?;
    // A hand-written claim stays after its hold is over, and shows nothing of when that was.
    let is_by_hand = spec.keep_alive == KeepAlive::Manual && spec.ttl_seconds.is_none();
    if claim.annotations().contains_key(annotation::RELEASED) || is_by_hand && !answer.holds() {
        return None;
    }
    let has_its_time = spec.ttl_seconds.is_some() && !claim.annotations().contains_key(annotation::UNCONFIRMED);
    Some(Holder {
        name: spec.holder.clone().unwrap_or_else(|| claim.name_any()),
        namespace: claim.namespace(),
        claim: Some(claim.name_any()),
        claim_uid: claim.uid(),
        pod: spec.pod.as_ref().map(|pod| pod.name.clone()),
        pod_uid: spec.pod.as_ref().map(|pod| pod.uid.clone()),
        node: None,
        pod_grace_seconds: spec.pod.as_ref().map(|pod| pod.grace_seconds),
        mode: spec.mode,
        keep_alive: if has_its_time { KeepAlive::Manual } else { spec.keep_alive },
        ttl_seconds: spec.ttl_seconds,
        renewal: None,
        renewed_at: None,
        once: None,
        fencing_token: status.fencing_token?,
        acquired_at: MicroTime(answer.last_transition_time.0),
        waited_milliseconds: 0,
        expires_at: Time(now),
        lease_milliseconds: status.lease_milliseconds.unwrap_or(Lease::DEFAULT.millis()),
        stopping: (!answer.holds()).then(|| answer.reason.clone()),
        forced_by: None,
        finished: false,
        silence: None,
    })
}
