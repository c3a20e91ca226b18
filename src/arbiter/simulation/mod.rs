//! Real arbiters among a fake API server, store and clients, on a virtual clock. Every tick checks the promises.

mod chaos;
mod client;
mod operator;
mod rules;
mod server;
mod store;

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use self::{client::Client, operator::Operator, server::Server, store::Store};
use super::Now;
use crate::api::{DistributedLockSpec, FencingToken, KeepAlive, Ledger, LockClaimSpec, Mode};

/// All times are in milliseconds from the start.
type Millis = u64;

const TICK: Millis = 10;
const FOREVER: Millis = Millis::MAX / 2;

struct World {
    time: Millis,
    origin: Instant,
    random: fastrand::Rng,
    server: Server,
    store: Store,
    operators: Vec<Operator>,
    clients: Vec<Client>,
    /// The clients that have started work, in order.
    starts: Vec<(usize, FencingToken)>,
    /// The most Exclusive holders that the spec has ever allowed.
    room: usize,
}

impl World {
    fn new(seed: u64, lease_seconds: i32, operators: usize) -> Self {
        let mut world = Self {
            time: 0,
            origin: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
            server: Server::default(),
            store: Store::default(),
            operators: Vec::new(),
            clients: Vec::new(),
            starts: Vec::new(),
            room: 1,
        };
        world.server.create_lock(DistributedLockSpec { lease_duration_seconds: lease_seconds, ..Default::default() });
        (0..operators).for_each(|_| world.start_operator());
        world
    }

    fn start_operator(&mut self) {
        self.operators.push(Operator::start(self.random.u128(..), self.now(), &self.server));
    }

    fn restart(&mut self, operator: usize) {
        let orphaned = std::mem::take(&mut self.operators[operator].in_flight);
        self.start_operator();
        self.operators.swap_remove(operator);
        self.operators[operator].in_flight = orphaned.into_iter().map(|call| call.abandoned()).collect();
    }

    fn contend(&mut self, work: Millis) -> usize {
        self.contend_as(LockClaimSpec::default(), work)
    }

    fn contend_as(&mut self, spec: LockClaimSpec, work: Millis) -> usize {
        let spec = LockClaimSpec { keep_alive: KeepAlive::Heartbeat, ..spec };
        self.clients.push(Client::file(spec, work, self.time, &mut self.server));
        self.clients.len() - 1
    }

    /// Contends, and returns once the work has started.
    fn hold(&mut self) -> usize {
        let client = self.contend(FOREVER);
        self.until(|world| world.clients[client].is_working(world.time));
        client
    }

    fn edit(&mut self, edit: impl FnOnce(&mut DistributedLockSpec)) {
        self.server.change_lock(|lock| {
            lock.generation += 1;
            edit(lock.spec.as_mut().unwrap());
        });
        let spec = self.server.lock.as_ref().and_then(|lock| lock.spec.as_ref());
        self.room = self.room.max(spec.map_or(1, |spec| spec.holder_policy.max_holders as usize));
    }

    fn ledger(&self) -> &Ledger {
        &self.server.lock.as_ref().unwrap().ledger
    }

    fn is_working(&self, client: usize) -> bool {
        self.clients[client].is_working(self.time)
    }

    fn order(&self) -> Vec<usize> {
        self.starts.iter().map(|(client, _)| *client).collect()
    }

    fn run(&mut self, duration: Millis) {
        (0..duration / TICK).for_each(|_| self.tick());
    }

    /// Returns how long it took.
    #[track_caller]
    fn until(&mut self, condition: impl Fn(&Self) -> bool) -> Millis {
        let start = self.time;
        while !condition(self) {
            assert!(self.time - start < 200_000, "stuck at {:#?}\n{:#?}", self.server.lock, self.server.claims);
            self.tick();
        }
        self.time - start
    }

    fn now(&self) -> Now {
        let wall = Timestamp::from_millisecond(1_800_000_000_000 + self.time as i64).unwrap();
        Now { instant: self.origin + Duration::from_millis(self.time), wall }
    }

    fn tick(&mut self) {
        self.time += TICK;
        let now = self.now();
        for operator in &mut self.operators {
            operator.tick(self.time, now, &mut self.server, &mut self.store, &mut self.random);
        }
        for (index, client) in self.clients.iter_mut().enumerate() {
            self.starts.extend(client.tick(self.time, &mut self.server).map(|token| (index, token)));
        }
        self.check();
    }

    fn check(&self) {
        let working: Vec<_> = self.clients.iter().filter(|client| client.is_working(self.time)).collect();
        let exclusive = working.iter().filter(|client| client.mode == Mode::Exclusive).count();
        assert!(exclusive <= self.room && (exclusive == 0 || exclusive == working.len()), "overlap: {working:#?}");
        if self.store.keeps_its_data && !working.is_empty() {
            assert!(
                self.store.owner(self.time).is_some_and(|owner| owner != store::OUTSIDER),
                "unguarded: {working:#?}"
            );
        }
        if let [.., (earlier, before), (later, after)] = self.starts[..] {
            let is_alone =
                [earlier, later].iter().any(|it| self.clients[*it].mode == Mode::Exclusive) && self.room == 1;
            assert!(after > before || !is_alone && after != before, "token {after} came after {before}");
        }
    }
}
