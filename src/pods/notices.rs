//! Why a pod does not run, in words for its Events.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::cache::TrackedPod;
use crate::{
    api::{
        Holder,
        condition::{ACQUIRED, Condition, READY, reason},
        pod::{LABEL, START_PATIENCE},
    },
    arbiter::{Lock, Now, PodClaim, PodVerdict, Reference},
};

/// A rollout that makes way deletes its old pod at about the time that it creates the new one.
const ROLLOUT_PATIENCE: Duration = Duration::from_secs(3);

const WAITING: &str = "WaitingForLock";
const CANNOT_START: &str = "HolderCannotStart";

#[derive(Debug)]
pub struct Notice {
    pub pod: Reference,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

/// The notices that are true now, and that their pods have not been given.
pub fn untold(lock: Option<&Lock>, claims: &[PodClaim], pods: &BTreeMap<String, TrackedPod>, now: Now) -> Vec<Notice> {
    let mut notices = Vec::new();
    let mut tell = |tracked: &TrackedPod, reason, message: &dyn Fn() -> String| {
        if !tracked.told.contains(&reason) {
            notices.push(Notice {
                pod: tracked.pod.reference(),
                reason,
                is_warning: reason != WAITING,
                message: message(),
            });
        }
    };
    let contender = |uid: &String| pods.get(uid).filter(|tracked| tracked.state().contends());
    for tracked in pods.keys().filter_map(contender) {
        if let Some(fault) = &tracked.pod.fault {
            tell(tracked, "InvalidAnnotation", &|| fault.clone());
        }
        if lock.is_none() {
            let message =
                || format!("this namespace has no DistributedLock of the name in the label {LABEL}; create it");
            tell(tracked, "LockNotFound", &message);
        }
    }
    let Some(lock) = lock else { return notices };

    let mut stuck_holder = None;
    let mut holding_rollouts = HashSet::new();
    for holder in &lock.ledger.holders {
        let Some(tracked) = holder.pod_uid.as_ref().and_then(contender) else { continue };
        if let Some(message) = why_it_cannot_start(holder, tracked, now) {
            tell(tracked, CANNOT_START, &|| message.clone());
            stuck_holder.get_or_insert(message);
        }
        holding_rollouts.extend(tracked.pod.rollout.as_ref().filter(|_| !tracked.pod.holds_until_ready));
    }

    let fault = Condition::find(&lock.ledger.conditions, READY).filter(|ready| !ready.holds());
    let busy = Condition::find(&lock.ledger.conditions, ACQUIRED).filter(|acquired| acquired.reason != reason::FREE);
    let waiting = claims.iter().filter(|claim| claim.verdict == PodVerdict::Waiting);
    for tracked in waiting.filter_map(|claim| contender(&claim.pod.uid)) {
        if let Some(fault) = fault {
            tell(tracked, "LockNotReady", &|| format!("the lock is not ready: {}", fault.message));
        } else if let Some(busy) = busy {
            tell(tracked, WAITING, &|| format!("waiting for the lock: {}", busy.message));
        }
        if let Some(message) = &stuck_holder {
            tell(tracked, CANNOT_START, &|| message.clone());
        }
        if let Some((deployment, hash)) = &tracked.pod.rollout
            && holding_rollouts.iter().any(|(other, other_hash)| other == deployment && other_hash != hash)
            && now.is_past(tracked.first_seen + ROLLOUT_PATIENCE)
        {
            tell(tracked, "RolloutBlocked", &|| blocked_rollout(deployment));
        }
    }
    notices
}

fn why_it_cannot_start(holder: &Holder, tracked: &TrackedPod, now: Now) -> Option<String> {
    let pod = &tracked.pod;
    let is_late = pod.is_idle && now.wall.duration_since(holder.acquired_at.0) > START_PATIENCE;
    let trouble = pod.trouble.as_deref().or(is_late.then_some("still Pending"))?;
    Some(format!("the pod {} holds the lock but cannot start ({trouble}); mend it or delete it", pod.name))
}

fn blocked_rollout(deployment: &str) -> String {
    format!(
        "another revision of the Deployment {deployment} holds the lock, and is stopped only when this pod is ready; \
         set strategy.type to Recreate, or maxSurge to 0"
    )
}
