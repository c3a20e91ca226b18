//! The present, which the arbiter is told and never reads for itself.

use std::time::Instant;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};

/// Exclusion rests on `instant` alone. `wall` is for display, for the floor of tokens, and for the limits on holds.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    pub fn is_past(self, deadline: Instant) -> bool {
        self.instant >= deadline
    }

    /// In whole milliseconds, so that it is the same after a round trip through status.
    pub fn micro_time(self) -> MicroTime {
        MicroTime(Timestamp::from_millisecond(self.wall.as_millisecond()).unwrap_or(self.wall))
    }

    /// What the wall clock shows at `instant`, in whole seconds, as status stores it.
    pub fn wall_time(self, instant: Instant) -> Time {
        let ahead = instant.saturating_duration_since(self.instant).as_millis() as i64;
        let behind = self.instant.saturating_duration_since(instant).as_millis() as i64;
        let millis = self.wall.as_millisecond() + ahead - behind;
        Time(Timestamp::from_second(millis / 1000).unwrap_or(self.wall))
    }
}
