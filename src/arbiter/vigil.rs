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
    grants: HashMap<Grant, Clocks>,
}

type Grant = (FencingToken, Option<String>);

struct Clocks {
    granted: Instant,
    silence: Option<Stopwatch>,
}

struct Stopwatch {
    heartbeat: Option<String>,
    since: Instant,
}

impl Vigil {
    pub fn new(started: Instant) -> Self {
        Self { started, grants: HashMap::new() }
    }

    /// Keeps clocks for just these holders. Only the wall clock can date a grant that this operator did not see.
    pub fn attend(&mut self, holders: &[Holder], timer: &Timer) {
        let mut earlier = std::mem::take(&mut self.grants);
        self.grants.extend(holders.iter().map(|holder| {
            let clocks = earlier.remove(&grant(holder)).unwrap_or_else(|| {
                let age = timer.now.wall.duration_since(holder.acquired_at.0).try_into().unwrap_or_default();
                Clocks { granted: timer.now.instant.checked_sub(age).unwrap_or(timer.now.instant), silence: None }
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

    /// Times the holder from when this heartbeat was `seen`, or with no heartbeat, from the first such call.
    pub fn time_silence(&mut self, holder: &mut Holder, heartbeat: Option<&String>, seen: Instant, timer: &Timer) {
        let Some(clocks) = self.grants.get_mut(&grant(holder)) else { return };
        clocks.silence.take_if(|running| running.heartbeat.as_ref() != heartbeat);
        let running = clocks.silence.get_or_insert_with(|| Stopwatch { heartbeat: heartbeat.cloned(), since: seen });
        running.share(holder, self.started, timer);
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
    /// Takes over the silence that earlier operators measured, and adds ours each time our own age has doubled. So
    /// operators that die young still add up to a lease, and one that has run for long writes nothing.
    fn share(&mut self, holder: &mut Holder, operator_started: Instant, timer: &Timer) {
        holder.silence.take_if(|silence| silence.heartbeat != self.heartbeat);
        let recorded = holder.silence.as_ref().map_or(0, |silence| silence.milliseconds);
        let recorded = Duration::from_millis(recorded.max(0).unsigned_abs()).min(holder.time_to_stop());
        let now = timer.now.instant;
        self.since = self.since.min(now.checked_sub(recorded).unwrap_or(now));

        let recorded_until = self.since + recorded;
        let checkpoint =
            recorded_until + recorded_until.saturating_duration_since(operator_started).max(FIRST_CHECKPOINT);
        if recorded < holder.time_to_stop() && timer.passed(checkpoint) {
            let milliseconds = (now - self.since).as_millis() as i64;
            holder.silence = Some(Silence { heartbeat: self.heartbeat.clone(), milliseconds });
        }
    }
}

fn grant(holder: &Holder) -> Grant {
    (holder.fencing_token, holder.claim_uid.clone())
}
