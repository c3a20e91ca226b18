//! How a command finds that it already runs under a lock.

use super::tree;
use crate::api::FencingToken;

/// `LOCK_UID:TOKEN:GUARD_PID` for each enclosing hold, with spaces between.
const VARIABLE: &str = "DISTLOCK_HOLDS";

/// The variable that tells a command of this hold and of those around it.
pub fn announce(lock_uid: &str, token: FencingToken, guard_pid: u32) -> (String, String) {
    let enclosing = std::env::var(VARIABLE).unwrap_or_default();
    (VARIABLE.into(), format!("{enclosing} {lock_uid}:{token}:{guard_pid}").trim_start().into())
}

/// The token of a hold on this lock whose guard watches over this process. The variable alone proves nothing: it
/// may have been handed to a process that nobody would stop.
pub fn enclosing_hold(lock_uid: &str) -> Option<FencingToken> {
    std::env::var(VARIABLE).ok()?.split_whitespace().rev().find_map(|hold| {
        let (token, guard_pid) = hold.strip_prefix(lock_uid)?.strip_prefix(':')?.split_once(':')?;
        tree::has_ancestor(guard_pid.parse().ok()?).then(|| token.parse().ok().map(FencingToken))?
    })
}
