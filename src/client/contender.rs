//! One process's bid for a lock, from finding the lock to releasing it.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PatchParams, PostParams},
};
use tokio::sync::watch;

use super::{
    Error, Hold, Moment, Obstacle,
    heartbeat::{self, Phase, State},
};
use crate::{
    api::{DistributedLock, KeepAlive, LockClaim, LockClaimSpec, annotation, timing::Lease},
    transport::{self, ApiError, RETRY_INTERVAL, Task},
};

/// Silence for this long is worth a word, and no limit cuts a first answer shorter.
const PROMPT: Duration = Duration::from_secs(2);
/// How long a contender that will not wait gives the operator to answer.
const NO_WAIT_ANSWER: Duration = Duration::from_secs(8);
/// How long one with no limit waits for a first answer. After that it waits out any outage.
const FIRST_ANSWER: Duration = Duration::from_secs(30);
/// How long a holder goes on trying to say that it has stopped.
const RELEASE_TRIES: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Request {
    pub claim: LockClaimSpec,
    /// Create a default lock if there is none.
    pub create: bool,
}

/// How long to wait for a busy lock.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    Unlimited,
    /// Zero still takes a lock that is free.
    UpTo(Duration),
}

/// Call [`Contender::release`] when done, also after a failure. Dropping it only stops the heartbeats, so the lock or
/// the place in the queue comes free a lease later.
pub struct Contender {
    locks: Api<DistributedLock>,
    claims: Api<LockClaim>,
    namespace: String,
    request: Request,
    /// When to give up on a busy lock, if ever.
    limit: Option<Moment>,
    /// When to give up if the operator has not answered at all.
    answer_limit: Moment,
    lock: Option<DistributedLock>,
    filed: Option<Filed>,
}

struct Filed {
    name: String,
    at: Moment,
    state: watch::Receiver<State>,
    heartbeats: Task,
}

impl Request {
    pub fn new(lock: &str, holder: &str) -> Self {
        Self {
            claim: LockClaimSpec { lock: lock.into(), holder: Some(holder.into()), ..Default::default() },
            create: false,
        }
    }
}

impl Contender {
    /// Patience counts from now.
    pub fn new(client: Client, namespace: &str, request: Request, patience: Patience) -> Self {
        let now = Moment::now();
        let (limit, first_answer) = match patience {
            Patience::Unlimited => (None, FIRST_ANSWER),
            Patience::UpTo(Duration::ZERO) => (Some(now), NO_WAIT_ANSWER),
            Patience::UpTo(limit) => (Some(now + limit), limit.max(PROMPT)),
        };
        Self {
            locks: Api::namespaced(client.clone(), namespace),
            claims: Api::namespaced(client, namespace),
            namespace: namespace.into(),
            request,
            limit,
            answer_limit: now + first_answer,
            lock: None,
            filed: None,
        }
    }

    /// Finds the lock, or creates it if the request says so.
    pub async fn find_lock(&mut self, mut tell: impl FnMut(&Obstacle)) -> Result<&DistributedLock, Error> {
        let (mut tell_at, mut failure) = (Some(Moment::now() + PROMPT), "no reply in time".to_owned());
        while self.lock.is_none() {
            let reply = tokio::select! {
                reply = self.get_or_create_lock() => reply,
                () = self.answer_limit.wait() => return Err(Error::GaveUp(Obstacle::ApiServer(failure))),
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
                Err(error) => return Err(error),
            }
        }
        self.lock.as_ref().ok_or_else(|| self.no_such_lock())
    }

    /// Queues for the lock. `tell` hears of each new obstacle, and of none if there is no need to wait.
    pub async fn acquire(&mut self, mut tell: impl FnMut(&Obstacle)) -> Result<Hold, Error> {
        let mut told = None;
        let mut tell = |obstacle: &Obstacle| {
            if told.replace(obstacle.clone()).as_ref() != Some(obstacle) {
                tell(obstacle);
            }
        };
        loop {
            let lock = self.find_lock(&mut tell).await?;
            if lock.metadata.deletion_timestamp.is_some() {
                return Err(Error::Deleting(lock.name_any()));
            }
            let lease = Lease::from_seconds(lock.spec.lease_duration_seconds);
            let filed = self.file(lease);
            let (name, at, state) = (filed.name.clone(), filed.at, filed.state.clone());
            self.filed = Some(filed);
            if let Some(hold) = self.wait(&name, at, state, &mut tell).await? {
                return Ok(hold);
            }
            // The claim ended before any work began, as after a long pause, so it is safe to start afresh.
            _ = self.release().await;
            tokio::time::sleep(RETRY_INTERVAL).await;
            self.lock = None;
            self.answer_limit = self.answer_limit.max(self.limit.unwrap_or(Moment::now() + FIRST_ANSWER));
        }
    }

    /// States that the work has stopped, or will never start. That lets the next holder in at once.
    pub async fn release(&mut self) -> Result<(), Error> {
        let Some(Filed { name, state, heartbeats, .. }) = self.filed.take() else { return Ok(()) };
        drop(heartbeats);
        let state = state.borrow().clone();
        let give_up = Moment::now() + if state.was_granted { RELEASE_TRIES } else { PROMPT / 2 };
        loop {
            let reply = tokio::time::timeout(give_up.remaining(), self.state_release(&name, &state)).await;
            match reply.unwrap_or_else(|_| Err(ApiError::Unavailable("no reply in time".into()))) {
                Err(ApiError::Unavailable(_)) if give_up.remaining() > RETRY_INTERVAL => {}
                Ok(()) | Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// `None` if the claim ended first.
    async fn wait(
        &self,
        name: &str,
        filed_at: Moment,
        mut states: watch::Receiver<State>,
        tell: &mut impl FnMut(&Obstacle),
    ) -> Result<Option<Hold>, Error> {
        // The lock is read only once there is a need to wait, and after the answer, so that it explains the answer.
        let mut versions = pin!(self.follow_lock());
        let mut in_ledger: Option<Option<Obstacle>> = None;
        loop {
            let state = states.borrow_and_update().clone();
            let is_waiting = state.phase == Phase::Waiting;
            match (&state.phase, &state.error) {
                (_, Some(error)) if is_final(error, &state) => return Err(error.clone().into()),
                (Phase::Granted(terms), _) if terms.is_recent() => return Ok(Some(Hold::new(*terms, states))),
                (Phase::Ended(_) | Phase::NoLock, _) => return Ok(None),
                _ => {}
            }

            let overdue = state.unanswered.or(state.uid.is_none().then_some(filed_at)).map(|sent| sent + PROMPT);
            let silence = match &state.error {
                Some(error) => Obstacle::ApiServer(cause(error)),
                None if state.uid.is_none() => Obstacle::ApiServer("no reply in time".into()),
                None => Obstacle::Operator,
            };
            let is_silent = overdue.is_some_and(Moment::has_passed) || is_waiting && state.error.is_some();
            let obstacle = if is_silent { Some(silence.clone()) } else { in_ledger.clone().flatten() };

            let limit = match (&state.phase, self.limit) {
                (Phase::Waiting, limit) if in_ledger.is_some() => limit,
                (Phase::Waiting | Phase::Granted(_), None) => None,
                _ => Some(self.answer_limit),
            };
            if limit.is_some_and(Moment::has_passed) {
                let ahead = is_waiting.then(|| Obstacle::Busy("others are ahead in the queue".into()));
                return Err(Error::GaveUp(obstacle.or(ahead).unwrap_or(silence)));
            }
            obstacle.iter().for_each(&mut *tell);

            let alarm = [limit, overdue.filter(|at| !at.has_passed())].into_iter().flatten().min();
            tokio::select! {
                changed = states.changed() => if changed.is_err() {
                    return Ok(None);
                },
                Some(lock) = versions.next(), if is_waiting => match lock {
                    Some(lock) if lock.metadata.deletion_timestamp.is_some() => return Ok(None),
                    Some(lock) => in_ledger = Some(lock.status.and_then(|it| Obstacle::in_ledger(&it, name))),
                    None => return Ok(None),
                },
                () = async { alarm.unwrap_or(Moment::now()).wait().await }, if alarm.is_some() => {}
            }
        }
    }

    /// One reading, then every change if we have the right to watch.
    fn follow_lock(&self) -> BoxStream<'_, Option<DistributedLock>> {
        let name = &self.request.claim.lock;
        futures::stream::once(transport::call(self.locks.get_opt(name)))
            .chain(transport::watch_one(self.locks.clone(), name))
            .take_while(|version| std::future::ready(!matches!(version, Err(ApiError::Forbidden(_)))))
            .filter_map(|version| std::future::ready(version.ok()))
            .fuse()
            .boxed()
    }

    async fn get_or_create_lock(&self) -> Result<DistributedLock, Error> {
        let name = &self.request.claim.lock;
        loop {
            match transport::call(self.locks.get(name)).await {
                // A missing object is named in the reply. A missing kind is not.
                Err(ApiError::NotFound(message)) if !message.contains(&format!("{name:?}")) => {
                    return Err(Error::NotInstalled);
                }
                Err(ApiError::NotFound(_)) if self.request.create => {}
                Err(ApiError::NotFound(_)) => return Err(self.no_such_lock()),
                found => return Ok(found?),
            }
            let lock = DistributedLock::new(name, Default::default());
            match transport::call(self.locks.create(&PostParams::default(), &lock)).await {
                Err(ApiError::Conflict(_)) => {}
                Err(ApiError::NotFound(_)) => return Err(self.no_such_lock()),
                created => return Ok(created?),
            }
        }
    }

    fn file(&self, lease: Lease) -> Filed {
        let (claim, (sender, state)) = (self.new_claim(), watch::channel(State::default()));
        let name = claim.name_any();
        let heartbeats = Task::spawn(heartbeat::keep_alive(self.claims.clone(), claim, lease, sender));
        Filed { name, at: Moment::now(), state, heartbeats }
    }

    fn new_claim(&self) -> LockClaim {
        let spec = LockClaimSpec { keep_alive: KeepAlive::Heartbeat, ..self.request.claim.clone() };
        let (random, _) = uuid::Uuid::new_v4().as_u64_pair();
        LockClaim::new(&format!("{}-{random:016x}", spec.lock), spec)
    }

    /// A holder leaves its claim for the operator to delete, so that one which is away still finds the statement.
    async fn state_release(&self, name: &str, state: &State) -> Result<(), ApiError> {
        let uid = state.uid.as_deref().unwrap_or_default();
        let patch = heartbeat::annotated(annotation::RELEASED, uid);
        match transport::call_within(PROMPT, self.claims.patch(name, &PatchParams::default(), &patch)).await {
            Ok(_) if state.was_granted => Ok(()),
            Ok(_) => transport::call(self.claims.delete(name, &DeleteParams::default())).await.map(drop),
            Err(ApiError::NotFound(_)) if state.uid.is_some() && state.phase != Phase::NoLock => {
                let mut messenger = self.new_claim();
                messenger.annotations_mut().insert(annotation::RELEASED.into(), uid.into());
                transport::call(self.claims.create(&PostParams::default(), &messenger)).await.map(drop)
            }
            Err(error) => Err(error),
        }
    }

    fn no_such_lock(&self) -> Error {
        Error::NoSuchLock { namespace: self.namespace.clone(), lock: self.request.claim.lock.clone() }
    }
}

/// An API server that has just started refuses everyone for a moment, so a claim in the queue outwaits refusals.
fn is_final(error: &ApiError, state: &State) -> bool {
    !matches!(error, ApiError::Unavailable(_)) && (state.uid.is_none() || state.phase != Phase::Waiting)
}

fn cause(error: &ApiError) -> String {
    match error {
        ApiError::Unavailable(cause) => cause.clone(),
        other => other.to_string(),
    }
}
