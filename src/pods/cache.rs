//! One pod as it was last seen, and how far that can be trusted.

use std::time::Instant;

use super::pod::{Pod, Progress};
use crate::arbiter::{Access, PodReport, PodState};

/// Says whether there is a lock that admits a pod.
pub type AccessRule<'a> = dyn Fn(&TrackedPod) -> Access + 'a;

pub struct TrackedPod {
    pub pod: Pod,
    pub presence: Presence,
    pub first_seen: Instant,
    pub updated_at: Instant,
    pub has_claim: bool,
    /// The API server refused the last try to file its claim, as a quota does.
    pub is_claim_refused: bool,
    /// The reasons of the Events that it has been given.
    pub told: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// A watch has shown it. That does not prove that it still has the label, because when the label is removed, the
    /// watch's last event shows the pod as it was before.
    Watched,
    /// The server itself has shown this version.
    Read,
    /// The watch has dropped it or its claim has gone, and no read has said why.
    Unlisted,
    Gone,
}

impl TrackedPod {
    pub fn new(pod: Pod, now: Instant) -> Self {
        Self {
            pod,
            presence: Presence::Watched,
            first_seen: now,
            updated_at: now,
            has_claim: false,
            is_claim_refused: false,
            told: Vec::new(),
        }
    }

    /// `read_began` is given if the server itself has shown the pod.
    pub fn update(&mut self, mut pod: Pod, read_began: Option<Instant>, now: Instant) {
        let is_fresh = read_began.is_some_and(|began| began >= self.updated_at);
        if !is_fresh && pod.version <= self.pod.version {
            return;
        }
        if self.pod.progress == Progress::Stopped {
            pod.progress = Progress::Stopped;
        }
        self.pod = pod;
        self.set_presence(if read_began.is_some() { Presence::Read } else { Presence::Watched }, now);
    }

    pub fn set_presence(&mut self, presence: Presence, now: Instant) {
        if self.presence != Presence::Gone {
            self.presence = presence;
        }
        self.updated_at = now;
    }

    pub fn state(&self) -> PodState {
        let pod = &self.pod;
        if pod.progress == Progress::Stopped || pod.is_marked_released {
            PodState::Finished
        } else if pod.progress == Progress::WrittenOff || self.presence == Presence::Gone {
            PodState::Vanished
        } else if pod.is_deleting {
            PodState::Terminating
        } else if !pod.names_lock() {
            PodState::Unlabelled
        } else if pod.progress == Progress::AtWork {
            PodState::Running
        } else if pod.fault.is_some() {
            PodState::Invalid
        } else if pod.is_deferred() {
            PodState::Deferred
        } else {
            PodState::Waiting
        }
    }

    pub fn report(&self) -> PodReport {
        let Pod { mode, priority, grace_seconds, .. } = self.pod;
        PodReport {
            namespace: self.pod.namespace.clone(),
            id: self.pod.id().map(Into::into),
            state: self.state(),
            is_gated: self.pod.is_gated,
            may_give_up: self.pod.may_give_up(),
            mode,
            priority,
            node: self.pod.node.clone(),
            grace_seconds,
        }
    }

    /// Whether the watch still shows it, or may.
    pub fn is_watched(&self) -> bool {
        match self.presence {
            Presence::Watched | Presence::Read => self.pod.names_lock(),
            Presence::Unlisted => self.state().contends() || self.state() == PodState::Deferred,
            Presence::Gone => false,
        }
    }
}
