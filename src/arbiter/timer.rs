//! Compares deadlines with the present, and remembers the nearest one still to come, so that no check lacks its wake-up.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};

use super::Now;

pub struct Timer {
    pub now: Now,
    wake: Cell<Option<Instant>>,
}

impl Timer {
    pub fn new(now: Now) -> Self {
        Self { now, wake: Cell::new(None) }
    }

    pub fn passed(&self, deadline: Instant) -> bool {
        let passed = self.now.instant >= deadline;
        if !passed {
            self.wake.set(Some(self.wake.get().map_or(deadline, |wake| wake.min(deadline))));
        }
        passed
    }

    /// True also for what never happened.
    pub fn elapsed(&self, since: Option<Instant>, interval: Duration) -> bool {
        since.is_none_or(|since| self.passed(since + interval))
    }

    pub fn wake(&self) -> Option<Instant> {
        self.wake.get()
    }

    /// The present, cut to what survives a round trip through status.
    pub fn exact_time(&self) -> MicroTime {
        MicroTime(Timestamp::from_millisecond(self.now.wall.as_millisecond()).unwrap_or(self.now.wall))
    }

    /// In whole seconds, as status stores it.
    pub fn wall_time(&self, at: Instant) -> Time {
        let ahead = at.saturating_duration_since(self.now.instant).as_millis() as i64;
        let behind = self.now.instant.saturating_duration_since(at).as_millis() as i64;
        Time(Timestamp::from_second((self.now.wall.as_millisecond() + ahead - behind) / 1000).unwrap_or(self.now.wall))
    }
}
