//! An API server with one lock name: versions, preconditions, finalizers, and a feed for each watch.

use std::collections::BTreeMap;

use super::{
    Clock, Millis,
    trace::{Brief, Trace},
};
use crate::{
    api::{DistributedLockSpec, Ledger, LockClaimSpec},
    arbiter::{Action, Claim, ClaimChange, ClaimWrite, Event, Lock, Pod, PodChange, PodWrite, Progress, Source},
};

/// The UID of a lock that is created before anything else.
pub const FIRST_LOCK: &str = "lock-0";

pub const LOCKS: usize = 0;
pub const CLAIMS: usize = 1;
pub const PODS: usize = 2;

pub struct Server {
    pub time: Millis,
    pub trace: Trace,
    pub down_until: Millis,
    /// While it is down, calls fail at once rather than hang.
    pub refuses: bool,
    pub lock: Option<Lock>,
    /// By UID, as are pods.
    pub claims: BTreeMap<String, Claim>,
    pub pods: BTreeMap<String, Pod>,
    /// When each version was written.
    written: Vec<Millis>,
    /// The versions at which each claim was created, and last written by anyone but an operator.
    pub origins: BTreeMap<String, (i64, i64)>,
    pub feeds: [Vec<(Millis, Event)>; 3],
}

impl Server {
    pub fn new(trace: Trace) -> Self {
        Self {
            time: 0,
            trace,
            down_until: 0,
            refuses: false,
            lock: None,
            claims: BTreeMap::new(),
            pods: BTreeMap::new(),
            written: Vec::new(),
            origins: BTreeMap::new(),
            feeds: Default::default(),
        }
    }

    pub fn version(&self) -> i64 {
        self.written.len() as i64
    }

    pub fn time_of(&self, version: i64) -> Millis {
        self.written[version as usize - 1]
    }

    pub fn create_lock(&mut self, spec: DistributedLockSpec) {
        self.lock = Some(Lock {
            uid: format!("lock-{}", self.version()),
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
        self.written.push(self.time);
        lock.version = self.written.len() as i64;
        self.trace.note(self.time, format_args!("    {}", Brief(&*lock)));
        let event = if lock.is_deleting && !lock.has_finalizer {
            Event::LockGone { version: self.lock.take().unwrap().version }
        } else {
            Event::Lock(lock.clone().into(), Source::Watch)
        };
        self.feeds[LOCKS].push((self.time, event));
    }

    /// Returns its UID. UIDs sort against the order of creation, so that no test passes by their order.
    pub fn create_claim(&mut self, name: &str, spec: LockClaimSpec, first: impl FnOnce(&mut Claim)) -> String {
        let uid = format!("claim-{}", 999 - self.origins.len());
        self.claims.insert(uid.clone(), Claim { name: name.into(), uid: uid.clone(), spec, ..Default::default() });
        self.origins.insert(uid.clone(), (self.version() + 1, 0));
        self.change_claim(&uid, first);
        uid
    }

    /// Returns whether the claim exists.
    pub fn change_claim(&mut self, uid: &str, change: impl FnOnce(&mut Claim)) -> bool {
        let exists = self.store_claim(uid, change);
        if exists {
            self.origins.get_mut(uid).unwrap().1 = self.written.len() as i64;
        }
        exists
    }

    pub fn delete_claim(&mut self, uid: &str) {
        if let Some(mut claim) = self.claims.remove(uid) {
            self.written.push(self.time);
            claim.version = self.version();
            self.origins.get_mut(uid).unwrap().1 = claim.version;
            self.trace.note(self.time, format_args!("    {uid} is deleted"));
            let events = [Event::Claim(claim.into(), Source::Watch), Event::ClaimGone { uid: uid.into() }];
            self.feeds[CLAIMS].extend(events.map(|event| (self.time, event)));
        }
    }

    pub fn change_pod(&mut self, uid: &str, change: impl FnOnce(&mut Pod)) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        self.written.push(self.time);
        pod.version = self.written.len() as i64;
        let before = pod.clone();
        change(pod);
        self.trace.note(self.time, format_args!("    {}", Brief(&*pod)));
        // To a filtered watch, removing the label is a deletion of the pod as it was.
        if pod.is_labelled {
            self.feeds[PODS].push((self.time, Event::Pod(pod.clone().into(), Source::Watch)));
        } else if before.is_labelled {
            let events = [Event::Pod(before.into(), Source::Watch), Event::PodUnlisted { uid: uid.into() }];
            self.feeds[PODS].extend(events.map(|event| (self.time, event)));
        }
    }

    /// A pod without a node has no kubelet to wait for. Returns its last state.
    pub fn delete_pod(&mut self, uid: &str, is_forced: bool) -> Option<Pod> {
        self.change_pod(uid, |pod| {
            pod.is_deleting = true;
            if pod.node.is_none() {
                pod.progress = Progress::Stopped;
            }
        });
        let pod = self.pods.get(uid)?.clone();
        if is_forced || pod.node.is_none() {
            self.pods.remove(uid);
            self.trace.note(self.time, format_args!("    {uid} is gone"));
            self.feeds[PODS].extend(pod.is_labelled.then(|| (self.time, Event::PodUnlisted { uid: uid.into() })));
        }
        Some(pod)
    }

    /// What a watch delivers when it starts or starts afresh.
    pub fn list(&self, feed: usize) -> Vec<Event> {
        match feed {
            LOCKS if self.lock.is_none() => vec![Event::LockGone { version: i64::MAX }],
            LOCKS => vec![self.read_lock()],
            CLAIMS => self.list_claims(false),
            _ => {
                let pods = self.pods.values().filter(|pod| pod.is_labelled);
                let listed = Event::PodsListed { uids: pods.clone().map(|pod| pod.uid.clone()).collect() };
                pods.map(|pod| Event::Pod(pod.clone().into(), Source::Watch)).chain([listed]).collect()
            }
        }
    }

    /// `version` is that of the lock on which the action was decided.
    pub fn apply(&mut self, action: Action, version: Option<i64>) -> Vec<Event> {
        let is_current = self.lock.as_ref().map(|lock| lock.version) == version;
        match action {
            Action::Swap(_) if !is_current => return vec![Event::SwapRefused, self.read_lock()],
            Action::Swap(ledger) => self.change_lock(|lock| lock.ledger = *ledger),
            Action::SetFinalizer(on) if is_current => {
                self.change_lock(|lock| lock.has_finalizer = on);
                return self.list(LOCKS);
            }
            Action::Survey => return self.list_claims(true),
            Action::ReadClaim(claim) => return vec![self.read_claim(&claim.uid)],
            Action::ReadPod(pod) => return vec![self.read_pod(&pod.uid)],
            Action::WriteClaims(writes) => return writes.into_iter().map(|write| self.write_claim(write)).collect(),
            Action::WritePods(writes) => return writes.into_iter().map(|write| self.write_pod(write)).collect(),
            Action::FileClaim(spec) => {
                let name = spec.pod.as_ref().unwrap().uid.clone();
                let filed = self.claims.values().find(|claim| claim.name == name).map(|claim| claim.uid.clone());
                let uid = filed.unwrap_or_else(|| self.create_claim(&name, *spec, |_| {}));
                return vec![self.read_claim(&uid)];
            }
            _ => {}
        }
        vec![self.read_lock()]
    }

    fn list_claims(&self, is_survey: bool) -> Vec<Event> {
        let listed = Event::ClaimsListed { uids: self.claims.keys().cloned().collect(), is_survey };
        let claims = self.claims.values().map(|claim| {
            let written = self.time_of(self.origins[&claim.uid].1) / 1000 * 1000;
            Claim { last_written: (!is_survey).then(|| Clock::TRUE.wall(written)), ..claim.clone() }
        });
        claims.map(|claim| Event::Claim(claim.into(), Source::Read)).chain([listed]).collect()
    }

    fn store_claim(&mut self, uid: &str, change: impl FnOnce(&mut Claim)) -> bool {
        let Some(claim) = self.claims.get_mut(uid) else { return false };
        change(claim);
        self.written.push(self.time);
        claim.version = self.written.len() as i64;
        self.trace.note(self.time, format_args!("    {}", Brief(&*claim)));
        self.feeds[CLAIMS].push((self.time, Event::Claim(claim.clone().into(), Source::Watch)));
        true
    }

    fn write_claim(&mut self, ClaimWrite { claim, seen_version, change }: ClaimWrite) -> Event {
        match (change, self.claims.get(&claim.uid)) {
            (ClaimChange::Delete, _) => self.delete_claim(&claim.uid),
            (ClaimChange::Answer { status, is_pinned }, Some(stored))
                if stored.status.revision + 1 == status.revision && (!is_pinned || stored.version == seen_version) =>
            {
                self.store_claim(&claim.uid, |claim| claim.status = status);
            }
            _ => {}
        }
        self.read_claim(&claim.uid)
    }

    fn write_pod(&mut self, PodWrite { pod, seen_version, change }: PodWrite) -> Event {
        match change {
            PodChange::Admit(token) => self.change_pod(&pod.uid, |pod| {
                pod.token = Some(token);
                if std::mem::take(&mut pod.is_gated) {
                    pod.progress = Progress::AtWork;
                }
            }),
            PodChange::MarkReleased => self.change_pod(&pod.uid, |pod| pod.is_marked_released = true),
            PodChange::Delete(_) => {
                if let Some(stored) = self.pods.get(&pod.uid).filter(|stored| stored.version == seen_version) {
                    assert!(stored.is_labelled, "P7: {} was deleted though it lacks the label", pod.uid);
                    return Event::Pod(self.delete_pod(&pod.uid, false).unwrap().into(), Source::Read);
                }
            }
        }
        self.read_pod(&pod.uid)
    }

    fn read_lock(&self) -> Event {
        self.lock.clone().map_or(Event::NoLock, |lock| Event::Lock(lock.into(), Source::Read))
    }

    fn read_claim(&self, uid: &str) -> Event {
        let claim = self.claims.get(uid).cloned();
        claim.map_or_else(|| Event::ClaimGone { uid: uid.into() }, |claim| Event::Claim(claim.into(), Source::Read))
    }

    fn read_pod(&self, uid: &str) -> Event {
        let pod = self.pods.get(uid).cloned();
        pod.map_or_else(|| Event::PodGone { uid: uid.into() }, |pod| Event::Pod(pod.into(), Source::Read))
    }
}
