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
        running.take_over(holder, timer);
    }

    /// Writes down the silence each time our own age has doubled. So operators that die young still add up to a lease,
    /// and one that has run for long writes nothing.
    pub fn record_silence(&self, holder: &mut Holder, timer: &Timer) {
        let Some(Stopwatch { heartbeat, since }) = self.grants.get(&grant(holder)).and_then(|it| it.silence.as_ref())
        else {
            return;
        };
        let recorded_until = *since + recorded(holder);
        let checkpoint = recorded_until + recorded_until.saturating_duration_since(self.started).max(FIRST_CHECKPOINT);
        if recorded(holder) < holder.time_to_stop() && timer.passed(checkpoint) {
            let milliseconds = (timer.now.instant - *since).as_millis() as i64;
            holder.silence = Some(Silence { heartbeat: heartbeat.clone(), milliseconds });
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
    fn take_over(&mut self, holder: &mut Holder, timer: &Timer) {
        holder.silence.take_if(|silence| silence.heartbeat != self.heartbeat);
        self.since = self.since.min(timer.now.instant.checked_sub(recorded(holder)).unwrap_or(self.since));
    }
}

fn recorded(holder: &Holder) -> Duration {
    let milliseconds = holder.silence.as_ref().map_or(0, |silence| silence.milliseconds);
    Duration::from_millis(milliseconds.max(0).unsigned_abs()).min(holder.time_to_stop())
}

fn grant(holder: &Holder) -> Grant {
    (holder.fencing_token, holder.claim_uid.clone())
}
