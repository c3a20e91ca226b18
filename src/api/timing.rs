//! How a lease is divided. Clients and the arbiter must agree on it, and need no shared clock to do so.

use std::time::Duration;

/// The length of one grant's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease(Duration);

impl Lease {
    pub const DEFAULT_SECONDS: i32 = 30;
    pub const DEFAULT: Self = Self(Duration::from_secs(Self::DEFAULT_SECONDS as u64));
    pub const MIN_SECONDS: i32 = 2;
    pub const MAX_SECONDS: i32 = 86_400;

    pub fn from_seconds(seconds: i32) -> Self {
        Self::from_millis(i64::from(seconds.max(Self::MIN_SECONDS)) * 1000)
    }

    /// Clamped, so that no stored number can overflow a clock or make a timer spin.
    pub fn from_millis(millis: i64) -> Self {
        Self(Duration::from_millis(millis.clamp(100, i64::from(Self::MAX_SECONDS) * 1000).unsigned_abs()))
    }

    /// This lease, or what a store promises if that is less.
    pub fn capped(self, promised: Duration) -> Self {
        Self::from_millis(self.0.min(promised).as_millis() as i64)
    }

    pub fn millis(self) -> i64 {
        self.0.as_millis() as i64
    }

    /// How long the operator waits from when it last saw a heartbeat.
    pub fn duration(self) -> Duration {
        self.0
    }

    /// Between heartbeats. After the worst-timed outage of half a lease, this leaves a seventh of a lease in which the
    /// API server must echo every holder.
    pub fn heartbeat_interval(self) -> Duration {
        self.0 / 6
    }

    /// Between renewals for holders that send no heartbeats.
    pub fn renewal_interval(self) -> Duration {
        self.0 / 4
    }

    /// A heartbeat older than this is overdue, and its echo starts no work.
    pub fn recent(self) -> Duration {
        self.0 / 3
    }

    /// The time that a holder gets between being asked to stop and being out of time.
    pub fn grace(self) -> Duration {
        self.0 / 6
    }

    /// From sending a heartbeat that was echoed until the holder must be gone: 2% is set aside for clock drift.
    pub fn deadline(self) -> Duration {
        self.0 - self.0 / 50
    }

    /// From sending a heartbeat that was echoed until the holder must begin to stop.
    pub fn stop_after(self) -> Duration {
        self.deadline() - self.grace()
    }

    /// How long a holder waits before it sends a heartbeat again, if its last confirmed one was sent `age` ago.
    ///
    /// Retries are timed by how long the holder has left until it must stop: each comes when a third as much is left as
    /// at the one before. So an API server that recovers hears from the most urgent holders first, and from few at
    /// once. One retry comes just after the worst-timed outage of half a lease. The one before it is early enough to be
    /// answered first, if the server was only paused.
    pub fn retry_interval(self, age: Duration) -> Duration {
        let Some(left) = self.stop_after().checked_sub(age) else { return self.grace() / 2 };
        let after_outage = self.0 * 3 / 50;
        let mut tries = std::iter::successors(Some(after_outage * 9), |left| Some(*left / 3)).take(6);
        (left - tries.find(|next| *next < left * 7 / 8).unwrap_or_default()).max(Duration::from_millis(100))
    }

    /// The longest outage that disturbs no holder, however badly it is timed.
    pub fn outage_margin(self) -> Duration {
        self.stop_after() - self.heartbeat_interval()
    }
}

/// A number of seconds as a resource states it.
pub fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.max(0).unsigned_abs().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_lease_rides_out_fifteen_seconds() {
        assert!(Lease::DEFAULT.outage_margin() > Duration::from_secs(19));
    }

    #[test]
    fn a_holder_tries_few_times_and_once_after_the_longest_outage() {
        let lease = Lease::DEFAULT;
        let ages =
            std::iter::successors(Some(lease.heartbeat_interval()), |age| Some(*age + lease.retry_interval(*age)));
        let millis: Vec<_> = ages.map(|age| (age - lease.heartbeat_interval()).as_millis()).take(4).collect();
        assert_eq!(millis, [0, 3_200, 14_000, 17_600]);
    }

    #[test]
    fn a_holder_is_gone_before_the_operator_gives_up_on_it() {
        for millis in [i64::MIN, 0, 2_000, 30_000, i64::MAX] {
            let lease = Lease::from_millis(millis);
            assert!(lease.recent() < lease.stop_after());
            assert!(lease.stop_after() < lease.deadline());
            assert!(lease.deadline() < lease.duration());
        }
    }
}
