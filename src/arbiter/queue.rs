//! Who waits, in what order, and whether the first may join the present holders.

use std::{cmp::Reverse, collections::HashMap};

use super::{
    Lock, holders,
    roster::{Entry, Roster},
    timer::Timer,
};
use crate::api::{
    FencingToken, Holder, KeepAlive, Ledger, MAX_HOLDERS, Mode, StandingPlace, condition::reason, timing::Lease,
};

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Standing(&'a str),
    Claim(&'a Entry),
}

pub struct Queue<'a> {
    /// The first in line, if it can be granted now. Nobody overtakes it.
    pub next: Option<Contender<'a>>,
    /// The first in line will prove alive or dead in a moment.
    pub is_undecided: bool,
    /// How many are alive and hold nothing.
    pub length: usize,
}

impl<'a> Queue<'a> {
    pub fn of(draft: &mut Ledger, lock: &'a Lock, roster: &'a Roster, timer: &Timer) -> Self {
        let place = draft.standing.take();
        draft.standing = lock.standing_holder().map(|holder| {
            place.filter(|place| &place.holder == holder).unwrap_or_else(|| StandingPlace {
                holder: holder.clone(),
                ticket: roster.iter().map(Entry::ticket).max().unwrap_or(0),
                ended: false,
            })
        });

        let in_ledger: HashMap<_, _> = draft.holders.iter().map(|it| (it.claim_uid.as_deref(), it)).collect();
        let standing = lock.standing_holder().zip(draft.standing.as_ref().filter(|place| !place.ended));
        let standing = standing.map(|(name, place)| (Contender::Standing(name), 0, place.ticket));
        let claims = roster.iter().filter(|entry| is_waiting(entry, lock, roster, timer) && !is_done(entry, draft));
        let claims = claims.map(|entry| (Contender::Claim(entry), entry.claim.spec.priority, entry.ticket()));
        let line: Vec<_> = claims
            .chain(standing)
            .filter_map(|(contender, priority, ticket)| {
                // One that sends no heartbeats and has lost its hold goes first: nobody else could start yet.
                let is_new = match in_ledger.get(&contender.uid()) {
                    None => true,
                    Some(it) if it.stopping.is_some() && holders::may_queue_again(it) => false,
                    Some(_) => return None,
                };
                Some(((is_new, Reverse(priority), ticket, contender.uid().is_none()), contender))
            })
            .collect();

        let first = line.iter().min_by_key(|(rank, _)| rank).map(|(_, contender)| *contender);
        let first = first.filter(|first| !lock.is_deleting && first.is_present(lock, timer) && first.fits(draft, lock));
        let is_undecided = matches!(first, Some(Contender::Claim(entry)) if roster.may_revive(entry, timer));
        Self { next: first.filter(|_| !is_undecided), is_undecided, length: line.len() }
    }
}

impl<'a> Contender<'a> {
    pub fn uid(self) -> Option<&'a str> {
        match self {
            Self::Standing(_) => None,
            Self::Claim(entry) => Some(&entry.claim.uid),
        }
    }

    pub fn holder(self, fencing_token: FencingToken, lease: Lease, timer: &Timer) -> Holder {
        let (name, claim) = match self {
            Self::Standing(name) => (name, None),
            Self::Claim(entry) => (entry.name(), Some(&entry.claim)),
        };
        let spec = claim.map(|claim| &claim.spec);
        let pod = spec.and_then(|spec| spec.pod.as_ref());
        let waited = match self {
            Self::Standing(_) => 0,
            Self::Claim(entry) => timer.now.instant.saturating_duration_since(entry.first_seen).as_millis() as i64,
        };
        Holder {
            name: name.into(),
            claim: claim.map(|claim| claim.name.clone()),
            claim_uid: claim.map(|claim| claim.uid.clone()),
            mode: self.mode(),
            pod: pod.map(|pod| pod.name.clone()),
            pod_uid: pod.map(|pod| pod.uid.clone()),
            node: None,
            pod_grace_seconds: pod.map(|pod| pod.grace_seconds),
            // One with a time limit needs its heartbeats only while it waits.
            keep_alive: spec.filter(|spec| spec.ttl_seconds.is_none()).map_or(KeepAlive::Manual, |it| it.keep_alive),
            ttl_seconds: spec.and_then(|spec| spec.ttl_seconds),
            once: self.once().cloned(),
            fencing_token,
            acquired_at: timer.exact_time(),
            waited_milliseconds: waited,
            expires_at: timer.wall_time(timer.now.instant + lease.duration()),
            lease_milliseconds: lease.millis(),
            stopping: None,
            forced_by: None,
            finished: false,
            silence: None,
        }
    }

    fn once(self) -> Option<&'a String> {
        match self {
            Self::Standing(_) => None,
            Self::Claim(entry) => entry.claim.spec.once.as_ref(),
        }
    }

    fn mode(self) -> Mode {
        match self {
            Self::Standing(_) => Mode::Exclusive,
            Self::Claim(entry) => entry.claim.spec.mode,
        }
    }

    /// A waiter that has missed a heartbeat is neither granted nor skipped, until it proves alive or dead.
    fn is_present(self, lock: &Lock, timer: &Timer) -> bool {
        match self {
            Self::Claim(entry) if entry.beats() => !timer.passed(entry.heard + lease_of(entry, lock).duration() / 2),
            _ => true,
        }
    }

    /// Holders that were asked to stop still count. Those of a lost tenure admit nobody new beside them.
    fn fits(self, draft: &Ledger, lock: &Lock) -> bool {
        let others: Vec<_> = draft.holders.iter().filter(|it| it.claim_uid.as_deref() != self.uid()).collect();
        let room = match self.mode() {
            Mode::Shared => MAX_HOLDERS,
            Mode::Exclusive => lock.policy().map_or(1, |policy| policy.max_holders.max(1) as usize),
        };
        others.len() < room.min(MAX_HOLDERS)
            && others.iter().all(|other| other.mode == self.mode())
            && self.once().is_none_or(|id| others.iter().all(|other| other.finished || other.once.as_ref() != Some(id)))
            && (draft.tenure.is_some()
                || others.iter().all(|other| other.finished || other.keep_alive == KeepAlive::Manual))
    }
}

/// A silent waiter is skipped but keeps its ticket. All are timed at once, so dead ones are passed together.
fn is_waiting(entry: &Entry, lock: &Lock, roster: &Roster, timer: &Timer) -> bool {
    let claim = &entry.claim;
    let looks_dead = || entry.looks_dead && !roster.may_revive(entry, timer);
    let is_silent = || looks_dead() || roster.is_silent_for(entry, lease_of(entry, lock).duration(), timer);
    let is_released = roster.is_released(&claim.uid, claim.spec.pod.is_some());
    let is_out = is_released || claim.is_deleting || claim.fault.is_some() || claim.status.is_ended();
    let is_podless = entry.pod_uid().is_some_and(|uid| !roster.pods.can_be_granted(uid));
    // It must first be told that its grant from an earlier lock is over.
    let is_stray = claim.status.fencing_token.is_some() && entry.is_foreign_to(&lock.uid);
    !(is_out
        || is_stray
        || claim.forced_by.is_some()
        || claim.status.says(reason::QUEUE_FULL)
        || is_podless
        || entry.beats() && is_silent())
}

/// Whether its work has succeeded already, under another claim.
pub fn is_done(entry: &Entry, ledger: &Ledger) -> bool {
    ledger.has_completed(entry.claim.spec.once.as_ref())
}

fn lease_of(entry: &Entry, lock: &Lock) -> Lease {
    entry.told_lease().unwrap_or(lock.lease())
}
