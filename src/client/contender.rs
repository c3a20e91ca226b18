//! One request for a set of locks, which are taken one by one in the order that every contender uses.

use std::mem;

use futures::future::{join_all, try_join_all};
use kube::Client;
use tokio::sync::watch;

use super::{
    claim::ClaimNotes,
    claim::Work,
    clock::Moment,
    error::Error,
    guard::Guard,
    hold::HoldSet,
    limits::Limits,
    lock_contender::LockContender,
    obstacle::Obstacle,
    request::{Patience, Request, WantedLock},
};
use crate::api::LockName;

/// Queues for the locks of one [`Request`].
pub struct Contender {
    /// Why the request cannot be granted as it is written.
    refusal: Option<Error>,
    /// In the order of taking.
    contenders: Vec<LockContender>,
    /// The grants of the first contenders, which are kept while the next one waits.
    holds: HoldSet,
    notes: ClaimNotes,
    limit: Option<Moment>,
    pub(crate) awaited: watch::Sender<Option<Awaited>>,
}

/// The lock that a contender waits for, or last waited for.
#[derive(Clone)]
pub struct Awaited {
    pub lock: WantedLock,
    /// The name of the claim last filed for it.
    pub claim: Option<String>,
}

impl Contender {
    /// Claims are filed in `namespace`, which is also that of any lock that is named without one. Patience counts from
    /// now. Make the client with [`transport::connect`](crate::transport::connect), whose time-outs suit a lease.
    pub fn new(client: Client, namespace: &str, request: Request, patience: Patience) -> Self {
        let limits = Limits::new(patience);
        let (wanted, refusal) = match request.wanted_locks(namespace) {
            Ok(wanted) => (wanted, None),
            Err(refusal) => (Vec::new(), Some(refusal)),
        };
        let contender = |wanted| LockContender::new(&client, namespace, wanted, limits.clone());
        Self {
            refusal,
            contenders: wanted.into_iter().map(contender).collect(),
            holds: HoldSet::default(),
            notes: ClaimNotes::new(&request, patience),
            limit: limits.busy,
            awaited: watch::Sender::default(),
        }
    }

    /// Waits until it holds every lock. `tell` hears of each new obstacle, and of none if there is no need to wait.
    ///
    /// After an error, nothing is held and nothing is left in a queue. If the future is dropped, the place and the locks
    /// taken so far are kept: call this again to go on waiting, or call [`Contender::withdraw`].
    pub async fn acquire(&mut self, tell: impl FnMut(&Obstacle)) -> Result<Guard, Error> {
        let granted = self.take_all(tell).await;
        if granted.is_err() {
            self.withdraw().await;
        }
        granted
    }

    /// Leaves the queue, and frees the locks taken so far. If that fails, or the contender is just dropped, those behind
    /// it wait a lease at most.
    pub async fn withdraw(&mut self) {
        self.give_back().await;
        self.notes.forget_first_claim();
    }

    /// The lock that it waits for. After an error from [`Contender::acquire`], the one that the error is about.
    pub fn awaited_lock(&self) -> Option<LockName> {
        self.awaited.borrow().as_ref().map(|awaited| awaited.lock.name.clone())
    }

    /// The locks that it is to take, in that order.
    pub(crate) fn wanted_locks(&self) -> impl Iterator<Item = &WantedLock> {
        self.contenders.iter().map(|contender| &contender.wanted)
    }

    /// Drops a lock from the request, before any is taken. [`Contender::acquire`] needs at least one to be left.
    pub(crate) fn leave_out(&mut self, lock: &LockName) {
        self.contenders.retain(|contender| contender.wanted.name != *lock);
    }

    /// Reads all the locks that can be read, at once, so that nothing is taken for a request that has a wrong name.
    pub(crate) async fn find_locks(&mut self, tell: &mut impl FnMut(&Obstacle)) -> Result<(), Error> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        if let Some(next) = self.contenders.get_mut(self.holds.len()) {
            next.watch_early();
        }
        // Only the API server can hold up a read, so one contender tells for all.
        let mut tell = Some(tell);
        let mut reads = Vec::new();
        for contender in self.contenders.iter_mut().filter(|contender| contender.wanted.is_plain()) {
            if reads.is_empty() {
                announce(&self.awaited, &contender.wanted, None);
            }
            reads.push(find_lock(contender, tell.take(), &self.awaited));
        }
        try_join_all(reads).await.map(drop)
    }

    async fn take_all(&mut self, mut tell: impl FnMut(&Obstacle)) -> Result<Guard, Error> {
        self.find_locks(&mut tell).await?;
        for contender in &self.contenders {
            contender.check_is_open()?;
        }
        loop {
            if let Some(guard) = self.take_the_rest(&mut tell).await? {
                self.notes.forget_first_claim();
                return Ok(guard);
            }
            self.start_over().await?;
        }
    }

    /// Returns `None` if a lock is lost before the work can begin.
    async fn take_the_rest(&mut self, tell: &mut impl FnMut(&Obstacle)) -> Result<Option<Guard>, Error> {
        while let Some(contender) = self.contenders.get_mut(self.holds.len()) {
            let wanted = contender.wanted.clone();
            let filed = |claim: &str| announce(&self.awaited, &wanted, Some(claim));
            announce(&self.awaited, &wanted, None);
            self.notes.set_held_claims(self.holds.claim_uids());
            let hold = tokio::select! {
                biased;
                _ = self.holds.lost() => return Ok(None),
                hold = contender.acquire(&self.notes, filed, tell) => hold?,
            };
            self.holds.push(hold);
            if let Some(next) = self.contenders.get_mut(self.holds.len()) {
                next.limits.allow_for_first_answer();
            }
        }
        let are_all_held = self.holds.until_recent().await.is_ok();
        Ok(are_all_held.then(|| Guard::new(mem::take(&mut self.holds))))
    }

    /// Frees everything after a loss. To keep a later lock while taking an earlier one again would break the order.
    async fn start_over(&mut self) -> Result<(), Error> {
        if let Some(hold) = self.holds.first_lost() {
            if hold.is_dismissed() {
                announce(&self.awaited, &hold.wanted, None);
                return Err(Error::Dismissed);
            }
            if self.limit.is_some_and(Moment::has_passed) {
                return Err(Error::LostWhileWaiting(hold.wanted.name.to_string()));
            }
        }
        self.give_back().await;
        self.contenders.iter_mut().for_each(LockContender::start_afresh);
        Ok(())
    }

    async fn give_back(&mut self) {
        let withdrawals: Vec<_> = self.contenders.iter_mut().map(LockContender::withdraw).collect();
        _ = tokio::join!(join_all(withdrawals), self.holds.release(Work::NeverBegan));
        self.holds = HoldSet::default();
    }
}

async fn find_lock(
    contender: &mut LockContender,
    tell: Option<&mut impl FnMut(&Obstacle)>,
    awaited: &watch::Sender<Option<Awaited>>,
) -> Result<(), Error> {
    let found = contender.find_lock(tell).await;
    if found.is_err() {
        announce(awaited, &contender.wanted, None);
    }
    found
}

fn announce(awaited: &watch::Sender<Option<Awaited>>, lock: &WantedLock, claim: Option<&str>) {
    awaited.send_replace(Some(Awaited { lock: lock.clone(), claim: claim.map(Into::into) }));
}
