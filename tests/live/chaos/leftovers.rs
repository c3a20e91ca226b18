//! What is still there once the workers have ended, and then once the locks are deleted.

use std::{fs, path::Path};

use distlock::api::{DistributedLock, LockClaim};
use kube::ResourceExt;

use super::{
    lane::{LOCK, Lane},
    operator::Operator,
};
use crate::harness::{block_on, poll};

pub fn find(lane: &Lane) -> Vec<String> {
    let mut found = once_settled(|| [claims(lane), lane.store.leftovers(), workers(lane)].concat());
    for side in &lane.sides {
        block_on(side.api::<DistributedLock>().delete(LOCK, &Default::default())).unwrap();
    }
    found.extend(once_settled(|| locks(lane).into_iter().chain(lane.operators().flat_map(in_operator)).collect()));
    found
}

/// Nothing as soon as `look` finds nothing, or else what it still finds after a long wait.
pub fn once_settled(look: impl Fn() -> Vec<String>) -> Vec<String> {
    poll(|| Some(look()).filter(Vec::is_empty)).unwrap_or_else(look)
}

/// For an operator with no locks. Each lock's task counts in the gauge for as long as it lives.
pub fn in_operator(operator: &Operator) -> Vec<String> {
    let tasks = operator.metric("distlock_locks");
    let tasks = (tasks != Some(0)).then(|| format!("an operator's count of lock tasks is {tasks:?}"));
    let connections = operator.store_connections().into_iter();
    connections.map(|port| format!("an operator's connection to port {port}")).chain(tasks).collect()
}

/// A waiter that was killed keeps its place for ten minutes, by design, so its claim does not count.
fn claims(lane: &Lane) -> Vec<String> {
    let killed = lane.recorder.history().killed_waiters.clone();
    let keeps_its_place = |claim: &LockClaim| {
        claim.spec.holder.as_ref().is_some_and(|name| killed.contains(name))
            && claim.status.as_ref().is_none_or(|status| status.fencing_token.is_none())
    };
    let claims =
        lane.sides.iter().flat_map(|side| block_on(side.api::<LockClaim>().list(&Default::default())).unwrap());
    let left = claims.filter(|claim| !keeps_its_place(claim));
    left.map(|it| format!("the claim of {:?}, with {:?} and {:?}", it.spec.holder, it.annotations(), it.status))
        .collect()
}

fn locks(lane: &Lane) -> Vec<String> {
    let locks = lane.sides.iter().filter_map(|side| block_on(side.api::<DistributedLock>().get_opt(LOCK)).unwrap());
    locks.map(|lock| format!("the deleted lock, with {:?}", lock.status)).collect()
}

/// Runs and their descendants are the only processes in the lane's folder.
fn workers(lane: &Lane) -> Vec<String> {
    let folder = lane.folder.canonicalize().unwrap();
    let is_in_folder = |process: &Path| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == folder);
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(|it| is_in_folder(it));
    let connections = lane.sides.iter().flat_map(|side| 0..side.holders_to_api.open_connections());
    let connections = connections.map(|_| "a holder's connection to the API server".into());
    processes.map(|process| format!("the process {}", process.display())).chain(connections).collect()
}
