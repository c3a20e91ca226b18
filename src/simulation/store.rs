//! A store with one key that expires.

use std::time::Duration;

use super::{FOREVER, Millis};
use crate::{
    api::{FencingToken, Guarantee, Tenure, condition::Fault},
    arbiter::{Call, Reply},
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
    key: Option<(String, Millis)>,
    counter: i64,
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
            key: None,
            counter: 0,
        }
    }
}

impl Store {
    pub fn owner(&self, time: Millis) -> Option<&str> {
        self.key.as_ref().filter(|(_, expiry)| time < *expiry).map(|(owner, _)| owner.as_str())
    }

    pub fn flush(&mut self) {
        (self.key, self.counter, self.keeps_its_data) = (None, 0, false);
    }

    /// As ZooKeeper does at a restart, which gives each session its full time again.
    pub fn prolong(&mut self, until: Millis) {
        self.key.iter_mut().for_each(|(_, expiry)| *expiry = until);
    }

    pub fn outsider_tries(&mut self, time: Millis, hold: Millis) -> bool {
        let is_free = self.owner(time).is_none();
        if is_free {
            self.key = Some((OUTSIDER.into(), time + hold));
        }
        is_free
    }

    pub fn apply(&mut self, call: &Call, time: Millis) -> Reply {
        let is_free = self.owner(time).is_none();
        let owner = self.key.as_ref().filter(|_| !is_free || self.is_lenient).map(|(owner, _)| owner);
        let owns = |tenure: &Tenure| owner == Some(&tenure.id);
        match call {
            Call::Inspect(tenure) => {
                let is_ours = tenure.as_ref().is_some_and(owns);
                let is_elsewhere = !is_free && !is_ours;
                Reply::Inspected { is_ours, is_elsewhere, guarantee: Guarantee::BestEffort, table: None, warning: None }
            }
            Call::Acquire(tenure) if is_free || owns(tenure) => self.keep(tenure, time, None),
            Call::Acquire(_) => {
                // A store that pushes tells of the key's end then, and a release goes unnoticed for at most this long.
                let left = self.key.as_ref().map_or(0, |(_, expiry)| expiry - time);
                Reply::Busy { retry_in: Duration::from_millis(left.min(500)) }
            }
            Call::Renew(tenure) if owns(tenure) => self.keep(tenure, time, None),
            Call::Mint(tenure, floor) if owns(tenure) => match self.mints {
                Mints::Work => {
                    self.counter = floor.0.max(self.counter + 1);
                    self.keep(tenure, time, Some(FencingToken(self.counter)))
                }
                Mints::AreRefused => Reply::Failed(Fault::refused("the counter cannot be written")),
                Mints::FindTheKeyEvicted => {
                    self.flush();
                    Reply::Lost
                }
            },
            Call::Renew(_) | Call::Mint(..) => Reply::Lost,
            Call::Release(tenure) => {
                if owns(tenure) {
                    self.key = None;
                }
                Reply::Released
            }
        }
    }

    fn keep(&mut self, tenure: &Tenure, time: Millis, token: Option<FencingToken>) -> Reply {
        let valid_for = self.clamp.min(tenure.lease().millis() as Millis);
        self.key = Some((tenure.id.clone(), time + valid_for));
        self.renewals += 1;
        Reply::Held { valid_for: Duration::from_millis(valid_for), token }
    }
}
