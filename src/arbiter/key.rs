//! The key in the store: how far we have come in taking it, and which tenures are still to be released.

use std::{
    mem,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use super::objects::Lock;
use crate::api::{FencingToken, Tenure, timing::Lease};

const RENEWAL_RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Key {
    pub state: KeyState,
    /// Tenures that no ledger can name as open again. Only these are ever released.
    pub releases: Vec<PendingRelease>,
    /// The last closed tenure that was put among them.
    last_closed: Option<String>,
}

#[derive(Default)]
pub enum KeyState {
    #[default]
    Idle,
    Acquiring {
        tenure: Tenure,
        retry_at: Instant,
    },
    /// The key is ours, and no swap that names it can have landed.
    Uncommitted(Ownership),
    /// A swap that names it, on this version of the lock, is in flight.
    Committing(Ownership, i64),
    /// That swap was not refused, and no ledger has shown what became of it. If its reply was lost, it may have landed
    /// or may yet, so releasing the key now could free it under a holder. Any later version of the lock settles it.
    CommitUnknown(Ownership, i64),
    /// The ledger names this tenure as open.
    Held(Ownership),
    /// The ledger still names this tenure as open, but the store no longer shows it.
    Lost(Tenure),
}

pub struct Ownership {
    pub tenure: Tenure,
    /// The last renewal of ours that succeeded.
    pub renewal: Option<Renewal>,
    /// When we first saw this tenure, or last saw another operator extend it.
    seen_at: Instant,
    /// Nobody else can mint while the key is ours, so every number from our first token to our last is ours to grant.
    pub tokens: Option<RangeInclusive<i64>>,
    pub check: Check,
    /// It was renewed under settings that have since changed, and may live in a connection that they made.
    pub was_renewed_under_old_settings: bool,
}

/// Whether the store must be asked if the key is still ours, even though no holder needs a renewal.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    NotNeeded,
    Due,
    /// One failure may be no more than our own pause, so no holder is stopped for it.
    FailedOnce,
    Failing {
        last_began: Instant,
    },
}

/// The store's confirmation that the key stays ours for `lease`, counted from when the call began.
#[derive(Clone, Copy)]
pub struct Renewal {
    pub began: Instant,
    pub ended: Instant,
    pub lease: Lease,
}

pub struct PendingRelease {
    pub tenure: Tenure,
    pub is_tried: bool,
    lapses_at: Instant,
}

impl Key {
    /// Draws the consequences of the ledger as it is stored.
    pub fn follow_ledger(&mut self, lock: &Lock, now: Instant) {
        let ledger = &lock.ledger;
        let is_open = |tenure: &Tenure| ledger.tenure.as_ref().is_some_and(|open| open.id == tenure.id);
        let is_closed = |tenure: &Tenure| ledger.closed_tenure.as_ref().is_some_and(|closed| closed.id == tenure.id);
        let as_in_ledger = || match &ledger.tenure {
            Some(open) => KeyState::Held(Ownership::new(open.clone(), Check::Due, now)),
            None => KeyState::Idle,
        };
        self.state = match mem::take(&mut self.state) {
            KeyState::Uncommitted(owned)
            | KeyState::Committing(owned, _)
            | KeyState::CommitUnknown(owned, _)
            | KeyState::Held(owned)
                if ledger.tenure.as_ref() == Some(&owned.tenure) =>
            {
                KeyState::Held(owned)
            }
            KeyState::Lost(tenure) if is_open(&tenure) => KeyState::Lost(tenure),
            KeyState::CommitUnknown(owned, version) if lock.version > version => {
                // Even if the swap never landed, we cannot know that, so this tenure's ID must not serve again.
                if !is_open(&owned.tenure) && !is_closed(&owned.tenure) {
                    self.release_later(owned.tenure, now);
                }
                as_in_ledger()
            }
            KeyState::Acquiring { tenure, .. } | KeyState::Uncommitted(Ownership { tenure, .. })
                if ledger.tenure.is_some() =>
            {
                self.release_later(tenure, now);
                as_in_ledger()
            }
            KeyState::Idle | KeyState::Held(_) | KeyState::Lost(_) => as_in_ledger(),
            undecided => undecided,
        };

        // The finalizer stays on until a release has been tried, so without it there is nothing left to release.
        if let Some(closed) = &ledger.closed_tenure
            && ledger.holders.is_empty()
            && lock.has_finalizer
            && self.last_closed.as_ref() != Some(&closed.id)
        {
            self.last_closed = Some(closed.id.clone());
            self.release_later(closed.clone(), now);
        }
    }

    pub fn start_acquiring(&mut self, tenure: Tenure, now: Instant) {
        self.state = KeyState::Acquiring { tenure, retry_at: now };
    }

    /// Gives up a key, or a place in the store's queue, that no swap can have named.
    pub fn give_up(&mut self, now: Instant) {
        match mem::take(&mut self.state) {
            KeyState::Acquiring { tenure, .. } | KeyState::Uncommitted(Ownership { tenure, .. }) => {
                self.release_later(tenure, now);
            }
            other => self.state = other,
        }
    }

    pub fn retry_acquiring_at(&mut self, at: Instant) {
        if let KeyState::Acquiring { retry_at, .. } = &mut self.state {
            *retry_at = at;
        }
    }

    pub fn handle_acquired(&mut self, acquired: &Tenure, now: Instant) {
        if matches!(&self.state, KeyState::Acquiring { tenure, .. } if tenure == acquired) {
            self.state = KeyState::Uncommitted(Ownership::new(acquired.clone(), Check::NotNeeded, now));
        }
    }

    pub fn handle_lost(&mut self, lost: &Tenure, now: Instant) {
        self.state = match mem::take(&mut self.state) {
            KeyState::Held(owned) if owned.tenure == *lost => KeyState::Lost(owned.tenure),
            KeyState::Uncommitted(owned) if owned.tenure == *lost => {
                self.release_later(owned.tenure, now);
                KeyState::Idle
            }
            // If the swap turns out to have landed, the ledger brings the tenure back, and a renewal finds it lost.
            KeyState::Committing(owned, _) | KeyState::CommitUnknown(owned, _) if owned.tenure == *lost => {
                KeyState::Idle
            }
            other => other,
        };
    }

    pub fn handle_swap_sent(&mut self, named: Option<&Tenure>, version: i64) {
        self.state = match mem::take(&mut self.state) {
            KeyState::Uncommitted(owned) if named.is_some_and(|named| named.id == owned.tenure.id) => {
                KeyState::Committing(owned, version)
            }
            other => other,
        };
    }

    /// A swap that succeeded may have been overtaken already, so only the ledger says what became of it.
    pub fn handle_swap_ended(&mut self, had_no_effect: bool) {
        self.state = match mem::take(&mut self.state) {
            KeyState::Committing(owned, _) if had_no_effect => KeyState::Uncommitted(owned),
            KeyState::Committing(owned, version) => KeyState::CommitUnknown(owned, version),
            other => other,
        };
    }

    /// New settings may lead to another store. Acquiring or renewing is what moves a hold to them.
    pub fn handle_new_settings(&mut self, now: Instant) {
        if let KeyState::Uncommitted(owned) = &self.state {
            self.start_acquiring(owned.tenure.clone(), now);
        }
        self.retry_acquiring_at(now);
        if let Some(owned) = self.ownership_mut() {
            owned.check = Check::Due;
            owned.was_renewed_under_old_settings = owned.renewal.is_some();
        }
    }

    pub fn handle_released(&mut self, tenure: &Tenure) {
        self.releases.retain(|release| release.tenure != *tenure);
    }

    /// A store that cannot be reached is asked until it answers, because ZooKeeper gives each session its full time
    /// again at a restart. One that refuses is left alone once the key has lapsed.
    pub fn handle_failed_release(&mut self, tenure: &Tenure, was_refused: bool, now: Instant) {
        for release in self.releases.iter_mut().filter(|release| release.tenure == *tenure) {
            release.is_tried = true;
        }
        self.releases.retain(|release| !(was_refused && release.is_tried && now >= release.lapses_at));
    }

    pub fn tenure(&self) -> Option<&Tenure> {
        match &self.state {
            KeyState::Acquiring { tenure, .. } | KeyState::Lost(tenure) => Some(tenure),
            _ => self.ownership().map(|owned| &owned.tenure),
        }
    }

    pub fn ownership(&self) -> Option<&Ownership> {
        match &self.state {
            KeyState::Uncommitted(owned)
            | KeyState::Committing(owned, _)
            | KeyState::CommitUnknown(owned, _)
            | KeyState::Held(owned) => Some(owned),
            KeyState::Idle | KeyState::Acquiring { .. } | KeyState::Lost(_) => None,
        }
    }

    /// A reply may be about a tenure that has ended since.
    pub fn ownership_of(&mut self, tenure: &Tenure) -> Option<&mut Ownership> {
        self.ownership_mut().filter(|owned| owned.tenure == *tenure)
    }

    pub fn ownership_mut(&mut self) -> Option<&mut Ownership> {
        match &mut self.state {
            KeyState::Uncommitted(owned)
            | KeyState::Committing(owned, _)
            | KeyState::CommitUnknown(owned, _)
            | KeyState::Held(owned) => Some(owned),
            KeyState::Idle | KeyState::Acquiring { .. } | KeyState::Lost(_) => None,
        }
    }

    /// The tenure that the ledger names as open, unless it is lost.
    pub fn held(&self) -> Option<&Ownership> {
        match &self.state {
            KeyState::Held(owned) => Some(owned),
            _ => None,
        }
    }

    /// Whether we have no key, no place in the store's queue, and no release that has yet to be tried.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.state, KeyState::Idle) && self.releases.iter().all(|release| release.is_tried)
    }

    fn release_later(&mut self, tenure: Tenure, now: Instant) {
        let lapses_at = now + tenure.lease().duration();
        self.releases.push(PendingRelease { tenure, is_tried: false, lapses_at });
    }
}

impl Ownership {
    fn new(tenure: Tenure, check: Check, now: Instant) -> Self {
        Self { tenure, renewal: None, seen_at: now, tokens: None, check, was_renewed_under_old_settings: false }
    }

    pub fn handle_renewal(&mut self, renewal: Renewal, token: Option<FencingToken>) {
        self.renewal = Some(renewal);
        self.check = Check::NotNeeded;
        if let Some(FencingToken(token)) = token {
            let first = self.tokens.as_ref().map_or(token, |tokens| token.min(*tokens.start()));
            self.tokens = Some(first..=token);
        }
    }

    pub fn handle_failed_renewal(&mut self, began: Instant) {
        self.check = match self.check {
            Check::NotNeeded | Check::Due => Check::FailedOnce,
            Check::FailedOnce | Check::Failing { .. } => Check::Failing { last_began: began },
        };
    }

    pub fn handle_foreign_renewal(&mut self, now: Instant) {
        self.seen_at = now;
    }

    /// The last renewal, if it still leaves a holder time to stop.
    pub fn fresh_renewal(&self, now: Instant) -> Option<Renewal> {
        self.renewal.filter(|renewal| now < renewal.stop_at())
    }

    /// The last renewal, if nothing has cast doubt on it and it leaves a new holder time to outlast an outage. Its age
    /// counts from the reply, so that a slow store can still grant.
    pub fn renewal_for_grant(&self, now: Instant) -> Option<Renewal> {
        let is_recent = |renewal: &Renewal| now < renewal.ended + renewal.lease.heartbeat_interval();
        self.fresh_renewal(now).filter(|renewal| is_recent(renewal) && self.check == Check::NotNeeded)
    }

    /// When holders on this `lease` must be asked to stop if renewals fail. A new leader counts from its own start.
    pub fn stop_at(&self, lease: Lease) -> Instant {
        let foreign = Renewal { began: self.seen_at, ended: self.seen_at, lease };
        match self.renewal {
            Some(own) if own.began >= foreign.began => own.stop_at(),
            // Ours may have been for a longer lease, and no later renewal shortens the key's life.
            Some(own) => own.stop_at().max(foreign.stop_at()),
            None => foreign.stop_at(),
        }
    }

    pub fn check_at(&self, now: Instant) -> Option<Instant> {
        match self.check {
            Check::NotNeeded => None,
            Check::Due | Check::FailedOnce => Some(now),
            Check::Failing { last_began } => Some(last_began + RENEWAL_RETRY),
        }
    }
}

impl Renewal {
    /// A sixth of a lease before the key lapses.
    pub fn stop_at(self) -> Instant {
        self.began + self.lease.duration() - self.lease.grace()
    }
}
