//! A store with one key that expires.

use std::time::Duration;

use super::Millis;
use crate::{
    api::{FencingToken, Guarantee, Tenure},
    arbiter::{Call, Reply},
};

pub const OUTSIDER: &str = "outsider";

pub struct Store {
    pub down_until: Millis,
    /// The longest that it keeps a key, whatever is asked.
    pub clamp: Millis,
    pub keeps_its_data: bool,
    pub renewals: usize,
    key: Option<(String, Millis)>,
    counter: i64,
}

impl Default for Store {
    fn default() -> Self {
        Self { down_until: 0, clamp: super::FOREVER, keeps_its_data: true, renewals: 0, key: None, counter: 0 }
    }
}

impl Store {
    pub fn owner(&self, time: Millis) -> Option<&str> {
        self.key.as_ref().filter(|(_, expiry)| time < *expiry).map(|(owner, _)| owner.as_str())
    }

    pub fn flush(&mut self) {
        (self.key, self.counter, self.keeps_its_data) = (None, 0, false);
    }

    pub fn outsider_tries(&mut self, time: Millis, hold: Millis) -> bool {
        let is_free = self.owner(time).is_none();
        if is_free {
            self.key = Some((OUTSIDER.into(), time + hold));
        }
        is_free
    }

    pub fn apply(&mut self, call: &Call, time: Millis) -> Reply {
        let owner = self.owner(time);
        let owns = |tenure: &Tenure| owner == Some(&tenure.id);
        match call {
            Call::Inspect(tenure) => {
                let is_ours = tenure.as_ref().is_some_and(owns);
                let is_elsewhere = owner.is_some() && !is_ours;
                Reply::Inspected { is_ours, is_elsewhere, guarantee: Guarantee::BestEffort, warning: None }
            }
            Call::Acquire(tenure) if owner.is_none() || owns(tenure) => self.keep(tenure, time, None),
            Call::Acquire(_) => Reply::Busy { retry_in: Duration::from_millis(70) },
            Call::Renew(tenure) if owns(tenure) => self.keep(tenure, time, None),
            Call::Mint(tenure, floor) if owns(tenure) => {
                self.counter = floor.0.max(self.counter + 1);
                self.keep(tenure, time, Some(FencingToken(self.counter)))
            }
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
