//! Everything that a decision may read. A new operator rebuilds all of it from the API server and the store.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::{
    cache::{
        claims::ClaimCache,
        liveness::{Liveness, TrackedClaim},
        namespaces::{Access, NamespaceCache},
        pods::PodReports,
    },
    health::ApiHealth,
    objects::{Lock, PodReport, PodState, Release},
    store::Store,
    time::Now,
    timers::{Countdown, HolderTimers},
};
use crate::api::{
    Completion, Holder, Ledger, StoreStatus,
    condition::{Fault, reason},
};

/// The finalizer stays this long after a hold, which saves a lock that is taken again and again two writes each time.
const FINALIZER_LINGER: Duration = Duration::from_secs(1);
/// Another operator may have set the finalizer for a waiter that we have yet to see.
const NEW_FINALIZER_LINGER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub lock: &'a Lock,
    pub claims: &'a ClaimCache,
    pub pods: &'a PodReports,
    pub namespaces: &'a NamespaceCache,
    pub store: &'a Store,
    pub memory: &'a LockMemory,
    pub api: ApiHealth,
    pub now: Now,
}

/// What is remembered of one lock, and dropped when another takes its name.
#[derive(Default)]
pub struct LockMemory {
    pub first_seen: Option<Instant>,
    pub timers: HolderTimers,
    /// The UIDs of the claims that the server listed before the lock's first grant.
    pub listed_claims: Option<HashSet<String>>,
    /// What the copy of the `once` IDs holds, once it has been read.
    pub saved_once_ids: Option<Vec<Completion>>,
    /// Since when the API server has refused to save that copy.
    pub save_refused_since: Option<Instant>,
    /// A refusal of the API server's that keeps the lock from granting.
    pub refusal: Option<Fault>,
    pub ledger_changed_at: Option<Instant>,
    pub finalizer_stays_until: Option<Instant>,
    /// What our last stored swap reported, and when.
    pub last_summary: Option<(Summary, Instant)>,
    /// The latest expiry in the last swap that we sent. It tells our own renewals from another operator's.
    pub own_expiry: Option<Time>,
    /// Only the metrics read this.
    pub waiting_since: Option<Timestamp>,
}

/// The parts of a ledger that only inform, and that two operators may see differently for a while.
#[derive(PartialEq)]
pub struct Summary {
    generation: i64,
    waiting: Option<i32>,
    store: Option<StoreStatus>,
    conditions: Vec<(String, String, i64)>,
}

impl<'a> View<'a> {
    pub fn liveness(self, tracked: &TrackedClaim) -> Liveness {
        tracked.liveness(self.lock.lease(), self.api, self.now.instant)
    }

    pub fn access(self, tracked: &TrackedClaim) -> Access {
        let claim = &tracked.claim;
        let access = self.namespaces.access(self.lock, &claim.namespace, claim.spec.id.as_deref());
        // The operator that turned it away may know later labels than we do.
        let is_disputed = claim.is_guest()
            && claim.status.says(reason::LOCK_NOT_FOUND)
            && !self.namespaces.is_current(&claim.namespace, Some(tracked.updated_at));
        if access == Access::Admitted && is_disputed { Access::Unknown } else { access }
    }

    pub fn admits_pod(self, pod: &PodReport) -> bool {
        self.namespaces.access(self.lock, &pod.namespace, pod.id.as_deref()) == Access::Admitted
    }

    pub fn countdown(self, holder: &Holder) -> Option<&'a Countdown> {
        self.memory.timers.countdown(holder, self.claims, self.pods)
    }

    /// Whether the holder must have stopped by now, though it has not said so.
    pub fn is_overdue(self, holder: &Holder) -> bool {
        self.countdown(holder).is_some_and(|countdown| self.now.is_past(countdown.ends_at(holder)))
    }

    pub fn pod_state(self, holder: &Holder) -> Option<PodState> {
        self.pods.state(holder.pod_uid.as_deref())
    }

    /// The statement that this holder has stopped. One on the lock counts once the claim can be echoed no more.
    pub fn release_of(self, holder: &Holder) -> Option<&'a Release> {
        let claim = self.claims.of(holder);
        let is_over = claim.is_deleted() || claim.tracked().is_some_and(|tracked| tracked.claim.status.is_ended());
        let on_lock = self.lock.release.as_ref().filter(|(uid, _)| Some(uid) == holder.claim_uid.as_ref());
        claim.release().or(on_lock.filter(|_| is_over).map(|(_, release)| release))
    }

    /// What keeps the lock from being ready.
    pub fn fault(self) -> Option<&'a Fault> {
        self.store.fault().or(self.memory.refusal.as_ref())
    }

    pub fn has_current_settings(self) -> bool {
        self.store.settings_generation == Some(self.lock.generation)
    }
}

impl LockMemory {
    pub fn new(lock: Option<&Lock>, now: Instant) -> Self {
        let is_made_with_finalizer = lock.is_some_and(|lock| lock.has_finalizer && !lock.ledger.initialized);
        Self {
            first_seen: Some(now),
            // An ID's lock has no `once` IDs, so it need not read their copy.
            saved_once_ids: lock.and_then(Lock::made_from).map(|_| Vec::new()),
            finalizer_stays_until: is_made_with_finalizer.then(|| now + NEW_FINALIZER_LINGER),
            ..Self::default()
        }
    }

    pub fn handle_new_version(&mut self, earlier: &Lock, later: &Lock, now: Instant) {
        if earlier.ledger != later.ledger {
            self.ledger_changed_at = Some(now);
        }
        if earlier.ledger.tenure.is_some() {
            self.finalizer_stays_until = Some(now + FINALIZER_LINGER);
        } else if later.has_finalizer && !earlier.has_finalizer {
            self.finalizer_stays_until = Some(now + NEW_FINALIZER_LINGER);
        }
    }
}

impl Summary {
    pub fn of(ledger: &Ledger) -> Self {
        let conditions =
            ledger.conditions.iter().map(|it| (it.reason.clone(), it.message.clone(), it.observed_generation));
        Self {
            generation: ledger.observed_generation,
            waiting: ledger.waiting,
            store: ledger.store.clone(),
            conditions: conditions.collect(),
        }
    }

    /// Whether the two differ at most in the number of waiters.
    pub fn has_conditions_of(&self, other: &Self) -> bool {
        self.conditions == other.conditions
    }
}

pub fn latest_expiry(ledger: &Ledger) -> Option<&Time> {
    ledger.holders.iter().map(|holder| &holder.expires_at).max()
}
