//! The grant of one lock, and a set of grants that is in doubt as soon as any one of them is.

use std::future::pending;

use futures::future::{join_all, select_all};
use kube::Api;

use super::{
    claim::{Delivery, FiledClaim, Work},
    clock::Moment,
    error::Error,
    heartbeat_state::Outlook,
    lookup,
    obstacle::PROMPT,
    request::WantedLock,
    terms::Terms,
};
use crate::api::{DistributedLock, Ledger};

pub struct Hold {
    pub wanted: WantedLock,
    pub terms: Terms,
    pub claim: FiledClaim,
    /// Why it was lost. That is final, whatever echo comes later.
    loss: Option<String>,
    locks: Api<DistributedLock>,
}

/// In the order in which they were taken.
#[derive(Default)]
pub struct HoldSet(Vec<Hold>);

/// Why the work must stop. It must be gone by [`Terms::deadline`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Loss(String);

impl Hold {
    pub fn new(wanted: WantedLock, terms: Terms, claim: FiledClaim, locks: Api<DistributedLock>) -> Self {
        Self { wanted, terms, claim, loss: None, locks }
    }

    /// Whether a person has ended it.
    pub fn is_dismissed(&self) -> bool {
        self.claim.state.borrow().is_dismissed()
    }

    /// Takes in the claim's latest state, and returns whether the terms have been extended.
    fn refresh(&mut self) -> bool {
        if self.loss.is_some() {
            return false;
        }
        let phase = self.claim.state.borrow_and_update().phase.clone();
        match phase.outlook(self.terms, Moment::now()) {
            Outlook::Ended(why) => self.loss = Some(why.into()),
            Outlook::Late => self.loss = Some(self.lateness()),
            Outlook::Extended(terms) => {
                self.terms = terms;
                return true;
            }
            Outlook::Unchanged => {}
        }
        false
    }

    /// Returns when [`Hold::refresh`] may find something new. Safe to cancel.
    async fn changed(&mut self) {
        tokio::select! {
            changed = self.claim.state.changed() => if changed.is_err() {
                self.loss = Some("its claim no longer sends heartbeats".into());
            },
            () = self.terms.stop_at().wait() => {}
        }
    }

    /// The likeliest reason that the terms ran out.
    fn lateness(&self) -> String {
        let state = self.claim.state.borrow();
        match (&state.error, state.unanswered) {
            (Some(error), _) => format!("it could not be renewed: {error}"),
            (None, Some(_)) => "no renewal was confirmed in time; the operator or the store is not answering, and `distlock status` says which".into(),
            (None, None) => "no heartbeat got through in time; this process was paused or cut off from the API \
                             server, and may need a higher leaseDurationSeconds".into(),
        }
    }

    /// After a success, the same write records the claim's `once` ID, if it has one.
    async fn release(&mut self, work: Work) -> Result<(), Error> {
        self.loss.get_or_insert_with(|| "it has been released".into());
        let done = self.claim.spec.once.clone().filter(|_| work == Work::Succeeded);
        let delivery = self.claim.release(work).await?;
        if done.is_none() {
            return Ok(());
        }
        // Waited for even when it is sure to come, so that whatever the caller does next finds the record.
        let is_recorded = |ledger: &Ledger| ledger.has_completed(done.as_ref());
        let recorded = lookup::until(&self.locks, &self.claim.spec.lock, PROMPT, is_recorded).await;
        if recorded.is_some() || delivery == Delivery::InTime { Ok(()) } else { Err(Error::Unrecorded) }
    }
}

impl HoldSet {
    pub fn push(&mut self, hold: Hold) {
        self.0.push(hold);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.0.iter()
    }

    pub fn claim_uids(&self) -> Vec<String> {
        self.0.iter().map(|hold| hold.claim.uid()).collect()
    }

    pub fn first_lost(&self) -> Option<&Hold> {
        self.0.iter().find(|hold| hold.loss.is_some())
    }

    /// Waits until the terms of some hold have been extended. Safe to cancel.
    pub async fn extended(&mut self) -> Result<(), Loss> {
        while !self.refresh()? {
            self.changed().await;
        }
        Ok(())
    }

    /// Safe to cancel. An empty set is never lost.
    pub async fn lost(&mut self) -> Loss {
        loop {
            if let Err(loss) = self.extended().await {
                return loss;
            }
        }
    }

    /// Waits until every hold rests on the echo of a recent heartbeat, as only that leaves new work time enough.
    pub async fn until_recent(&mut self) -> Result<(), Loss> {
        self.refresh()?;
        while !self.0.iter().all(is_recent) {
            self.extended().await?;
        }
        Ok(())
    }

    /// The likeliest reason that the terms ran out.
    pub fn lateness(&self) -> Loss {
        let first_due = self.0.iter().min_by_key(|hold| hold.terms.stop_at());
        first_due.map_or(Loss("nothing is held".into()), |hold| self.describe_loss(hold, &hold.lateness()))
    }

    /// Releases all at once. A failure for the lock that keeps a `once` ID is the one that is returned.
    pub async fn release(&mut self, work: Work) -> Result<(), Error> {
        let mut holds: Vec<_> = self.0.iter_mut().collect();
        holds.sort_by_key(|hold| hold.wanted.position);
        let releases: Vec<_> = holds.into_iter().map(|hold| hold.release(work)).collect();
        join_all(releases).await.into_iter().collect()
    }

    /// Returns whether the terms of any hold have been extended.
    fn refresh(&mut self) -> Result<bool, Loss> {
        let mut is_extended = false;
        for hold in &mut self.0 {
            is_extended |= hold.refresh();
        }
        let loss = self.0.iter().find_map(|hold| Some(self.describe_loss(hold, hold.loss.as_ref()?)));
        loss.map_or(Ok(is_extended), Err)
    }

    async fn changed(&mut self) {
        let changes: Vec<_> = self.0.iter_mut().map(|hold| Box::pin(hold.changed())).collect();
        if changes.is_empty() {
            return pending().await;
        }
        select_all(changes).await;
    }

    fn describe_loss(&self, hold: &Hold, why: &str) -> Loss {
        Loss(if self.len() == 1 { why.into() } else { format!("{:?}: {why}", hold.wanted.name.to_string()) })
    }
}

fn is_recent(hold: &Hold) -> bool {
    hold.terms.is_recent(Moment::now())
}
