//! Whether the store answers, and whether the API server does.

use std::time::{Duration, Instant};

use super::calls::{StoreCall, StoreReply};
use crate::api::condition::Fault;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A failed call that is still needed has been tried again by then.
const FAILURE_MEMORY: Duration = Duration::from_secs(2);

pub enum StoreHealth {
    Untried,
    Ok,
    /// One call has failed quickly. A connection that has lain idle is often just stale, so nothing is reported yet.
    Suspect(Failure),
    Failing(Failure),
}

pub struct Failure {
    fault: Fault,
    began: Instant,
    ended: Instant,
    /// The most that any failed call in this streak asked of the store.
    demand: Demand,
}

/// Success at a call shows that calls which ask less would succeed too. It says nothing of those that ask more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    Read,
    Take,
    Renew,
    Mint,
}

#[derive(Clone, Copy)]
pub enum ApiHealth {
    Up {
        since: Instant,
        last_answer: Instant,
    },
    /// A call about the lock went unanswered. A waiter's silence may now be the API server's.
    Down,
}

impl StoreHealth {
    pub fn handle_success(&mut self, demand: Demand, now: Instant) {
        let still_fails = |failure: &Failure| demand < failure.demand && now < failure.ended + FAILURE_MEMORY;
        if !self.failure().is_some_and(still_fails) {
            *self = Self::Ok;
        }
    }

    pub fn handle_failure(&mut self, call: &StoreCall, fault: Fault, began: Instant, now: Instant) {
        let mut failure = Failure { fault, began, ended: now, demand: Demand::of(call) };
        *self = match self.failure() {
            Some(earlier) => {
                failure.demand = failure.demand.max(earlier.demand);
                Self::Failing(failure)
            }
            None if now >= began + RETRY_INTERVAL => Self::Failing(failure),
            None => Self::Suspect(failure),
        };
    }

    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Failing(failure) => Some(&failure.fault),
            _ => None,
        }
    }

    /// Whether there is too little to go by to say if the store works.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Untried | Self::Suspect(_))
    }

    /// When a failing store may be called again. Renewals do not wait for this.
    pub fn retry_at(&self) -> Option<Instant> {
        match self {
            Self::Failing(failure) => Some(failure.began + RETRY_INTERVAL),
            _ => None,
        }
    }

    /// When a cheap call can settle whether the store works again.
    pub fn failure_forgotten_at(&self) -> Option<Instant> {
        match self {
            Self::Suspect(failure) if failure.demand == Demand::Read => Some(failure.ended),
            Self::Suspect(failure) => Some(failure.ended + FAILURE_MEMORY),
            _ => None,
        }
    }

    fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Suspect(failure) | Self::Failing(failure) => Some(failure),
            Self::Untried | Self::Ok => None,
        }
    }
}

impl Demand {
    /// What a call has shown the store to be able to do. An acquire may mint too.
    pub fn met_by(call: &StoreCall, reply: &StoreReply) -> Self {
        if matches!(reply, StoreReply::Held { token: Some(_), .. }) { Self::Mint } else { Self::of(call) }
    }

    fn of(call: &StoreCall) -> Self {
        match call {
            StoreCall::Inspect(_) | StoreCall::Release(_) => Self::Read,
            StoreCall::Acquire(..) => Self::Take,
            StoreCall::Renew(_) => Self::Renew,
            StoreCall::Mint(..) => Self::Mint,
        }
    }
}

impl ApiHealth {
    pub fn handle_answer(&mut self, now: Instant) {
        *self = Self::Up { since: self.up_since().unwrap_or(now), last_answer: now };
    }

    pub fn up_since(self) -> Option<Instant> {
        match self {
            Self::Up { since, .. } => Some(since),
            Self::Down => None,
        }
    }
}
