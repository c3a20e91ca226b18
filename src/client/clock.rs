//! A monotonic clock that counts through suspend, and reads the same in every process on the machine.

use std::{ops::Add, time::Duration};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Timers stand still during a suspend, so no sleep is longer than this without a look at the clock.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(200);

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
/// This is `mach_continuous_time`, which counts through sleep.
#[cfg(target_os = "macos")]
const CLOCK: ClockId = ClockId::from_raw(nix::libc::CLOCK_MONOTONIC_RAW);

/// A time on a monotonic clock that, unlike `Instant`, counts through suspend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub(crate) Duration);

impl Moment {
    pub fn now() -> Self {
        Self(clock_gettime(CLOCK).expect("every supported system has this clock").into())
    }

    /// How long after `earlier` this is; zero if it is before it.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    pub fn has_passed(self) -> bool {
        Self::now() >= self
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    pub async fn wait(self) {
        while !self.has_passed() {
            tokio::time::sleep(self.remaining().min(LONGEST_SLEEP)).await;
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}
