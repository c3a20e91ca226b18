//! What the tests share: clusters, namespaces with an operator, contenders, and waiting for conditions.

mod contender;
mod journal;
mod manual;
mod site;

use std::{
    sync::{LazyLock, RwLock},
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::Runtime;
use xtask::cluster::Cluster;

pub use self::{contender::*, journal::Journal, manual::*, site::*};

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub static MACHINE: RwLock<()> = RwLock::new(());
pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(start_cluster);
pub static OTHER_CLUSTER: LazyLock<Cluster> = LazyLock::new(start_cluster);

pub fn start_cluster() -> Cluster {
    let cluster = Cluster::start().unwrap();
    cluster.install_crds(concat!(env!("CARGO_MANIFEST_DIR"), "/crds")).unwrap();
    cluster
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work)
}

/// Polls until `probe` gives a value, or `None` if that takes too long.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(found) = probe() {
            return Some(found);
        }
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(50)));
    }
    None
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "gave up waiting until {what}");
}

/// A name that no other test uses, fit for a namespace, a key, a table or a database.
pub fn unique() -> String {
    format!("t{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}
