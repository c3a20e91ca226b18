//! One of a pod's locks, as `distlock wait` sees it: through the lock if that is in the pod's namespace, and otherwise
//! through the pod's claim, which takes no right in any other.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Api, Client};

use crate::{
    api::{
        ClaimStatus, DistributedLock, FencingToken, FullLockName, Holder, LockClaim,
        condition::reason,
        pod::{PodLock, claim_name},
    },
    cli::{Failure, OPERATOR_PATIENCE, exit},
    client::{Moment, Obstacle},
    transport::{self, ApiError},
};

pub struct AwaitedLock {
    pub lock: PodLock,
    full_name: FullLockName,
    pod_namespace: String,
    pod_uid: String,
    /// `None` until the first reading.
    reading: Option<Reading>,
    /// The latest expiry seen for this pod's hold.
    expiry: Option<Time>,
    /// Until when a renewal that we saw proves the hold live, whatever our wall clock says.
    renewed_until: Option<Moment>,
}

pub enum Reading {
    Lock(Option<Box<DistributedLock>>),
    Claim(Option<Box<ClaimStatus>>),
}

/// Why the pod does not hold the lock yet.
pub enum Hindrance {
    /// With how long the wait must have lasted before it is worth telling.
    Known(Failure, Duration),
    /// Nothing seems to be in the way, as between two holders or when the operator is away.
    Unknown,
}

impl AwaitedLock {
    pub fn new(lock: PodLock, pod_namespace: &str, pod_uid: &str) -> Self {
        Self {
            full_name: lock.name.resolve(pod_namespace),
            lock,
            pod_namespace: pod_namespace.into(),
            pod_uid: pod_uid.into(),
            reading: None,
            expiry: None,
            renewed_until: None,
        }
    }

    pub fn watch(&self, client: &Client) -> BoxStream<'static, Result<Reading, ApiError>> {
        if self.full_name.namespace == self.pod_namespace {
            let locks: Api<DistributedLock> = Api::namespaced(client.clone(), &self.pod_namespace);
            let versions = transport::watch_one(locks, &self.full_name.object_name(), None);
            return versions.map(|version| Ok(Reading::Lock(version?.map(Box::new)))).boxed();
        }
        let claims: Api<LockClaim> = Api::namespaced(client.clone(), &self.pod_namespace);
        let status = |claim: LockClaim| Box::new(claim.status.unwrap_or_default());
        let versions = transport::watch_one(claims, &self.claim_name(), None);
        versions.map(move |version| Ok(Reading::Claim(version?.map(status)))).boxed()
    }

    pub fn has_been_read(&self) -> bool {
        self.reading.is_some()
    }

    pub fn note(&mut self, reading: Reading) {
        self.reading = Some(reading);
        let Some((expiry, lease)) = self.own_hold().map(|holder| (holder.expires_at.clone(), holder.lease())) else {
            return;
        };
        if self.expiry.as_ref().is_some_and(|earlier| *earlier < expiry) {
            self.renewed_until = Some(Moment::now() + lease.recent());
        }
        self.expiry = Some(expiry);
    }

    /// The token of the pod's grant, while that stands.
    pub fn token(&self) -> Option<FencingToken> {
        if let Some(Reading::Claim(Some(status))) = &self.reading {
            let is_for_this_lock = status.lock == Some(self.full_name.to_string());
            return status.fencing_token.filter(|_| status.is_granted() && is_for_this_lock);
        }
        let holder = self.own_hold()?;
        let was_just_renewed = self.renewed_until.is_some_and(|until| !until.has_passed());
        (holder.expires_at.0 > Timestamp::now() || was_just_renewed).then_some(holder.fencing_token)
    }

    /// `None` until there is a reading.
    pub fn hindrance(&self) -> Option<Hindrance> {
        let missing = |words: &str, quiet_for| Hindrance::Known(Failure::new(exit::NO_SUCH_LOCK, words), quiet_for);
        Some(match self.reading.as_ref()? {
            Reading::Lock(Some(lock)) => {
                let obstacle = lock.status.as_ref().and_then(|it| Obstacle::in_ledger(it, &self.claim_name()));
                obstacle.map_or(Hindrance::Unknown, Hindrance::from)
            }
            Reading::Lock(None) if self.full_name.id.is_none() => {
                missing("this namespace has no such lock; create it", Duration::ZERO)
            }
            // The operator makes an ID's lock, and files a guest's claim, so either may be only a moment away.
            Reading::Lock(None) => {
                missing("this namespace has no such LockTemplate, or the operator is not answering", OPERATOR_PATIENCE)
            }
            Reading::Claim(None) => missing(
                "there is no such lock, its allowedNamespaces does not select this namespace, or the operator is not \
                 answering",
                OPERATOR_PATIENCE,
            ),
            Reading::Claim(Some(status)) => match status.answer() {
                Some(answer) if answer.reason == reason::LOCK_NOT_FOUND => missing(&answer.message, Duration::ZERO),
                Some(answer) if answer.reason == reason::WAITING => Obstacle::in_answer(status).into(),
                Some(answer) if !answer.holds() && answer.reason != reason::PENDING => {
                    Hindrance::Known(Failure::new(exit::UNAVAILABLE, &answer.message), Duration::ZERO)
                }
                _ => Hindrance::Unknown,
            },
        })
    }

    fn own_hold(&self) -> Option<&Holder> {
        let Some(Reading::Lock(Some(lock))) = &self.reading else { return None };
        let mut holders = lock.status.as_ref()?.holders.iter();
        holders.find(|holder| holder.pod_uid.as_ref() == Some(&self.pod_uid) && holder.is_active())
    }

    fn claim_name(&self) -> String {
        claim_name(&self.full_name, &self.pod_namespace, &self.pod_uid)
    }
}

impl From<Obstacle> for Hindrance {
    fn from(obstacle: Obstacle) -> Self {
        let code = if matches!(obstacle, Obstacle::Busy(_)) { exit::BUSY } else { exit::UNAVAILABLE };
        Self::Known(Failure::new(code, obstacle), Duration::ZERO)
    }
}
