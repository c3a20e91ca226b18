//! Calls on their way. One may land after its caller has given up or died, and its reply may come late or never.

use super::{
    FOREVER, Millis, World,
    port::{Request, Response},
    trace::Brief,
};
use crate::arbiter::Action;

/// The longest that a mishap holds up a call or a reply.
pub const LONGEST_DELAY: Millis = 3000;

pub struct Flight {
    pub caller: u128,
    pub number: u64,
    pub request: Request,
    pub sent: Millis,
    pub lands: Millis,
    pub returns_in: Millis,
    pub is_cut_off: bool,
    /// None of the caller's watches lagged when it decided.
    pub is_informed: bool,
    /// When the caller last listed. It has only wall clocks to date what happened before that.
    pub listed: Millis,
}

pub fn delay(mishaps: f32, random: &mut fastrand::Rng) -> Millis {
    if mishaps > 0.0 && random.f32() < mishaps { random.u64(1..LONGEST_DELAY) } else { random.u64(1..4) }
}

pub fn reply_delay(mishaps: f32, random: &mut fastrand::Rng) -> Millis {
    if mishaps > 0.0 && random.f32() < mishaps / 2.0 { FOREVER } else { delay(mishaps / 2.0, random) }
}

impl World {
    pub(super) fn land(&mut self, mut flight: Flight) {
        let (time, caller, number, arrives) = (self.time, flight.caller, flight.number, self.time + flight.returns_in);
        let is_orphan = self.operators.iter().all(|operator| operator.id != caller);
        // A crash may fall between the writes of one batch.
        match &mut flight.request.action {
            Action::WriteClaims(writes) if is_orphan => writes.retain(|_| self.random.bool()),
            Action::WritePods(writes) if is_orphan => writes.retain(|_| self.random.bool()),
            _ => {}
        }
        let response = match &flight.request.action {
            Action::Store(_) if flight.is_cut_off || time < self.store.down_until => {
                self.store.refuses.then_some(Response::Failure)
            }
            Action::Store(call) => {
                let reply = self.store.apply(call, time);
                self.trace.note(time, format_args!("    {}: {}", Brief(&flight.request.action), Brief(&reply)));
                Some(Response::Store(reply))
            }
            _ if time < self.server.down_until => self.server.refuses.then_some(Response::Failure),
            _ => {
                self.check_write(&flight);
                Some(Response::Api(self.server.apply(flight.request.action, flight.request.version)))
            }
        };
        if let (Some(operator), Some(response)) = (self.operators.iter_mut().find(|it| it.id == caller), response) {
            operator.respond(number, arrives, response);
        }
    }

    /// Lets a call that a trap held back land, and its operator run on.
    pub(super) fn thaw(&mut self, operator: usize) {
        self.operators[operator].frozen_until = 0;
        self.flights.iter_mut().filter(|it| it.caller == self.operators[operator].id).for_each(|it| it.lands = 0);
    }
}
