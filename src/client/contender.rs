//! One process's bid for a lock, from finding the lock to the grant.

use std::time::Duration;

use futures::StreamExt;
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::sync::watch;

use super::{
    claim::FiledClaim,
    clock::Moment,
    error::Error,
    guard::Guard,
    heartbeat_state::{ClaimPhase, ClaimState},
    lookup,
    obstacle::{Obstacle, PROMPT},
    request::{Patience, Request},
    terms::Terms,
};
use crate::{
    api::{DistributedLock, LockClaim, timing::Lease},
    transport::{self, ApiError, RETRY_INTERVAL},
};

/// How long a contender that will not wait gives the operator to answer.
const NO_WAIT_ANSWER: Duration = Duration::from_secs(8);
/// How long one with no limit waits for a first answer. After that it waits out any outage.
const FIRST_ANSWER: Duration = Duration::from_secs(30);

/// How long a waiter goes on once its lock has gone. Helm and `kubectl replace --force` delete a lock to create it again.
const REPLACEMENT: Duration = Duration::from_secs(30);

/// Queues for one lock.
pub struct Contender {
    locks: Api<DistributedLock>,
    claims: Api<LockClaim>,
    request: Request,
    /// When to give up on a busy lock, if ever.
    limit: Option<Moment>,
    /// When to give up if the operator has not answered at all.
    answer_limit: Moment,
    lock: Option<DistributedLock>,
    /// It has filed a claim, so a lock that is missing now is being replaced, and is not to be created.
    has_queued: bool,
    /// Since when that lock has been missing.
    missing_since: Option<Moment>,
    claim: Option<FiledClaim>,
    /// The name of the claim last filed.
    pub(crate) claim_name: watch::Sender<String>,
}

impl Contender {
    /// Patience counts from now. Make the client with [`transport::connect`], whose time-outs suit a lease.
    pub fn new(client: Client, namespace: &str, request: Request, patience: Patience) -> Self {
        let now = Moment::now();
        let limit = match patience {
            Patience::Unlimited => None,
            Patience::UpTo(limit) => Some(now + limit),
        };
        Self {
            locks: Api::namespaced(client.clone(), namespace),
            claims: Api::namespaced(client, namespace),
            request,
            limit,
            answer_limit: now + first_answer(patience),
            lock: None,
            has_queued: false,
            missing_since: None,
            claim: None,
            claim_name: watch::Sender::default(),
        }
    }

    /// Waits for the grant. `tell` hears of each new obstacle, and of none if there is no need to wait.
    ///
    /// After an error, nothing is left in the queue. If the future is dropped, the place is kept: call this again to
    /// go on waiting, or call [`Contender::withdraw`].
    pub async fn acquire(&mut self, tell: impl FnMut(&Obstacle)) -> Result<Guard, Error> {
        let granted = self.queue(tell).await;
        if granted.is_err() {
            self.withdraw().await;
        }
        granted
    }

    /// Leaves the queue. If that fails, or the contender is just dropped, those behind it wait a lease at most.
    pub async fn withdraw(&mut self) {
        if let Some(claim) = &mut self.claim {
            _ = claim.release(false).await;
        }
        self.claim = None;
    }

    /// Finds the lock, or creates it if the request says so.
    pub(crate) async fn find_lock(&mut self, mut tell: impl FnMut(&Obstacle)) -> Result<&DistributedLock, Error> {
        let (mut tell_at, mut failure) = (Some(Moment::now() + PROMPT), "no reply in time".to_owned());
        while self.lock.is_none() {
            let limit =
                if self.missing_since.is_some() { self.replacement_limit() + PROMPT } else { self.answer_limit };
            let reply = tokio::select! {
                reply = self.get_or_create_lock() => reply,
                () = limit.wait() => return Err(Error::GaveUp(Obstacle::ApiServer(failure))),
            };
            match reply {
                Ok(lock) => self.lock = Some(lock),
                Err(Error::GaveUp(Obstacle::ApiServer(cause))) => {
                    failure = cause;
                    if tell_at.take_if(|at| at.has_passed()).is_some() {
                        tell(&Obstacle::ApiServer(failure.clone()));
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                Err(Error::NoSuchLock { .. }) if self.has_queued && !self.replacement_limit().has_passed() => {
                    self.missing_since.get_or_insert_with(Moment::now);
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                Err(error) => return Err(error),
            }
        }
        let lock = self.lock.as_ref().ok_or_else(|| lookup::no_such_lock(&self.locks, &self.request.claim.lock))?;
        self.check_undone(lock).map(|()| lock)
    }

    async fn queue(&mut self, mut tell: impl FnMut(&Obstacle)) -> Result<Guard, Error> {
        let mut told = None;
        let mut tell = |obstacle: &Obstacle| {
            if told.replace(obstacle.clone()).as_ref() != Some(obstacle) {
                tell(obstacle);
            }
        };
        loop {
            let has_queued = self.has_queued;
            let lock = self.find_lock(&mut tell).await?;
            if lock.metadata.deletion_timestamp.is_some() && !has_queued {
                return Err(Error::Deleting(lock.name_any()));
            }
            let lease = Lease::from_seconds(lock.spec.lease_duration_seconds);
            let file = || FiledClaim::file(self.claims.clone(), &self.request, lease);
            let claim = self.claim.get_or_insert_with(file);
            let name = claim.name.clone();
            let filed_at = claim.filed_at;
            let states = claim.state.clone();
            self.has_queued = true;
            self.missing_since = None;
            self.claim_name.send_replace(name.clone());
            if let Some(terms) = self.wait(&name, filed_at, states, &mut tell).await?
                && self.confirm(terms).await?
                && let Some(claim) = self.claim.take()
            {
                return Ok(Guard::new(terms, claim, self.locks.clone()));
            }
            // The claim ended before any work began, as after a long pause, so it is safe to start afresh.
            self.withdraw().await;
            tokio::time::sleep(RETRY_INTERVAL).await;
            self.lock = None;
            self.answer_limit = self.answer_limit.max(self.limit.unwrap_or(Moment::now() + FIRST_ANSWER));
        }
    }

    /// Returns whether the hold still stands.
    async fn confirm(&self, terms: Terms) -> Result<bool, Error> {
        match &self.claim {
            Some(claim) if claim.spec.ttl_seconds.is_some() => Ok(claim.confirm(terms).await?),
            _ => Ok(true),
        }
    }

    /// When to stop waiting for a missing lock to come back.
    fn replacement_limit(&self) -> Moment {
        self.replacement_limit_from(self.missing_since.unwrap_or_else(Moment::now))
    }

    fn replacement_limit_from(&self, missing_since: Moment) -> Moment {
        let limit = missing_since + REPLACEMENT;
        self.limit.map_or(limit, |own| own.min(limit))
    }

    /// `None` if the claim ended first.
    async fn wait(
        &self,
        name: &str,
        filed_at: Moment,
        mut states: watch::Receiver<ClaimState>,
        tell: &mut impl FnMut(&Obstacle),
    ) -> Result<Option<Terms>, Error> {
        let follow = || lookup::follow_from_queue(&self.locks, &self.request.claim.lock);
        let (mut versions, mut was_waiting) = (follow(), false);
        // A grant that comes at once costs no second reading of the lock.
        let follow_from = filed_at + PROMPT / 2;
        let mut in_ledger: Option<Option<Obstacle>> = None;
        let mut missing_since = None;
        let mut is_missing_from_watch = false;
        let mut fault = self.lock.as_ref().and_then(|lock| Obstacle::fault(lock.status.as_ref()?));
        loop {
            let state = states.borrow_and_update().clone();
            let is_waiting = state.phase == ClaimPhase::Waiting;
            match (&state.phase, &state.error) {
                (ClaimPhase::TurnedAway(why), _) => return Err(Error::GaveUp(Obstacle::Busy(why.clone()))),
                (ClaimPhase::Done, _) => return Err(self.already_done()),
                (ClaimPhase::Ended(_), _) if state.is_forced => return Err(Error::Dismissed),
                (_, Some(error)) if is_final(error, &state) => return Err(error.clone().into()),
                (phase, _) if let Some(terms) = phase.admits(Moment::now()) => return Ok(Some(terms)),
                (ClaimPhase::Ended(_), _) => return Ok(None),
                _ => {}
            }
            if is_waiting && !was_waiting {
                // Only a reading from after the answer explains the answer.
                versions = follow();
                in_ledger = None;
                was_waiting = true;
            }
            let is_missing = state.phase == ClaimPhase::NoLock || is_missing_from_watch;
            missing_since = is_missing.then(|| missing_since.unwrap_or_else(Moment::now));

            let overdue = state.unanswered.or(state.uid.is_none().then_some(filed_at)).map(|sent| sent + PROMPT);
            let silence = match &state.error {
                Some(error) => Obstacle::ApiServer(cause(error)),
                None if state.uid.is_none() => Obstacle::ApiServer("no reply in time".into()),
                // An operator that waits for a silent store is slow to answer.
                None => fault.clone().unwrap_or(Obstacle::Operator),
            };
            let is_silent = overdue.is_some_and(Moment::has_passed) || is_waiting && state.error.is_some();
            let obstacle = if is_silent { Some(silence.clone()) } else { in_ledger.clone().flatten() };

            let limit = match (&state.phase, self.limit) {
                _ if is_missing => missing_since.map(|since| self.replacement_limit_from(since)),
                (ClaimPhase::Waiting, limit) if in_ledger.is_some() => limit,
                (ClaimPhase::Waiting | ClaimPhase::Granted(_), None) => None,
                _ => Some(self.answer_limit),
            };
            if limit.is_some_and(Moment::has_passed) && is_missing {
                return Err(lookup::no_such_lock(&self.locks, &self.request.claim.lock));
            }
            if limit.is_some_and(Moment::has_passed) {
                let ahead = is_waiting.then(|| Obstacle::Busy("others are ahead in the queue".into()));
                return Err(Error::GaveUp(obstacle.or(ahead).unwrap_or(silence)));
            }
            obstacle.iter().for_each(&mut *tell);

            let is_following = was_waiting || follow_from.has_passed();
            let alarms = [limit, overdue.filter(|at| !at.has_passed()), (!is_following).then_some(follow_from)];
            let alarm = alarms.into_iter().flatten().min();
            tokio::select! {
                changed = states.changed() => if changed.is_err() {
                    return Ok(None);
                },
                Some(lock) = versions.next(), if is_following => {
                    is_missing_from_watch = lock.is_none();
                    let Some(lock) = lock else { continue };
                    self.check_undone(&lock)?;
                    let ledger = lock.status.unwrap_or_default();
                    fault = Obstacle::fault(&ledger);
                    in_ledger = was_waiting.then(|| Obstacle::in_ledger(&ledger, name));
                },
                () = async { alarm.unwrap_or(Moment::now()).wait().await }, if alarm.is_some() => {}
            }
        }
    }

    async fn get_or_create_lock(&self) -> Result<DistributedLock, Error> {
        let name = &self.request.claim.lock;
        loop {
            match lookup::get(&self.locks, name).await {
                Err(Error::NoSuchLock { .. }) if self.request.create && !self.has_queued => {}
                found => return found,
            }
            let lock = DistributedLock::new(name, Default::default());
            match transport::call(self.locks.create(&PostParams::default(), &lock)).await {
                Err(ApiError::Conflict(_)) => {}
                Err(ApiError::NotFound(_)) => return Err(lookup::no_such_lock(&self.locks, name)),
                created => return Ok(created?),
            }
        }
    }

    fn check_undone(&self, lock: &DistributedLock) -> Result<(), Error> {
        let is_done = lock.status.as_ref().is_some_and(|it| it.has_completed(self.request.claim.once.as_ref()));
        if is_done { Err(self.already_done()) } else { Ok(()) }
    }

    fn already_done(&self) -> Error {
        Error::AlreadyDone(self.request.claim.once.clone().unwrap_or_default())
    }
}

/// How long the first answer may take.
fn first_answer(patience: Patience) -> Duration {
    match patience {
        Patience::Unlimited => FIRST_ANSWER,
        Patience::UpTo(Duration::ZERO) => NO_WAIT_ANSWER,
        Patience::UpTo(limit) => limit.max(PROMPT),
    }
}

/// An API server that has just started refuses everyone for a moment, so a claim in the queue outwaits refusals.
fn is_final(error: &ApiError, state: &ClaimState) -> bool {
    let is_queued = state.uid.is_some() && matches!(state.phase, ClaimPhase::Waiting | ClaimPhase::NoLock);
    !matches!(error, ApiError::Unavailable(_)) && !is_queued
}

fn cause(error: &ApiError) -> String {
    match error {
        ApiError::Unavailable(cause) => cause.clone(),
        other => other.to_string(),
    }
}
