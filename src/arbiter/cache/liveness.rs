//! One claim, with when its client was last heard from.

use std::{collections::VecDeque, time::Instant};

use crate::{
    api::{QueueRank, timing::Lease},
    arbiter::{health::ApiHealth, objects::Claim},
};

/// A slow renewal may end after the next heartbeats have come, and then covers only an earlier one.
const HEARTBEATS_KEPT: usize = 3;

pub struct TrackedClaim {
    pub claim: Claim,
    pub first_seen: Instant,
    /// When this version was seen.
    pub updated_at: Instant,
    /// When its silence began: its last heartbeat or renewal was seen, or it was told to time its heartbeats by another lease.
    pub heard_at: Instant,
    /// When the last heartbeat that has been echoed was seen.
    pub echoed_at: Instant,
    /// When the server itself last showed it, rather than a watch.
    pub read_at: Option<Instant>,
    /// A list has lacked it, and no read has said why.
    pub is_unlisted: bool,
    pub has_exited: bool,
    first_version: i64,
    /// Newest first, each with when it was first seen, which is no earlier than it was sent.
    heartbeats: VecDeque<(String, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Liveness {
    Alive,
    /// It has missed a heartbeat. It is neither granted nor skipped until it proves alive or silent.
    Late,
    /// It has sent none for a whole lease. It is skipped, but keeps its place.
    Silent,
    /// The kubelet has seen its client's container end.
    Exited,
}

impl TrackedClaim {
    pub fn new(claim: Claim, now: Instant) -> Self {
        Self {
            first_seen: now,
            updated_at: now,
            heard_at: now,
            echoed_at: now,
            read_at: None,
            is_unlisted: false,
            has_exited: false,
            first_version: claim.version,
            heartbeats: VecDeque::from([(claim.last_heartbeat().into(), now)]),
            claim,
        }
    }

    pub fn update(&mut self, claim: Claim, now: Instant) {
        if claim.last_heartbeat() != self.claim.last_heartbeat() {
            self.heartbeats.truncate(HEARTBEATS_KEPT - 1);
            self.heartbeats.push_front((claim.last_heartbeat().into(), now));
            self.heard_at = now;
        }
        // A new lease restarts the clock, so that the client has time to adapt its heartbeats. A client that began on
        // the default lease needs no such time if its first answer gives one at least as long. Restarting the clock for
        // it would only make a dead client look alive.
        let beats_often_enough = self.claim.told_lease().is_none()
            && claim.files_without_reading_lock()
            && claim.told_lease() >= Some(Lease::DEFAULT);
        let has_new_lease = claim.told_lease() != self.claim.told_lease() && !beats_often_enough;
        if has_new_lease || claim.status.renewal != self.claim.status.renewal {
            self.heard_at = now;
        }
        let echoed = self.heartbeats.iter().find(|(heartbeat, _)| Some(heartbeat) == claim.status.heartbeat.as_ref());
        if let Some((_, seen_at)) = echoed {
            self.echoed_at = *seen_at;
        }
        self.claim = claim;
        self.updated_at = now;
    }

    /// `lock_lease` is what a client goes by until it is told a lease.
    pub fn liveness(&self, lock_lease: Lease, api: ApiHealth, now: Instant) -> Liveness {
        if !self.claim.beats() {
            Liveness::Alive
        } else if self.has_exited {
            Liveness::Exited
        } else if self.claim.is_marked_silent()
            || self.silent_at(lock_lease, api).is_some_and(|silent_at| now >= silent_at)
        {
            Liveness::Silent
        } else if now >= self.late_at(lock_lease) {
            Liveness::Late
        } else {
            Liveness::Alive
        }
    }

    pub fn late_at(&self, lock_lease: Lease) -> Instant {
        self.heard_at + self.claim.told_lease().unwrap_or(lock_lease).duration() / 2
    }

    /// Nobody can be heard during an outage of the API server, so every waiter's clock restarts after one.
    pub fn silent_at(&self, lock_lease: Lease, api: ApiHealth) -> Option<Instant> {
        Some(self.heard_at.max(api.up_since()?) + self.claim.told_lease().unwrap_or(lock_lease).duration())
    }

    /// The newest heartbeat that may be echoed after a renewal that began then, or that has been echoed already.
    pub fn heartbeat_covered_by(&self, renewal_began: Instant) -> Option<&str> {
        let status = &self.claim.status;
        let is_echoed = |heartbeat: &String| status.is_granted() && status.heartbeat.as_ref() == Some(heartbeat);
        let covered =
            self.heartbeats.iter().find(|(heartbeat, seen_at)| *seen_at <= renewal_began || is_echoed(heartbeat));
        covered.map(|(heartbeat, _)| heartbeat.as_str())
    }

    pub fn is_covered_by(&self, renewal_began: Instant) -> bool {
        self.heartbeats.front().is_some_and(|(_, seen_at)| *seen_at <= renewal_began)
    }

    /// The version at which it was created, as nearly as is known. `creationTimestamp` has whole seconds only.
    pub fn ticket(&self) -> i64 {
        let claim = &self.claim;
        claim.status.ticket.or(claim.ticket).unwrap_or(self.first_version).min(claim.version)
    }

    pub fn rank(&self) -> QueueRank {
        QueueRank::new(&self.claim.name, self.claim.spec.priority_from(&self.claim.namespace), self.ticket())
    }
}
