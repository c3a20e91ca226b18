//! What the operator does in a pod's stead: it files the claim, lets the pod in, and stops it.

use std::{collections::HashSet, time::Duration};

use super::{
    Action, Lock, PodChange, PodWrite, Progress, Reference, answers::BATCH, custody::Promise, pods::Sighting,
    roster::Roster, timer::Timer,
};
use crate::api::{ClaimPod, Holder, KeepAlive, Ledger, LockClaimSpec};

/// How often a holder is read that has lost its label, and so is no longer watched.
const UNLABELLED_INTERVAL: Duration = Duration::from_secs(1);

/// One at a time and oldest first, as the order of claims is the order of the queue.
pub fn claim_to_file(lock: &Lock, roster: &Roster, timer: &Timer) -> Option<Action> {
    let holding = lock.ledger.holders.iter().filter_map(|holder| holder.pod_uid.as_deref());
    let served: HashSet<_> = roster.iter().filter_map(|entry| entry.pod_uid()).chain(holding).collect();
    let unserved = roster.pods.contenders().filter(|it| !served.contains(&*it.uid) && roster.may_call(&it.uid, timer));
    let pod = unserved.min_by_key(|pod| (pod.created, pod.version)).filter(|_| !lock.is_deleting)?;
    roster.pods.sighting(&pod.uid).filter(|known| !known.is_unlisted)?;
    Some(Action::FileClaim(Box::new(LockClaimSpec {
        holder: Some(pod.name.clone()),
        mode: pod.mode,
        priority: pod.priority,
        keep_alive: KeepAlive::Pod,
        pod: Some(ClaimPod { name: pod.name.clone(), uid: pod.uid.clone(), grace_seconds: pod.grace_seconds }),
        ..Default::default()
    })))
}

/// Whether a pod is at work that the draft does not name, because its claim has yet to be filed.
pub fn has_stray(draft: &Ledger, roster: &Roster) -> bool {
    let holding: HashSet<_> = draft.holders.iter().filter_map(|holder| holder.pod_uid.as_ref()).collect();
    roster.pods.contenders().any(|pod| pod.progress == Progress::AtWork && !holding.contains(&pod.uid))
}

/// Like the answers to claims, these follow the ledger as it is stored.
pub fn for_holders(lock: &Lock, roster: &Roster, promise: Option<&Promise>, timer: &Timer) -> Option<Action> {
    let writes = lock.ledger.holders.iter().filter(|holder| !holder.finished).filter_map(|holder| {
        let uid = holder.pod_uid.as_ref().filter(|uid| !roster.pods.is_gone(uid) && !roster.pods.has_let_go(uid))?;
        let Sighting { pod, is_read, .. } = roster.pods.sighting(uid)?;
        let change = match &holder.stopping {
            _ if pod.is_ready_to_release => PodChange::MarkReleased,
            Some(why) => roster.pods.contender(uid).filter(|_| *is_read).map(|_| PodChange::Delete(why.clone()))?,
            None if pod.is_deleting || !pod.is_gated && pod.token == Some(holder.fencing_token) => return None,
            None => {
                // The claim is told first: it is the record that outlives the lock.
                roster.get(holder.claim_uid.as_ref()?).filter(|entry| entry.claim.status.is_granted())?;
                promise.filter(|promise| !timer.passed(promise.doubt()))?;
                PodChange::Admit(holder.fencing_token)
            }
        };
        roster.may_call(uid, timer).then(|| PodWrite { pod: pod.reference(), seen_version: pod.version, change })
    });
    let writes: Vec<_> = writes.take(BATCH).collect();
    (!writes.is_empty()).then_some(Action::WritePods(writes))
}

/// A pod of which the watch says nothing: it may be new, gone, or at work without its label. Or one to be deleted.
pub fn pod_to_read(holders: &[Holder], roster: &Roster, timer: &Timer) -> Option<Reference> {
    let pods = &roster.pods;
    let holding = holders.iter().filter(|holder| !holder.finished);
    let stopping: HashSet<_> = holding.clone().filter(|it| it.stopping.is_some()).flat_map(|it| &it.pod_uid).collect();
    let holding = holding.filter_map(|holder| Some((holder.pod.as_ref()?, holder.pod_uid.as_ref()?, true)));
    let claimed = roster.iter().filter(|entry| entry.pod_uid().is_some()).filter_map(|entry| {
        entry.claim.spec.pod.as_ref().map(|pod| (&pod.name, &pod.uid, entry.claim.status.fencing_token.is_some()))
    });
    let watched = pods.iter().map(|known| (&known.pod.name, &known.pod.uid, false));
    let (name, uid, _) = holding.chain(claimed).chain(watched).find(|(_, uid, is_granted)| {
        let is_due = || {
            pods.sighting(uid).is_none_or(|known| {
                known.is_unlisted
                    || !known.is_read && stopping.contains(uid) && pods.contender(uid).is_some()
                    || *is_granted && !known.pod.is_labelled && timer.passed(known.last_seen + UNLABELLED_INTERVAL)
            })
        };
        !pods.is_gone(uid) && !pods.has_let_go(uid) && is_due() && roster.may_call(uid, timer)
    })?;
    Some(Reference { name: name.clone(), uid: uid.clone() })
}
