//! What the store last showed, and when to look again.

use std::time::{Duration, Instant};

use crate::api::Occupant;
use crate::api::StoreStatus;

/// The longer nothing has happened, the less often the store is inspected. So thousands of quiet locks cost little.
const SHORTEST_PERIOD: Duration = Duration::from_secs(5);
const LONGEST_PERIOD: Duration = Duration::from_secs(120);
/// The least time between inspections that the store's notices set off. A free lock's may each cost a status write.
const HELD_NOTICE_INTERVAL: Duration = Duration::from_millis(50);
const FREE_NOTICE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Inspection {
    pub occupant: Occupant,
    pub status: Option<StoreStatus>,
    pub due_at: Instant,
    last_began: Instant,
    quiet_since: Instant,
    /// Between 0.75 and 1, and different for each lock, so that locks which start together drift apart.
    jitter: f32,
}

impl Inspection {
    pub fn new(random: u8, now: Instant) -> Self {
        let jitter = 1.0 - f32::from(random) / 1024.0;
        Self { occupant: Occupant::Nobody, status: None, due_at: now, last_began: now, quiet_since: now, jitter }
    }

    pub fn handle_start(&mut self, now: Instant) {
        let period = ((now - self.quiet_since) / 2).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.last_began = now;
        self.due_at = now + period.mul_f32(self.jitter);
    }

    /// The key has changed hands, or the store's health has changed.
    pub fn handle_activity(&mut self, now: Instant) {
        self.quiet_since = now;
        self.look_by(now + SHORTEST_PERIOD);
    }

    pub fn handle_notice(&mut self, is_held: bool) {
        self.look_by(self.last_began + if is_held { HELD_NOTICE_INTERVAL } else { FREE_NOTICE_INTERVAL });
    }

    pub fn look_by(&mut self, at: Instant) {
        self.due_at = self.due_at.min(at);
    }
}
