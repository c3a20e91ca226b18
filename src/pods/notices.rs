//! Why a pod does not run, in words for its Events.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::cache::{AccessRule, TrackedPod};
use crate::{
    api::{
        Holder, LockName,
        condition::{ACQUIRED, Condition, READY, reason},
        pod::START_PATIENCE,
    },
    arbiter::{Access, Lock, Now, PodClaim, PodVerdict, Reference},
};

/// A rollout that makes way deletes its old pod at about the time that it creates the new one.
const ROLLOUT_PATIENCE: Duration = Duration::from_secs(3);

pub const INVALID: &str = "InvalidAnnotation";
pub const NOT_READY: &str = "LockNotReady";
pub const CLAIM_REFUSED: &str = "the API server refuses to create this pod's LockClaim; check the quotas and \
                                 policies of this namespace, and the operator's log";
const WAITING: &str = "WaitingForLock";
const CANNOT_START: &str = "HolderCannotStart";

#[derive(Debug)]
pub struct Notice {
    pub pod: Reference,
    /// The lock, as the pod writes it.
    pub lock: Option<LockName>,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

/// The notices that are true now, and that their pods have not been given.
pub fn untold(
    lock: Option<&Lock>,
    claims: &[PodClaim],
    pods: &BTreeMap<String, Box<TrackedPod>>,
    access: &AccessRule,
    now: Now,
) -> Vec<Notice> {
    let mut notices = Vec::new();
    let mut tell = |tracked: &TrackedPod, reason, message: &dyn Fn() -> String| {
        if !tracked.told.contains(&reason) {
            notices.push(Notice {
                pod: tracked.pod.reference(),
                lock: tracked.pod.lock().cloned(),
                reason,
                is_warning: reason != WAITING,
                message: message(),
            });
        }
    };
    let contender = |uid: &String| pods.get(uid).filter(|tracked| tracked.state().contends());
    for tracked in pods.keys().filter_map(contender) {
        if let Some(fault) = &tracked.pod.fault {
            tell(tracked, INVALID, &|| fault.clone());
        } else if tracked.is_claim_refused && !tracked.has_claim {
            tell(tracked, NOT_READY, &|| CLAIM_REFUSED.into());
        } else if let Some(name) = tracked.pod.lock().filter(|_| access(tracked) == Access::Refused) {
            let namespace = &tracked.pod.namespace;
            tell(tracked, reason::LOCK_NOT_FOUND, &|| name.resolve(namespace).not_found(namespace));
        }
    }
    let Some(lock) = lock else { return notices };

    let mut stuck_holder = None;
    let mut holding_rollouts = HashSet::new();
    for holder in &lock.ledger.holders {
        let Some(tracked) = holder.pod_uid.as_ref().and_then(contender) else { continue };
        if let Some(message) = why_it_cannot_start(holder, tracked, now) {
            tell(tracked, CANNOT_START, &|| message.clone());
            stuck_holder.get_or_insert((&tracked.pod.namespace, message));
        }
        let rollout = tracked.pod.rollout.as_ref().filter(|_| !tracked.pod.holds_until_ready);
        holding_rollouts.extend(rollout.map(|(deployment, hash)| (&tracked.pod.namespace, deployment, hash)));
    }

    let waiting = claims.iter().filter(|claim| claim.verdict == PodVerdict::Waiting);
    for tracked in waiting.filter_map(|claim| contender(&claim.pod.uid)) {
        let namespace = &tracked.pod.namespace;
        if let Some(why) = why_not_ready(lock, namespace) {
            tell(tracked, NOT_READY, &|| format!("the lock is not ready: {why}"));
        } else if let Some(why) = why_busy(lock, namespace) {
            tell(tracked, WAITING, &|| format!("waiting for the lock: {why}"));
        }
        if let Some((_, message)) = stuck_holder.as_ref().filter(|(holder_namespace, _)| *holder_namespace == namespace)
        {
            tell(tracked, CANNOT_START, &|| message.clone());
        }
        if let Some((deployment, hash)) = &tracked.pod.rollout
            && holding_rollouts.iter().any(|other| (other.0, other.1) == (namespace, deployment) && other.2 != hash)
            && now.is_past(tracked.first_seen + ROLLOUT_PATIENCE)
        {
            tell(tracked, "RolloutBlocked", &|| blocked_rollout(deployment));
        }
    }
    notices
}

pub fn why_not_ready<'a>(lock: &'a Lock, namespace: &str) -> Option<&'a str> {
    let ready = Condition::find(&lock.ledger.conditions, READY).filter(|ready| !ready.holds())?;
    Some(words_for(namespace, ready, lock))
}

pub fn why_busy<'a>(lock: &'a Lock, namespace: &str) -> Option<&'a str> {
    let acquired = Condition::find(&lock.ledger.conditions, ACQUIRED).filter(|it| it.reason != reason::FREE)?;
    Some(words_for(namespace, acquired, lock))
}

/// A guest is told of no address, and of no other namespace's holders.
fn words_for<'a>(namespace: &str, condition: &'a Condition, lock: &Lock) -> &'a str {
    let may_read = namespace == lock.namespace || condition.reason == reason::INVALID_ID;
    if may_read { &condition.message } else { &condition.reason }
}

fn why_it_cannot_start(holder: &Holder, tracked: &TrackedPod, now: Now) -> Option<String> {
    let pod = &tracked.pod;
    let is_late = pod.is_idle && pod.has_all_locks() && now.wall.duration_since(holder.acquired_at.0) > START_PATIENCE;
    let trouble = pod.trouble.as_deref().or(is_late.then_some("still Pending"))?;
    Some(format!("the pod {} holds the lock but cannot start ({trouble}); fix it or delete it", pod.name))
}

fn blocked_rollout(deployment: &str) -> String {
    format!(
        "another revision of the Deployment {deployment} holds the lock, and is stopped only when this pod is ready; \
         set strategy.type to Recreate, or maxSurge to 0"
    )
}
