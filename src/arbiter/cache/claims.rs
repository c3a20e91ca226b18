//! Every claim on one lock, and those that have lately been deleted.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use super::liveness::TrackedClaim;
use crate::{
    api::Holder,
    arbiter::objects::{Claim, Release},
};

/// Long enough for a lagging watch to have delivered all that it had about a claim.
const REMEMBER_DELETED: Duration = Duration::from_secs(60);

/// By UID.
#[derive(Default)]
pub struct ClaimCache {
    /// The values are boxed, because a `BTreeMap` node has room for eleven of them and most locks have only one.
    present: BTreeMap<String, Box<TrackedClaim>>,
    deleted: HashMap<String, DeletedClaim>,
}

pub struct DeletedClaim {
    seen_at: Instant,
    /// A client may release and delete its claim before the operator has acted on either.
    release: Option<Release>,
}

#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    Present(&'a TrackedClaim),
    Deleted(&'a DeletedClaim),
    /// It may be newer than our watch, so its absence proves nothing.
    Unknown,
}

impl ClaimCache {
    /// `read_began` is given if the server itself has shown the claim.
    pub fn update(&mut self, mut claim: Claim, read_began: Option<Instant>, now: Instant) {
        if claim.is_standing() {
            // Only an edit of the lock ends a standing holder, whatever is written on its claim.
            claim = Claim { release: None, forced_by: None, forget: None, is_deleting: false, ..claim };
        }
        if claim.is_guest() {
            // A guest could otherwise jump the queue, or make the host's work run again.
            claim = Claim { ticket: None, forget: None, ..claim };
        }
        if let Some(deleted) = self.deleted.get_mut(&claim.uid) {
            deleted.release = claim.release.or(deleted.release.take());
            return;
        }
        let tracked =
            self.present.entry(claim.uid.clone()).or_insert_with(|| TrackedClaim::new(claim.clone(), now).into());
        let is_fresh = read_began.is_some_and(|began| began >= tracked.updated_at);
        if is_fresh || claim.version > tracked.claim.version {
            tracked.update(claim, now);
        }
        if read_began.is_some() {
            tracked.read_at = Some(now);
            tracked.is_unlisted = false;
        }
    }

    /// A claim that the list lacks may have been created since, so it is only marked to be read.
    pub fn update_all(&mut self, listed: Vec<Claim>, read_began: Instant, now: Instant) {
        for tracked in self.present.values_mut() {
            tracked.is_unlisted = true;
        }
        for claim in listed {
            self.update(claim, Some(read_began), now);
        }
    }

    pub fn delete(&mut self, uid: &str, now: Instant) {
        let release = self.present.remove(uid).and_then(|tracked| tracked.claim.release);
        self.deleted.entry(uid.into()).or_insert(DeletedClaim { seen_at: now, release });
    }

    pub fn handle_container_end(&mut self, uid: &str) {
        if let Some(tracked) = self.present.get_mut(uid) {
            tracked.has_exited = true;
        }
    }

    pub fn forget_deleted(&mut self, holders: &[Holder], now: Instant) {
        let is_old = |deleted: &DeletedClaim| now >= deleted.seen_at + REMEMBER_DELETED;
        if self.deleted.values().any(is_old) {
            let holding = claim_uids(holders);
            self.deleted.retain(|uid, deleted| !is_old(deleted) || holding.contains(uid.as_str()));
        }
    }

    pub fn get(&self, uid: &str) -> Option<&TrackedClaim> {
        self.present.get(uid).map(Box::as_ref)
    }

    pub fn of(&self, holder: &Holder) -> Lookup<'_> {
        let Some(uid) = &holder.claim_uid else { return Lookup::Unknown };
        match (self.present.get(uid), self.deleted.get(uid)) {
            (Some(tracked), _) => Lookup::Present(tracked),
            (None, Some(deleted)) => Lookup::Deleted(deleted),
            (None, None) => Lookup::Unknown,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &TrackedClaim> + Clone {
        self.present.values().map(Box::as_ref)
    }
}

impl<'a> Lookup<'a> {
    pub fn tracked(self) -> Option<&'a TrackedClaim> {
        match self {
            Self::Present(tracked) => Some(tracked),
            Self::Deleted(_) | Self::Unknown => None,
        }
    }

    pub fn release(self) -> Option<&'a Release> {
        match self {
            Self::Present(tracked) => tracked.claim.release.as_ref(),
            Self::Deleted(deleted) => deleted.release.as_ref(),
            Self::Unknown => None,
        }
    }

    pub fn is_deleted(self) -> bool {
        match self {
            Self::Present(tracked) => tracked.claim.is_deleting,
            Self::Deleted(_) => true,
            Self::Unknown => false,
        }
    }

    /// Whether the holder can have read that this grant is over.
    pub fn shows_end_of(self, holder: &Holder) -> bool {
        match self {
            Self::Present(TrackedClaim { claim: Claim { status, .. }, .. }) => {
                // The token shows that the answer is about this grant, which may otherwise still be on its way.
                let is_taken_back = !status.is_granted() && status.fencing_token == Some(holder.fencing_token);
                status.is_ended() || holder.queues_again() && is_taken_back
            }
            Self::Deleted(_) => true,
            Self::Unknown => holder.claim_uid.is_none(),
        }
    }
}

/// Every waiter is looked up in it at each poll. With few holders, comparing is quicker than hashing.
pub fn claim_uids(holders: &[Holder]) -> BTreeSet<&str> {
    holders.iter().filter_map(|holder| holder.claim_uid.as_deref()).collect()
}
