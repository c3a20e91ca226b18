//! A busy lock leaves its key free now and then, so that other clusters and applications never starve.

use std::time::{Duration, Instant};

use crate::api::Pause;

/// Shared holders that overlap may never all be gone. After this long, newcomers wait for them to leave.
const LONGEST_OVERLAP: Duration = Duration::from_secs(10);

/// One turn for each kind of pause. A turn spans tenures, because a key that is free for an instant helps no poller.
pub struct Turns {
    turns: Vec<Turn>,
    released_at: Option<Instant>,
}

/// The grants since the key was last left free for the length of `pause`.
struct Turn {
    pause: Pause,
    since: Option<Instant>,
    grants: u32,
}

impl Turns {
    pub fn new(pauses: &[Pause]) -> Self {
        Self { turns: pauses.iter().copied().map(Turn::new).collect(), released_at: None }
    }

    pub fn handle_grant(&mut self, now: Instant) {
        let free_for = self.released_at.take().map_or(Duration::ZERO, |released_at| now - released_at);
        for turn in &mut self.turns {
            if free_for >= turn.pause.length {
                *turn = Turn::new(turn.pause);
            }
            turn.since.get_or_insert(now);
            turn.grants = turn.grants.saturating_add(1);
        }
    }

    pub fn handle_release(&mut self, now: Instant) {
        self.released_at.get_or_insert(now);
    }

    /// The longest pause that is due at this moment.
    pub fn pause_due(&self, at: Instant) -> Option<Duration> {
        self.turns.iter().filter(|turn| turn.is_over(at)).map(|turn| turn.pause.length).max()
    }

    /// When the last pause began, and when it ends.
    pub fn pause(&self) -> Option<(Instant, Instant)> {
        let released_at = self.released_at?;
        Some((released_at, released_at + self.pause_due(released_at)?))
    }

    /// Until when new holders are delayed, so that the present ones can finish and the key be left to outsiders. The
    /// oldest of them was granted at `oldest`. The delay ends after a tenth of the turn, because a holder that never
    /// finishes would otherwise keep all newcomers out.
    pub fn drains_until(&self, oldest: Instant) -> Option<Instant> {
        let drain = |turn: &Turn| {
            let lasted = oldest.saturating_duration_since(turn.since?);
            // A ninth of what has gone before is a tenth of the whole.
            (lasted >= turn.pause.after.max(LONGEST_OVERLAP)).then(|| oldest + lasted / 9)
        };
        self.turns.iter().filter_map(drain).max()
    }
}

impl Turn {
    fn new(pause: Pause) -> Self {
        Self { pause, since: None, grants: 0 }
    }

    fn is_over(&self, at: Instant) -> bool {
        self.since.is_some_and(|since| at >= since + self.pause.after) && self.grants >= self.pause.after_grants
    }
}
