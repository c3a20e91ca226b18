//! What is known of the key in the store, and which call to the store is due.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    time::{Duration, Instant},
};

use super::{Call, Census, Lock, Now, Reply, timer::Timer, trouble::Trouble, turn::Turn};
use crate::api::{FencingToken, Guarantee, Tenure, condition::Fault, timing::Lease};

const INSPECT_INTERVAL: Duration = Duration::from_secs(5);
/// Among many locks the interval grows by this much for each, so that all together cost next to nothing.
const INSPECT_SHARE_IDLE: Duration = Duration::from_millis(50);
const INSPECT_SHARE_HELD: Duration = Duration::from_millis(5);
/// The least time between inspections that pushes set off. It is longer while idle, as each may cost a status write.
const HELD_PUSH_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_PUSH_INTERVAL: Duration = Duration::from_secs(1);
const RENEW_RETRY: Duration = Duration::from_millis(200);
const OTHER_RETRY: Duration = Duration::from_secs(1);
/// A call that is still needed has been tried again by then.
const FAULT_MEMORY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Custody {
    pub turn: Turn,
    pub trouble: Trouble,
    /// Whether the store has been tried with the present settings.
    pub is_tried: bool,
    pub is_elsewhere: bool,
    pub traits: Option<(Guarantee, Option<String>, Option<String>)>,
    pub settings_fault: Option<Fault>,
    /// The tenure began under other settings, and may live in a connection that they made.
    pub is_outdated: bool,
    /// The highest token minted, granted or not. Writing it to the ledger also fences off a swap left in doubt.
    pub highest_token: Option<FencingToken>,
    /// The store has shown that this tenure is over.
    pub lost: Option<String>,
    pub promise: Option<Promise>,
    must_verify: bool,
    candidate: Option<Candidate>,
    discards: Vec<Discard>,
    /// A tenure whose release never got through. ZooKeeper gives each session its full time again at a restart.
    unreleased: Option<Tenure>,
    last_closed: Option<String>,
    call_fault: Option<Fault>,
    failed: HashMap<Discriminant<Call>, Instant>,
    /// The most that any of the failed calls asked of the store.
    failed_demand: u8,
    /// When the last mint failed, and why if it was not the first. Renewals that work say nothing of this.
    failed_mint: Option<(Instant, Option<Fault>)>,
    inspected: Option<Instant>,
    has_changed: bool,
}

/// The store's word that a tenure's key stays ours.
pub struct Promise {
    pub tenure: String,
    pub began: Instant,
    pub lease: Lease,
    /// Minted with it, and not yet offered to anyone.
    pub token: Option<FencingToken>,
}

/// A tenure that the ledger does not name yet.
struct Candidate {
    tenure: Tenure,
    is_held: bool,
    retry: Option<Instant>,
    /// The version of the lock on which swaps naming it were tried, and how many of them may have landed.
    offered: Option<(i64, u32)>,
}

/// A tenure that no ledger can name as open any more, and that is therefore safe to release.
struct Discard {
    tenure: Tenure,
    lapses: Instant,
    is_tried: bool,
    is_last_chance: bool,
}

impl Custody {
    pub fn observe_settings(&mut self, fault: Option<Fault>) {
        if fault.is_none() {
            (self.is_outdated, self.must_verify, self.is_tried) = (self.is_tried, true, false);
            (self.inspected, self.call_fault, self.trouble) = (None, None, Trouble::default());
            self.failed.clear();
            self.failed_mint = None;
            // It may be another store now, and acquiring again is what moves a hold to the new settings.
            self.candidate.iter_mut().filter(|it| it.offered.is_none()).for_each(|it| it.is_held = false);
            self.hurry_candidate();
        }
        self.settings_fault = fault;
    }

    pub fn observe_change(&mut self) {
        self.has_changed = true;
        self.hurry_candidate();
    }

    pub fn observe_refused_swap(&mut self) {
        if let Some(candidate) = &mut self.candidate {
            candidate.offered =
                candidate.offered.and_then(|(version, tries)| (tries > 1).then(|| (version, tries - 1)));
        }
    }

    /// Returns whether the key was renewed.
    pub fn observe_reply(&mut self, call: &Call, began: Instant, reply: Reply, now: Now) -> bool {
        self.is_tried = true;
        match call {
            Call::Inspect(_) => (self.inspected, self.has_changed) = (Some(began), false),
            Call::Release(tenure) => self.discards.retain_mut(|discard| {
                discard.is_tried |= &discard.tenure == tenure;
                &discard.tenure != tenure || matches!(reply, Reply::Failed(_))
            }),
            _ => {}
        }
        let may_linger = matches!(reply, Reply::Busy { .. } | Reply::Inspected { is_elsewhere: true, .. });
        let shows_key = !matches!(reply, Reply::Failed(_) | Reply::Released | Reply::Lost);
        if let Some(tenure) = self.unreleased.take_if(|_| shows_key).filter(|_| may_linger) {
            let lapses = now.instant + FAULT_MEMORY;
            self.discards.push(Discard { tenure, lapses, is_tried: false, is_last_chance: true });
        }
        let mut is_renewed = false;
        match (call, reply) {
            (_, Reply::Failed(fault)) => {
                // A key that serves no grant must not keep outsiders waiting.
                if matches!(call, Call::Mint(..)) {
                    self.failed_mint = Some((now.instant, self.failed_mint.is_some().then(|| fault.clone())));
                    if self.trouble.failures > 0 {
                        self.withdraw_unless(|_| false, now);
                    }
                }
                return self.fail(call, fault, began, now);
            }
            (Call::Inspect(tenure), Reply::Inspected { is_ours, is_elsewhere, guarantee, table, warning }) => {
                (self.is_elsewhere, self.traits) = (is_elsewhere, Some((guarantee, table, warning)));
                self.must_verify |= tenure.is_some() && !is_ours;
                self.hurry_candidate();
            }
            (Call::Acquire(_), Reply::Busy { retry_in }) => {
                (self.is_elsewhere, self.turn) = (true, Turn::default());
                self.candidate.iter_mut().for_each(|candidate| candidate.retry = Some(now.instant + retry_in));
            }
            (Call::Acquire(_), Reply::Held { .. }) => {
                (self.is_elsewhere, self.is_outdated) = (false, false);
                self.candidate.iter_mut().for_each(|candidate| candidate.is_held = true);
            }
            (Call::Renew(tenure) | Call::Mint(tenure, _), Reply::Held { valid_for, token }) => {
                self.highest_token = self.highest_token.max(token);
                let lease = tenure.lease().capped(valid_for);
                let promise = Promise { tenure: tenure.id.clone(), began, lease, token };
                if now.instant >= promise.doubt() {
                    let fault = "the store answers too slowly for this lease; raise leaseDurationSeconds";
                    return self.fail(call, Fault::unreachable(fault), began, now);
                }
                (self.promise, self.must_verify, self.is_elsewhere, is_renewed) = (Some(promise), false, false, true);
            }
            (Call::Renew(tenure) | Call::Mint(tenure, _), Reply::Lost) => {
                (self.lost, self.promise, self.inspected) = (Some(tenure.id.clone()), None, None);
                if self.candidate.as_ref().is_some_and(|candidate| &candidate.tenure == tenure) {
                    self.withdraw(now);
                    let fault = "the store dropped the key as soon as it was taken; check its memory and eviction";
                    return self.fail(call, Fault::refused(fault), began, now);
                }
            }
            (Call::Release(_), _) => {
                self.turn.leave(now.instant);
                self.hurry_candidate();
                self.inspected.take_if(|_| self.is_elsewhere);
            }
            _ => {}
        }
        // That a store can be read says nothing of a write that it has just refused.
        let is_recent = self.trouble.last.is_some_and(|last| now.instant < last + FAULT_MEMORY);
        if !(is_recent && demand(call) < self.failed_demand) {
            (self.call_fault, self.trouble, self.failed_demand) = (None, Trouble::default(), 0);
        }
        self.failed_mint.take_if(|(at, _)| matches!(call, Call::Mint(..)) || now.instant >= *at + FAULT_MEMORY);
        is_renewed
    }

    /// Draws the consequences of the ledger as it is stored.
    pub fn settle(&mut self, lock: &Lock, now: Now) {
        let ledger = &lock.ledger;
        if let Some(candidate) = self.candidate.take() {
            let is_named = [&ledger.tenure, &ledger.closed_tenure].contains(&&Some(candidate.tenure.clone()));
            // A swap in doubt may have landed and been closed by another operator, so its id must not serve again.
            let is_spent = candidate.offered.is_some_and(|(version, _)| lock.version > version);
            if is_spent && !is_named || ledger.tenure.is_some() && !is_named && candidate.offered.is_none() {
                self.discard(candidate.tenure, now);
            } else if !is_named {
                self.candidate = Some(candidate);
            }
        }
        if let Some(closed) = &ledger.closed_tenure
            && ledger.holders.is_empty()
            && self.last_closed.replace(closed.id.clone()).as_ref() != Some(&closed.id)
            && lock.has_finalizer
        {
            self.discard(closed.clone(), now);
        }
        for lapsed in self.discards.extract_if(.., |it| now.instant >= it.lapses).filter(|it| !it.is_last_chance) {
            self.unreleased.get_or_insert(lapsed.tenure);
        }
    }

    /// The next step towards a new tenure: `Ok` once its key is held.
    pub fn obtain(&mut self, new: impl FnOnce() -> Tenure, timer: &Timer) -> Result<Tenure, Option<Call>> {
        let has_rested =
            self.trouble.failures < 2 || self.failed_demand < 2 || timer.elapsed(self.trouble.last, OTHER_RETRY);
        if self.candidate.is_none() && !(has_rested && self.discards.is_empty() && self.turn.may_take_key(timer)) {
            return Err(None);
        }
        let candidate = self.candidate.get_or_insert_with(|| Candidate {
            tenure: new(),
            is_held: false,
            retry: None,
            offered: None,
        });
        if candidate.is_held {
            return Ok(candidate.tenure.clone());
        }
        Err(candidate.retry.is_none_or(|retry| timer.passed(retry)).then(|| Call::Acquire(candidate.tenure.clone())))
    }

    /// Gives up the candidate. One that a swap may yet commit is left to lapse, never released.
    pub fn withdraw(&mut self, now: Now) {
        if let Some(candidate) = self.candidate.take().filter(|candidate| candidate.offered.is_none()) {
            self.discard(candidate.tenure, now);
        }
    }

    /// Gives up a candidate that is not `wanted`, unless a swap in doubt must be settled first.
    pub fn withdraw_unless(&mut self, wanted: impl Fn(&Tenure) -> bool, now: Now) {
        if self.candidate.as_ref().is_some_and(|it| it.offered.is_none() && !wanted(&it.tenure)) {
            self.withdraw(now);
        }
    }

    /// Notes that a swap on this version is about to commit a grant.
    pub fn offer(&mut self, version: i64, now: Now) {
        self.promise.iter_mut().for_each(|promise| promise.token = None);
        self.turn.count_grant(now.instant);
        if let Some(candidate) = &mut self.candidate {
            candidate.offered = Some((version, candidate.offered.map_or(1, |(_, tries)| tries + 1)));
        }
    }

    pub fn promise_for(&self, tenure: &Tenure) -> Option<&Promise> {
        self.promise.as_ref().filter(|promise| promise.tenure == tenure.id)
    }

    pub fn is_in_question(&self) -> bool {
        self.must_verify || self.trouble.failures > 0
    }

    pub fn holds_candidate(&self) -> bool {
        self.candidate.as_ref().is_some_and(|candidate| candidate.is_held)
    }

    pub fn owes_release(&self) -> bool {
        self.discards.iter().any(|discard| !discard.is_tried)
    }

    pub fn release(&self) -> Option<Call> {
        self.discards.iter().min_by_key(|it| it.is_tried).map(|discard| Call::Release(discard.tenure.clone()))
    }

    pub fn inspection(&self, tenure: Option<&Tenure>, census: Census, phase: Instant, timer: &Timer) -> Option<Call> {
        // Trying for the key tells all that an inspection would, but for the store's traits.
        let is_needless = self.candidate.is_some() && (self.inspected.is_some() || self.trouble.failures > 0);
        let interval = match (self.has_changed || self.trouble.failures == 1, tenure) {
            (false, Some(_)) => self.routine_interval(INSPECT_SHARE_HELD * census.holders, phase),
            (false, None) => self.routine_interval(INSPECT_SHARE_IDLE * census.locks, phase),
            (true, Some(_)) => HELD_PUSH_INTERVAL,
            (true, None) => IDLE_PUSH_INTERVAL,
        };
        let tenure = tenure.or(self.candidate.as_ref().map(|candidate| &candidate.tenure));
        (self.settings_fault.is_none() && !is_needless && timer.elapsed(self.inspected, interval))
            .then(|| Call::Inspect(tenure.cloned()))
    }

    /// A first failure is tried again at once, since a connection that has lain idle is often just stale.
    pub fn allows(&self, call: &Call, timer: &Timer) -> bool {
        let interval = if matches!(call, Call::Renew(_)) { RENEW_RETRY } else { OTHER_RETRY };
        self.trouble.failures == 1 || timer.elapsed(self.failed.get(&discriminant(call)).copied(), interval)
    }

    /// What keeps the lock from being ready.
    pub fn fault(&self) -> Option<&Fault> {
        let mint_fault = self.failed_mint.as_ref().and_then(|(_, fault)| fault.as_ref());
        self.settings_fault.as_ref().or(self.call_fault.as_ref()).or(mint_fault)
    }

    /// From the last inspection to the next beat of a `period` that has one at `phase`, which spreads out locks that
    /// were all inspected at once.
    fn routine_interval(&self, period: Duration, phase: Instant) -> Duration {
        let ahead = self.inspected.map_or(Duration::ZERO, |inspected| phase.saturating_duration_since(inspected));
        INSPECT_INTERVAL.max(Duration::from_millis((ahead.as_millis() % period.as_millis().max(1)) as u64))
    }

    fn fail(&mut self, call: &Call, fault: Fault, began: Instant, now: Now) -> bool {
        self.trouble.fail(began, now.instant);
        self.failed.insert(discriminant(call), began);
        self.failed_demand = self.failed_demand.max(demand(call));
        let is_confirmed = self.trouble.failures > 1 || now.instant - began >= OTHER_RETRY;
        self.call_fault = is_confirmed.then_some(fault);
        self.is_tried = is_confirmed;
        if !is_confirmed {
            self.inspected = None;
        }
        false
    }

    fn discard(&mut self, tenure: Tenure, now: Now) {
        let lapses = now.instant + tenure.lease().duration();
        self.discards.push(Discard { tenure, lapses, is_tried: false, is_last_chance: false });
    }

    fn hurry_candidate(&mut self) {
        self.candidate.iter_mut().for_each(|candidate| candidate.retry = None);
    }
}

/// Success at a call shows that those which ask less of the store would succeed too.
fn demand(call: &Call) -> u8 {
    match call {
        Call::Inspect(_) | Call::Release(_) => 0,
        Call::Acquire(_) => 1,
        Call::Renew(_) | Call::Mint(..) => 2,
    }
}

impl Promise {
    pub fn expiry(&self) -> Instant {
        self.began + self.lease.duration()
    }

    /// When holders must be asked to stop, if it has not been renewed.
    pub fn doubt(&self) -> Instant {
        self.expiry() - self.lease.grace()
    }
}
