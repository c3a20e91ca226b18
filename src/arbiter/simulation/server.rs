//! An API server with one lock name: versions, preconditions, finalizers, and a history for each watch.

use std::collections::BTreeMap;

use super::Millis;
use crate::{
    api::{DistributedLockSpec, Ledger, LockClaimSpec},
    arbiter::{Action, Claim, ClaimChange, ClaimWrite, Event, Lock, Source},
};

#[derive(Default)]
pub struct Server {
    pub down_until: Millis,
    pub lock: Option<Lock>,
    /// By UID.
    pub claims: BTreeMap<String, Claim>,
    /// Each version, and whether it was a deletion.
    pub lock_history: Vec<(Lock, bool)>,
    pub claim_history: Vec<(Claim, bool)>,
    pub version: i64,
}

impl Server {
    pub fn create_lock(&mut self, spec: DistributedLockSpec) {
        self.lock = Some(Lock {
            uid: format!("lock-{}", self.version),
            version: 0,
            generation: 1,
            is_deleting: false,
            has_finalizer: false,
            other_finalizers: Vec::new(),
            spec: Some(spec),
            key: Some("key".into()),
            ledger: Ledger::default(),
        });
        self.change_lock(|_| {});
    }

    pub fn change_lock(&mut self, change: impl FnOnce(&mut Lock)) {
        let Some(lock) = &mut self.lock else { return };
        change(lock);
        self.version += 1;
        lock.version = self.version;
        let is_gone = lock.is_deleting && !lock.has_finalizer;
        self.lock_history.push((lock.clone(), is_gone));
        self.lock.take_if(|_| is_gone);
    }

    /// Deletes the lock, finalizer or not, and creates it again.
    pub fn replace_lock(&mut self) {
        let spec = self.lock.as_ref().and_then(|lock| lock.spec.clone()).unwrap();
        self.change_lock(|lock| (lock.is_deleting, lock.has_finalizer) = (true, false));
        self.create_lock(spec);
    }

    /// Returns its UID. UIDs sort against the order of creation, so that no test passes by their order.
    pub fn create_claim(&mut self, name: &str, spec: LockClaimSpec, first: impl FnOnce(&mut Claim)) -> String {
        let uid = format!("claim-{}", 9_999_999 - self.version);
        self.claims.insert(uid.clone(), Claim { name: name.into(), uid: uid.clone(), spec, ..Default::default() });
        self.change_claim(&uid, first);
        uid
    }

    pub fn change_claim(&mut self, uid: &str, change: impl FnOnce(&mut Claim)) -> bool {
        let Some(claim) = self.claims.get_mut(uid) else { return false };
        change(claim);
        self.version += 1;
        claim.version = self.version;
        self.claim_history.push((claim.clone(), false));
        true
    }

    pub fn delete_claim(&mut self, uid: &str) {
        if self.change_claim(uid, |_| {}) {
            self.claim_history.last_mut().unwrap().1 = true;
            self.claims.remove(uid);
        }
    }

    pub fn list(&self, is_survey: bool) -> Vec<Event> {
        let listed = Event::ClaimsListed { uids: self.claims.keys().cloned().collect(), is_survey };
        self.claims.keys().map(|uid| self.read_claim(uid)).chain([listed]).collect()
    }

    pub fn read_lock(&self) -> Event {
        self.lock.clone().map_or(Event::NoLock, |lock| Event::Lock(lock.into(), Source::Read))
    }

    /// `version` is that of the lock on which the action was decided.
    pub fn apply(&mut self, action: &Action, version: Option<i64>) -> Vec<Event> {
        let is_current = self.lock.as_ref().map(|lock| lock.version) == version;
        match action {
            Action::Swap(_) if !is_current => return vec![Event::SwapRefused, self.read_lock()],
            Action::Swap(ledger) => self.change_lock(|lock| lock.ledger = *ledger.clone()),
            Action::SetFinalizer(on) if is_current => self.change_lock(|lock| lock.has_finalizer = *on),
            Action::Survey => return self.list(true),
            Action::ReadClaim(claim) => return vec![self.read_claim(&claim.uid)],
            Action::WriteClaims(writes) => return writes.iter().map(|write| self.write_claim(write)).collect(),
            _ => {}
        }
        vec![self.read_lock()]
    }

    fn write_claim(&mut self, ClaimWrite { claim, seen_version, change }: &ClaimWrite) -> Event {
        match (change, self.claims.get(&claim.uid)) {
            (ClaimChange::Delete, _) => self.delete_claim(&claim.uid),
            (ClaimChange::Answer { status, is_pinned }, Some(stored))
                if stored.status.revision + 1 == status.revision && (!is_pinned || stored.version == *seen_version) =>
            {
                self.change_claim(&claim.uid, |claim| claim.status = status.clone());
            }
            _ => {}
        }
        self.read_claim(&claim.uid)
    }

    fn read_claim(&self, uid: &str) -> Event {
        let claim = self.claims.get(uid).cloned();
        claim.map_or(Event::ClaimGone { uid: uid.into() }, |claim| Event::Claim(claim.into(), Source::Read))
    }
}
