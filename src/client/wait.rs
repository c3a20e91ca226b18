//! One claim's wait for its grant: what each answer means, what keeps it waiting, and when to give up.

use futures::StreamExt;
use kube::Api;
use tokio::sync::watch;

use super::{
    claim::FiledClaim,
    clock::Moment,
    error::Error,
    heartbeat_state::{ClaimPhase, ClaimState},
    limits::Limits,
    lookup::{self, Versions},
    obstacle::{Obstacle, PROMPT},
    request::WantedLock,
    terms::Terms,
};
use crate::{
    api::{DistributedLock, condition::reason},
    transport::ApiError,
};

pub enum Outcome {
    Granted(Terms),
    /// The claim ended before any work began, as after a long pause, so it is safe to file another.
    Ended,
}

pub struct Wait<'a> {
    wanted: &'a WantedLock,
    claim: &'a FiledClaim,
    locks: &'a Api<DistributedLock>,
    limits: &'a mut Limits,
    states: watch::Receiver<ClaimState>,
    state: ClaimState,
    versions: Versions,
    /// When to begin reading the lock. A grant that comes at once costs no second reading.
    follow_from: Option<Moment>,
    has_been_told_to_wait: bool,
    reading: Reading,
    /// Why the lock was not ready when it was last read.
    fault: Option<Obstacle>,
}

/// What the lock has shown.
enum Reading {
    /// It has not been read since the claim was told to wait, or may not be read at all.
    None,
    Missing,
    /// What keeps the claim waiting. Between two holders, nothing does.
    Explains(Option<Obstacle>),
}

impl<'a> Wait<'a> {
    /// `lock` is the lock as it was read before the claim was filed.
    pub fn new(
        wanted: &'a WantedLock,
        claim: &'a FiledClaim,
        locks: &'a Api<DistributedLock>,
        lock: Option<&DistributedLock>,
        limits: &'a mut Limits,
    ) -> Self {
        Self {
            wanted,
            claim,
            locks,
            limits,
            states: claim.state.clone(),
            state: ClaimState::default(),
            versions: lookup::follow_from_queue(locks.clone(), wanted.full_name.object_name()),
            follow_from: wanted.is_plain().then_some(claim.filed_at + PROMPT / 2),
            has_been_told_to_wait: false,
            reading: Reading::None,
            fault: lock.and_then(|lock| Obstacle::fault(lock.status.as_ref()?)),
        }
    }

    pub async fn until_granted(mut self, tell: &mut impl FnMut(&Obstacle)) -> Result<Outcome, Error> {
        loop {
            self.state = self.states.borrow_and_update().clone();
            self.check_for_refusal()?;
            if let Some(terms) = self.state.phase.admits(Moment::now()) {
                self.limits.note_present();
                return Ok(Outcome::Granted(terms));
            }
            if matches!(self.state.phase, ClaimPhase::Ended(_)) {
                return Ok(Outcome::Ended);
            }
            if self.is_waiting() && !self.has_been_told_to_wait {
                self.enter_queue();
            }

            let limit = self.update_limit();
            if limit.is_some_and(Moment::has_passed) {
                return Err(self.give_up());
            }
            if let Some(obstacle) = self.obstacle() {
                tell(&obstacle);
            }

            let is_following = self.follow_from.is_some_and(Moment::has_passed);
            let reminders = [self.overdue_at(), self.follow_from].into_iter().flatten();
            let alarm = reminders.filter(|at| !at.has_passed()).chain(limit).min();
            tokio::select! {
                changed = self.states.changed() => if changed.is_err() {
                    return Ok(Outcome::Ended);
                },
                Some(lock) = self.versions.next(), if is_following => self.read_lock(lock)?,
                () = alarm.unwrap_or_else(Moment::now).wait(), if alarm.is_some() => {}
            }
        }
    }

    /// Fails if the answer, or the last call's failure, means that this request will not be granted.
    fn check_for_refusal(&self) -> Result<(), Error> {
        let state = &self.state;
        self.check_lock_name()?;
        match state.status.answer().map(|answer| (answer.reason.as_str(), &answer.message)) {
            Some((reason::SUPERSEDED, why)) => return Err(Error::Superseded(why.clone())),
            Some((reason::NOT_SERVED, why)) => return Err(Error::NotServed(why.clone())),
            Some((reason::INVALID_ID | reason::INVALID_SPEC, why)) => return Err(Error::Invalid(why.clone())),
            _ => {}
        }
        match (&state.phase, &state.error) {
            (ClaimPhase::TurnedAway(why), _) => Err(Error::GaveUp(Obstacle::Busy(why.clone()))),
            (ClaimPhase::Done, _) => Err(already_done(self.wanted)),
            _ if state.is_dismissed() => Err(Error::Dismissed),
            (_, Some(error)) if is_final(error, state) => Err(error.clone().into()),
            _ => Ok(()),
        }
    }

    /// An older CRD drops `lockNamespace` and `id`, and an older operator ignores them. Either would grant the lock of
    /// that name in the claim's own namespace.
    fn check_lock_name(&self) -> Result<(), Error> {
        let ClaimState { created, status, .. } = &self.state;
        let outdated = |part| Err(Error::UpgradeUnfinished { part, lock: self.wanted.name.to_string() });
        if created.as_ref().is_some_and(|claim| claim.spec.lock_name() != self.wanted.spec.lock_name()) {
            return outdated("the CRDs are");
        }
        let is_about_wanted_lock = match &status.lock {
            Some(answered) => *answered == self.wanted.full_name.to_string(),
            None => self.wanted.is_plain() || status.answer().is_none(),
        };
        if is_about_wanted_lock { Ok(()) } else { outdated("the operator is") }
    }

    fn is_waiting(&self) -> bool {
        self.state.phase == ClaimPhase::Waiting
    }

    /// Only a reading of the lock from after the answer explains the answer, so the reading begins again.
    fn enter_queue(&mut self) {
        self.has_been_told_to_wait = true;
        if !self.wanted.is_foreign() {
            self.versions = lookup::follow_from_queue(self.locks.clone(), self.wanted.full_name.object_name());
            self.follow_from = Some(Moment::now());
            self.reading = Reading::None;
        }
    }

    fn read_lock(&mut self, lock: Option<DistributedLock>) -> Result<(), Error> {
        let Some(lock) = lock else {
            // The lock of an ID comes and goes by itself. Only the claim's answer says whether its template is missing.
            self.reading = if self.wanted.is_plain() { Reading::Missing } else { Reading::None };
            return Ok(());
        };
        check_undone(self.wanted, &lock)?;
        let ledger = lock.status.unwrap_or_default();
        self.fault = Obstacle::fault(&ledger);
        self.reading = Reading::None;
        if self.has_been_told_to_wait {
            self.reading = Reading::Explains(Obstacle::in_ledger(&ledger, &self.claim.name));
        }
        Ok(())
    }

    fn is_lock_missing(&self) -> bool {
        self.state.phase == ClaimPhase::NoLock || matches!(self.reading, Reading::Missing)
    }

    /// Notes whether the lock exists, and returns when to give up if nothing changes.
    fn update_limit(&mut self) -> Option<Moment> {
        if self.is_lock_missing() {
            return Some(self.limits.note_missing());
        }
        if self.is_waiting() || self.wanted.is_plain() {
            self.limits.note_present();
        }
        let knows_why = self.wanted.is_foreign() || matches!(self.reading, Reading::Explains(_));
        match (&self.state.phase, self.limits.busy) {
            (ClaimPhase::Waiting, limit) if knows_why => limit,
            (ClaimPhase::Waiting | ClaimPhase::Granted(_), None) => None,
            _ => Some(self.limits.answer),
        }
    }

    fn give_up(&self) -> Error {
        if !self.is_lock_missing() {
            let from_answer = || self.is_waiting().then(|| Obstacle::in_answer(&self.state.status));
            return Error::GaveUp(self.obstacle().or_else(from_answer).unwrap_or_else(|| self.silent_part()));
        }
        match self.state.status.answer() {
            Some(answer) if !self.wanted.is_plain() => Error::NotFound(answer.message.clone()),
            _ => lookup::no_such_lock(self.locks, &self.wanted.spec.lock),
        }
    }

    /// What is known to keep the claim waiting.
    fn obstacle(&self) -> Option<Obstacle> {
        let is_overdue = self.overdue_at().is_some_and(Moment::has_passed);
        if is_overdue || self.is_waiting() && self.state.error.is_some() {
            return Some(self.silent_part());
        }
        match &self.reading {
            Reading::Explains(obstacle) => obstacle.clone(),
            _ if self.is_waiting() && self.wanted.is_foreign() => Some(Obstacle::in_answer(&self.state.status)),
            _ => None,
        }
    }

    /// When the reply that is awaited, if any, counts as late.
    fn overdue_at(&self) -> Option<Moment> {
        let being_created_since = self.state.uid.is_none().then_some(self.claim.filed_at);
        self.state.unanswered.or(being_created_since).map(|sent| sent + PROMPT)
    }

    /// The part to blame for a late reply.
    fn silent_part(&self) -> Obstacle {
        match &self.state.error {
            Some(ApiError::Unavailable(cause)) => Obstacle::ApiServer(cause.clone()),
            Some(error) => Obstacle::ApiServer(error.to_string()),
            None if self.state.uid.is_none() => Obstacle::silent_api_server(),
            // An operator that waits for a silent store is slow to answer.
            None => self.fault.clone().unwrap_or(Obstacle::Operator),
        }
    }
}

/// Fails if the lock has a record of the work that is to succeed once.
pub fn check_undone(wanted: &WantedLock, lock: &DistributedLock) -> Result<(), Error> {
    let is_done = lock.status.as_ref().is_some_and(|ledger| ledger.has_completed(wanted.spec.once.as_ref()));
    if is_done { Err(already_done(wanted)) } else { Ok(()) }
}

fn already_done(wanted: &WantedLock) -> Error {
    Error::AlreadyDone(wanted.spec.once.clone().unwrap_or_default())
}

/// An API server that has just started refuses everyone for a moment, so a claim in the queue keeps retrying.
fn is_final(error: &ApiError, state: &ClaimState) -> bool {
    let is_queued = state.uid.is_some() && matches!(state.phase, ClaimPhase::Waiting | ClaimPhase::NoLock);
    !matches!(error, ApiError::Unavailable(_)) && !is_queued
}
