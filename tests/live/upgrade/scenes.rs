//! The locks that a capture sets up: who holds each, who waits, and on which stores.

use serde_json::{Value, json};

use self::Way::*;

/// How a contender takes the lock.
#[derive(Clone, Copy)]
pub enum Way {
    Run,
    /// `run --once` with this ID.
    RunOnce(&'static str),
    Acquire,
    HandWritten,
    Standing,
    GatedPod,
}

pub struct Contender {
    pub name: &'static str,
    pub way: Way,
    pub mode: &'static str,
    pub priority: i32,
}

/// What happened to a lock before its contenders came. In each case, a token far ahead of the clock was granted.
#[derive(Clone, Copy)]
pub enum Past {
    /// Work succeeded under this `once` ID.
    Succeeded(&'static str),
    /// The lock was created again, so that only the store knows the last token.
    Recreated,
    /// The Lease was deleted, so that only the lock's status knows the last token.
    LeaseDeleted,
    /// `maxHoldSeconds` ended a standing holder and a hand-written claim, which must not be granted again.
    HoldsExpired,
}

pub struct Scene {
    pub name: &'static str,
    pub past: Past,
    pub max_holders: usize,
    pub holders: &'static [Contender],
    /// In the order of their arrival.
    pub waiters: &'static [Contender],
}

const fn exclusive(name: &'static str, way: Way, priority: i32) -> Contender {
    Contender { name, way, mode: "Exclusive", priority }
}

const fn shared(name: &'static str, way: Way) -> Contender {
    Contender { name, way, mode: "Shared", priority: 0 }
}

const FREE: Scene = Scene { name: "free", past: Past::Recreated, max_holders: 1, holders: &[], waiters: &[] };

const SEMAPHORE: Scene = Scene {
    name: "semaphore",
    past: Past::Succeeded("v1"),
    max_holders: 4,
    holders: &[
        exclusive("run", RunOnce("v2"), 0),
        exclusive("acquire", Acquire, 0),
        exclusive("claim", HandWritten, 0),
        exclusive("pod", GatedPod, 0),
    ],
    waiters: &[exclusive("fifth", HandWritten, 0)],
};

const SHARED: Scene = Scene {
    name: "shared",
    past: Past::Succeeded("v1"),
    max_holders: 1,
    holders: &[shared("run", Run), shared("pod", GatedPod)],
    waiters: &[exclusive("writer", HandWritten, 0), shared("reader", HandWritten)],
};

const QUEUE: Scene = Scene {
    name: "queue",
    past: Past::Succeeded("v1"),
    max_holders: 1,
    holders: &[exclusive("standing", Standing, 0)],
    waiters: &[
        exclusive("acquire", Acquire, -1),
        exclusive("run", Run, 0),
        exclusive("claim", HandWritten, 0),
        exclusive("urgent-pod", GatedPod, 5),
        exclusive("urgent-claim", HandWritten, 5),
    ],
};

const STANDING_WAITER: Scene = Scene {
    name: "standing-waiter",
    past: Past::Succeeded("v1"),
    max_holders: 1,
    holders: &[exclusive("run", Run, 0)],
    waiters: &[exclusive("earlier", Run, 0), exclusive("standing", Standing, 0), exclusive("later", HandWritten, 0)],
};

const WIPED: Scene = Scene { name: "wiped", past: Past::LeaseDeleted, ..FREE };
const EXPIRED: Scene = Scene { name: "expired", past: Past::HoldsExpired, ..FREE };

/// A table that an application made, with no column for an owner or an expiry.
pub const APPLICATION_TABLE: &str = "job_locks";

/// Each lock's name, its `spec.backend` with placeholders for addresses, and its scene.
pub fn locks() -> Vec<(String, Value, &'static Scene)> {
    const FOR_A_STORE: &[Scene] = &[SEMAPHORE, SHARED, QUEUE, FREE];
    const FOR_ANOTHER_LAYOUT: &[Scene] = &[SEMAPHORE, FREE];

    let mut locks = Vec::new();
    let mut add = |name: &str, backend: Value, scenes: &'static [Scene]| {
        locks.extend(scenes.iter().map(|scene| (format!("{name}-{}", scene.name), backend.clone(), scene)));
    };
    add("lease", json!({"kubernetes": {}}), FOR_A_STORE);
    add("lease", json!({"kubernetes": {}}), &[STANDING_WAITER, WIPED, EXPIRED]);
    add("redis", json!({"redis": {"url": "$(redis)"}}), FOR_A_STORE);
    add("redis-cluster", json!({"redis": {"cluster": {"urls": ["$(redis-cluster)"]}}}), FOR_ANOTHER_LAYOUT);
    add("redlock", json!({"redlock": {"urls": ["$(redlock-a)", "$(redlock-b)", "$(redlock-c)"]}}), FOR_A_STORE);
    add("memcached", json!({"memcached": {"url": "$(memcached)"}}), FOR_A_STORE);
    for engine in ["postgres", "mysql", "mariadb"] {
        let sql = |field: &str, value: &str| json!({"sql": {"url": format!("$({engine})"), field: value}});
        add(engine, sql("recipe", "UniqueRow"), FOR_A_STORE);
        add(&format!("{engine}-optimistic"), sql("recipe", "Optimistic"), FOR_ANOTHER_LAYOUT);
        add(&format!("{engine}-own-table"), sql("table", APPLICATION_TABLE), FOR_ANOTHER_LAYOUT);
        // A hold of this recipe ends with the operator's connection, so only its row and its counter last.
        add(&format!("{engine}-pessimistic"), sql("recipe", "Pessimistic"), &[FREE]);
    }
    let zookeeper = |recipe: &str| json!({"zookeeper": {"url": "$(zookeeper)", "recipe": recipe}});
    add("zookeeper", zookeeper("EphemeralSequential"), FOR_A_STORE);
    add("zookeeper-ephemeral", zookeeper("Ephemeral"), FOR_ANOTHER_LAYOUT);
    add("zookeeper-persistent", zookeeper("PersistentSequential"), FOR_ANOTHER_LAYOUT);
    locks
}
