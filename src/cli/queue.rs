//! The order in which a lock's claims will be served, worked out from what the operator has written on them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::{Ledger, LockClaim, Mode, QueueRank, annotation, condition::reason},
    transport,
};

#[derive(Clone, PartialEq, Serialize)]
pub struct Waiter {
    pub name: String,
    pub claim: String,
    pub mode: Mode,
    pub priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Its heartbeats have stopped, so it is skipped but keeps its place.
    pub silent: bool,
}

pub fn of<'a>(claims: impl Iterator<Item = &'a LockClaim>, ledger: Option<&Ledger>) -> Vec<Waiter> {
    let holders = ledger.map_or(&[][..], |ledger| &ledger.holders);
    let holds = |claim: &LockClaim| holders.iter().any(|holder| holder.claim_uid == claim.metadata.uid);
    let mut waiting: Vec<_> = claims.filter(|claim| is_waiting(claim) && !holds(claim)).collect();
    waiting.sort_by_cached_key(|claim| QueueRank::new(&claim.name_any(), claim.spec.priority, ticket(claim)));
    let waiter = |claim: &LockClaim| Waiter {
        name: claim.spec.holder.clone().unwrap_or_else(|| claim.name_any()),
        claim: claim.name_any(),
        mode: claim.spec.mode,
        priority: claim.spec.priority,
        since: claim.creation_timestamp(),
        silent: is_silent(claim),
    };
    waiting.into_iter().map(waiter).collect()
}

pub fn is_waiting(claim: &LockClaim) -> bool {
    let is_out = [annotation::RELEASED, annotation::FORGET, annotation::FORCED_BY];
    let answer = claim.status.as_ref().and_then(|status| status.answer());
    claim.metadata.deletion_timestamp.is_none()
        && !is_out.iter().any(|name| claim.annotations().contains_key(*name))
        && answer.is_none_or(|it| [reason::WAITING, reason::PENDING, reason::LOCK_NOT_FOUND].contains(&&*it.reason))
}

fn ticket(claim: &LockClaim) -> i64 {
    let own = || claim.annotations().get(annotation::TICKET)?.parse().ok();
    claim.status.as_ref().and_then(|status| status.ticket).or_else(own).unwrap_or_else(|| transport::version(claim))
}

fn is_silent(claim: &LockClaim) -> bool {
    let silent_after = claim.status.as_ref().and_then(|status| status.silent_after.as_deref());
    silent_after == Some(claim.annotations().get(annotation::HEARTBEAT).map_or("", String::as_str))
}
