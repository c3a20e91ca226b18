//! True time, and the clocks through which processes see it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// True time, from the start of a run.
pub type Millis = u64;

pub const FOREVER: Millis = Millis::MAX / 4;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// Nanoseconds counted in a true millisecond.
    pub rate: u64,
    /// How far its wall clock is ahead, in milliseconds.
    pub skew: i64,
}

impl Clock {
    pub const TRUE: Self = Self { rate: 1_000_000, skew: 0 };
    /// These two are 2% apart, which is all that the deadlines allow for.
    pub const SLOW: Self = Self { rate: 990_000, skew: 0 };
    pub const FAST: Self = Self { rate: 1_010_000, skew: 0 };

    pub fn read(self, time: Millis) -> Duration {
        Duration::from_nanos(time * self.rate)
    }

    /// The first true time at which it shows this.
    pub fn when(self, reading: Duration) -> Millis {
        (reading.as_nanos() as u64).div_ceil(self.rate)
    }

    pub fn wall(self, time: Millis) -> Timestamp {
        Timestamp::from_millisecond(1_800_000_000_000 + time as i64 + self.skew).unwrap()
    }
}

/// The true time that surely passes while the fastest clock counts this.
pub fn at_least(millis: i64) -> Millis {
    millis as Millis * 99 / 100
}
