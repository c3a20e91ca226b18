//! An API server with one lock name: versions, preconditions, finalizers, and a feed for each watch.

use std::collections::BTreeMap;

use super::{
    Clock, Millis,
    trace::{Brief, Trace},
};
use crate::{
    api::{Completion, DistributedLockSpec, LockClaimSpec, LockName, LockTemplateSpec, standing_claim_name},
    arbiter::{ApiCall, ApiReply, Claim, Event, Lock, Namespace, Reference},
    pods::{Candidate, CandidateEvent, Ending, LabelCall, LabelReply, Pod, PodCall, PodEvent, PodReply, Progress},
    reconciler::Input,
    templates::{TemplateCall, TemplateReply},
};

const NAME: &str = "lock";
const ID: &str = "Acme GmbH/42";
/// The lock's namespace, and the one other.
pub const HOST: &str = "host";
pub const GUEST: &str = "guest";
/// The label by which a selector may admit it.
pub const GUEST_LABEL: (&str, &str) = ("tier", "batch");

/// The UID of a lock that is created before anything else.
pub const FIRST_LOCK: &str = "lock-0";

pub const LOCKS: usize = 0;
pub const CLAIMS: usize = 1;
pub const PODS: usize = 2;
pub const NAMESPACES: usize = 3;
pub const TEMPLATES: usize = 4;
pub const CANDIDATES: usize = 5;
pub const FEEDS: usize = 6;

/// The pods in which clients may run.
pub const RUNNERS: [&str; 2] = ["runner-0", "runner-1"];

pub struct Server {
    pub time: Millis,
    pub trace: Trace,
    pub down_until: Millis,
    /// While it is down, calls fail at once rather than hang.
    pub refuses: bool,
    /// As a quota does, for the claims of pods.
    pub refuses_claims: bool,
    pub lock: Option<Lock>,
    /// By UID, as are pods.
    pub claims: BTreeMap<String, Claim>,
    pub pods: BTreeMap<String, Pod>,
    /// How each pod that gave up has ended, by its UID.
    pub endings: BTreeMap<String, Ending>,
    pub candidates: [Candidate; 2],
    /// When each version was written.
    written: Vec<Millis>,
    /// The versions at which each claim was created, and last written by anyone but an operator.
    pub origins: BTreeMap<String, (i64, i64)>,
    pub feeds: [Vec<(Millis, Input)>; FEEDS],
    /// While `uses_template`, every contender asks for one ID of it.
    pub template: Option<LockTemplateSpec>,
    pub uses_template: bool,
    pub is_guest_labelled: bool,
    pub is_host_terminating: bool,
    /// When either namespace, or the selector, last changed.
    pub access_changed: Millis,
    /// The copy of the `once` IDs, which outlives the lock.
    saved_ids: Vec<Completion>,
}

impl Server {
    pub fn new(trace: Trace) -> Self {
        Self {
            time: 0,
            trace,
            down_until: 0,
            refuses: false,
            refuses_claims: false,
            lock: None,
            claims: BTreeMap::new(),
            pods: BTreeMap::new(),
            endings: BTreeMap::new(),
            candidates: RUNNERS.map(|name| Candidate {
                pod: Reference { namespace: HOST.into(), name: name.into(), uid: name.into() },
                version: 0,
                is_candidate: true,
                is_active: false,
                decided_at: None,
            }),
            written: Vec::new(),
            origins: BTreeMap::new(),
            feeds: Default::default(),
            saved_ids: Vec::new(),
            template: None,
            uses_template: false,
            is_guest_labelled: true,
            is_host_terminating: false,
            access_changed: 0,
        }
    }

    pub fn version(&self) -> i64 {
        self.written.len() as i64
    }

    pub fn time_of(&self, version: i64) -> Millis {
        self.written[version as usize - 1]
    }

    pub fn create_lock(&mut self, spec: DistributedLockSpec) {
        self.create_lock_as(spec, false);
    }

    fn create_lock_as(&mut self, spec: DistributedLockSpec, has_finalizer: bool) {
        let uid = format!("lock-{}", self.version());
        self.lock = Some(Lock {
            namespace: HOST.into(),
            name: NAME.into(),
            uid,
            generation: 1,
            has_finalizer,
            spec: Some(spec),
            ..Default::default()
        });
        self.change_lock(|_| {});
    }

    /// The lock, as somebody in this namespace writes it.
    pub fn lock_name(&self, namespace: &str) -> LockName {
        let namespace = (namespace != HOST).then(|| HOST.into());
        LockName { namespace, name: NAME.into(), id: self.uses_template.then(|| ID.into()) }
    }

    pub fn set_template(&mut self, template: Option<LockTemplateSpec>) {
        self.template = template;
        self.feeds[TEMPLATES].push((self.time, Input::TemplateChanged));
    }

    pub fn change_namespace(&mut self, name: &str, change: impl FnOnce(&mut Self)) {
        change(self);
        self.access_changed = self.time;
        self.trace.note(self.time, format_args!("    the namespace {name} is now {:?}", self.read_namespace(name)));
        self.feeds[NAMESPACES].push((self.time, Input::Arbiter(Event::NamespaceChanged(name.into()))));
    }

    pub fn change_lock(&mut self, change: impl FnOnce(&mut Lock)) {
        let Some(lock) = &mut self.lock else { return };
        change(lock);
        lock.wanted_location = lock.spec.as_ref().map(DistributedLockSpec::location);
        self.written.push(self.time);
        lock.version = self.written.len() as i64;
        self.trace.note(self.time, format_args!("    {}", Brief(&*lock)));
        let event = if lock.is_deleting && !lock.has_finalizer {
            Event::LockDeleted { version: self.lock.take().unwrap().version }
        } else {
            Event::LockChanged(lock.clone().into())
        };
        self.feeds[LOCKS].push((self.time, Input::Arbiter(event)));
    }

    /// A spec with a `lock_namespace` is a guest's. Returns its UID. UIDs sort against the order of creation, so that no test passes by their order.
    pub fn create_claim(&mut self, name: &str, spec: LockClaimSpec, first: impl FnOnce(&mut Claim)) -> String {
        let uid = format!("claim-{}", 9999 - self.origins.len());
        let namespace = if spec.lock_namespace.is_some() { GUEST } else { HOST };
        let LockName { name: lock, id, .. } = self.lock_name(namespace);
        let spec = LockClaimSpec { lock, id, ..spec };
        let created = Clock::TRUE.wall(self.time / 1000 * 1000);
        self.claims.insert(
            uid.clone(),
            Claim {
                created,
                namespace: namespace.into(),
                name: name.into(),
                uid: uid.clone(),
                spec,
                ..Default::default()
            },
        );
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
            let events = [Event::ClaimChanged(claim.into()), Event::ClaimDeleted { uid: uid.into() }];
            self.feeds[CLAIMS].extend(events.map(|event| (self.time, Input::Arbiter(event))));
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
        if pod.names_lock() {
            self.feeds[PODS].push((self.time, Input::Pods(PodEvent::Changed(pod.clone().into()))));
        } else if before.names_lock() {
            let events = [PodEvent::Changed(before.into()), PodEvent::Unlisted { uid: uid.into() }];
            self.feeds[PODS].extend(events.map(|event| (self.time, Input::Pods(event))));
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
            self.feeds[PODS]
                .extend(pod.names_lock().then(|| (self.time, Input::Pods(PodEvent::Unlisted { uid: uid.into() }))));
        }
        Some(pod)
    }

    /// What a watch delivers when it starts or starts afresh.
    pub fn list(&self, feed: usize) -> Input {
        match feed {
            LOCKS => Input::Arbiter(Event::LockListed(self.read_lock())),
            CLAIMS => Input::Arbiter(Event::ClaimsListed(self.claims.values().cloned().collect())),
            NAMESPACES => Input::Arbiter(Event::NamespaceChanged(GUEST.into())),
            CANDIDATES => Input::Candidates(CandidateEvent::Listed(self.candidates.to_vec())),
            TEMPLATES => Input::TemplateChanged,
            _ => Input::Pods(PodEvent::Listed(self.pods.values().filter(|pod| pod.names_lock()).cloned().collect())),
        }
    }

    pub fn apply(&mut self, call: ApiCall) -> ApiReply {
        let stored_version = self.lock.as_ref().map(|lock| lock.version);
        match call {
            ApiCall::Swap { version, .. } | ApiCall::SetFinalizer { version, .. }
                if stored_version != Some(version) =>
            {
                return ApiReply::Conflict(self.read_lock());
            }
            ApiCall::Swap { ledger, .. } => self.change_lock(|lock| lock.ledger = *ledger),
            ApiCall::SetFinalizer { is_set, .. } => self.change_lock(|lock| lock.has_finalizer = is_set),
            ApiCall::ReadLock => {}
            ApiCall::ReadNamespace(name) => return ApiReply::Namespace(self.read_namespace(&name)),
            ApiCall::ListClaims => return ApiReply::Claims(self.claims.values().cloned().collect()),
            ApiCall::ReadClaim(claim) => return ApiReply::Claim(self.read_claim(&claim.uid)),
            ApiCall::Answer { claim, status, only_at_version } => {
                let is_next = |stored: &Claim| {
                    stored.status.revision + 1 == status.revision
                        && only_at_version.is_none_or(|it| it == stored.version)
                };
                if self.claims.get(&claim.uid).is_some_and(is_next) {
                    self.store_claim(&claim.uid, |claim| claim.status = *status);
                }
                return ApiReply::Claim(self.read_claim(&claim.uid));
            }
            ApiCall::DeleteClaim(claim) => {
                self.delete_claim(&claim.uid);
                return ApiReply::Claim(None);
            }
            ApiCall::FileStandingClaim { spec, ticket } => {
                return ApiReply::Claim(Some(
                    self.file_claim(&standing_claim_name(NAME), *spec, |claim| claim.ticket = Some(ticket)),
                ));
            }
            ApiCall::LoadOnceIds => return ApiReply::OnceIds(self.saved_ids.clone()),
            ApiCall::SaveOnceIds { lock_uid } => {
                let Some(lock) = self.lock.as_ref().filter(|lock| lock.uid == lock_uid && lock.ledger.initialized)
                else {
                    return ApiReply::Conflict(self.read_lock());
                };
                self.saved_ids.clone_from(&lock.ledger.completed);
                return ApiReply::OnceIds(self.saved_ids.clone());
            }
        }
        ApiReply::Lock(self.read_lock())
    }

    pub fn apply_to_pod(&mut self, call: PodCall) -> PodReply {
        let uid = call.pod().uid.clone();
        if self.pods.get(&uid).is_some_and(|stored| stored.namespace != call.pod().namespace) {
            return PodReply::Pod(None);
        }
        match call {
            PodCall::FileClaim { .. } if self.refuses_claims => return PodReply::Refused,
            PodCall::Read(_) => {}
            PodCall::FileClaim { spec, origin, .. } => {
                return PodReply::Filed(self.file_claim(&uid, *spec, |claim| claim.origin = origin));
            }
            PodCall::MarkWaiting(_, since) => self.change_pod(&uid, |pod| pod.waiting_since = Some(since)),
            PodCall::GiveUp { version, ending, .. } => {
                if let Some(stored) = self.pods.get(&uid).filter(|stored| stored.version == version) {
                    assert!(
                        stored.is_gated && stored.names_lock(),
                        "P7: {uid} was ended though it is not behind our gate"
                    );
                    self.change_pod(&uid, |pod| pod.progress = Progress::Stopped);
                    self.endings.insert(uid.clone(), ending);
                }
            }
            PodCall::Admit { version, grant, .. } => {
                if self.pods.get(&uid).is_some_and(|stored| stored.version == version) {
                    assert!(!self.endings.contains_key(&uid), "{uid} is let in after it gave up");
                    self.change_pod(&uid, |pod| {
                        pod.tokens = grant.tokens;
                        if grant.lets_in_with.is_some() && std::mem::take(&mut pod.is_gated) {
                            pod.progress = Progress::AtWork;
                        }
                    });
                }
            }
            PodCall::MarkReleased(_) => self.change_pod(&uid, |pod| pod.is_marked_released = true),
            PodCall::Delete { version, .. } => {
                if let Some(stored) = self.pods.get(&uid).filter(|stored| stored.version == version) {
                    assert!(stored.names_lock(), "P7: {uid} was deleted though it lacks the label");
                    return PodReply::Pod(self.delete_pod(&uid, false).map(Box::new));
                }
            }
        }
        PodReply::Pod(self.pods.get(&uid).cloned().map(Box::new))
    }

    pub fn apply_to_candidate(&mut self, call: &LabelCall) -> LabelReply {
        let stored = self.candidates.iter_mut().find(|candidate| candidate.pod == call.pod).unwrap();
        if stored.version == call.version {
            self.written.push(self.time);
            stored.version = self.written.len() as i64;
            stored.is_active = call.is_active;
            stored.decided_at = call.decided_at;
            self.trace.note(self.time, format_args!("    {stored:?}"));
            self.feeds[CANDIDATES].push((self.time, Input::Candidates(CandidateEvent::Changed(stored.clone()))));
        }
        let reply = LabelReply::Candidate(Some(stored.clone()));
        assert!(!self.candidates.iter().all(|candidate| candidate.is_active), "two pods are active");
        reply
    }

    pub fn apply_to_template(&mut self, call: TemplateCall) -> TemplateReply {
        match (call, &self.lock) {
            (TemplateCall::ReadTemplate(_), _) => return TemplateReply::Template(self.template.clone().map(Box::new)),
            (TemplateCall::CreateLock(spec), None) => self.create_lock_as(*spec, true),
            (TemplateCall::UpdateLock { uid, generation, spec }, Some(lock))
                if lock.uid == uid && lock.generation == generation =>
            {
                self.access_changed = self.time;
                self.change_lock(|lock| {
                    lock.generation += 1;
                    lock.spec = Some(*spec);
                });
            }
            (TemplateCall::DeleteLock { uid, version }, Some(lock))
                if lock.uid == uid && version.is_none_or(|version| lock.version == version) =>
            {
                assert!(version.is_none() || lock.ledger.holders.is_empty(), "a lock that is held is collected");
                self.change_lock(|lock| lock.is_deleting = true);
            }
            _ => {}
        }
        TemplateReply::Lock(self.read_lock())
    }

    fn read_namespace(&self, name: &str) -> Namespace {
        let (key, value) = GUEST_LABEL;
        let label = (name == GUEST && self.is_guest_labelled).then(|| (key.into(), value.into()));
        Namespace {
            labels: Some(label.into_iter().collect()),
            is_terminating: name == HOST && self.is_host_terminating,
        }
    }

    fn file_claim(&mut self, name: &str, spec: LockClaimSpec, first: impl FnOnce(&mut Claim)) -> Box<Claim> {
        let filed = self.claims.values().find(|claim| claim.name == name).map(|claim| claim.uid.clone());
        let uid = filed.unwrap_or_else(|| self.create_claim(name, spec, first));
        self.read_claim(&uid).unwrap()
    }

    fn store_claim(&mut self, uid: &str, change: impl FnOnce(&mut Claim)) -> bool {
        let Some(claim) = self.claims.get_mut(uid) else { return false };
        change(claim);
        self.written.push(self.time);
        claim.version = self.written.len() as i64;
        self.trace.note(self.time, format_args!("    {}", Brief(&*claim)));
        self.feeds[CLAIMS].push((self.time, Input::Arbiter(Event::ClaimChanged(claim.clone().into()))));
        true
    }

    fn read_lock(&self) -> Option<Box<Lock>> {
        self.lock.clone().map(Box::new)
    }

    fn read_claim(&self, uid: &str) -> Option<Box<Claim>> {
        self.claims.get(uid).cloned().map(Box::new)
    }
}
