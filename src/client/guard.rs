//! A granted lock, and the deadline by which its work must have stopped.

use kube::Api;

use super::{
    claim::{Delivery, FiledClaim},
    clock::Moment,
    error::Error,
    heartbeat_state::Outlook,
    lookup,
    obstacle::PROMPT,
    terms::Terms,
};
use crate::api::{DistributedLock, FencingToken, Ledger};

/// A granted lock. Await [`Guard::lost`] beside the work, stop the work if it resolves, and end with
/// [`Guard::release`] either way.
///
/// Dropping a guard does not release, as a panic or an early return proves nothing about tasks and calls that are still
/// under way. It stops the heartbeats, and the lock comes free within a lease.
#[must_use = "dropping the guard gives up the lock"]
pub struct Guard {
    terms: Terms,
    loss: Option<Loss>,
    claim: FiledClaim,
    locks: Api<DistributedLock>,
}

/// Why the work must stop. It must be gone by [`Terms::deadline`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Loss(String);

impl Guard {
    pub(super) fn new(terms: Terms, claim: FiledClaim, locks: Api<DistributedLock>) -> Self {
        Self { terms, loss: None, claim, locks }
    }

    /// Above the token of every earlier grant. Send it with each write, to a store that refuses a lower one.
    pub fn token(&self) -> FencingToken {
        self.terms.token
    }

    /// The LockClaim's name, as `distlock status` shows it.
    pub fn claim_name(&self) -> &str {
        &self.claim.name
    }

    /// The UID of the lock that granted it, which may have replaced the one that it queued for.
    #[cfg(feature = "cli")]
    pub(crate) fn lock_uid(&self) -> String {
        self.claim.state.borrow().lock_uid.clone().unwrap_or_default()
    }

    /// The terms as [`Guard::lost`] or [`Guard::extended`] last saw them.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    /// States that the work has stopped, which lets the next holder in at once. After an error, that takes a lease.
    pub async fn release(mut self) -> Result<(), Error> {
        Ok(self.claim.release(false).await.map(drop)?)
    }

    /// Releases, and in the same write records that the work named by [`Request::once`](super::Request::once) has
    /// succeeded. After an error, that work may run again.
    pub async fn complete(mut self) -> Result<(), Error> {
        let Some(id) = self.claim.spec.once.clone() else { return self.release().await };
        let delivery = self.claim.release(true).await?;
        // Waited for even when it is sure to come, so that whatever the caller does next finds the record.
        let is_recorded = |ledger: &Ledger| ledger.has_completed(Some(&id));
        let recorded = lookup::until(&self.locks, &self.claim.spec.lock, PROMPT, is_recorded).await;
        if recorded.is_some() || delivery == Delivery::InTime { Ok(()) } else { Err(Error::Unrecorded) }
    }

    /// Waits for better terms. A loss is final, whatever echo comes later. Safe to cancel.
    pub async fn extended(&mut self) -> Result<Terms, Loss> {
        loop {
            if let Some(loss) = &self.loss {
                return Err(loss.clone());
            }
            let phase = self.claim.state.borrow_and_update().phase.clone();
            match phase.outlook(self.terms, Moment::now()) {
                Outlook::Ended(why) => self.loss = Some(Loss(why.into())),
                Outlook::Late => self.loss = Some(self.lateness()),
                Outlook::Extended(terms) => {
                    self.terms = terms;
                    return Ok(terms);
                }
                Outlook::Unchanged => tokio::select! {
                    changed = self.claim.state.changed() => if changed.is_err() {
                        self.loss = Some(Loss("its claim is no longer kept alive".into()));
                    },
                    () = self.terms.stop_at().wait() => {}
                },
            }
        }
    }

    /// Resolves when the lock is in doubt, and the work must begin to stop. Safe to cancel.
    ///
    /// Keep awaiting it: a guard that nobody has watched for most of a lease counts as lost.
    pub async fn lost(&mut self) -> Loss {
        loop {
            if let Err(loss) = self.extended().await {
                return loss;
            }
        }
    }

    /// The likeliest reason that the terms ran out.
    pub(super) fn lateness(&self) -> Loss {
        let state = self.claim.state.borrow();
        Loss(match (&state.error, state.unanswered) {
            (Some(error), _) => format!("it could not be renewed: {error}"),
            (None, Some(_)) => "no renewal was confirmed in time; the operator or the store is not answering, and `distlock status` says which".into(),
            (None, None) => "no heartbeat got through in time; this process was paused or cut off, and may need a longer lease".into(),
        })
    }
}
