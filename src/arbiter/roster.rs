//! The claims on one lock, and when each was last heard from.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{Claim, Now, Reference, Source, pods::Pods, timer::Timer, trouble::LONGEST_CALL};
use crate::api::{KeepAlive, Ledger, timing::Lease};

/// Long enough for a lagging watch to have delivered all that it had about a claim.
const REMEMBER_DEPARTED: Duration = Duration::from_secs(60);
/// How long a new operator listens for waiters that came to it silent. Short, as the operator may not live long.
const REVIVAL: Duration = Duration::from_millis(750);
const RETRY_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Roster {
    pub pods: Pods,
    outage: Option<Outage>,
    /// A waiter that came to this operator silent has spoken, so the others may be alive too.
    has_seen_revival: bool,
    entries: BTreeMap<String, Entry>,
    departed: HashMap<String, Instant>,
    /// Kept apart from the claims, as the statement outlives the claim that carried it.
    released: HashMap<String, Statement>,
    /// When a call about a claim or a pod last failed, so that one which always does holds up no other.
    failed: HashMap<String, Instant>,
}

/// While it lasts, a waiter's silence may be the API server's.
struct Outage {
    noticed: Instant,
    /// When every live waiter will have been heard again. Known once the server answers.
    settles: Option<Instant>,
}

/// That a claim's work has stopped.
pub struct Statement {
    pub has_succeeded: bool,
    pub assumed_by: Option<String>,
    /// Only another claim has carried it, as its own was gone by then.
    pub is_by_messenger: bool,
    seen: Instant,
}

pub struct Entry {
    pub claim: Claim,
    /// When its present pulse was first seen, which is no earlier than it was sent.
    pub heard: Instant,
    /// When the last heartbeat that has been answered was first seen.
    pub echoed: Instant,
    /// The kubelet has said that its client's container is gone.
    pub has_exited: bool,
    /// It was long silent before this operator started. A hint from wall clocks, so it only ever skips a waiter.
    pub looks_dead: bool,
    /// It may have missed a heartbeat before this operator started. A hint too, which only ever causes a write.
    pub looks_late: bool,
    /// The heartbeat that had been seen when the last renewal began. No other may be echoed.
    pub covered: Option<String>,
    pub last_read: Option<Instant>,
    /// A list lacked it.
    pub may_be_gone: bool,
    /// It was there before the lock's first grant, so an earlier lock's ledger may name it.
    pub predates_ledger: bool,
    pub first_seen: Instant,
    first_version: i64,
}

impl Roster {
    pub fn observe(&mut self, claim: Claim, source: Source, now: Now) {
        if let Some(uid) = &claim.released {
            let (has_succeeded, assumed_by) = (claim.has_succeeded, claim.assumed_stopped_by.clone());
            let is_by_messenger = *uid != claim.uid && self.released.get(uid).is_none_or(|it| it.is_by_messenger);
            self.released
                .insert(uid.clone(), Statement { has_succeeded, assumed_by, is_by_messenger, seen: now.instant });
        }
        if self.departed.contains_key(&claim.uid) {
            return;
        }
        let Some(entry) = self.entries.get_mut(&claim.uid) else {
            self.entries.insert(claim.uid.clone(), Entry::new(claim, source, now));
            return;
        };
        if source == Source::Watch && claim.version <= entry.claim.version {
            return;
        }
        let earlier = std::mem::replace(&mut entry.claim, claim);
        if pulse(&earlier) != entry.pulse() {
            self.has_seen_revival |= entry.looks_dead;
            (entry.heard, entry.looks_dead, entry.looks_late) = (now.instant, false, false);
        }
        if entry.claim.status.heartbeat == entry.claim.heartbeat {
            entry.echoed = entry.heard;
        }
        if source == Source::Read {
            (entry.last_read, entry.may_be_gone) = (Some(now.instant), false);
        }
    }

    pub fn depart(&mut self, uid: String, now: Now) {
        // Another operator may know that its pod has left, so the pod is read before a claim is filed again.
        if let Some(pod) = self.entries.remove(&uid).as_ref().and_then(Entry::pod_uid)
            && self.pods.contender(pod).is_some()
        {
            self.pods.unlist(|it| it == pod);
        }
        self.departed.insert(uid, now.instant);
    }

    pub fn listed(&mut self, uids: &[String], is_survey: bool) {
        let listed: HashSet<_> = uids.iter().collect();
        for (uid, entry) in &mut self.entries {
            entry.may_be_gone = !listed.contains(uid);
            entry.predates_ledger |= is_survey;
        }
    }

    pub fn cover_heartbeats(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.covered.clone_from(&entry.claim.heartbeat));
    }

    pub fn uncover_heartbeats(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.covered = None);
    }

    pub fn prune(&mut self, ledger: Option<&Ledger>, now: Now) {
        let holders = ledger.map_or(&[][..], |ledger| &ledger.holders);
        let holding: HashSet<_> = holders.iter().filter_map(|holder| holder.claim_uid.as_ref()).collect();
        let is_needed = |uid: &String, at: Instant| now.instant < at + REMEMBER_DEPARTED || holding.contains(uid);
        self.departed.retain(|uid, at| is_needed(uid, *at));
        self.released.retain(|uid, statement| is_needed(uid, statement.seen) || self.entries.contains_key(uid));
        self.failed.retain(|_, at| now.instant < *at + RETRY_INTERVAL);

        let claimed = self.entries.values().filter_map(Entry::pod_uid);
        self.pods.prune(&claimed.chain(holders.iter().filter_map(|holder| holder.pod_uid.as_deref())).collect());
    }

    pub fn note_failures(&mut self, uids: Vec<String>, now: Now) {
        self.failed.extend(uids.into_iter().map(|uid| (uid, now.instant)));
    }

    pub fn note_outage(&mut self, noticed: Instant) {
        self.outage = Some(Outage { noticed, settles: None });
    }

    pub fn end_outage(&mut self, settles: Instant) {
        self.outage.iter_mut().for_each(|outage| _ = outage.settles.get_or_insert(settles));
    }

    /// Whether no silence can be judged until some call to the API server succeeds.
    pub fn awaits_api(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.settles.is_none()) && self.iter().any(Entry::beats)
    }

    pub fn is_silent_for(&self, entry: &Entry, duration: Duration, timer: &Timer) -> bool {
        let silent_from = entry.heard + duration;
        // An outage may be noticed a call late. It is no excuse for a silence that was long enough before it.
        let outage = self.outage.as_ref().filter(|outage| outage.noticed < silent_from + LONGEST_CALL);
        timer.passed(silent_from) && outage.is_none_or(|outage| outage.settles.is_some_and(|at| timer.passed(at)))
    }

    /// Whether it came to this operator silent, but perhaps only from the outage that brought the operator in.
    pub fn may_revive(&self, entry: &Entry, timer: &Timer) -> bool {
        let lease = entry.told_lease().unwrap_or(Lease::DEFAULT);
        let patience = if self.has_seen_revival { lease.recent() } else { REVIVAL };
        entry.looks_dead && entry.beats() && !timer.passed(entry.first_seen + patience)
    }

    /// Whether a call about this claim or pod may be made now.
    pub fn may_call(&self, uid: &str, timer: &Timer) -> bool {
        timer.elapsed(self.failed.get(uid).copied(), RETRY_INTERVAL)
    }

    pub fn get(&self, uid: &str) -> Option<&Entry> {
        self.entries.get(uid)
    }

    pub fn get_mut(&mut self, uid: &str) -> Option<&mut Entry> {
        self.entries.get_mut(uid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Known to be deleted. A claim that is merely missing here may be newer than our view.
    pub fn is_gone(&self, uid: &str) -> bool {
        self.departed.contains_key(uid)
    }

    pub fn statement(&self, uid: &str) -> Option<&Statement> {
        self.released.get(uid)
    }

    /// Anyone may file a claim that speaks for another. For a pod it counts only in the form that admission guards.
    pub fn is_released(&self, uid: &str, is_for_pod: bool) -> bool {
        self.get(uid).is_some_and(|entry| entry.claim.released.is_some())
            || self.statement(uid).is_some_and(|statement| !is_for_pod || statement.assumed_by.is_some())
    }
}

impl Entry {
    pub fn pod_uid(&self) -> Option<&str> {
        self.claim.spec.pod.as_ref().filter(|_| self.claim.fault.is_none()).map(|pod| pod.uid.as_str())
    }

    pub fn reference(&self) -> Reference {
        Reference { name: self.claim.name.clone(), uid: self.claim.uid.clone() }
    }

    pub fn name(&self) -> &str {
        self.claim.spec.holder.as_ref().unwrap_or(&self.claim.name)
    }

    pub fn beats(&self) -> bool {
        self.claim.spec.keep_alive == KeepAlive::Heartbeat
    }

    pub fn pulse(&self) -> Option<&String> {
        pulse(&self.claim)
    }

    pub fn is_covered(&self) -> bool {
        self.covered == self.claim.heartbeat
    }

    /// The lease that its client times heartbeats by, if it has been told one.
    pub fn told_lease(&self) -> Option<Lease> {
        self.claim.status.lease_milliseconds.map(Lease::from_millis)
    }

    /// The version at which it was created, as nearly as is known. `creationTimestamp` has whole seconds only.
    pub fn ticket(&self) -> i64 {
        let claim = &self.claim;
        claim.status.ticket.or(claim.created_version).unwrap_or(self.first_version).min(claim.version)
    }

    /// Whether a lock other than this one, of the same name, answered it last.
    pub fn is_foreign_to(&self, lock_uid: &str) -> bool {
        self.claim.status.lock_uid.as_ref().is_some_and(|uid| uid != lock_uid)
    }

    fn new(claim: Claim, source: Source, now: Now) -> Self {
        let lease = claim.status.lease_milliseconds.map(Lease::from_millis);
        let lease = lease.unwrap_or(Lease::DEFAULT);
        let silence = claim.last_written.map_or(0, |at| now.wall.as_millisecond() - at.as_millisecond());
        let is_undated = source == Source::Read && claim.last_written.is_none();
        Self {
            first_version: claim.version,
            claim,
            looks_late: is_undated || silence > lease.heartbeat_interval().as_millis() as i64 + 1000,
            heard: now.instant,
            echoed: now.instant,
            has_exited: false,
            // The extra second is for the rounding of that time.
            looks_dead: silence > lease.millis() + 1000,
            covered: None,
            last_read: None,
            may_be_gone: false,
            predates_ledger: false,
            first_seen: now.instant,
        }
    }
}

/// The last heartbeat that can extend a hold. An ended claim is never echoed, so its later ones mean nothing.
fn pulse(claim: &Claim) -> Option<&String> {
    if claim.status.is_ended() { claim.status.heartbeat.as_ref() } else { claim.heartbeat.as_ref() }
}
