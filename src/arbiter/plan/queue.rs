//! Who waits, in what order, and how many of the first fit beside the present holders.

use std::collections::{BTreeMap, HashSet};

use super::standing;
use crate::{
    api::{Holder, HolderKind, KeepAlive, Ledger, MAX_HOLDERS, MAX_HOLDERS_BYTES, Mode, condition::reason},
    arbiter::{
        cache::{
            liveness::{Liveness, TrackedClaim},
            namespaces::Access,
        },
        objects::{Claim, PodState},
        state::View,
    },
};

/// What a holder takes in the ledger beside the texts that its claim chooses.
const FIXED_HOLDER_BYTES: usize = 580;

#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub tracked: &'a TrackedClaim,
    /// A fault has ended its hold, and it is still in the ledger. Nobody else could start yet, so it goes first.
    pub is_in_ledger: bool,
}

/// The places that holders take. Those that were asked to stop still count.
#[derive(Default)]
struct Occupancy<'a> {
    exclusive: usize,
    shared: usize,
    bytes: usize,
    has_standing_holder: bool,
    once_ids: HashSet<&'a str>,
    has_repeated_once_id: bool,
}

/// In the order in which they are served.
pub fn waiters<'a>(ledger: &Ledger, view: View<'a>) -> Vec<Waiter<'a>> {
    let holders: BTreeMap<_, _> = ledger.holders.iter().map(|holder| (holder.claim_uid.as_ref(), holder)).collect();
    let as_waiter = |tracked: &'a TrackedClaim| {
        let holder = holders.get(&Some(&tracked.claim.uid));
        let may_queue = holder.is_none_or(|holder| holder.queues_again());
        (may_queue && is_waiting(tracked, ledger, view)).then_some(Waiter { tracked, is_in_ledger: holder.is_some() })
    };
    let mut waiters: Vec<_> = view.claims.iter().filter_map(as_waiter).collect();
    waiters.sort_by_cached_key(|waiter| (!waiter.is_in_ledger, waiter.tracked.rank()));
    waiters
}

/// How many waiters, from the first on, can be granted now. Nobody overtakes one that cannot.
pub fn count_that_fit(waiters: &[Waiter], ledger: &Ledger, view: View) -> usize {
    // The holders of a lost tenure work without the key, so a new tenure waits for all that can be told to stop.
    let must_stop_first = |holder: &Holder| !holder.finished && holder.keep_alive != KeepAlive::Manual;
    if waiters.is_empty() || ledger.tenure.is_none() && ledger.holders.iter().any(must_stop_first) {
        return 0;
    }
    let max_holders = view.lock.policy().map_or(1, |policy| policy.max_holders.max(1) as usize);
    let mut occupancy = Occupancy::of(&ledger.holders);
    for (count, waiter) in waiters.iter().enumerate() {
        if !waiter.is_in_ledger {
            occupancy.add_claim(&waiter.tracked.claim);
        }
        if view.liveness(waiter.tracked) != Liveness::Alive || !occupancy.is_allowed(max_holders) {
            return count;
        }
    }
    waiters.len()
}

/// Whether this claim is kept out by the size of the ledger, rather than by any policy.
pub fn is_too_large(claim: &Claim, ledger: &Ledger) -> bool {
    let mut occupancy = Occupancy::of(&ledger.holders);
    occupancy.add_claim(claim);
    !occupancy.fits_in_ledger()
}

/// A silent waiter is skipped but keeps its ticket. All are timed at once, so dead ones are passed together.
fn is_waiting(tracked: &TrackedClaim, ledger: &Ledger, view: View) -> bool {
    let claim = &tracked.claim;
    let has_left = claim.release.is_some() || claim.is_deleting || claim.forced_by.is_some() || claim.status.is_ended();
    // Our watch may not have shown yet that it is deleted, but the lock already says that its holder has stopped.
    let is_assumed_stopped = view.lock.release.as_ref().is_some_and(|(uid, _)| *uid == claim.uid);
    let is_refused = claim.invalid_because.is_some()
        || view.access(tracked) != Access::Admitted
        || claim.forget.is_some()
        || claim.status.says(reason::QUEUE_FULL)
        || claim.status.says(reason::SUPERSEDED)
        || ledger.has_completed(claim.spec.once.as_ref());
    // It must first be told that its grant from an earlier lock is over.
    let is_orphan = claim.status.fencing_token.is_some() && claim.is_foreign_to(view.lock);
    let is_wanted = if claim.is_standing() {
        standing::is_current(claim, view) && ledger.standing.as_ref().is_some_and(|place| !place.ended)
    } else if claim.pod_uid().is_some() {
        view.pods.of(claim).is_some_and(|pod| pod.state == PodState::Waiting)
    } else {
        matches!(view.liveness(tracked), Liveness::Alive | Liveness::Late)
    };
    is_wanted && !has_left && !is_assumed_stopped && !is_refused && !is_orphan
}

impl<'a> Occupancy<'a> {
    fn of(holders: &'a [Holder]) -> Self {
        let mut occupancy = Self::default();
        for holder in holders {
            let texts = [Some(&holder.name), holder.claim.as_ref(), holder.pod.as_ref(), holder.once.as_ref()];
            occupancy.add(holder.mode, texts);
            occupancy.has_standing_holder |= holder.kind() == HolderKind::Standing;
            occupancy.once_ids.extend(holder.once.as_deref().filter(|_| !holder.finished));
        }
        occupancy
    }

    fn add_claim(&mut self, claim: &'a Claim) {
        let spec = &claim.spec;
        let name = spec.holder.as_ref().unwrap_or(&claim.name);
        self.add(
            spec.mode,
            [Some(name), Some(&claim.name), spec.pod.as_ref().map(|pod| &pod.name), spec.once.as_ref()],
        );
        self.has_standing_holder |= claim.is_standing();
        if let Some(id) = &spec.once {
            self.has_repeated_once_id |= !self.once_ids.insert(id);
        }
    }

    fn add(&mut self, mode: Mode, texts: [Option<&String>; 4]) {
        match mode {
            Mode::Exclusive => self.exclusive += 1,
            Mode::Shared => self.shared += 1,
        }
        self.bytes += FIXED_HOLDER_BYTES + texts.into_iter().flatten().map(|text| stored_size(text)).sum::<usize>();
    }

    /// The holder policy: whether these may all hold at once.
    fn is_allowed(&self, max_holders: usize) -> bool {
        let count = self.exclusive + self.shared;
        let most = match max_holders {
            _ if self.has_standing_holder => 1,
            1 if self.exclusive == 0 => MAX_HOLDERS,
            most => most,
        };
        let has_one_mode = self.exclusive == 0 || self.shared == 0;
        count <= most && has_one_mode && !self.has_repeated_once_id && self.fits_in_ledger()
    }

    fn fits_in_ledger(&self) -> bool {
        self.exclusive + self.shared <= MAX_HOLDERS && self.bytes <= MAX_HOLDERS_BYTES
    }
}

/// At most how many bytes the text takes in the API server's JSON, which escapes more than most.
fn stored_size(text: &str) -> usize {
    let is_escaped = |it: char| it.is_control() || matches!(it, '"' | '\\' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
    text.chars().map(|it| if is_escaped(it) { 6 } else { it.len_utf8() }).sum()
}
