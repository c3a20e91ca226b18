//! The standing holder: its place in the queue, and the claim that the operator files for it.

use crate::{
    api::{HolderKind, Ledger, LockClaimSpec, StandingPlace},
    arbiter::{cache::liveness::TrackedClaim, objects::Claim, state::View},
};

/// The ledger keeps the place, so that deleting the claim neither loses it nor undoes `maxHoldSeconds`.
pub fn update_place(ledger: &mut Ledger, view: View) {
    let Some(holder) = view.lock.standing_holder().filter(|_| ledger.initialized || ledger.standing.is_some()) else {
        ledger.standing = None;
        return;
    };
    let mut place = ledger.standing.take().filter(|place| place.holder == *holder).unwrap_or_else(|| {
        let last_ticket = view.claims.iter().map(TrackedClaim::ticket).max().unwrap_or(0);
        let ticket = claim(view).map_or(last_ticket, TrackedClaim::ticket);
        StandingPlace { holder: holder.clone(), ticket, ended: false }
    });
    let mut standing = ledger.holders.iter().filter(|it| it.kind() == HolderKind::Standing && it.name == *holder);
    place.ended |= standing.any(|holder| holder.is_dismissed());
    ledger.standing = Some(place);
}

pub fn claim_spec(view: View) -> Option<LockClaimSpec> {
    let holder = view.lock.standing_holder()?.clone();
    Some(LockClaimSpec { lock: view.lock.name.clone(), holder: Some(holder), ..Default::default() })
}

/// The claim that stands for the spec's present standing holder.
pub fn claim<'a>(view: View<'a>) -> Option<&'a TrackedClaim> {
    view.claims.iter().find(|tracked| is_current(&tracked.claim, view))
}

/// A standing claim that has been edited, or is for another holder, is deleted and filed again.
pub fn is_out_of_date(claim: &Claim, view: View) -> bool {
    claim.is_standing() && !is_current(claim, view)
}

pub fn is_current(claim: &Claim, view: View) -> bool {
    let is_usable = claim.invalid_because.is_none() && !claim.status.is_ended();
    claim.is_standing() && is_usable && Some(&claim.spec) == claim_spec(view).as_ref()
}

/// Whether the standing holder should be in the queue, and is not. Nobody is granted meanwhile.
pub fn is_unfiled(ledger: &Ledger, view: View) -> bool {
    ledger.standing.as_ref().is_some_and(|place| !place.ended) && claim(view).is_none()
}
