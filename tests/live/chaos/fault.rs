//! The faults, and which of them each lane gets from a seed.

use std::{collections::HashMap, fmt, time::Duration};

use distlock::api::Mode as HoldMode;
use fastrand::Rng;
use xtask::proxy::Mode;

use super::{LEASE, limits, stores::Backend};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `distlock run` and all its descendants.
    KillHolder,
    /// `distlock run` alone, which leaves its child to stop the command.
    KillRun,
    KillWaiters,
    FreezeHolder,
    FreezeRun,
    RestartHolder,
    KillOperator,
    FreezeOperator,
    RestartOperator,
    KillApiServer,
    FreezeApiServer,
    RestartApiServer,
    KillStore,
    FreezeStore,
    RestartStore,
    Partition(Link),
    /// Open connections go silent for good, and new ones work.
    SilentDrop(Link),
    WipeStore,
    Failover,
    /// Steps each operator's and worker's clock to within five minutes of the truth, where it stays for later faults.
    SkewClocks,
}

/// The pairs that talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    HolderToApi,
    OperatorToApi,
    OperatorToStore,
}

use Kind::*;
use Link::*;

/// One fault, with every choice made.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub cluster: usize,
    pub length: Duration,
    /// A holder in that cluster is kept between its read and its write. Otherwise it strikes amid the hand-offs.
    pub catches_holder: bool,
    /// The mode of the holder to catch.
    pub mode: HoldMode,
    /// That holder ignores TERM, so it works until the last moment of its lease.
    pub is_stubborn: bool,
    /// It strikes the standby as well as the leader.
    pub hits_both_operators: bool,
    pub partition: Mode,
    pub seed: u64,
}

impl Kind {
    pub const ALL: [Self; 24] = [
        KillHolder,
        KillRun,
        KillWaiters,
        FreezeHolder,
        FreezeRun,
        RestartHolder,
        KillOperator,
        FreezeOperator,
        RestartOperator,
        KillApiServer,
        FreezeApiServer,
        RestartApiServer,
        KillStore,
        FreezeStore,
        RestartStore,
        Partition(HolderToApi),
        Partition(OperatorToApi),
        Partition(OperatorToStore),
        SilentDrop(HolderToApi),
        SilentDrop(OperatorToApi),
        SilentDrop(OperatorToStore),
        WipeStore,
        Failover,
        SkewClocks,
    ];

    /// All lanes share the API server, so these strike them together.
    pub fn is_shared(self) -> bool {
        matches!(self, KillApiServer | FreezeApiServer | RestartApiServer)
    }

    /// These last just as long as they are told to, with no server to start, and may end no hold while they are brief.
    fn can_test_margin(self, backend: Backend) -> bool {
        matches!(self, FreezeOperator | FreezeApiServer | FreezeStore | Partition(_))
            && !limits::may_end_hold(backend, self)
    }

    fn suits(self, backend: Backend) -> bool {
        match self {
            // The Lease's store is the API server.
            KillStore | FreezeStore | RestartStore | Partition(OperatorToStore) | SilentDrop(OperatorToStore) => {
                backend != Backend::Lease
            }
            Failover => {
                matches!(backend, Backend::Sentinel | Backend::Cluster | Backend::Redlock | Backend::ZooKeeper(_))
            }
            _ => !self.is_shared(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Fault {
    /// Half of them are brief enough to end within the margin, and half outlast the lease.
    pub fn draw(kind: Kind, clusters: usize, rng: &mut Rng) -> Self {
        let length = if rng.bool() { brief_length(rng) } else { *LEASE * rng.u32(105..130) / 100 };
        let needs_holder =
            matches!(kind, KillHolder | KillRun | KillWaiters | FreezeHolder | FreezeRun | RestartHolder);
        Self {
            kind,
            cluster: rng.usize(..clusters),
            length,
            catches_holder: rng.u8(..4) > 0 || needs_holder,
            mode: if rng.u8(..3) == 0 { HoldMode::Shared } else { HoldMode::Exclusive },
            is_stubborn: rng.bool() && kind != RestartHolder,
            hits_both_operators: rng.u8(..3) == 0,
            partition: [Mode::Swallow, Mode::DropReplies, Mode::Refuse][rng.usize(..3)],
            seed: rng.u64(..),
        }
    }

    /// The same fault, made brief and aimed at a holder.
    pub fn within_margin(self, rng: &mut Rng) -> Self {
        Self { length: brief_length(rng), catches_holder: true, ..self }
    }

    /// Whether it is meant to show that a holder rides out an outage.
    pub fn tests_margin(self, backend: Backend) -> bool {
        self.kind.can_test_margin(backend) && self.catches_holder && self.length <= limits::margin()
    }

    /// How long the nemesis waits between the damage and the repair.
    pub fn downtime(self) -> Duration {
        match self.kind {
            KillOperator | KillStore | Failover | FreezeRun | FreezeOperator | FreezeApiServer | FreezeStore
            | Partition(_) => self.length,
            _ => Duration::ZERO,
        }
    }
}

/// `each` faults for every backend. No backend gets a kind twice before it has had all, and rare kinds go first.
/// A backend that gets any outage that can test the margin gets at least one that does.
pub fn deal(backends: &[Backend], kinds: &[Kind], each: usize, rng: &mut Rng) -> Vec<Vec<Fault>> {
    let mut hands = vec![Vec::<Fault>::new(); backends.len()];
    let mut dealt = HashMap::<Kind, usize>::new();
    for _ in 0..each {
        for (hand, backend) in hands.iter_mut().zip(backends) {
            let rarest = kinds.iter().copied().filter(|kind| kind.suits(*backend)).min_by_key(|kind| {
                let takers = backends.iter().filter(|backend| kind.suits(**backend)).count();
                (hand.iter().filter(|it| it.kind == *kind).count(), dealt.get(kind).copied(), takers, rng.u32(..))
            });
            let Some(kind) = rarest else { continue };
            *dealt.entry(kind).or_default() += 1;
            hand.push(Fault::draw(kind, backend.clusters(), rng));
        }
    }
    for (hand, backend) in hands.iter_mut().zip(backends) {
        rng.shuffle(hand);
        if let Some(fault) = hand.iter_mut().find(|fault| fault.kind.can_test_margin(*backend)) {
            *fault = fault.within_margin(rng);
        }
    }
    hands
}

/// The faults that strike all lanes of a wave together. Every other wave, from the first, has only brief ones.
pub fn deal_shared(kinds: &[Kind], wave: usize, rng: &mut Rng) -> Vec<Fault> {
    let shared = kinds.iter().filter(|kind| kind.is_shared()).map(|kind| {
        let fault = Fault::draw(*kind, 1, rng);
        if wave.is_multiple_of(2) { fault.within_margin(rng) } else { fault }
    });
    shared.collect()
}

/// It stops short of the margin, since the damage and the repair take time too.
fn brief_length(rng: &mut Rng) -> Duration {
    limits::margin() * rng.u32(30..90) / 100
}

#[test]
fn every_backend_is_dealt_outages_on_both_sides_of_the_margin() {
    let backends: Vec<_> = Backend::all().collect();
    for seed in 0..20 {
        let hands = deal(&backends, &Kind::ALL, 25, &mut Rng::with_seed(seed));
        for (hand, backend) in hands.iter().zip(&backends) {
            assert!(hand.iter().any(|fault| fault.tests_margin(*backend)), "seed {seed}, {backend}");
            assert!(hand.iter().any(|fault| fault.length > *LEASE), "seed {seed}, {backend}");
        }
    }
}
