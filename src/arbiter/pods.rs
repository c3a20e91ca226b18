//! The pods that name one lock, and those that still hold it without its label.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Instant,
};

use super::{Claim, Notice, Now, Pod, Progress, Reference, Source};

#[derive(Default)]
pub struct Pods {
    known: BTreeMap<String, Sighting>,
    /// With when that was learnt.
    gone: HashMap<String, Instant>,
}

pub struct Sighting {
    pub pod: Pod,
    pub first_seen: Instant,
    pub last_seen: Instant,
    /// The watch has dropped it or its claim has gone, and no read has said why.
    pub is_unlisted: bool,
    /// A watch reports the removal of the label with the label still on, so only a read shows that it is there.
    pub is_read: bool,
    told: Vec<&'static str>,
}

impl Pods {
    /// Returns whether the pod is new.
    pub fn observe(&mut self, mut pod: Pod, source: Source, now: Now) -> bool {
        let is_read = source == Source::Read;
        let Some(known) = self.known.get_mut(&pod.uid) else {
            let (first_seen, last_seen) = (now.instant, now.instant);
            let sighting = Sighting { pod, first_seen, last_seen, is_unlisted: false, is_read, told: Vec::new() };
            return self.known.insert(sighting.pod.uid.clone(), sighting).is_none();
        };
        if is_read || pod.version > known.pod.version {
            if known.pod.progress == Progress::Stopped {
                pod.progress = Progress::Stopped;
            }
            (known.pod, known.last_seen, known.is_unlisted, known.is_read) = (pod, now.instant, false, is_read);
        }
        false
    }

    pub fn unlist(&mut self, is_missing: impl Fn(&str) -> bool) {
        self.known.values_mut().filter(|it| is_missing(&it.pod.uid)).for_each(|known| known.is_unlisted = true);
    }

    pub fn depart(&mut self, uid: String, now: Now) {
        self.unlist(|it| it == uid);
        self.gone.entry(uid).or_insert(now.instant);
    }

    /// Forgets the pods that are neither watched nor `named` by a claim or the ledger.
    pub fn prune(&mut self, named: &HashSet<&str>) {
        self.known.retain(|uid, known| {
            let is_absent = known.is_unlisted && (self.gone.contains_key(uid) || !known.pod.contends());
            named.contains(uid.as_str()) || known.pod.is_labelled && !is_absent
        });
        self.gone.retain(|uid, _| named.contains(uid.as_str()));
    }

    /// Returns whether this is news to the pod.
    pub fn note_told(&mut self, notice: &Notice) -> bool {
        let known = self.known.get_mut(&notice.pod.uid).filter(|known| !known.told.contains(&notice.reason));
        known.map(|known| known.told.push(notice.reason)).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sighting> {
        self.known.values()
    }

    pub fn sighting(&self, uid: &str) -> Option<&Sighting> {
        self.known.get(uid)
    }

    pub fn get(&self, uid: &str) -> Option<&Pod> {
        self.known.get(uid).map(|known| &known.pod)
    }

    pub fn is_gone(&self, uid: &str) -> bool {
        self.gone.contains_key(uid)
    }

    pub fn gone_since(&self, uid: &str) -> Option<Instant> {
        self.gone.get(uid).copied()
    }

    /// The pods that want the lock or have it.
    pub fn contenders(&self) -> impl Iterator<Item = &Pod> {
        self.known.keys().filter_map(|uid| self.contender(uid))
    }

    pub fn contender(&self, uid: &str) -> Option<&Pod> {
        self.get(uid).filter(|pod| pod.contends() && !self.is_gone(uid))
    }

    pub fn can_be_granted(&self, uid: &str) -> bool {
        self.contender(uid).is_some_and(|pod| pod.fault.is_none())
    }

    /// Whether it has stopped, or runs on without the lock by its own choice.
    pub fn has_let_go(&self, uid: &str) -> bool {
        self.get(uid).is_some_and(|pod| pod.progress == Progress::Stopped || pod.is_marked_released)
    }

    /// Whether it is known to want the lock no longer. It may still be at work.
    pub fn is_leaving(&self, uid: &str) -> bool {
        self.is_gone(uid) || self.get(uid).is_some_and(|pod| !pod.contends())
    }

    /// Whether no more news of it will come, though nothing proves that it has stopped.
    pub fn is_written_off(&self, uid: &str) -> bool {
        self.is_gone(uid) || self.get(uid).is_some_and(|pod| pod.progress == Progress::WrittenOff)
    }

    /// Whether a claim that holds nothing is left over, or was filed for annotations that have changed since.
    pub fn has_no_use_for(&self, uid: &str, claim: &Claim) -> bool {
        match (self.contender(uid), claim.status.fencing_token) {
            (Some(pod), None) => (pod.mode, pod.priority) != (claim.spec.mode, claim.spec.priority),
            // Its token is all that tells a later lock of this name to wait for it.
            (_, Some(_)) => self.has_let_go(uid) || self.is_gone(uid),
            (None, None) => self.is_leaving(uid),
        }
    }
}

impl Pod {
    pub(super) fn reference(&self) -> Reference {
        Reference { name: self.name.clone(), uid: self.uid.clone() }
    }

    fn contends(&self) -> bool {
        let is_over = matches!(self.progress, Progress::WrittenOff | Progress::Stopped);
        self.is_labelled && !(self.is_deleting || self.is_marked_released || is_over)
    }
}
