//! When a client beats, and what the operator's echoes allow it.

use std::{collections::BTreeMap, time::Duration};

use crate::api::{ClaimStatus, FencingToken, condition::reason, timing::Lease};

pub type Moment = Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub token: FencingToken,
    pub lease: Lease,
    pub sent: Moment,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Unanswered,
    Waiting,
    NoLock,
    Granted(Terms),
    Ended(String),
}

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    pub unanswered: Option<Moment>,
    pub was_granted: bool,
}

pub struct Pulse {
    pub state: State,
    lease: Lease,
    sent: BTreeMap<u64, Moment>,
    last_number: u64,
    last_sent: Moment,
    last_call: Moment,
    stored: u64,
    version: i64,
}

pub struct Reading<'a> {
    pub version: i64,
    pub heartbeat: Option<&'a String>,
    pub is_released: bool,
    pub status: &'a ClaimStatus,
}

#[derive(Clone, Copy, Debug)]
pub enum Errand {
    Beat(u64),
    Read,
}

pub enum Outlook {
    Unchanged,
    Extended(Terms),
    Late,
    Ended,
}

impl Pulse {
    pub fn new(lease: Lease, now: Moment) -> Self {
        let (state, sent) = (State::default(), BTreeMap::from([(1, now)]));
        Self { state, lease, sent, last_number: 1, last_sent: now, last_call: now, stored: 0, version: 0 }
    }

    pub fn next_call(&self) -> Moment {
        let regular = self.last_sent + self.lease.heartbeat_interval();
        let is_holding = matches!(self.state.phase, Phase::Granted(_));
        let is_worried = self.stored < self.last_number || is_holding && self.state.unanswered.is_some();
        let retry = (self.lease.duration() / 60).clamp(Duration::from_millis(200), Duration::from_secs(5));
        if is_worried { regular.min(self.last_call + retry) } else { regular }
    }

    pub fn call(&mut self, now: Moment) -> Errand {
        self.last_call = now;
        if self.stored == self.last_number && now < self.last_sent + self.lease.heartbeat_interval() {
            return Errand::Read;
        }
        (self.last_number, self.last_sent) = (self.last_number + 1, now);
        self.sent.insert(self.last_number, now);
        Errand::Beat(self.last_number)
    }

    pub fn note_deletion(&mut self) {
        self.state.phase = Phase::Ended("its claim was deleted".into());
    }

    pub fn read(&mut self, Reading { version, heartbeat, is_released, status }: Reading) {
        if version <= self.version || matches!(self.state.phase, Phase::Ended(_)) {
            return;
        }
        let number = |heartbeat: Option<&String>| heartbeat.and_then(|it| it.parse().ok()).unwrap_or(0);
        let (echoed, state): (u64, _) = (number(status.heartbeat.as_ref()), &mut self.state);
        self.version = version;
        self.stored = self.stored.max(number(heartbeat));
        self.lease = status.lease_milliseconds.map_or(self.lease, Lease::from_millis);
        state.unanswered = self.sent.range(echoed.saturating_add(1)..).next().map(|(_, sent)| *sent);
        state.was_granted |= status.fencing_token.is_some();

        let Some(answer) = status.answer() else { return };
        let terms = self.sent.get(&echoed).zip(status.fencing_token).filter(|_| answer.holds());
        let terms = terms.map(|(sent, token)| Terms { token, lease: self.lease, sent: *sent });
        state.phase = match (&state.phase, terms) {
            _ if status.is_ended() || is_released => Phase::Ended(answer.message.clone()),
            (Phase::Granted(known), Some(terms)) if known.sent > terms.sent => return,
            (_, Some(terms)) => Phase::Granted(terms),
            (Phase::Granted(_), None) if !answer.holds() => Phase::Ended(answer.message.clone()),
            _ if answer.reason == reason::WAITING => Phase::Waiting,
            _ if answer.reason == reason::LOCK_NOT_FOUND => Phase::NoLock,
            _ if answer.reason == reason::ALREADY_DONE => Phase::Ended(answer.message.clone()),
            _ => return,
        };
    }
}

impl Terms {
    pub fn stop_at(&self) -> Moment {
        self.sent + self.lease.stop_after()
    }

    pub fn deadline(&self) -> Moment {
        self.sent + self.lease.deadline()
    }

    pub fn is_recent(&self, now: Moment) -> bool {
        now < self.sent + self.lease.recent()
    }

    pub fn outlook(&self, phase: &Phase, now: Moment) -> Outlook {
        match phase {
            Phase::Ended(_) => Outlook::Ended,
            _ if now >= self.stop_at() => Outlook::Late,
            Phase::Granted(terms) if terms.sent > self.sent => Outlook::Extended(*terms),
            _ => Outlook::Unchanged,
        }
    }
}
