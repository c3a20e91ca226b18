//! The arbiter itself. `handle_*` takes what has happened, `poll` says what is due, and `start_*` notes what was sent.

use std::{sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;

use super::{
    cache::{
        claims::{ClaimCache, claim_uids},
        lock::LockCache,
        namespaces::{Access, NamespaceCache},
        pods::PodReports,
    },
    calls::{ActivePod, ApiCall, ApiReply, ContainerWatch, Event, PodClaim, StoreCall, StoreReply, Work},
    health::ApiHealth,
    key::KeyState,
    objects::{Claim, Lock, Namespace},
    outputs::{
        pods,
        refusals::Evidence,
        subject::Subject,
        work::{self, Traffic},
    },
    plan::{grant::Admission, next::next_ledger, standing},
    state::{LockMemory, Summary, View, latest_expiry},
    store::Store,
    time::Now,
    turn::Turns,
};
use crate::api::{
    Location, Tenure,
    condition::{Fault, reason},
};

/// Decides for one lock name, through any deletions and re-creations of the lock.
pub struct Arbiter {
    /// The lock's namespace.
    host: String,
    lock: LockCache,
    claims: ClaimCache,
    pods: PodReports,
    namespaces: NamespaceCache,
    store: Store,
    memory: LockMemory,
    api: ApiHealth,
    traffic: Traffic,
    random: fastrand::Rng,
    /// Tenure IDs count up from a random number, which has more bits than `random` can give.
    last_tenure_id: u128,
}

impl Arbiter {
    pub fn new(namespace: &str, seed: u128, now: Instant) -> Self {
        Self {
            host: namespace.into(),
            namespaces: NamespaceCache::default(),
            lock: LockCache::new(now),
            claims: ClaimCache::default(),
            pods: PodReports::default(),
            store: Store::new(None, 0, now),
            memory: LockMemory::default(),
            api: ApiHealth::Up { since: now, last_answer: now },
            traffic: Traffic::default(),
            random: fastrand::Rng::with_seed(seed as u64),
            last_tenure_id: seed,
        }
    }

    pub fn handle_event(&mut self, event: Event, now: Instant) {
        match event {
            Event::LockChanged(lock) => self.update_lock(now, |cache| cache.handle_change(*lock, now)),
            Event::LockDeleted { version } => self.update_lock(now, |cache| cache.handle_deletion(version, now)),
            Event::LockListed(Some(lock)) => self.update_lock(now, |cache| cache.handle_list(*lock, now)),
            Event::LockListed(None) => self.update_lock(now, |cache| cache.handle_deletion(i64::MAX, now)),
            Event::LockRead { lock, began } => {
                self.update_lock(now, |cache| cache.handle_read(lock.map(|lock| *lock), began, now));
            }
            Event::NamespaceChanged(name) => self.namespaces.handle_change(name, now),
            Event::ClaimChanged(claim) => self.update_claim(*claim, None, now),
            Event::ClaimDeleted { uid } => self.delete_claim(&uid, now),
            Event::ClaimsListed(claims) => self.update_claims(claims, now, now),
            Event::Pod { uid, report } => self.pods.update(uid, report, now),
            Event::ContainerEnded { claim_uid } => self.claims.handle_container_end(&claim_uid),
            Event::Settings { generation, have_changed, fault } => {
                self.store.handle_settings(generation, have_changed, fault, now);
            }
            Event::KeyChanged => self.store.handle_key_change(now),
        }
    }

    pub fn handle_store_reply(&mut self, call: &StoreCall, began: Instant, reply: StoreReply, now: Instant) {
        self.traffic.store_call_began = None;
        if self.lock().and_then(|lock| lock.location()).is_some_and(Location::is_in_api_server) {
            match &reply {
                StoreReply::Failed(fault) if fault.is_unanswered() => self.api = ApiHealth::Down,
                StoreReply::Held { .. } => self.api.handle_answer(now),
                _ => {}
            }
        }
        self.store.handle_reply(call, began, reply, now);
    }

    pub fn handle_api_reply(&mut self, call: &ApiCall, began: Instant, reply: ApiReply, now: Instant) {
        let subject = Subject::of(call);
        if let ApiCall::Swap { ledger, .. } = call {
            self.store.key.handle_swap_ended(matches!(reply, ApiReply::Conflict(_) | ApiReply::Refused(_)));
            if matches!(reply, ApiReply::Lock(_)) {
                self.memory.last_summary = Some((Summary::of(ledger), now));
            }
        }
        match reply {
            ApiReply::Unanswered => {
                // A call about one claim may fail for a reason of its own, again and again, so it proves no outage.
                if subject.is_about_lock() {
                    self.api = ApiHealth::Down;
                }
                self.traffic.api.fail(subject, now);
            }
            ApiReply::Refused(why) => {
                self.handle_refusal(call, began, &why, now);
                self.traffic.api.fail(subject, now);
            }
            answer => {
                self.handle_answer(call, began, answer, now);
                self.api.handle_answer(now);
                self.traffic.api.succeed(&subject);
            }
        }
    }

    /// Lets time pass, and returns the calls that are due.
    pub fn poll(&mut self, now: Now) -> Work {
        self.traffic.api.handle_time(now.instant);
        let Some(lock) = self.lock().cloned() else {
            self.claims.forget_deleted(&[], now.instant);
            return work::without_lock(self.evidence(), &self.claims, &self.pods, &self.traffic, now);
        };
        self.claims.forget_deleted(&lock.ledger.holders, now.instant);
        self.store.key.follow_ledger(&lock, now.instant);
        self.memory.timers.follow_ledger(&lock.ledger.holders, &self.claims, &self.pods, now);
        if lock.ledger.initialized && !standing::is_unfiled(&lock.ledger, self.view_of(&lock, now)) {
            // The call that was refused is no longer needed.
            self.memory.refusal = None;
        }

        let plan = next_ledger(self.view_of(&lock, now));
        self.memory.waiting_since = plan.waiting_since;
        self.follow_admission(plan.admission, &lock, now);
        work::for_lock(&plan, self.view_of(&lock, now), self.evidence(), &self.traffic)
    }

    pub fn start_store_call(&mut self, call: &StoreCall, now: Instant) {
        self.traffic.store_call_began = Some(now);
        if matches!(call, StoreCall::Inspect(_)) {
            self.store.inspection.handle_start(now);
        }
    }

    pub fn start_api_call(&mut self, call: &ApiCall) {
        self.traffic.api.start(Subject::of(call));
        if let ApiCall::Swap { version, ledger } = call {
            self.store.key.handle_swap_sent(ledger.tenure.as_ref(), *version);
            self.memory.own_expiry = latest_expiry(ledger).cloned();
        }
    }

    /// Gives up any key, or place in the store's queue, that no ledger names. For an operator that stands down.
    pub fn stand_down(&mut self, now: Instant) -> Option<StoreCall> {
        if let Some(lock) = self.lock.get() {
            self.store.key.follow_ledger(lock, now);
        }
        self.store.key.give_up(now);
        self.store.key.releases.last().map(|release| StoreCall::Release(release.tenure.clone()))
    }

    pub fn lock(&self) -> Option<&Arc<Lock>> {
        self.lock.get()
    }

    /// When the oldest live waiter began to wait, as of the last poll.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        self.memory.waiting_since
    }

    /// Whether it has yet to hear how the store was set up from the present spec.
    pub fn awaits_settings(&self) -> bool {
        self.lock().is_some_and(|lock| self.store.settings_generation != Some(lock.generation))
    }

    /// Whether somebody in `namespace` who asks for this ID, and was last seen then, may take the lock. A missing lock
    /// refuses everybody, but a refusal is sure only after reads.
    pub fn access(&self, namespace: &str, id: Option<&str>, seen_at: Instant) -> Access {
        match self.lock().map_or(Access::Refused, |lock| self.namespaces.access(lock, namespace, id)) {
            Access::Refused if !self.evidence().suffices(namespace, seen_at) => Access::Unknown,
            access => access,
        }
    }

    pub fn namespaces(&self) -> &NamespaceCache {
        &self.namespaces
    }

    /// Each with when it was first seen.
    pub fn claims(&self) -> impl Iterator<Item = (&Claim, Instant)> {
        self.claims.iter().map(|tracked| (&tracked.claim, tracked.first_seen))
    }

    pub fn pod_claims(&self, now: Now) -> Vec<PodClaim> {
        pods::pod_claims(self.lock().map(|lock| self.view_of(lock, now)), &self.claims)
    }

    pub fn active_pod(&self, now: Now) -> ActivePod {
        self.lock().map_or(ActivePod::None, |lock| pods::active_pod(self.view_of(lock, now)))
    }

    pub fn container_watches(&self, now: Now) -> Vec<ContainerWatch> {
        self.lock().map_or(Vec::new(), |lock| pods::container_watches(self.view_of(lock, now)))
    }

    /// Whether there is no lock and no claim to decide about.
    pub fn is_empty(&self) -> bool {
        self.lock().is_none() && self.claims.iter().next().is_none()
    }

    fn view_of<'a>(&'a self, lock: &'a Lock, now: Now) -> View<'a> {
        let Self { claims, pods, namespaces, store, memory, api, .. } = self;
        View { lock, claims, pods, namespaces, store, memory, api: *api, now }
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence { lock: &self.lock, namespaces: &self.namespaces, host: &self.host }
    }

    /// Begins to take the key if a waiter needs it, and gives up one that no waiter needs any more.
    fn follow_admission(&mut self, admission: Admission, lock: &Lock, now: Now) {
        let key = &mut self.store.key;
        let has_old_lease = key.tenure().is_some_and(|tenure| tenure.lease() != lock.lease());
        if matches!(admission, Admission::Blocked | Admission::LedgerFull) || has_old_lease {
            key.give_up(now.instant);
        }
        let may_call = self.store.health.retry_at().is_none_or(|retry_at| now.is_past(retry_at));
        if admission == Admission::NeedsKey
            && matches!(key.state, KeyState::Idle)
            && key.releases.is_empty()
            && may_call
        {
            self.last_tenure_id = self.last_tenure_id.wrapping_add(1);
            let id = uuid::Builder::from_random_bytes(self.last_tenure_id.to_be_bytes()).into_uuid().to_string();
            key.start_acquiring(Tenure { id, lease_seconds: lock.lease().duration().as_secs() as i32 }, now.instant);
        }
    }

    fn handle_answer(&mut self, call: &ApiCall, began: Instant, answer: ApiReply, now: Instant) {
        if is_needed_to_grant(call) {
            self.memory.refusal = None;
        }
        // What was read of claims and IDs before this lock was seen may be from before it existed.
        let is_for_this_lock = self.memory.first_seen.is_some_and(|first_seen| began >= first_seen);
        match (answer, call) {
            (ApiReply::Lock(lock) | ApiReply::Conflict(lock), _) => {
                self.handle_event(Event::LockRead { lock, began }, now);
            }
            (ApiReply::Namespace(namespace), ApiCall::ReadNamespace(name)) => {
                self.namespaces.handle_read(name, namespace, began);
            }
            (ApiReply::Claim(Some(claim)), _) => self.update_claim(*claim, Some(began), now),
            (
                ApiReply::Claim(None),
                ApiCall::ReadClaim(claim) | ApiCall::DeleteClaim(claim) | ApiCall::Answer { claim, .. },
            ) => {
                self.delete_claim(&claim.uid, now);
            }
            (ApiReply::Claims(claims), _) => {
                self.memory.listed_claims = is_for_this_lock.then(|| claims.iter().map(|it| it.uid.clone()).collect());
                self.update_claims(claims, began, now);
            }
            (ApiReply::OnceIds(ids), _) if is_for_this_lock => {
                self.memory.saved_once_ids = Some(ids);
                self.memory.save_refused_since = None;
            }
            _ => {}
        }
    }

    fn handle_refusal(&mut self, call: &ApiCall, began: Instant, why: &str, now: Instant) {
        if is_needed_to_grant(call) {
            self.memory.refusal = Some(Fault::denied(format!("{why}; check the operator's roles and any quota")));
        } else if matches!(call, ApiCall::SaveOnceIds { .. }) {
            self.memory.save_refused_since.get_or_insert(now);
        } else if let ApiCall::ReadNamespace(name) = call {
            self.namespaces.handle_read(name, Namespace::default(), began);
        }
    }

    fn update_lock(&mut self, now: Instant, update: impl FnOnce(&mut LockCache)) {
        let earlier = self.lock().cloned();
        update(&mut self.lock);
        let later = self.lock().cloned();
        let same_lock = earlier.as_deref().zip(later.as_deref()).filter(|(earlier, later)| earlier.uid == later.uid);
        let Some((earlier, later)) = same_lock else {
            // Nothing is released: the earlier lock's holders may be at work, and its key still guards them.
            self.store = Store::new(later.as_deref(), self.random.u8(..), now);
            self.memory = LockMemory::new(later.as_deref(), now);
            return;
        };
        self.memory.handle_new_version(earlier, later, now);
        if later.has_moved_from(earlier.location()) {
            self.store = Store::new(Some(later), self.random.u8(..), now);
        } else if earlier.pauses() != later.pauses() {
            self.store.turns = Turns::new(later.pauses());
        }
        if later.ledger.last_fencing_token > earlier.ledger.last_fencing_token {
            self.store.turns.handle_grant(now);
        }
        let expiry = latest_expiry(&later.ledger);
        if expiry > latest_expiry(&earlier.ledger)
            && expiry != self.memory.own_expiry.as_ref()
            && let Some(owned) = self.store.key.ownership_mut()
        {
            owned.handle_foreign_renewal(now);
        }
    }

    fn update_claim(&mut self, claim: Claim, read_began: Option<Instant>, now: Instant) {
        if self.implies_later_lock(&claim) {
            self.lock.suspect_stale(now);
        }
        self.claims.update(claim, read_began, now);
    }

    fn update_claims(&mut self, claims: Vec<Claim>, read_began: Instant, now: Instant) {
        if claims.iter().any(|claim| self.implies_later_lock(claim)) {
            self.lock.suspect_stale(now);
        }
        self.claims.update_all(claims, read_began, now);
    }

    fn delete_claim(&mut self, uid: &str, now: Instant) {
        // Another operator may have deleted it for an edit that we have yet to see, and would do so again.
        let is_standing = self.claims.get(uid).is_some_and(|tracked| tracked.claim.is_standing());
        if is_standing && self.lock().is_some_and(|lock| lock.standing_holder().is_some()) {
            self.lock.suspect_stale(now);
        }
        self.claims.delete(uid, now);
    }

    /// Whether the claim shows the work of an operator that knows a later lock than we do: it was filed for another
    /// standing holder, or its new answer is from another lock, from none, takes a grant back, or tells of another
    /// state of the store.
    fn implies_later_lock(&self, claim: &Claim) -> bool {
        let Some(lock) = self.lock() else { return false };
        let Some(known) = self.claims.get(&claim.uid) else {
            return claim.is_standing() && claim.spec.holder.as_ref() != lock.standing_holder();
        };
        let (before, after) = (&known.claim.status, &claim.status);
        if after.revision <= before.revision {
            return false;
        }
        let is_still_granted = after.is_granted() && after.fencing_token == before.fencing_token;
        let is_taken_back = before.is_granted() && !is_still_granted && !after.is_ended();
        let known_fault = lock.fault_to_tell(claim).map(|fault| &fault.reason);
        let has_other_fault = after.says(reason::WAITING) && after.lock_fault.as_ref() != known_fault;
        // A namespace that is not admitted must not be able to hold up the lock's other answers.
        let is_admitted = self.namespaces.access(lock, &claim.namespace, claim.spec.id.as_deref()) != Access::Refused;
        (is_admitted || after.fencing_token.is_some() || claim_uids(&lock.ledger.holders).contains(&*claim.uid))
            && (claim.is_foreign_to(lock) || after.says(reason::LOCK_NOT_FOUND) || is_taken_back || has_other_fault)
    }
}

fn is_needed_to_grant(call: &ApiCall) -> bool {
    matches!(call, ApiCall::ListClaims | ApiCall::LoadOnceIds | ApiCall::FileStandingClaim { .. })
}
