//! Each backend's store, and what the nemesis can do to it.

mod lease;
mod memcached;
mod redis;
mod sql;
mod zookeeper;

use std::{fmt, sync::Arc};

use nix::sys::signal::Signal;
use serde_json::Value;
use xtask::{process::Server, proxy::Proxy};

use super::fault::Fault;
use crate::{harness::Site, stores::sql::servers::Engine};

const KEY: &str = "chaos";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Lease,
    Redis,
    Sentinel,
    Cluster,
    Redlock,
    Sql(Engine, &'static str),
    ZooKeeper(&'static str),
    Memcached,
}

pub trait Store: Send + Sync {
    /// The processes that hold its data.
    fn servers(&self) -> Vec<&Server>;

    /// One cluster's way to it.
    fn proxies(&self) -> Arc<[Proxy]>;

    /// `spec.backend`, given the proxies' ports.
    fn spec(&self, ports: &[u16]) -> Value;

    fn key(&self) -> String {
        KEY.into()
    }

    fn wait_until_serving(&self);

    /// Asks for a clean shutdown.
    fn stop_signal(&self) -> Signal {
        Signal::SIGTERM
    }

    /// Removes the key and its token counter.
    fn wipe(&self);

    /// Loses one server, and brings it back once the others have carried on.
    fn fail_over(&self, _: Fault) {
        unreachable!("it has only one server");
    }

    /// All that a free lock should not have there. Its token counter is meant to stay.
    fn leftovers(&self) -> Vec<String>;
}

impl Backend {
    pub fn all() -> impl Iterator<Item = Self> {
        let sql = [Engine::Postgres, Engine::MySql, Engine::MariaDb]
            .map(|engine| ["UniqueRow", "Optimistic", "Pessimistic"].map(|recipe| Self::Sql(engine, recipe)));
        let zookeeper = ["EphemeralSequential", "Ephemeral", "PersistentSequential"].map(Self::ZooKeeper);
        let first = [Self::Lease, Self::Redis, Self::Sentinel, Self::Cluster, Self::Redlock];
        first.into_iter().chain(sql.into_iter().flatten()).chain(zookeeper).chain([Self::Memcached])
    }

    /// How many share the key.
    pub fn clusters(self) -> usize {
        if self == Self::Lease { 1 } else { 2 }
    }

    pub fn start(self, site: &Site) -> Box<dyn Store> {
        match self {
            Self::Lease => Box::new(lease::Leases(site.api())),
            Self::Redis | Self::Sentinel | Self::Cluster | Self::Redlock => Box::new(redis::Servers::start(self)),
            Self::Sql(engine, recipe) => Box::new(sql::Sql::start(engine, recipe)),
            Self::ZooKeeper(recipe) => Box::new(zookeeper::Ensemble::start(recipe)),
            Self::Memcached => Box::new(memcached::start()),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sentinel | Self::Cluster => write!(f, "Redis-{self:?}"),
            Self::Sql(engine, recipe) => write!(f, "{engine:?}-{recipe}"),
            Self::ZooKeeper(recipe) => write!(f, "ZooKeeper-{recipe}"),
            _ => write!(f, "{self:?}"),
        }
    }
}

fn proxies_to(ports: impl IntoIterator<Item = u16>) -> Arc<[Proxy]> {
    ports.into_iter().map(|port| Proxy::start(port).unwrap()).collect()
}
