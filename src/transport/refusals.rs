//! Decides whether a permission is really gone. An API server that has just started refuses everyone for a moment, so
//! refusals count only once they have lasted.

use std::time::{Duration, Instant};

const LASTING: Duration = Duration::from_secs(5);
/// Well above the time that slow calls or a watch's pause can put between two tries.
const LONGEST_GAP: Duration = Duration::from_secs(30);

/// The first and the last of an unbroken run of refusals.
#[derive(Default)]
pub struct Refusals(Option<(Instant, Instant)>);

impl Refusals {
    /// Notes how a call ended, and returns whether refusals have lasted.
    pub fn note(&mut self, is_refused: bool, now: Instant) -> bool {
        let since = self.0.filter(|(_, last)| now - *last < LONGEST_GAP).map_or(now, |(first, _)| first);
        self.0 = is_refused.then_some((since, now));
        is_refused && now - since > LASTING
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of calls at these seconds, each refused or not.
    fn verdicts<const N: usize>(calls: [(u64, bool); N]) -> [bool; N] {
        let (mut refusals, start) = (Refusals::default(), Instant::now());
        calls.map(|(second, is_refused)| refusals.note(is_refused, start + Duration::from_secs(second)))
    }

    #[test]
    fn refusals_last_though_slow_calls_lie_between_them() {
        assert_eq!(verdicts([(0, true), (1, true), (6, true)]), [false, false, true]);
        assert_eq!(verdicts([(0, true), (11, true)]), [false, true]);
    }

    #[test]
    fn one_from_long_ago_does_not_count() {
        assert_eq!(verdicts([(0, true), (600, true), (601, true)]), [false; 3]);
    }

    #[test]
    fn any_other_reply_ends_the_run() {
        assert_eq!(verdicts([(0, true), (6, false), (7, true)]), [false; 3]);
    }
}
