//! The pod controller itself, and the one call that each pod needs next.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    time::{Duration, Instant},
};

use super::{
    cache::{AccessRule, Presence, TrackedPod},
    calls::{Deletion, PodCall, PodEvent, PodReply},
    giving_up,
    notices::{self, Notice},
    pod::Pod,
};
use crate::api::StopReason;
use crate::arbiter::{
    Access, Event, InFlight, Lock, Now, PodClaim, PodState, PodVerdict, Priority, Reference, Request,
};

/// How often a holder is read that has lost its label, and so is no longer watched.
const UNLABELLED_INTERVAL: Duration = Duration::from_secs(1);
const CRASH_LOOP_FAILURES: i32 = 3;
/// How many calls are offered at once.
const BATCH: usize = 16;

#[derive(Default)]
pub struct PodController {
    /// By UID: the pods that name the lock, and those that still hold it without its label.
    /// The values are boxed, because a `BTreeMap` node has room for eleven of them and most locks have only one.
    pods: BTreeMap<String, Box<TrackedPod>>,
    /// One call about each pod, by its UID.
    in_flight: InFlight<String>,
    /// Claims are filed one at a time, because their order is the order of the queue.
    is_filing: bool,
    /// What the arbiter has yet to hear.
    reports: Vec<Event>,
}

impl PodController {
    pub fn handle_event(&mut self, event: PodEvent, now: Instant) {
        match event {
            PodEvent::Changed(pod) => self.update(*pod, None, now),
            PodEvent::Unlisted { uid } => {
                if let Some(tracked) = self.pods.get_mut(&uid) {
                    tracked.set_presence(Presence::Unlisted, now);
                }
            }
            PodEvent::Listed(pods) => {
                let listed: HashSet<_> = pods.iter().map(|pod| &pod.uid).collect();
                for tracked in self.pods.values_mut().filter(|tracked| !listed.contains(&tracked.pod.uid)) {
                    tracked.set_presence(Presence::Unlisted, now);
                }
                for pod in pods {
                    self.update(pod, None, now);
                }
            }
        }
    }

    pub fn handle_reply(&mut self, call: &PodCall, began: Instant, reply: PodReply, now: Instant) {
        let uid = &call.pod().uid;
        match reply {
            PodReply::Refused | PodReply::Unanswered => self.in_flight.fail(uid.clone(), now),
            _ => self.in_flight.succeed(uid),
        }
        if matches!(call, PodCall::FileClaim { .. }) {
            self.is_filing = false;
            if let Some(tracked) = self.pods.get_mut(uid) {
                tracked.is_claim_refused = matches!(reply, PodReply::Refused);
            }
        }
        match reply {
            PodReply::Pod(Some(pod)) => self.update(*pod, Some(began), now),
            PodReply::Pod(None) if self.is_elsewhere(call.pod()) => {}
            PodReply::Pod(None) => {
                let pod = || Pod { namespace: call.pod().namespace.clone(), uid: uid.clone(), ..Pod::default() };
                let unseen = || Box::new(TrackedPod::new(pod(), now));
                let tracked = self.pods.entry(uid.clone()).or_insert_with(unseen);
                tracked.set_presence(Presence::Gone, now);
                self.reports.push(Event::Pod { uid: uid.clone(), report: Some(tracked.report()) });
            }
            PodReply::Filed(claim) => {
                if let Some(tracked) = self.pods.get_mut(uid) {
                    tracked.has_claim = true;
                }
                self.reports.push(Event::ClaimChanged(claim));
            }
            PodReply::Refused | PodReply::Unanswered => {}
        }
    }

    /// Returns the calls that are due, and when to poll again.
    pub fn poll(
        &mut self,
        lock: Option<&Lock>,
        claims: &[PodClaim],
        access: &AccessRule,
        time: Now,
    ) -> (Vec<Request<PodCall>>, Option<Instant>) {
        let now = time.instant;
        self.in_flight.handle_time(now);
        // A pod's first entry is its place in the ledger, if it has one.
        let own_claims = claims.iter().rev().filter(|claim| !self.is_elsewhere(&claim.pod));
        let verdicts: HashMap<_, _> = own_claims.map(|claim| (claim.pod.uid.as_str(), claim.verdict)).collect();
        self.follow_claims(&verdicts, now);

        let is_unseen = |claim: &&PodClaim| !self.pods.contains_key(&claim.pod.uid);
        let unseen: BTreeMap<_, _> =
            claims.iter().filter(is_unseen).map(|claim| (&claim.pod.uid, &claim.pod)).collect();
        let mut calls: Vec<_> = unseen.into_values().map(|pod| (PodCall::Read(pod.clone()), now)).collect();
        let has_waiters = lock.is_some_and(|lock| lock.ledger.waiting > Some(0));
        for (uid, tracked) in &self.pods {
            let verdict = verdicts.get(uid.as_str()).copied();
            let give_up = || giving_up::next_call(tracked, verdict, lock, access(tracked), time);
            calls.extend(next_call(tracked, verdict, has_waiters, now).or_else(give_up));
        }
        calls.retain(|(call, _)| self.in_flight.is_free(&call.pod().uid));
        let is_due = |pod: &Reference| calls.iter().any(|(call, due_at)| call.pod() == pod && *due_at <= now);
        let filing = lock.and_then(|lock| self.claim_to_file(lock, access)).filter(|filing| !is_due(filing.pod()));
        calls.splice(..0, filing.map(|call| (call, now)));

        let deadlines = calls.iter().map(|(_, due_at)| *due_at).chain(self.in_flight.deadlines());
        let wake_at = deadlines.filter(|due_at| *due_at > now).min();
        let due = calls.into_iter().filter(|(_, due_at)| *due_at <= now).take(BATCH);
        let request = |(call, _): (PodCall, Instant)| {
            let is_stopping = matches!(verdicts.get(call.pod().uid.as_str()), Some(PodVerdict::Stopping(_)));
            let waits_since = self.pods.get(&call.pod().uid).map_or(now, |tracked| tracked.first_seen);
            Request { call, priority: if is_stopping { Priority::Holder(now) } else { Priority::Waiter(waits_since) } }
        };
        (due.map(request).collect(), wake_at)
    }

    pub fn start(&mut self, call: &PodCall) {
        self.in_flight.start(call.pod().uid.clone());
        self.is_filing |= matches!(call, PodCall::FileClaim { .. });
    }

    pub fn take_reports(&mut self) -> Vec<Event> {
        mem::take(&mut self.reports)
    }

    /// A pod hears each reason once, so a hand-off tells no waiter.
    pub fn take_notices(
        &mut self,
        lock: Option<&Lock>,
        claims: &[PodClaim],
        access: &AccessRule,
        now: Now,
    ) -> Vec<Notice> {
        let notices = notices::untold(lock, claims, &self.pods, access, now);
        for notice in &notices {
            if let Some(tracked) = self.pods.get_mut(&notice.pod.uid) {
                tracked.told.push(notice.reason);
            }
        }
        notices
    }

    pub fn contenders(&self) -> impl Iterator<Item = &TrackedPod> {
        self.pods.values().map(Box::as_ref).filter(|tracked| tracked.state().contends())
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    fn update(&mut self, pod: Pod, read_began: Option<Instant>, now: Instant) {
        let uid = pod.uid.clone();
        if self.is_elsewhere(&pod.reference()) {
            self.pods.remove(&uid);
        }
        let first_sight = || Box::new(TrackedPod::new(Pod { version: i64::MIN, ..Pod::default() }, now));
        let tracked = self.pods.entry(uid.clone()).or_insert_with(first_sight);
        tracked.update(pod, read_began, now);
        self.reports.push(Event::Pod { uid, report: Some(tracked.report()) });
    }

    /// Whether the pod with this UID is known in another namespace. A claim may give any UID.
    fn is_elsewhere(&self, pod: &Reference) -> bool {
        self.pods.get(&pod.uid).is_some_and(|tracked| tracked.pod.namespace != pod.namespace)
    }

    /// Forgets the pods that are neither watched nor named by a claim or the ledger.
    fn follow_claims(&mut self, verdicts: &HashMap<&str, PodVerdict>, now: Instant) {
        for (uid, tracked) in &mut self.pods {
            let has_claim = verdicts.contains_key(uid.as_str());
            if tracked.has_claim && !has_claim && tracked.state().contends() {
                // Another operator may know that the pod has left, so it is read before a claim is filed again.
                tracked.set_presence(Presence::Unlisted, now);
            }
            tracked.has_claim = has_claim;
        }
        let forgotten = self.pods.extract_if(.., |_, tracked| !tracked.has_claim && !tracked.is_watched());
        self.reports.extend(forgotten.map(|(uid, _)| Event::Pod { uid, report: None }));
    }

    /// The oldest pod goes first. One whose call has just failed holds up no other.
    fn claim_to_file(&self, lock: &Lock, access: &AccessRule) -> Option<PodCall> {
        if self.is_filing || lock.is_deleting {
            return None;
        }
        let unfiled = self.contenders().filter(|tracked| !tracked.has_claim && access(tracked) == Access::Admitted);
        let unfiled = unfiled.filter(|tracked| !self.in_flight.has_failed(&tracked.pod.uid));
        let oldest = unfiled.min_by_key(|tracked| (tracked.pod.created, tracked.pod.version))?;
        let is_ready = oldest.presence != Presence::Unlisted && self.in_flight.is_free(&oldest.pod.uid);
        let spec = oldest.pod.claim_spec().filter(|_| is_ready)?;
        let dated_by = oldest.pod.job.clone().filter(|_| lock.is_newest_only());
        Some(PodCall::FileClaim {
            pod: oldest.pod.reference(),
            spec: Box::new(spec),
            origin: oldest.pod.origin(),
            dated_by,
        })
    }
}

/// The call that this pod needs next, and when.
fn next_call(
    tracked: &TrackedPod,
    verdict: Option<PodVerdict>,
    has_waiters: bool,
    now: Instant,
) -> Option<(PodCall, Instant)> {
    let pod = &tracked.pod;
    if tracked.presence == Presence::Gone || tracked.state() == PodState::Finished {
        return None;
    }
    let call = match verdict {
        _ if tracked.presence == Presence::Unlisted => PodCall::Read(pod.reference()),
        // Without a claim it cannot be entered in the ledger, and nobody is granted while it runs.
        None if tracked.is_claim_refused && tracked.state() == PodState::Running => {
            delete(tracked, Deletion::Stopped(StopReason::NotGranted))
        }
        None | Some(PodVerdict::Filed | PodVerdict::Waiting | PodVerdict::Superseded) => return None,
        Some(PodVerdict::Named | PodVerdict::Granted(_) | PodVerdict::Stopping(_)) if pod.is_ready_to_release => {
            PodCall::MarkReleased(pod.reference())
        }
        Some(PodVerdict::Stopping(why)) if tracked.state().contends() => delete(tracked, Deletion::Stopped(why)),
        Some(PodVerdict::Granted(_)) if has_waiters && is_crash_looping(pod) && tracked.state().contends() => {
            delete(tracked, Deletion::CrashLoop)
        }
        Some(PodVerdict::Granted(token))
            if !pod.is_deleting
                && let Some(grant) = pod.grant(token) =>
        {
            PodCall::Admit { pod: pod.reference(), version: pod.version, grant }
        }
        Some(_) if !pod.names_lock() => {
            return Some((PodCall::Read(pod.reference()), tracked.updated_at + UNLABELLED_INTERVAL));
        }
        Some(_) => return None,
    };
    Some((call, now))
}

/// Only a pod that carries the label may be deleted, and only a read shows that it does.
fn delete(tracked: &TrackedPod, why: Deletion) -> PodCall {
    let pod = &tracked.pod;
    match tracked.presence {
        Presence::Read => PodCall::Delete { pod: pod.reference(), version: pod.version, why },
        _ => PodCall::Read(pod.reference()),
    }
}

/// A revision that never becomes ready would keep its good replacements out for ever.
fn is_crash_looping(pod: &Pod) -> bool {
    pod.holds_until_ready && pod.has_controller && pod.failures >= CRASH_LOOP_FAILURES
}
