//! `--force`: a person's order to a holder or a waiter.

use futures::StreamExt;
use kube::api::PatchParams;

use super::{Release, case::Case};
use crate::{
    api::{Ledger, LockClaim, annotation},
    cli::{Failure, OPERATOR_PATIENCE, exit, output::span, say},
    client::{Obstacle, lookup},
    transport,
};

impl Release {
    pub(super) async fn force(&self, case: &Case<'_>, person: &str) -> Result<u8, Failure> {
        let Case { name, lock, hints, .. } = case;
        let Some(holder) = &case.holder else { return self.dismiss_waiter(case, person).await };
        let statement = [(annotation::RELEASED, case.uid.as_str()), (annotation::ASSUMED_STOPPED_BY, person)];
        let request = if self.assume_stopped { &statement[..] } else { &[(annotation::FORCED_BY, person)] };
        // The holder of a deleted claim has been asked to stop already. A statement about it goes on the lock.
        if case.annotate(request).await?.is_none() && (self.assume_stopped || holder.finished) {
            let patch = transport::annotations(None, &statement);
            transport::call(case.locks.patch(lock, &PatchParams::default(), &patch)).await?;
        }

        let is_heard = |ledger: &Ledger| {
            case.holder_in(ledger).is_none_or(|it| !self.assume_stopped && !it.finished && it.stopping.is_some())
        };
        let patience = self.timeout.unwrap_or(OPERATOR_PATIENCE);
        let mut ledger = lookup::until(&case.locks, lock, patience, is_heard).await.ok_or_else(unheard)?;
        if case.holder_in(&ledger).is_some() {
            let longest = span(holder.time_to_stop());
            say(format!("{:?} was asked to stop; waiting until it has, or for up to {longest}", holder.name));
            let patience = self.timeout.unwrap_or(holder.time_to_stop() + OPERATOR_PATIENCE);
            let left = lookup::until(&case.locks, lock, patience, |ledger| case.holder_in(ledger).is_none()).await;
            ledger = left.ok_or_else(|| {
                let assume = hints.distlock(&format!("release {name} --force --assume-stopped"));
                let message = format!("{:?} is not yet known to have stopped; the request stands", holder.name);
                Failure::new(exit::BUSY, format!("{message}. If you know that it has:\n  {assume}"))
            })?;
        }
        let next = match ledger.holders.iter().rfind(|it| it.is_active()) {
            Some(next) => format!("it is now {}", next.describe()),
            None if ledger.waiting > Some(0) => "the next in the queue is being served".into(),
            None => "nobody waits for it".into(),
        };
        say(format!("{:?} no longer holds {lock:?}; {next}", holder.name));
        Ok(0)
    }

    /// Never assumed to have stopped: it may be granted, and start, at this very moment.
    async fn dismiss_waiter(&self, case: &Case<'_>, person: &str) -> Result<u8, Failure> {
        let Case { name, lock, .. } = case;
        if let Some(pod) = case.claim.as_ref().and_then(|claim| claim.spec.pod.as_ref()) {
            let delete = case.hints.kubectl(&format!("delete pod {}", pod.name));
            let message = format!("the pod {} does not hold {lock:?}, and would only queue again", pod.name);
            return Err(Failure::new(exit::USAGE, format!("{message}; remove it with\n  {delete}")));
        }
        case.annotate(&[(annotation::FORCED_BY, person)]).await?;
        let is_out =
            |claim: &Option<LockClaim>| claim.as_ref().and_then(|it| it.status.as_ref()).is_none_or(|it| it.is_ended());
        let versions = transport::watch_one(case.claims.clone(), name, None);
        let ended = versions.any(async |version| version.as_ref().is_ok_and(is_out));
        tokio::time::timeout(self.timeout.unwrap_or(OPERATOR_PATIENCE), ended).await.map_err(|_| unheard())?;
        say(format!("{name} did not hold {lock:?}, and is out of its queue"));
        Ok(0)
    }
}

fn unheard() -> Failure {
    Failure::new(exit::UNAVAILABLE, format!("{}. The request stands", Obstacle::Operator))
}
