//! Who may hold together. Each cluster has a lock of its own on the shared key: the first a mutex, the second a
//! semaphore.

use distlock::api::Mode;

use super::history::Grant;

/// Each cluster's `maxHolders`.
pub const MAX_HOLDERS: [usize; 2] = [1, 2];

/// How many may hold at once in this cluster and mode.
pub fn capacity(cluster: usize, mode: Mode) -> usize {
    match (MAX_HOLDERS[cluster], mode) {
        (1, Mode::Shared) => usize::MAX,
        (most, _) => most,
    }
}

/// Modes and `maxHolders` count within one lock. To another cluster, any holder is an exclusive one.
pub fn may_hold_together(one: &Grant, other: &Grant) -> bool {
    one.cluster == other.cluster && one.mode == other.mode && capacity(one.cluster, one.mode) > 1
}
