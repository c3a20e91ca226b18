//! The holders' clocks: how long each has held, and how long it has been silent.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::timer::Timer;
use crate::api::{FencingToken, Holder, Silence};

/// The least silence worth a write.
const FIRST_CHECKPOINT: Duration = Duration::from_millis(200);

pub struct Vigil {
    started: Instant,
    /// It has seen the ledger before, so any grant that is new to it was made just now.
    has_attended: bool,
    grants: HashMap<Grant, Clocks>,
}

type Grant = (FencingToken, Option<String>);

struct Clocks {
    granted: Instant,
    /// How long a script has surely held. `granted` may rest on another machine's wall clock.
    age: Option<Stopwatch>,
    silence: Option<Stopwatch>,
}

struct Stopwatch {
    heartbeat: Option<String>,
    since: Instant,
}

impl Vigil {
    pub fn new(started: Instant) -> Self {
        Self { started, has_attended: false, grants: HashMap::new() }
    }

    /// Keeps clocks for just these holders. Only the wall clock can date a grant from before this operator's time.
    pub fn attend(&mut self, holders: &[Holder], timer: &Timer) {
        let has_attended = std::mem::replace(&mut self.has_attended, true);
        let mut earlier = std::mem::take(&mut self.grants);
        self.grants.extend(holders.iter().map(|holder| {
            let clocks = earlier.remove(&grant(holder)).unwrap_or_else(|| {
                let age = timer.now.wall.duration_since(holder.acquired_at.0).try_into().unwrap_or_default();
                let granted = timer.now.instant.checked_sub(age).filter(|_| !has_attended).unwrap_or(timer.now.instant);
                Clocks { granted, age: None, silence: None }
            });
            (grant(holder), clocks)
        }));
    }

    pub fn granted_at(&self, holder: &Holder) -> Option<Instant> {
        self.grants.get(&grant(holder)).map(|clocks| clocks.granted)
    }

    pub fn has_held_for(&self, holder: &Holder, duration: Duration, timer: &Timer) -> bool {
        self.granted_at(holder).is_some_and(|granted| timer.passed(granted + duration))
    }

    /// Whether a script's time is up. That lets the next holder in, so only time that operators have measured counts.
    /// It is recorded as silence since the grant, until a dismissal needs that field to count from the request to stop.
    pub fn has_outlived(&mut self, holder: &mut Holder, ttl: Duration, timer: &Timer) -> bool {
        let Some(clocks) = self.grants.get_mut(&grant(holder)) else { return false };
        let age = clocks.age.get_or_insert(Stopwatch { heartbeat: None, since: timer.now.instant });
        if !holder.is_dismissed() {
            age.take_over(holder, ttl, timer);
            age.checkpoint(holder, ttl, self.started, timer);
        }
        timer.passed(age.since + ttl)
    }

    /// Adds a script's age to a write that is due anyway, so that a new operator need not count from nothing.
    pub fn record_age(&self, holder: &mut Holder, timer: &Timer) {
        let age = self.grants.get(&grant(holder)).and_then(|clocks| clocks.age.as_ref());
        if let Some(age) = age.filter(|_| !holder.is_dismissed() && !holder.finished) {
            age.record(holder, timer);
        }
    }

    /// Times the holder from when this heartbeat was `seen`, or with no heartbeat, from the first such call.
    pub fn time_silence(&mut self, holder: &mut Holder, heartbeat: Option<&String>, seen: Instant, timer: &Timer) {
        let Some(clocks) = self.grants.get_mut(&grant(holder)) else { return };
        clocks.silence.take_if(|running| running.heartbeat.as_ref() != heartbeat);
        let running = clocks.silence.get_or_insert_with(|| Stopwatch { heartbeat: heartbeat.cloned(), since: seen });
        running.take_over(holder, holder.time_to_stop(), timer);
    }

    pub fn record_silence(&self, holder: &mut Holder, timer: &Timer) {
        if let Some(silence) = self.grants.get(&grant(holder)).and_then(|clocks| clocks.silence.as_ref()) {
            silence.checkpoint(holder, holder.time_to_stop(), self.started, timer);
        }
    }

    pub fn stop_timing(&mut self, holder: &Holder) {
        self.grants.get_mut(&grant(holder)).into_iter().for_each(|clocks| clocks.silence = None);
    }

    /// When a timed holder is out of time.
    pub fn deadline(&self, holder: &Holder) -> Option<Instant> {
        Some(self.grants.get(&grant(holder))?.silence.as_ref()?.since + holder.time_to_stop())
    }

    pub fn is_overdue(&self, holder: &Holder, timer: &Timer) -> bool {
        self.deadline(holder).is_some_and(|deadline| timer.passed(deadline))
    }
}

impl Stopwatch {
    /// Counts in the silence that earlier operators measured.
    fn take_over(&mut self, holder: &mut Holder, limit: Duration, timer: &Timer) {
        holder.silence.take_if(|silence| silence.heartbeat != self.heartbeat);
        self.since = self.since.min(timer.now.instant.checked_sub(recorded(holder).min(limit)).unwrap_or(self.since));
    }

    /// Writes down the silence each time our own age has doubled. So operators that die young still add up to `limit`,
    /// and one that has run for long writes nothing.
    fn checkpoint(&self, holder: &mut Holder, limit: Duration, operator_started: Instant, timer: &Timer) {
        let recorded_until = self.since + recorded(holder).min(limit);
        let due = recorded_until + recorded_until.saturating_duration_since(operator_started).max(FIRST_CHECKPOINT);
        if recorded(holder) < limit && timer.passed(due) {
            self.record(holder, timer);
        }
    }

    fn record(&self, holder: &mut Holder, timer: &Timer) {
        let milliseconds = (timer.now.instant - self.since).as_millis() as i64;
        holder.silence = Some(Silence { heartbeat: self.heartbeat.clone(), milliseconds });
    }
}

fn recorded(holder: &Holder) -> Duration {
    Duration::from_millis(holder.silence.as_ref().map_or(0, |silence| silence.milliseconds).max(0).unsigned_abs())
}

fn grant(holder: &Holder) -> Grant {
    (holder.fencing_token, holder.claim_uid.clone())
}
