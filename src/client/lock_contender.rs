//! Taking one lock, from finding it to the grant.

use kube::{Api, Client, ResourceExt, api::PostParams};
use parking_lot::Mutex;

use super::{
    claim::{ClaimNotes, FiledClaim, Work, fresh_name},
    claim_watch::ClaimWatch,
    clock::Moment,
    error::Error,
    hold::Hold,
    limits::Limits,
    lookup,
    obstacle::{Obstacle, PROMPT},
    request::WantedLock,
    terms::Terms,
    wait::{Outcome, Wait, check_undone},
};
use crate::{
    api::{DistributedLock, LockClaim, timing::Lease},
    transport::{self, ApiError, RETRY_INTERVAL},
};

pub struct LockContender {
    pub wanted: WantedLock,
    pub limits: Limits,
    locks: Api<DistributedLock>,
    claims: Api<LockClaim>,
    /// The lock as it was found. Only a plain one is looked for.
    lock: Option<DistributedLock>,
    /// The watch for the next claim, if that is to open early. The mutex only keeps a contender `Sync`.
    watch: Mutex<Option<ClaimWatch>>,
    claim: Option<FiledClaim>,
}

impl LockContender {
    pub fn new(client: &Client, namespace: &str, wanted: WantedLock, limits: Limits) -> Self {
        let locks = Api::namespaced(client.clone(), &wanted.full_name.namespace);
        Self {
            wanted,
            limits,
            locks,
            claims: Api::namespaced(client.clone(), namespace),
            lock: None,
            watch: Mutex::default(),
            claim: None,
        }
    }

    /// Lets the watch on its claim open while the lock is read. It is for a claim that is about to be filed.
    pub fn watch_early(&mut self) {
        if self.claim.is_none() {
            let early = || ClaimWatch::early(self.claims.clone(), fresh_name(&self.wanted.spec.lock));
            self.watch.get_mut().get_or_insert_with(early);
        }
    }

    /// Reads a plain lock, or creates it if the request says so. Fails if its work has been done already.
    pub async fn find_lock(&mut self, mut tell: Option<&mut impl FnMut(&Obstacle)>) -> Result<(), Error> {
        let tell_at = Moment::now() + PROMPT;
        let mut obstacle = Obstacle::silent_api_server();
        while self.wanted.is_plain() && self.lock.is_none() {
            let limit = self.limits.replacement().map_or(self.limits.answer, |limit| limit + PROMPT);
            let mut watch = self.take_watch();
            let reply = tokio::select! {
                reply = watch.open_during(self.get_or_create_lock()) => reply,
                () = limit.wait() => return Err(Error::GaveUp(obstacle)),
            };
            match reply {
                Ok(lock) => {
                    self.lock = Some(lock);
                    *self.watch.get_mut() = Some(watch);
                    break;
                }
                Err(Error::GaveUp(cause)) => {
                    obstacle = cause;
                    if let Some(tell) = tell.take_if(|_| tell_at.has_passed()) {
                        tell(&obstacle);
                    }
                }
                Err(missing @ Error::NoSuchLock { .. }) => {
                    let give_up_at = self.limits.note_missing();
                    if give_up_at.has_passed() {
                        return Err(missing);
                    }
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        self.lock.as_ref().map_or(Ok(()), |lock| check_undone(&self.wanted, lock))
    }

    /// Fails for a lock that is being deleted. A contender that has queued for it goes on, as it may be replaced.
    pub fn check_is_open(&self) -> Result<(), Error> {
        match &self.lock {
            Some(lock) if lock.metadata.deletion_timestamp.is_some() && !self.limits.has_seen_lock() => {
                Err(Error::Deleting(lock.name_any()))
            }
            _ => Ok(()),
        }
    }

    /// Waits for the grant. `filed` hears the name of each claim. If the future is dropped, the place is kept.
    pub async fn acquire(
        &mut self,
        notes: &ClaimNotes,
        filed: impl Fn(&str),
        tell: &mut impl FnMut(&Obstacle),
    ) -> Result<Hold, Error> {
        let mut last_told = None;
        let mut tell = |obstacle: &Obstacle| {
            if last_told.as_ref() != Some(obstacle) {
                last_told = Some(obstacle.clone());
                tell(obstacle);
            }
        };
        loop {
            self.find_lock(Some(&mut tell)).await?;
            let claim = self.claim.take().unwrap_or_else(|| self.file_claim(notes));
            let claim = &*self.claim.insert(claim);
            filed(&claim.name);

            let wait = Wait::new(&self.wanted, claim, &self.locks, self.lock.as_ref(), &mut self.limits);
            let outcome = if claim.is_released() { Outcome::Ended } else { wait.until_granted(&mut tell).await? };
            notes.note_creation(claim);
            if let Outcome::Granted(terms) = outcome
                && confirm(claim, terms).await?
                && let Some(claim) = self.claim.take()
            {
                return Ok(Hold::new(self.wanted.clone(), terms, claim, self.locks.clone()));
            }
            self.withdraw().await;
            tokio::time::sleep(RETRY_INTERVAL).await;
            self.start_afresh();
        }
    }

    /// Leaves the queue, or gives up a grant under which no work has begun.
    pub async fn withdraw(&mut self) {
        if let Some(claim) = &mut self.claim {
            _ = claim.release(Work::NeverBegan).await;
        }
        self.claim = None;
    }

    /// Prepares to file another claim, for a lock that may have changed or gone since it was read.
    pub fn start_afresh(&mut self) {
        self.lock = None;
        self.limits.allow_for_another_claim();
    }

    /// Heartbeats go by the default lease until an answer gives the lock's own.
    fn file_claim(&mut self, notes: &ClaimNotes) -> FiledClaim {
        let mut lease = Lease::DEFAULT;
        if let Some(lock) = &self.lock {
            lease = Lease::from_seconds(lock.spec.lease_duration_seconds);
            self.limits.note_present();
        }
        let watch = self.take_watch();
        FiledClaim::file(self.claims.clone(), watch, self.wanted.spec.clone(), notes, lease)
    }

    fn take_watch(&mut self) -> ClaimWatch {
        let unopened = || ClaimWatch::unopened(self.claims.clone(), fresh_name(&self.wanted.spec.lock));
        self.watch.get_mut().take().unwrap_or_else(unopened)
    }

    /// A lock that this contender has queued for is never created again: it is being replaced.
    async fn get_or_create_lock(&self) -> Result<DistributedLock, Error> {
        let name = &self.wanted.spec.lock;
        loop {
            match lookup::get(&self.locks, name).await {
                Err(Error::NoSuchLock { .. }) if self.wanted.create && !self.limits.has_seen_lock() => {}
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
}

/// Returns whether the hold still stands.
async fn confirm(claim: &FiledClaim, terms: Terms) -> Result<bool, Error> {
    if claim.spec.ttl_seconds.is_some() { Ok(claim.confirm(terms).await?) } else { Ok(true) }
}
