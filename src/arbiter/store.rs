//! All that is known of one key's store, and what each of the store's replies does to it.

use std::time::Instant;

use super::{
    calls::{StoreCall, StoreReply},
    health::{Demand, StoreHealth},
    inspection::Inspection,
    key::{Check, Key, KeyState, Renewal},
    objects::Lock,
    turn::Turns,
};
use crate::api::{Occupant, Tenure, condition::Fault};

const TOO_SLOW: &str = "the store answers too slowly for this lease duration; raise leaseDurationSeconds";
const DROPS_KEYS: &str = "the store dropped the key as soon as it was taken; check its memory and eviction";

pub struct Store {
    pub key: Key,
    pub health: StoreHealth,
    pub inspection: Inspection,
    pub turns: Turns,
    /// The generation of the spec from which the store was last set up.
    pub settings_generation: Option<i64>,
    /// Why that failed. It is no state of `health`, because the settings before it go on serving present holders.
    pub settings_fault: Option<Fault>,
}

impl Store {
    pub fn new(lock: Option<&Lock>, random: u8, now: Instant) -> Self {
        Self {
            key: Key::default(),
            health: StoreHealth::Untried,
            inspection: Inspection::new(random, now),
            turns: Turns::new(lock.map_or(&[], Lock::pauses)),
            settings_generation: None,
            settings_fault: None,
        }
    }

    pub fn handle_settings(&mut self, generation: i64, have_changed: bool, fault: Option<Fault>, now: Instant) {
        self.settings_generation = Some(generation);
        self.settings_fault = fault;
        if have_changed {
            self.health = StoreHealth::Untried;
            self.inspection.handle_activity(now);
            self.inspection.look_by(now);
            self.key.handle_new_settings(now);
        }
    }

    pub fn handle_key_change(&mut self, now: Instant) {
        self.inspection.handle_notice(self.key.held().is_some());
        self.key.retry_acquiring_at(now);
    }

    pub fn handle_reply(&mut self, call: &StoreCall, began: Instant, reply: StoreReply, now: Instant) {
        let demand = Demand::met_by(call, &reply);
        match self.apply(call, began, reply, now) {
            Ok(()) => self.health.handle_success(demand, now),
            Err(fault) => self.handle_failure(call, fault, began, now),
        }
    }

    /// What keeps the lock from being ready.
    pub fn fault(&self) -> Option<&Fault> {
        self.settings_fault.as_ref().or(self.health.fault())
    }

    /// Fails if the reply shows that the store cannot hold the key.
    fn apply(&mut self, call: &StoreCall, began: Instant, reply: StoreReply, now: Instant) -> Result<(), Fault> {
        let renewal =
            |tenure: &Tenure, valid_for| Renewal { began, ended: now, lease: tenure.lease().capped(valid_for) };
        match (call, reply) {
            (_, StoreReply::Failed(fault)) => return Err(fault),
            (StoreCall::Inspect(tenure), StoreReply::Inspected { occupant, expiry, status }) => {
                self.inspection.outsider_expiry.get_or_insert(expiry);
                self.inspection.set_occupant(occupant);
                self.inspection.status = Some(status);
                self.key.retry_acquiring_at(now);
                // Only a renewal may declare the key lost, so an inspection that misses it asks for one.
                if let Some(owned) = tenure.as_ref().and_then(|tenure| self.key.ownership_of(tenure))
                    && occupant != Occupant::Us
                    && owned.check == Check::NotNeeded
                {
                    owned.check = Check::Due;
                }
            }
            (StoreCall::Acquire(..), StoreReply::Busy { retry_in }) => {
                self.inspection.set_occupant(Occupant::Other);
                self.key.retry_acquiring_at(now + retry_in);
                if self.inspection.lacks_outsider_expiry() {
                    self.inspection.look_by(now);
                }
            }
            (StoreCall::Acquire(tenure, _), StoreReply::Held { valid_for, token }) => {
                self.inspection.set_occupant(Occupant::Us);
                self.inspection.handle_activity(now);
                self.key.handle_acquired(tenure, now);
                if let Some(owned) = self.key.ownership_of(tenure).filter(|_| token.is_some()) {
                    owned.handle_renewal(renewal(tenure, valid_for), token);
                }
            }
            (StoreCall::Renew(tenure) | StoreCall::Mint(tenure, _), StoreReply::Held { valid_for, token }) => {
                let renewal = renewal(tenure, valid_for);
                if now >= renewal.stop_at() {
                    return Err(Fault::unreachable(TOO_SLOW));
                }
                self.inspection.set_occupant(Occupant::Us);
                if let Some(owned) = self.key.ownership_of(tenure) {
                    owned.handle_renewal(renewal, token);
                }
            }
            (StoreCall::Renew(tenure) | StoreCall::Mint(tenure, _), StoreReply::Lost) => {
                let was_just_taken = matches!(self.key.state, KeyState::Uncommitted(_));
                self.key.handle_lost(tenure, now);
                self.inspection.look_by(now);
                if was_just_taken {
                    return Err(Fault::refused(DROPS_KEYS));
                }
            }
            (StoreCall::Release(tenure), _) => self.handle_release(tenure, now),
            _ => {}
        }
        Ok(())
    }

    fn handle_release(&mut self, tenure: &Tenure, now: Instant) {
        self.key.handle_released(tenure);
        self.key.retry_acquiring_at(now);
        self.turns.handle_release(now);
        self.inspection.handle_activity(now);
        if self.inspection.occupant == Occupant::Other {
            self.inspection.look_by(now);
        }
    }

    fn handle_failure(&mut self, call: &StoreCall, fault: Fault, began: Instant, now: Instant) {
        let was_refused = !fault.is_unanswered();
        if self.health.fault().is_none() {
            self.inspection.handle_activity(now);
        }
        self.health.handle_failure(call, fault, began, now);
        if let Some(forgotten_at) = self.health.failure_forgotten_at() {
            self.inspection.look_by(forgotten_at);
        }
        match call {
            StoreCall::Renew(tenure) => {
                if let Some(owned) = self.key.ownership_of(tenure) {
                    owned.handle_failed_renewal(began);
                }
            }
            // A key that serves no grant must not keep outsiders waiting.
            StoreCall::Mint(..) if self.health.fault().is_some() => self.key.give_up(now),
            StoreCall::Release(tenure) => self.key.handle_failed_release(tenure, was_refused, now),
            _ => {}
        }
    }
}
