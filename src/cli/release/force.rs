//! `--force`: a person's order to a holder or a waiter.

use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;

use super::{
    Release,
    case::{Access, Case},
};
use crate::{
    api::{
        Holder, Ledger, LockClaim, annotation,
        timing::{Lease, seconds},
    },
    cli::{Failure, OPERATOR_PATIENCE, exit, output::span, say},
    client::{Obstacle, lookup},
    transport,
};

impl Release {
    pub(super) async fn force(&self, case: &Case, person: &str) -> Result<u8, Failure> {
        let is_granted = |claim: &&LockClaim| claim.status.as_ref().is_some_and(|it| it.fencing_token.is_some());
        match (&case.holder, case.claim.as_ref().filter(is_granted)) {
            (Some(holder), _) => self.force_holder(case, holder, person).await,
            (None, Some(claim)) if case.access == Access::ClaimOnly => self.force_as_guest(case, claim, person).await,
            (None, _) => self.dismiss_waiter(case, person).await,
        }
    }

    async fn force_holder(&self, case: &Case, holder: &Holder, person: &str) -> Result<u8, Failure> {
        let is_on_claim = case.annotate(&self.order(case, person)).await?.is_some();
        // The holder of a deleted claim has been asked to stop already, so only a statement about it goes on the lock.
        if !is_on_claim && (self.assume_stopped || holder.finished) {
            case.annotate_lock(&statement(case, person)).await?;
        } else if case.access == Access::LockOnly {
            let uids = forced_claims(case).await?.join(",");
            case.annotate_lock(&[(annotation::FORCED_CLAIMS, &uids), (annotation::FORCED_BY, person)]).await?;
        }

        let is_heard = |ledger: &Ledger| {
            case.holder_in(ledger).is_none_or(|it| !self.assume_stopped && !it.finished && it.stopping.is_some())
        };
        let patience = self.answer_timeout();
        let mut ledger = lookup::until(&case.locks, &case.lock_object, patience, is_heard).await.ok_or_else(unheard)?;
        if case.holder_in(&ledger).is_some() {
            let patience = self.announce_wait(&holder.name, holder.time_to_stop());
            let has_left = |ledger: &Ledger| case.holder_in(ledger).is_none();
            let left = lookup::until(&case.locks, &case.lock_object, patience, has_left).await;
            ledger = left.ok_or_else(|| not_stopped(case, &holder.name))?;
        }
        let next = match ledger.holders.iter().rfind(|it| it.is_active()) {
            Some(next) => format!("it is now {}", next.describe()),
            None if ledger.waiting > Some(0) => "the next waiter is about to get it".into(),
            None => "nobody waits for it".into(),
        };
        say(format!("{:?} no longer holds {:?}; {next}", holder.name, case.lock));
        Ok(0)
    }

    /// A guest sees only its claim. The operator deletes that once the hold is over, unless it was written by hand.
    async fn force_as_guest(&self, case: &Case, claim: &LockClaim, person: &str) -> Result<u8, Failure> {
        let holder = claim.spec.holder.as_ref().unwrap_or(&case.name);
        case.annotate(&self.order(case, person)).await?;
        let patience = self.answer_timeout();
        until_gone_or(case, patience, |claim| !self.assume_stopped && has_ended(claim)).await.ok_or_else(unheard)?;
        if !self.assume_stopped && case.is_written_by_hand() {
            say(format!("{holder:?} was asked to stop; {:?} is passed on within one lease duration", case.lock));
            return Ok(0);
        }
        if !self.assume_stopped {
            let lease = claim.status.as_ref().and_then(|status| status.lease_milliseconds);
            let grace = seconds(claim.spec.pod.as_ref().map_or(0, |pod| pod.grace_seconds));
            let patience =
                self.announce_wait(holder, lease.map_or(Lease::DEFAULT, Lease::from_millis).duration() + grace);
            until_gone_or(case, patience, |_| false).await.ok_or_else(|| not_stopped(case, holder))?;
        }
        say(format!("{holder:?} no longer holds {:?}", case.lock));
        Ok(0)
    }

    /// Never assumed to have stopped: it may be granted, and start, at this very moment.
    async fn dismiss_waiter(&self, case: &Case, person: &str) -> Result<u8, Failure> {
        let Case { name, lock, .. } = case;
        if let Some(pod) = case.claim.as_ref().and_then(|claim| claim.spec.pod.as_ref()) {
            let delete = case.hints.kubectl(&format!("delete pod {}", pod.name));
            let message = format!("the pod {} does not hold {lock:?}, and would only queue again", pod.name);
            return Err(Failure::new(exit::USAGE, format!("{message}; remove it with\n  {delete}")));
        }
        case.annotate(&[(annotation::FORCED_BY, person)]).await?;
        let is_out = |claim: &LockClaim| claim.status.is_none() || has_ended(claim);
        until_gone_or(case, self.answer_timeout(), is_out).await.ok_or_else(unheard)?;
        say(format!("{name} did not hold {lock:?}, and has been removed from its queue"));
        Ok(0)
    }

    /// The annotations for the holder's claim.
    fn order<'a>(&self, case: &'a Case, person: &'a str) -> Vec<(&'static str, &'a str)> {
        if self.assume_stopped { statement(case, person).into() } else { vec![(annotation::FORCED_BY, person)] }
    }

    /// Says that the holder is being waited for, and returns for how long to wait.
    fn announce_wait(&self, holder: &str, time_to_stop: Duration) -> Duration {
        say(format!("{holder:?} was asked to stop; waiting until it has, or for up to {}", span(time_to_stop)));
        self.timeout.unwrap_or(time_to_stop + OPERATOR_PATIENCE)
    }
}

/// The annotations by which a person states that the holder has stopped.
fn statement<'a>(case: &'a Case, person: &'a str) -> [(&'static str, &'a str); 2] {
    [(annotation::RELEASED, &case.uid), (annotation::ASSUMED_STOPPED_BY, person)]
}

/// `None` if the claim is neither gone nor meets `condition` in time.
pub(super) async fn until_gone_or(
    case: &Case,
    patience: Duration,
    condition: impl Fn(&LockClaim) -> bool,
) -> Option<()> {
    let is_met = |claim: Option<LockClaim>| {
        claim.filter(|claim| claim.uid().as_ref() == Some(&case.uid)).as_ref().is_none_or(&condition)
    };
    let versions = transport::watch_one(case.claims.clone(), &case.name, None);
    let met = versions.any(|version| std::future::ready(version.is_ok_and(is_met)));
    tokio::time::timeout(patience, met).await.ok().map(drop)
}

fn has_ended(claim: &LockClaim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.is_ended())
}

fn not_stopped(case: &Case, holder: &str) -> Failure {
    let assume = case.hints.distlock(&format!("release {} --force --assume-stopped", case.name));
    let message = format!("{holder:?} is not yet known to have stopped; the request to stop it stays in effect");
    Failure::new(exit::BUSY, format!("{message}. If you know that it has:\n  {assume}"))
}

fn unheard() -> Failure {
    Failure::new(exit::UNAVAILABLE, format!("{}. The request stays in effect", Obstacle::Operator))
}

/// This claim, and those of earlier requests that still stand.
async fn forced_claims(case: &Case) -> Result<Vec<String>, Failure> {
    let lock = lookup::get(&case.locks, &case.lock_object).await?;
    let earlier = lock.metadata.annotations.unwrap_or_default().remove(annotation::FORCED_CLAIMS).unwrap_or_default();
    let holding = lock.status.unwrap_or_default().holders.into_iter().filter_map(|holder| holder.claim_uid);
    Ok(holding.filter(|uid| *uid == case.uid || earlier.split(',').any(|forced| forced == uid)).collect())
}
