//! Each kind of store's servers, and the way to them.

use anyhow::Result;
use redis::{FromRedisValue, RedisResult};
use serde_json::{Value, json};
use xtask::{
    certs::Authority,
    free_port,
    programs::Program,
    proxy::Proxy,
    stores::{self, Running, zookeeper},
};

use crate::{
    direct::sql::Session,
    site::unique,
    timing::{PATIENCE, until},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Lease,
    Redis,
    Sentinel,
    Cluster,
    Redlock,
    Postgres,
    MySql,
    MariaDb,
    ZooKeeper,
    Memcached,
}

pub struct Store {
    pub route: Route,
    servers: Vec<Running>,
    proxies: Vec<Proxy>,
}

#[derive(Clone)]
pub struct Route {
    pub kind: Kind,
    /// The servers that take writes.
    pub ports: Vec<u16>,
    sentinels: Vec<u16>,
    master_name: String,
}

use Kind::*;

impl Kind {
    pub const ALL: [Self; 10] =
        [Lease, Redis, Sentinel, Cluster, Redlock, Postgres, MySql, MariaDb, ZooKeeper, Memcached];

    /// The default comes first. A store with no choice has one with no name.
    pub fn recipes(self) -> &'static [&'static str] {
        match self {
            Postgres | MySql | MariaDb => &["UniqueRow", "Optimistic", "Pessimistic"],
            ZooKeeper => &["EphemeralSequential", "Ephemeral", "PersistentSequential"],
            _ => &[""],
        }
    }

    pub fn name(self, recipe: &str) -> String {
        match self {
            Sentinel | Cluster => format!("Redis-{self:?}"),
            _ if recipe.is_empty() => format!("{self:?}"),
            _ => format!("{self:?}-{recipe}"),
        }
    }
}

impl Store {
    pub async fn start(kind: Kind) -> Result<Self> {
        let servers = match kind {
            Lease => vec![],
            Redis | Sentinel => vec![redis("")?],
            Cluster => vec![one_shard()?],
            Redlock => vec![redis("")?, redis("")?, redis("")?],
            Postgres => vec![database(kind, Program::Postgres).await?],
            MySql => vec![database(kind, Program::Mysqld).await?],
            MariaDb => vec![database(kind, Program::Mariadbd).await?],
            ZooKeeper => vec![lone_zookeeper()?],
            Memcached => vec![stores::memcached(&["--disable-evictions"], &[])?],
        };
        let ports = servers.iter().map(|server| server.port).collect();
        let route = Route { kind, ports, sentinels: Vec::new(), master_name: String::new() };
        let mut store = Self { route, servers, proxies: Vec::new() };
        if kind == Sentinel {
            store.add_replica_and_sentinels()?;
        }
        Ok(store)
    }

    /// A way through proxies that count. From then on a Cluster sends every client that way.
    pub fn counted_route(&mut self) -> Result<Route> {
        let mut route = self.route.clone();
        for port in route.ports.iter_mut().chain(&mut route.sentinels) {
            let proxy = Proxy::start(*port)?;
            *port = proxy.port();
            self.proxies.push(proxy);
        }
        if route.kind == Cluster {
            ask::<()>(self.route.ports[0], &format!("CONFIG SET cluster-announce-port {}", route.ports[0]))?;
        }
        route.tell_sentinels()?;
        Ok(route)
    }

    /// On every counted route, over all servers.
    pub fn round_trips(&self) -> f64 {
        self.proxies.iter().map(Proxy::round_trips).sum::<u64>() as f64
    }

    fn add_replica_and_sentinels(&mut self) -> Result<()> {
        let replica = redis(&format!("replicaof 127.0.0.1 {}", self.route.ports[0]))?;
        wait_for_words(&replica, "INFO replication", "master_link_status:up")?;
        wait_for_words(&self.servers[0], "INFO replication", "state=online")?;
        self.servers.push(replica);
        for _ in 0..3 {
            let sentinel = stores::redis(Program::RedisServer, "", &["--sentinel"])?;
            self.route.sentinels.push(sentinel.port);
            self.servers.push(sentinel);
        }
        self.route.tell_sentinels()
    }
}

impl Route {
    /// `spec.backend`.
    pub fn backend(&self, recipe: &str) -> Value {
        let urls = |ports: &[u16]| ports.iter().copied().map(redis_url).collect::<Vec<_>>();
        match self.kind {
            Lease => json!({"kubernetes": {}}),
            Redis => json!({"redis": {"url": redis_url(self.ports[0])}}),
            Sentinel => json!({"redis": {"sentinel": {"urls": urls(&self.sentinels), "masterName": self.master_name}}}),
            Cluster => json!({"redis": {"cluster": {"urls": urls(&self.ports)}}}),
            Redlock => json!({"redlock": {"urls": urls(&self.ports)}}),
            Postgres | MySql | MariaDb => json!({"sql": {"url": self.sql_url(), "recipe": recipe}}),
            ZooKeeper => json!({"zookeeper": {"url": self.address(), "recipe": recipe}}),
            Memcached => json!({"memcached": {"url": self.address()}}),
        }
    }

    /// The spec of a lock with the default recipe and lease.
    pub fn spec(&self) -> Value {
        json!({"backend": self.backend(self.kind.recipes()[0])})
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    pub fn sql_url(&self) -> String {
        sql_url(self.kind, self.ports[0], "locks")
    }

    fn tell_sentinels(&mut self) -> Result<()> {
        self.master_name = unique();
        let monitor = |sentinel: &u16| {
            ask(*sentinel, &format!("SENTINEL MONITOR {} 127.0.0.1 {} 2", self.master_name, self.ports[0]))
        };
        Ok(self.sentinels.iter().try_for_each(monitor)?)
    }
}

pub fn redis_url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

fn redis(settings: &str) -> Result<Running> {
    stores::redis(Program::RedisServer, settings, &[])
}

/// A key lives on one shard, so more would only stand by.
fn one_shard() -> Result<Running> {
    let node = redis(&format!("cluster-enabled yes\ncluster-port {}", free_port()?))?;
    ask::<()>(node.port, "CLUSTER ADDSLOTSRANGE 0 16383")?;
    wait_for_words(&node, "CLUSTER INFO", "state:ok")?;
    Ok(node)
}

pub fn ask<T: FromRedisValue>(port: u16, line: &str) -> RedisResult<T> {
    let mut connection = redis::Client::open(redis_url(port))?.get_connection_with_timeout(PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut connection)
}

fn wait_for_words(redis: &Running, line: &str, words: &str) -> Result<()> {
    redis.server.wait_until(words, || ask::<String>(redis.port, line).is_ok_and(|reply| reply.contains(words)))
}

fn sql_url(kind: Kind, port: u16, database: &str) -> String {
    match kind {
        Postgres => format!("postgres://postgres@127.0.0.1:{port}/{database}?sslmode=disable"),
        _ => format!("mysql://root@127.0.0.1:{port}/{database}?sslmode=disabled"),
    }
}

async fn database(kind: Kind, program: Program) -> Result<Running> {
    let running = stores::sql::start(program, &Authority::new()?, false)?;
    let url = sql_url(kind, running.port, if kind == Postgres { "postgres" } else { "mysql" });
    until("a login", async || Ok(Session::open(&url).await.is_ok())).await?;
    Session::open(&url).await?.change("CREATE DATABASE locks".into()).await?;
    Ok(running)
}

fn lone_zookeeper() -> Result<Running> {
    let folder = xtask::scratch("zookeeper")?;
    let (server, port) = zookeeper::start(folder.path(), 1, "")?;
    server.wait_until("it serves", || zookeeper::fact(port, "Mode").is_some())?;
    Ok(Running { server, port, folder })
}
