//! An arbiter with lagging watches, and calls that may land late or lose their reply.

use std::time::Instant;

use super::{FOREVER, Millis, server::Server, store::Store};
use crate::{
    api::condition::Fault,
    arbiter::{Action, Arbiter, Event, Now, Reply, Source},
};

pub struct Operator {
    pub frozen_until: Millis,
    pub locks_lag_until: Millis,
    pub claims_lag_until: Millis,
    /// The chance that a call is delayed or loses its reply.
    pub mishaps: f32,
    /// Freezes the operator for good, and holds back the call, when it next sends one like this.
    pub trap: Option<fn(&Action) -> bool>,
    /// Loses the reply to the next call like this.
    pub deaf_to: Option<fn(&Action) -> bool>,
    pub skew: i64,
    pub in_flight: Vec<Call>,
    arbiter: Arbiter,
    lock_cursor: usize,
    claim_cursor: usize,
    /// `None` if there is news to decide on.
    asleep_until: Option<Option<Instant>>,
}

pub struct Call {
    action: Action,
    version: Option<i64>,
    began: Now,
    lands: Millis,
    times_out: Millis,
    loses_reply: bool,
    is_awaited: bool,
    has_landed: bool,
    reply: Option<Vec<Event>>,
}

impl Operator {
    pub fn start(seed: u128, now: Now, server: &Server) -> Self {
        let mut arbiter = Arbiter::new(seed, now);
        server.list(false).into_iter().chain([server.read_lock()]).for_each(|event| arbiter.observe(event, now));
        Self {
            frozen_until: 0,
            locks_lag_until: 0,
            claims_lag_until: 0,
            mishaps: 0.0,
            trap: None,
            deaf_to: None,
            skew: 0,
            in_flight: Vec::new(),
            arbiter,
            lock_cursor: server.lock_history.len(),
            claim_cursor: server.claim_history.len(),
            asleep_until: None,
        }
    }

    pub fn is_trapped(&self) -> bool {
        self.frozen_until == FOREVER
    }

    /// Lets a call that was held back land, and the operator run on.
    pub fn thaw(&mut self) {
        self.frozen_until = 0;
        self.in_flight.iter_mut().for_each(|call| call.lands = 0);
    }

    pub fn tick(
        &mut self,
        time: Millis,
        mut now: Now,
        server: &mut Server,
        store: &mut Store,
        random: &mut fastrand::Rng,
    ) {
        now.wall += k8s_openapi::jiff::SignedDuration::from_millis(self.skew);
        self.in_flight.iter_mut().for_each(|call| call.land(time, server, store));
        self.in_flight.retain(|call| call.is_awaited || !call.has_landed);
        if time < self.frozen_until {
            return;
        }
        if let Some(call) = self.in_flight.iter_mut().find(|call| call.is_awaited) {
            let Some(events) = call.outcome(time) else { return };
            events.into_iter().for_each(|event| self.observe(event, now));
        }
        if time >= server.down_until {
            self.watch(time, now, server);
        }
        if self.asleep_until.is_some_and(|until| until.is_none_or(|until| now.instant < until)) {
            return;
        }

        let action = self.arbiter.next(now);
        if let Action::Wait(until) = action {
            assert!(until.is_none_or(|until| until > now.instant), "a wait that has passed would spin");
            self.asleep_until = Some(until);
            return;
        }
        let mut lands = time + if random.f32() < self.mishaps { random.u64(..3000) } else { 0 };
        if self.trap.take_if(|trap| trap(&action)).is_some() {
            (lands, self.frozen_until) = (FOREVER, FOREVER);
        }
        self.in_flight.push(Call {
            version: self.arbiter.lock().map(|lock| lock.version),
            began: now,
            lands,
            times_out: time + self.arbiter.patience(&action, now).as_millis() as Millis,
            loses_reply: random.f32() < self.mishaps || self.deaf_to.take_if(|deaf_to| deaf_to(&action)).is_some(),
            is_awaited: true,
            has_landed: false,
            reply: None,
            action,
        });
    }

    fn watch(&mut self, time: Millis, now: Now, server: &Server) {
        while let Some((lock, is_gone)) =
            server.lock_history.get(self.lock_cursor).filter(|_| time >= self.locks_lag_until)
        {
            self.lock_cursor += 1;
            let gone = Event::LockGone { version: lock.version };
            self.observe(if *is_gone { gone } else { Event::Lock(lock.clone().into(), Source::Watch) }, now);
        }
        while let Some((claim, is_gone)) =
            server.claim_history.get(self.claim_cursor).filter(|_| time >= self.claims_lag_until)
        {
            self.claim_cursor += 1;
            self.observe(Event::Claim(claim.clone().into(), Source::Watch), now);
            if *is_gone {
                self.observe(Event::ClaimGone { uid: claim.uid.clone() }, now);
            }
        }
    }

    fn observe(&mut self, event: Event, now: Now) {
        self.arbiter.observe(event, now);
        self.asleep_until = None;
    }
}

impl Call {
    pub fn abandoned(self) -> Self {
        Self { is_awaited: false, ..self }
    }

    /// A call into an outage vanishes, and its caller waits for the whole of its patience.
    fn land(&mut self, time: Millis, server: &mut Server, store: &mut Store) {
        if self.has_landed || time < self.lands {
            return;
        }
        self.has_landed = true;
        let reply = match &self.action {
            Action::Store(call) if time >= store.down_until => {
                vec![Event::Store { call: call.clone(), began: self.began, reply: store.apply(call, time) }]
            }
            Action::Store(_) => return,
            _ if time < server.down_until => return,
            action => server.apply(action, self.version).into_iter().chain([Event::ApiAnswered]).collect(),
        };
        self.reply = Some(reply).filter(|_| !self.loses_reply);
    }

    fn outcome(&mut self, time: Millis) -> Option<Vec<Event>> {
        let failure = || match &self.action {
            Action::Store(call) => {
                Event::Store { call: call.clone(), began: self.began, reply: Reply::Failed(Fault::unreachable("down")) }
            }
            Action::WriteClaims(writes) => Event::ApiFailed {
                began: self.began.instant,
                uids: writes.iter().map(|it| it.claim.uid.clone()).collect(),
            },
            _ => Event::ApiFailed { began: self.began.instant, uids: Vec::new() },
        };
        let events = self.reply.take().or_else(|| (time >= self.times_out).then(|| vec![failure()]))?;
        self.is_awaited = false;
        Some(events)
    }
}
