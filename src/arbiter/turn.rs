//! A busy cluster leaves the key alone now and then, so that other clusters and applications never starve.

use std::time::{Duration, Instant};

use super::timer::Timer;

/// A turn ends once it has been this long and has served this many grants, so most hand-offs pay no pause.
const LENGTH: Duration = Duration::from_secs(2);
const GRANTS: u32 = 4;
/// It ends at the first hand-off after this long, however few grants it served.
const LONGEST: Duration = Duration::from_secs(60);
/// Holders that overlap may never all be gone. After this long, newcomers wait for them to leave.
const OVERLAP: Duration = Duration::from_secs(10);
/// Twice the interval at which common clients poll.
const PAUSE: Duration = Duration::from_millis(200);

/// Grants with no pause between them. A turn spans tenures, as a key that is free for an instant helps no poller.
#[derive(Default)]
pub struct Turn {
    since: Option<Instant>,
    grants: u32,
    left: Option<Instant>,
}

impl Turn {
    pub fn count_grant(&mut self, now: Instant) {
        self.since.get_or_insert(now);
        self.grants = self.grants.saturating_add(1);
        self.left = None;
    }

    pub fn leave(&mut self, now: Instant) {
        self.left.get_or_insert(now);
    }

    pub fn is_over(&self, now: Instant) -> bool {
        let length = self.since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
        length >= LONGEST || (length >= LENGTH && self.grants >= GRANTS)
    }

    /// Until when nobody should join present holders, the oldest of which was granted then. They are waited for only
    /// while their holds are under a tenth of the turn, so one that stays for good keeps nobody out.
    pub fn drains_until(&self, oldest: Instant, timer: &Timer) -> Option<Instant> {
        let before = oldest.saturating_duration_since(self.since?);
        (before >= OVERLAP).then(|| oldest + before / 9).filter(|until| !timer.passed(*until))
    }

    pub fn may_take_key(&mut self, timer: &Timer) -> bool {
        let Some(left) = self.left else { return true };
        if timer.passed(left + PAUSE) {
            *self = Self::default();
        }
        !self.is_over(left)
    }
}
