//! Sends each watch event to the inbox of the lock that it concerns.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use k8s_openapi::api::core::v1 as core;
use kube::{ResourceExt, api::DynamicObject, runtime::watcher};
use tokio::sync::mpsc;

use super::{decode, decode_pod, names::LockName, worker::Inbox};
use crate::{
    api::pod::LABEL,
    arbiter::{Claim, Event},
    pods::{Pod, PodEvent},
    reconciler::Input,
    transport,
};

#[derive(Default)]
pub struct Router {
    senders: HashMap<LockName, mpsc::UnboundedSender<Box<Input>>>,
    /// The inboxes that have no worker yet.
    unserved: Vec<(LockName, Inbox)>,
    /// The listed locks that have the finalizer.
    in_use: HashSet<LockName>,
    /// What each list that is under way has shown so far.
    listed_locks: HashSet<LockName>,
    listed_claims: HashMap<LockName, Vec<Claim>>,
    listed_pods: HashMap<LockName, Vec<Pod>>,
    finished_lists: HashSet<Kind>,
    /// The lock that each pod named last, by the pod's UID.
    pod_locks: HashMap<String, LockName>,
}

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Lock,
    Claim,
    Pod,
}

impl Router {
    pub fn route_lock(&mut self, event: watcher::Event<DynamicObject>) {
        let name = |lock: &DynamicObject| LockName::beside(lock, &lock.name_any());
        match event {
            watcher::Event::Init => self.listed_locks.clear(),
            watcher::Event::InitApply(lock) => {
                self.listed_locks.insert(name(&lock));
                if !lock.finalizers().is_empty() {
                    self.in_use.insert(name(&lock));
                }
                self.tell_arbiter(name(&lock), Event::LockListed(Some(decode::lock(&lock).into())));
            }
            watcher::Event::InitDone => {
                let listed = mem::take(&mut self.listed_locks);
                for name in self.known_names().difference(&listed) {
                    self.tell_arbiter(name.clone(), Event::LockListed(None));
                }
                self.finished_lists.insert(Kind::Lock);
                tracing::info!(locks = listed.len(), "watching");
            }
            watcher::Event::Apply(lock) => {
                self.tell_arbiter(name(&lock), Event::LockChanged(decode::lock(&lock).into()))
            }
            watcher::Event::Delete(lock) => {
                self.tell_arbiter(name(&lock), Event::LockDeleted { version: transport::version(&lock) });
            }
        }
    }

    pub fn route_claim(&mut self, event: watcher::Event<DynamicObject>) {
        let name = |claim: &DynamicObject| LockName::beside(claim, decode::lock_name(claim));
        match event {
            watcher::Event::Init => self.listed_claims.clear(),
            watcher::Event::InitApply(claim) => {
                self.listed_claims.entry(name(&claim)).or_default().push(decode::claim(&claim));
            }
            watcher::Event::InitDone => {
                let listed = mem::take(&mut self.listed_claims);
                self.send_lists(listed, |claims| Input::Arbiter(Event::ClaimsListed(claims)));
                self.finished_lists.insert(Kind::Claim);
            }
            watcher::Event::Apply(claim) => {
                self.tell_arbiter(name(&claim), Event::ClaimChanged(decode::claim(&claim).into()));
            }
            watcher::Event::Delete(claim) => {
                // Its last state may carry a release.
                self.tell_arbiter(name(&claim), Event::ClaimChanged(decode::claim(&claim).into()));
                self.tell_arbiter(name(&claim), Event::ClaimDeleted { uid: claim.uid().unwrap_or_default() });
            }
        }
    }

    pub fn route_pod(&mut self, event: watcher::Event<core::Pod>) {
        match event {
            watcher::Event::Init => self.listed_pods.clear(),
            watcher::Event::InitApply(pod) => {
                let (name, pod) = self.place_pod(&pod);
                self.listed_pods.entry(name).or_default().push(pod);
            }
            watcher::Event::InitDone => {
                let listed = mem::take(&mut self.listed_pods);
                let present: HashSet<_> = listed.values().flatten().map(|pod| &pod.uid).collect();
                self.pod_locks.retain(|uid, _| present.contains(uid));
                self.send_lists(listed, |pods| Input::Pods(PodEvent::Listed(pods)));
                self.finished_lists.insert(Kind::Pod);
            }
            watcher::Event::Apply(pod) => {
                let (name, pod) = self.place_pod(&pod);
                self.send(name, Input::Pods(PodEvent::Changed(pod.into())));
            }
            watcher::Event::Delete(pod) => {
                let (name, pod) = self.place_pod(&pod);
                let uid = pod.uid.clone();
                self.pod_locks.remove(&uid);
                self.send(name.clone(), Input::Pods(PodEvent::Changed(pod.into())));
                self.send(name, Input::Pods(PodEvent::Unlisted { uid }));
            }
        }
    }

    pub fn go_without_pods(&mut self) {
        self.finished_lists.insert(Kind::Pod);
    }

    /// No worker may start before this, or it could take a lock for free whose holders it has yet to hear of.
    pub fn has_listed_all(&self) -> bool {
        [Kind::Lock, Kind::Claim, Kind::Pod].iter().all(|kind| self.finished_lists.contains(kind))
    }

    /// The locks that are in use come first.
    pub fn take_unserved(&mut self) -> Vec<(LockName, Inbox)> {
        let in_use = mem::take(&mut self.in_use);
        self.unserved.sort_by_key(|(name, _)| !in_use.contains(name));
        mem::take(&mut self.unserved)
    }

    /// Takes the inbox of a worker that had nothing left to do. Something may have come since.
    pub fn take_back(&mut self, name: LockName, inbox: Inbox) {
        if inbox.is_empty() {
            self.senders.remove(&name);
        } else {
            self.unserved.push((name, inbox));
        }
    }

    /// Notes which lock the pod names now, and tells the one that it named before.
    fn place_pod(&mut self, object: &core::Pod) -> (LockName, Pod) {
        let label = object.labels().get(LABEL).map_or("", String::as_str);
        // No lock has either name, but an empty one would turn a read of the lock into a list.
        let name = LockName::beside(object, if label.is_empty() { "_" } else { label });
        let pod = decode_pod::pod(object, label);
        if let Some(earlier) = self.pod_locks.insert(pod.uid.clone(), name.clone()).filter(|earlier| *earlier != name) {
            self.send(earlier, Input::Pods(PodEvent::Unlisted { uid: pod.uid.clone() }));
        }
        (name, pod)
    }

    /// A lock of which the list shows nothing gets an empty one.
    fn send_lists<T>(&mut self, mut listed: HashMap<LockName, Vec<T>>, input: fn(Vec<T>) -> Input) {
        for name in self.known_names() {
            listed.entry(name).or_default();
        }
        for (name, objects) in listed {
            self.send(name, input(objects));
        }
    }

    fn known_names(&self) -> HashSet<LockName> {
        self.senders.keys().cloned().collect()
    }

    fn tell_arbiter(&mut self, name: LockName, event: Event) {
        self.send(name, Input::Arbiter(event));
    }

    fn send(&mut self, name: LockName, input: Input) {
        let sender = self.senders.entry(name).or_insert_with_key(|name| {
            let (sender, inbox) = mpsc::unbounded_channel();
            self.unserved.push((name.clone(), inbox));
            sender
        });
        _ = sender.send(input.into());
    }
}
