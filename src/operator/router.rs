//! Sends each watch event to the inboxes of the locks that it concerns.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kube::{ResourceExt, api::DynamicObject, runtime::watcher};

use super::{
    decode, decode_pod,
    inboxes::{Inbox, Inboxes},
    names::{ObjectName, Served},
};
use crate::{
    api::{
        MAX_NAME_LENGTH,
        condition::{Fault, FaultKind},
        is_object_name,
        pod::CANDIDATE,
    },
    arbiter::{Claim, Event},
    pods::{Candidate, CandidateEvent, Pod, PodEvent},
    reconciler::Input,
    transport,
};

/// The namespace that a watch covers, or `None` for the whole cluster.
pub type Scope = Option<String>;

pub struct Router {
    served: Arc<Served>,
    inboxes: Inboxes,
    lists: HashMap<Scope, Lists>,
    /// The listed locks that have the finalizer.
    in_use: HashSet<ObjectName>,
    /// Each pod's namespace and the locks that it named last, by its UID.
    pod_locks: HashMap<String, (String, Vec<ObjectName>)>,
}

/// What each list of one scope that is under way has shown so far.
#[derive(Default)]
struct Lists {
    locks: HashSet<ObjectName>,
    claims: HashMap<ObjectName, Vec<Claim>>,
    pods: HashMap<ObjectName, Vec<Pod>>,
    candidates: HashMap<ObjectName, Vec<Candidate>>,
    finished: HashSet<Kind>,
    is_refused: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Lock,
    Claim,
    Pod,
}

impl Router {
    pub fn new(served: Arc<Served>) -> Self {
        let lists = served.scopes().into_iter().map(|scope| (scope.map(Into::into), Lists::default())).collect();
        Self { served, inboxes: Inboxes::default(), lists, in_use: HashSet::new(), pod_locks: HashMap::new() }
    }

    pub fn route_lock(&mut self, scope: &Scope, event: watcher::Event<DynamicObject>) {
        match event {
            watcher::Event::Init => self.lists(scope).locks.clear(),
            watcher::Event::InitApply(lock) => {
                let name = self.place_lock(&lock);
                self.lists(scope).locks.insert(name.clone());
                if !lock.finalizers().is_empty() {
                    self.in_use.insert(name.clone());
                }
                self.tell_arbiter(name, Event::LockListed(Some(decode::lock(&lock).into())));
            }
            watcher::Event::InitDone => {
                let listed = mem::take(&mut self.lists(scope).locks);
                let missing = self.inboxes.locks_in(scope).into_iter().filter(|name| !listed.contains(name));
                for name in missing {
                    self.tell_arbiter(name, Event::LockListed(None));
                }
                self.lists(scope).finished.insert(Kind::Lock);
                tracing::info!(locks = listed.len(), "watching");
            }
            watcher::Event::Apply(lock) => {
                let name = self.place_lock(&lock);
                self.tell_arbiter(name, Event::LockChanged(decode::lock(&lock).into()));
            }
            watcher::Event::Delete(lock) => {
                let name = self.place_lock(&lock);
                self.tell_arbiter(name, Event::LockDeleted { version: transport::version(&lock) });
            }
        }
    }

    pub fn route_claim(&mut self, scope: &Scope, event: watcher::Event<DynamicObject>) {
        match event {
            watcher::Event::Init => self.lists(scope).claims.clear(),
            watcher::Event::InitApply(claim) => {
                let (name, claim) = self.place_claim(&claim);
                // A vector would otherwise begin with room for four, and most locks have one.
                self.lists(scope).claims.entry(name).or_insert_with(|| Vec::with_capacity(1)).push(claim);
            }
            watcher::Event::InitDone => {
                let listed = mem::take(&mut self.lists(scope).claims);
                for (name, claims) in &listed {
                    claims.iter().for_each(|claim| self.note_claim(name, claim));
                }
                self.send_lists(scope, listed, |claims| Input::Arbiter(Event::ClaimsListed(claims)));
                self.lists(scope).finished.insert(Kind::Claim);
            }
            watcher::Event::Apply(claim) => {
                let (name, claim) = self.place_claim(&claim);
                self.note_claim(&name, &claim);
                self.tell_arbiter(name, Event::ClaimChanged(claim.into()));
            }
            watcher::Event::Delete(claim) => {
                let (name, claim) = self.place_claim(&claim);
                let uid = claim.uid.clone();
                // Its last state may carry a release.
                self.tell_arbiter(name.clone(), Event::ClaimChanged(claim.into()));
                self.tell_arbiter(name, Event::ClaimDeleted { uid });
            }
        }
    }

    pub fn route_pod(&mut self, scope: &Scope, event: watcher::Event<core::Pod>) {
        match event {
            watcher::Event::Init => self.lists(scope).pods.clear(),
            watcher::Event::InitApply(pod) => {
                for (name, pod) in self.place_pod(&pod) {
                    self.lists(scope).pods.entry(name).or_default().push(pod);
                }
            }
            watcher::Event::InitDone => {
                let listed = mem::take(&mut self.lists(scope).pods);
                let present: HashSet<_> = listed.values().flatten().map(|pod| &pod.uid).collect();
                let is_elsewhere = |namespace: &String| scope.as_ref().is_some_and(|scope| scope != namespace);
                self.pod_locks.retain(|uid, (namespace, _)| present.contains(uid) || is_elsewhere(namespace));
                for (name, pods) in &listed {
                    pods.iter().for_each(|pod| self.note_pod(name, pod));
                }
                self.send_lists(scope, listed, |pods| Input::Pods(PodEvent::Listed(pods)));
                self.lists(scope).finished.insert(Kind::Pod);
            }
            watcher::Event::Apply(pod) => {
                for (name, pod) in self.place_pod(&pod) {
                    self.note_pod(&name, &pod);
                    self.inboxes.send(name, Input::Pods(PodEvent::Changed(pod.into())));
                }
            }
            watcher::Event::Delete(object) => {
                let uid = object.uid().unwrap_or_default();
                for (name, pod) in self.place_pod(&object) {
                    self.inboxes.send(name.clone(), Input::Pods(PodEvent::Changed(pod.into())));
                    self.inboxes.send(name, Input::Pods(PodEvent::Unlisted { uid: uid.clone() }));
                }
                self.pod_locks.remove(&uid);
            }
        }
    }

    pub fn route_candidate(&mut self, scope: &Scope, event: watcher::Event<core::Pod>) {
        let place = |pod: &core::Pod| {
            let name = pod.labels().get(CANDIDATE).filter(|name| is_object_name(name, MAX_NAME_LENGTH))?.clone();
            let candidate = decode_pod::candidate(pod, &name);
            Some((ObjectName { namespace: candidate.pod.namespace.clone(), name }, candidate))
        };
        let changed = match event {
            watcher::Event::Init => return self.lists(scope).candidates.clear(),
            watcher::Event::InitApply(pod) => {
                if let Some((name, candidate)) = place(&pod) {
                    self.lists(scope).candidates.entry(name).or_default().push(candidate);
                }
                return;
            }
            watcher::Event::InitDone => {
                let mut listed = mem::take(&mut self.lists(scope).candidates);
                for name in self.inboxes.locks_in(scope) {
                    listed.entry(name).or_default();
                }
                for (name, candidates) in listed {
                    self.inboxes.send(name, Input::Candidates(CandidateEvent::Listed(candidates)));
                }
                return;
            }
            watcher::Event::Apply(pod) => place(&pod),
            watcher::Event::Delete(pod) => {
                place(&pod).map(|(name, it)| (name, Candidate { is_candidate: false, ..it }))
            }
        };
        if let Some((name, candidate)) = changed {
            self.inboxes.send(name, Input::Candidates(CandidateEvent::Changed(candidate)));
        }
    }

    pub fn route_template(&mut self, scope: &Scope, event: watcher::Event<DynamicObject>) {
        match event {
            watcher::Event::Init | watcher::Event::InitApply(_) => {}
            watcher::Event::InitDone => self.inboxes.tell_of_template(scope, None),
            watcher::Event::Apply(template) | watcher::Event::Delete(template) => {
                self.inboxes.tell_of_template(&template.namespace(), Some(&template.name_any()));
            }
        }
    }

    pub fn route_namespace(&mut self, event: watcher::Event<core::Namespace>) {
        match event {
            watcher::Event::Init | watcher::Event::InitApply(_) => {}
            watcher::Event::InitDone => self.inboxes.tell_of_namespace(None),
            watcher::Event::Apply(namespace) | watcher::Event::Delete(namespace) => {
                self.inboxes.tell_of_namespace(Some(&namespace.name_any()));
            }
        }
    }

    /// Namespaces need no watch, nor the right to one, until then.
    pub fn has_had_guest(&self) -> bool {
        self.inboxes.has_had_guest()
    }

    pub fn go_without_pods(&mut self, scope: &Scope) {
        self.lists(scope).finished.insert(Kind::Pod);
    }

    /// The locks of other namespaces do not wait for this one any longer.
    pub fn note_refusal(&mut self, scope: &Scope) {
        self.lists(scope).is_refused = true;
    }

    /// No worker may start before this, or it could take a lock for free whose holders it has yet to hear of.
    pub fn has_listed_all(&self) -> bool {
        self.lists.values().all(|lists| lists.is_finished() || lists.is_refused)
            && self.lists.values().any(Lists::is_finished)
    }

    /// The inboxes that need a worker. The locks that are in use come first.
    pub fn take_unserved(&mut self) -> Vec<(ObjectName, Inbox)> {
        let is_listed = |name: &ObjectName| {
            let lists = self.lists.get(&None).or_else(|| self.lists.get(&Some(name.namespace.clone())));
            lists.is_some_and(Lists::is_finished)
        };
        let mut unserved = self.inboxes.take_unserved(is_listed);
        let in_use = mem::take(&mut self.in_use);
        unserved.sort_by_key(|(name, _)| !in_use.contains(name));
        unserved
    }

    pub fn take_back(&mut self, name: ObjectName, inbox: Inbox) {
        self.inboxes.take_back(name, inbox);
    }

    fn place_lock(&mut self, lock: &DynamicObject) -> ObjectName {
        let name = ObjectName { namespace: lock.namespace().unwrap_or_default(), name: lock.name_any() };
        if let Some(template) = lock.data["spec"]["madeFrom"]["template"].as_str() {
            self.inboxes.note_template(&name, template);
        }
        name
    }

    fn place_claim(&self, object: &DynamicObject) -> (ObjectName, Claim) {
        let mut claim = decode::claim(object);
        let lock = claim.lock_name();
        if let Err(message) = self.served.check(&lock) {
            claim.invalid_because = Some(Fault { kind: FaultKind::NotServed, message });
            return (ObjectName::for_the_invalid(&claim.namespace), claim);
        }
        (ObjectName::of(&lock), claim)
    }

    fn note_claim(&mut self, name: &ObjectName, claim: &Claim) {
        let template = claim.spec.id.as_ref().map(|_| claim.spec.lock.as_str());
        self.inboxes.note_contender(name, &claim.namespace, template);
    }

    fn note_pod(&mut self, name: &ObjectName, pod: &Pod) {
        let template = pod.lock().filter(|lock| lock.id.is_some()).map(|lock| lock.name.as_str());
        self.inboxes.note_contender(name, &pod.namespace, template);
    }

    /// Notes which locks the pod names now, and tells those that it names no longer.
    fn place_pod(&mut self, object: &core::Pod) -> Vec<(ObjectName, Pod)> {
        let uid = object.uid().unwrap_or_default();
        let placed = decode_pod::for_each_lock(object, &self.served);
        let names: Vec<_> = placed.iter().map(|(name, _)| name.clone()).collect();
        let earlier = self.pod_locks.insert(uid.clone(), (object.namespace().unwrap_or_default(), names.clone()));
        for name in earlier.into_iter().flat_map(|(_, names)| names).filter(|name| !names.contains(name)) {
            self.inboxes.send(name, Input::Pods(PodEvent::Unlisted { uid: uid.clone() }));
        }
        placed
    }

    /// A lock of which the list shows nothing gets an empty one. What a lock knows from other scopes is then read again.
    fn send_lists<T>(&mut self, scope: &Scope, mut listed: HashMap<ObjectName, Vec<T>>, input: fn(Vec<T>) -> Input) {
        for name in self.inboxes.locks_wanted_in(scope) {
            listed.entry(name).or_default();
        }
        for (name, objects) in listed {
            self.inboxes.send(name, input(objects));
        }
    }

    fn lists(&mut self, scope: &Scope) -> &mut Lists {
        self.lists.entry(scope.clone()).or_default()
    }

    fn tell_arbiter(&mut self, name: ObjectName, event: Event) {
        self.inboxes.send(name, Input::Arbiter(event));
    }
}

impl Lists {
    fn is_finished(&self) -> bool {
        [Kind::Lock, Kind::Claim, Kind::Pod].iter().all(|kind| self.finished.contains(kind))
    }
}
