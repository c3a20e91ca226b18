//! An operator process: the product's reconcile loop, on its own clock, behind watches that may lag.

use std::{
    task::{Context, Waker},
    time::Instant,
};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    Clock, FOREVER, Millis,
    network::{self, Flight},
    port::{Port, Request, Response},
    server::Server,
    trace::Brief,
};
use crate::arbiter::{self, Action, Event, Now};

/// No lock with a handful of contenders needs this many calls in a second.
const SPINNING: u32 = 200;

pub struct Operator {
    pub id: u128,
    pub clock: Clock,
    pub frozen_until: Millis,
    pub store_cut_until: Millis,
    pub watches: [Watch; 3],
    /// The chance that a call is held up, and that its reply is held up or lost.
    pub mishaps: f32,
    /// Freezes the operator for good, and holds back the call, when it next sends one like this.
    pub trap: Option<fn(&Action) -> bool>,
    /// Loses the reply to the next call like this.
    pub deaf_to: Option<fn(&Action) -> bool>,
    /// When it last listed claims, if it has started.
    pub listed: Option<Millis>,
    pub calls: u64,
    pub port: Port,
    origin: Instant,
    cycle: Option<LocalBoxFuture<'static, ()>>,
    /// When the call in flight will end, and how.
    awaited: Option<(Millis, Response)>,
    recent_calls: (Millis, u32),
}

#[derive(Default)]
pub struct Watch {
    pub lags_until: Millis,
    cursor: usize,
    /// A list that has yet to be delivered.
    list: Vec<Event>,
}

impl Operator {
    pub fn new(id: u128, clock: Clock) -> Self {
        Self {
            id,
            clock,
            frozen_until: 0,
            store_cut_until: 0,
            watches: Default::default(),
            mishaps: 0.0,
            trap: None,
            deaf_to: None,
            listed: None,
            calls: 0,
            port: Port::default(),
            origin: Instant::now(),
            cycle: None,
            awaited: None,
            recent_calls: (0, 0),
        }
    }

    pub fn is_trapped(&self) -> bool {
        self.frozen_until == FOREVER
    }

    /// Starts a watch afresh, as when its version has expired. What it had yet to deliver is skipped.
    pub fn relist(&mut self, feed: usize, server: &Server) {
        (self.watches[feed].list, self.watches[feed].cursor) = (server.list(feed), server.feeds[feed].len());
        self.listed = self.listed.map(|_| server.time);
    }

    pub fn push(&mut self, event: Event) {
        self.port.0.borrow_mut().inbox.push_back(event);
    }

    /// Returns whether it was watching the container of this claim's client.
    pub fn stop_watching_container(&mut self, claim_uid: &str) -> bool {
        let watched = &mut self.port.0.borrow_mut().watched_containers;
        watched.extract_if(.., |uid| uid == claim_uid).count() > 0
    }

    /// Too late for a caller that has given up.
    pub fn respond(&mut self, call: u64, arrives: Millis, response: Response) {
        if call == self.calls && self.awaited.as_ref().is_some_and(|(times_out, _)| arrives < *times_out) {
            self.awaited = Some((arrives, response));
        }
    }

    pub fn due(&self, server: &Server) -> Millis {
        let slots = self.port.0.borrow();
        let due = match &self.awaited {
            Some((ends, _)) => *ends,
            None if self.listed.is_none() => server.down_until,
            None if slots.stands_down && self.cycle.is_none() => FOREVER,
            None if slots.stands_down || !slots.inbox.is_empty() => 0,
            None => {
                let alarm = slots.alarm.filter(|_| self.cycle.is_some());
                let alarm = alarm.map_or(FOREVER, |alarm| self.clock.when(alarm - self.origin));
                (0..3).map(|feed| self.watches[feed].due(feed, server)).fold(alarm, Millis::min)
            }
        };
        due.max(self.frozen_until)
    }

    /// Runs the loop until it waits, and returns the call that it waits for.
    pub fn tick(&mut self, server: &Server, random: &mut fastrand::Rng) -> Option<Flight> {
        if self.listed.is_none() {
            self.listed = Some(server.time);
            (0..3).for_each(|feed| self.relist(feed, server));
            // The loop starts only once every kind has been listed.
            let lists: Vec<_> = self.watches.iter_mut().flat_map(|watch| std::mem::take(&mut watch.list)).collect();
            lists.into_iter().for_each(|event| self.push(event));
        }
        self.fill_slots(server);
        if random.f32() < self.mishaps {
            let jam = std::time::Duration::from_millis(random.u64(1..50));
            self.port.0.borrow_mut().jammed_until = Some(self.origin + self.clock.read(server.time) + jam);
        }
        let mut port = self.port.clone();
        let seed = self.id.wrapping_add(u128::from(self.calls) << 32);
        let cycle =
            self.cycle.get_or_insert_with(|| async move { arbiter::reconcile(seed, &mut port).await }.boxed_local());
        if cycle.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready() {
            self.cycle = None;
        }
        let request = self.port.0.borrow_mut().request.take()?;
        Some(self.send(request, server, random))
    }

    fn fill_slots(&mut self, server: &Server) {
        let (time, mut slots) = (server.time, self.port.0.borrow_mut());
        slots.now = Some(Now { instant: self.origin + self.clock.read(time), wall: self.clock.wall(time) });
        slots.response = self.awaited.take().map(|(_, response)| response);
        for (feed, watch) in self.watches.iter_mut().enumerate() {
            while watch.due(feed, server) <= time {
                if watch.list.is_empty() {
                    slots.inbox.push_back(server.feeds[feed][watch.cursor].1.clone());
                    watch.cursor += 1;
                }
                slots.inbox.extend(watch.list.drain(..));
            }
        }
    }

    fn send(&mut self, request: Request, server: &Server, random: &mut fastrand::Rng) -> Flight {
        let (time, action) = (server.time, &request.action);
        server.trace.note(time, format_args!("operator {:02x}: {}", self.id as u8, Brief(action)));
        let (second, count) = self.recent_calls;
        self.recent_calls = (time / 1000, if second == time / 1000 { count + 1 } else { 1 });
        assert!(self.recent_calls.1 < SPINNING, "the operator spins");

        self.calls += 1;
        self.awaited = Some((time + self.clock.when(request.patience), Response::Failure));
        let mut lands = time + network::delay(self.mishaps, random);
        if self.trap.take_if(|trap| trap(action)).is_some() {
            (lands, self.frozen_until) = (FOREVER, FOREVER);
        }
        let is_deaf = self.deaf_to.take_if(|deaf_to| deaf_to(action)).is_some();
        Flight {
            caller: self.id,
            number: self.calls,
            sent: time,
            lands,
            returns_in: if is_deaf { FOREVER } else { network::reply_delay(self.mishaps, random) },
            is_cut_off: matches!(action, Action::Store(_)) && time < self.store_cut_until,
            is_informed: time >= server.down_until && self.watches.iter().all(|watch| time >= watch.lags_until),
            listed: self.listed.unwrap_or(0),
            request,
        }
    }
}

impl Watch {
    fn due(&self, feed: usize, server: &Server) -> Millis {
        let next = server.feeds[feed].get(self.cursor).map_or(FOREVER, |(written, _)| written + 1);
        if self.list.is_empty() { next } else { 0 }.max(self.lags_until).max(server.down_until)
    }
}
