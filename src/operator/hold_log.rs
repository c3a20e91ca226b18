//! A line in the log for each grant and each end, from which it can be told who held a lock at any time.
//!
//! The lines follow the stored ledger, and not the replies to our swaps, because a swap can land and its reply be lost.

use std::sync::Arc;

use super::changes::{self, Change};
use crate::{
    api::{FullLockName, Holder, condition::reason},
    arbiter::Lock,
};

#[derive(Default)]
pub struct HoldLog {
    last_seen: Option<Arc<Lock>>,
}

impl HoldLog {
    pub fn follow(&mut self, lock: Option<&Arc<Lock>>) {
        let earlier = std::mem::replace(&mut self.last_seen, lock.cloned());
        let Some(earlier) = earlier else { return };
        match lock {
            Some(later) if Arc::ptr_eq(&earlier, later) => {}
            Some(later) if later.uid == earlier.uid => write_changes(&earlier, later),
            // Somebody took the finalizer off a lock that was in use.
            _ => {
                for holder in earlier.ledger.holders.iter().filter(|holder| !holder.finished) {
                    write_line(&earlier, holder, "ended", Some(reason::LOCK_REPLACED));
                }
            }
        }
    }
}

fn write_changes(earlier: &Lock, later: &Lock) {
    for change in changes::between(&earlier.ledger, &later.ledger) {
        match change {
            Change::Granted(holder) => write_line(later, holder, "granted", None),
            Change::Ended(holder, past) => write_line(later, holder, "ended", past.map(|past| &*past.outcome)),
            _ => {}
        }
    }
}

/// An end repeats all that its grant said, so it can be read after the grant's line has been rotated away.
fn write_line(lock: &Lock, holder: &Holder, message: &str, outcome: Option<&str>) {
    let namespace = lock.namespace.clone();
    let name = match lock.made_from().cloned() {
        Some(made_from) => FullLockName { namespace, name: made_from.template, id: Some(made_from.id) },
        None => FullLockName { namespace, name: lock.name.clone(), id: None },
    };
    tracing::info!(
        lock = name.to_string(),
        holder = holder.name,
        namespace = holder.namespace.as_ref().unwrap_or(&lock.namespace),
        pod = holder.pod,
        claim = holder.claim,
        mode = ?holder.mode,
        token = %holder.fencing_token,
        since = %format_args!("{:.6}", holder.acquired_at.0),
        outcome,
        "{message}"
    );
}
