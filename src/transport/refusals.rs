//! Tells a right that is gone from an API server that has just started, and refuses everyone for a moment.

use std::time::{Duration, Instant};

const LASTING: Duration = Duration::from_secs(5);
/// Well above the time that slow calls or a watch's pause can put between two tries.
const LONGEST_GAP: Duration = Duration::from_secs(30);

/// The first and the last of a run of refusals.
#[derive(Default)]
pub struct Refusals(Option<(Instant, Instant)>);

impl Refusals {
    /// Returns whether they have lasted.
    pub fn note(&mut self, now: Instant) -> bool {
        let since = self.0.filter(|(_, last)| now - *last < LONGEST_GAP).map_or(now, |(first, _)| first);
        self.0 = Some((since, now));
        now - since > LASTING
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts<const N: usize>(seconds: [u64; N]) -> [bool; N] {
        let (mut refusals, start) = (Refusals::default(), Instant::now());
        seconds.map(|second| refusals.note(start + Duration::from_secs(second)))
    }

    #[test]
    fn refusals_last_though_slow_calls_lie_between_them() {
        assert_eq!(verdicts([0, 1, 6]), [false, false, true]);
        assert_eq!(verdicts([0, 11]), [false, true]);
    }

    #[test]
    fn one_from_long_ago_does_not_count() {
        assert_eq!(verdicts([0, 600, 601]), [false; 3]);
    }
}
