//! A store with two keys that expire, so that a lock can move from one to the other.

use std::time::Duration;

use super::{FOREVER, Millis};
use crate::{
    api::Occupant,
    api::{Expiry, FencingToken, Guarantee, Location, StoreStatus, Tenure, condition::Fault},
    arbiter::{StoreCall, StoreReply},
};

pub const OUTSIDER: &str = "outsider";

pub struct Store {
    pub down_until: Millis,
    /// While it is down, calls fail at once rather than hang.
    pub refuses: bool,
    /// The longest that it keeps a key, whatever is asked.
    pub clamp: Millis,
    /// Like a Lease, an expired key stays its owner's until another takes it.
    pub is_lenient: bool,
    pub mints: Mints,
    pub keeps_its_data: bool,
    pub renewals: usize,
    pub inspections: usize,
    /// It is down whenever the API server is.
    pub is_in_api_server: bool,
    /// The key that the lock uses now, and that outsiders therefore contend for.
    pub in_use: usize,
    keys: [Key; 2],
}

#[derive(Default)]
struct Key {
    /// With when it expires.
    owner: Option<(String, Millis)>,
    counter: i64,
}

pub fn key_index(location: &Location) -> usize {
    usize::from(location.key.is_some())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mints {
    Work,
    AreRefused,
    FindTheKeyEvicted,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            down_until: 0,
            refuses: false,
            clamp: FOREVER,
            is_lenient: false,
            mints: Mints::Work,
            keeps_its_data: true,
            renewals: 0,
            inspections: 0,
            is_in_api_server: false,
            in_use: 0,
            keys: Default::default(),
        }
    }
}

impl Store {
    pub fn owner(&self, time: Millis) -> Option<&str> {
        self.owner_of(self.in_use, time)
    }

    pub fn owner_of(&self, key: usize, time: Millis) -> Option<&str> {
        self.keys[key].owner.as_ref().filter(|(_, expiry)| time < *expiry).map(|(owner, _)| owner.as_str())
    }

    pub fn flush(&mut self) {
        self.keys = Default::default();
        self.keeps_its_data = false;
    }

    /// As ZooKeeper does at a restart, which gives each session its full time again.
    pub fn prolong(&mut self, until: Millis) {
        if let Some((_, expiry)) = &mut self.keys[self.in_use].owner {
            *expiry = until;
        }
    }

    pub fn outsider_tries(&mut self, time: Millis, hold: Millis) -> bool {
        let is_free = self.owner(time).is_none();
        if is_free {
            self.keys[self.in_use].owner = Some((OUTSIDER.into(), time + hold));
        }
        is_free
    }

    pub fn apply(&mut self, call: &StoreCall, key: usize, time: Millis) -> StoreReply {
        let is_free = self.owner_of(key, time).is_none();
        let owner = self.keys[key].owner.as_ref().filter(|_| !is_free || self.is_lenient).map(|(owner, _)| owner);
        let owns = |tenure: &Tenure| owner == Some(&tenure.id);
        match call {
            StoreCall::Inspect(tenure) => {
                self.inspections += 1;
                let occupant = match tenure {
                    Some(tenure) if owns(tenure) => Occupant::Us,
                    _ if is_free => Occupant::Nobody,
                    _ => Occupant::Other,
                };
                let guarantee = Guarantee::BestEffort;
                let status = StoreStatus { guarantee, table: None, effective_lease_milliseconds: None, warning: None };
                let left = self.keys[key].owner.as_ref().map_or(0, |(_, expiry)| expiry.saturating_sub(time));
                StoreReply::Inspected { occupant, expiry: Expiry::In(Duration::from_millis(left)), status }
            }
            StoreCall::Acquire(tenure, floor) if is_free || owns(tenure) => {
                let mints_too = self.is_in_api_server && self.mints == Mints::Work;
                let token = mints_too.then(|| self.raise_counter(key, *floor));
                self.keep(tenure, key, time, token)
            }
            StoreCall::Acquire(..) => {
                // A store that pushes tells of the key's end then, and a release goes unnoticed for at most this long.
                let left = self.keys[key].owner.as_ref().map_or(0, |(_, expiry)| expiry - time);
                StoreReply::Busy { retry_in: Duration::from_millis(left.min(500)) }
            }
            StoreCall::Renew(tenure) if owns(tenure) => self.keep(tenure, key, time, None),
            StoreCall::Mint(tenure, floor) if owns(tenure) => match self.mints {
                Mints::Work => {
                    let token = self.raise_counter(key, *floor);
                    self.keep(tenure, key, time, Some(token))
                }
                Mints::AreRefused => StoreReply::Failed(Fault::refused("the counter cannot be written")),
                Mints::FindTheKeyEvicted => {
                    self.flush();
                    StoreReply::Lost
                }
            },
            StoreCall::Renew(_) | StoreCall::Mint(..) => StoreReply::Lost,
            StoreCall::Release(tenure) => {
                if owns(tenure) {
                    self.keys[key].owner = None;
                }
                StoreReply::Released
            }
        }
    }

    fn raise_counter(&mut self, key: usize, floor: FencingToken) -> FencingToken {
        let counter = &mut self.keys[key].counter;
        *counter = floor.0.max(*counter + 1);
        FencingToken(*counter)
    }

    /// As the conformance suite demands of real stores, a renewal never shortens the key's life.
    fn keep(&mut self, tenure: &Tenure, key: usize, time: Millis, token: Option<FencingToken>) -> StoreReply {
        let valid_for = self.clamp.min(tenure.lease().millis() as Millis);
        let earlier = self.keys[key].owner.take().map_or(0, |(_, expiry)| expiry);
        self.keys[key].owner = Some((tenure.id.clone(), earlier.max(time + valid_for)));
        self.renewals += 1;
        StoreReply::Held { valid_for: Duration::from_millis(valid_for), token }
    }
}
