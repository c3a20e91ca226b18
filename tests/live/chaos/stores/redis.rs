use std::thread;

use serde_json::json;
use xtask::{free_port, programs::Program};

use super::*;
use crate::{harness::eventually, stores::redis::Redis};

/// A killed process loses no write, and a replica soon replaces a silent link.
const SETTINGS: &str = "appendonly yes\nappendfsync no\nrepl-timeout 4\nrepl-ping-replica-period 1\n";

/// One server; a primary and its replica, under three Sentinels or as a Cluster of one shard; or three for Redlock.
pub struct Servers {
    backend: Backend,
    data: Vec<Redis>,
    sentinels: Vec<Redis>,
    /// A Cluster sends everyone to the ports that its nodes announce, its own replica too.
    announced: Option<Arc<[Proxy]>>,
}

impl Servers {
    pub fn start(backend: Backend) -> Self {
        let independent = |count| (0..count).map(|_| Redis::with(SETTINGS)).collect();
        let servers = match backend {
            Backend::Sentinel => Self::under_sentinels(),
            Backend::Cluster => Self::one_shard(),
            Backend::Redlock => Self { backend, data: independent(3), sentinels: Vec::new(), announced: None },
            _ => Self { backend, data: independent(1), sentinels: Vec::new(), announced: None },
        };
        servers.wait_until_serving();
        servers
    }

    /// Both kinds of set are patient, so that only the nemesis begins a failover.
    fn under_sentinels() -> Self {
        let primary = Redis::with(SETTINGS);
        let replica = Redis::with(&format!("{SETTINGS}replicaof 127.0.0.1 {}", primary.port));
        eventually("the replica is online", || says(&primary, "INFO replication", "state=online"));
        let settings = format!(
            "sentinel monitor locks 127.0.0.1 {} 2\nsentinel down-after-milliseconds locks 120000\n\
             sentinel failover-timeout locks 5000",
            primary.port
        );
        let sentinels = Vec::from([(); 3].map(|()| Redis::launch(Program::RedisServer, &settings, &["--sentinel"])));
        eventually("the Sentinels know everyone", || {
            sentinels.iter().all(|it| says(it, "INFO", "slaves=1,sentinels=3"))
        });
        Self { backend: Backend::Sentinel, data: vec![primary, replica], sentinels, announced: None }
    }

    fn one_shard() -> Self {
        let buses = [(); 2].map(|()| free_port().unwrap());
        let settings = |bus| format!("{SETTINGS}cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 120000");
        let [primary, replica] = buses.map(|bus| Redis::with(&settings(bus)));
        let announced = proxies_to([primary.port, replica.port]);
        for (node, proxy) in [&primary, &replica].into_iter().zip(&*announced) {
            order(node, &format!("CONFIG SET cluster-announce-port {}", proxy.port()));
            order(node, "CONFIG REWRITE");
        }
        order(&primary, "CLUSTER ADDSLOTSRANGE 0 16383");
        order(&replica, &format!("CLUSTER MEET 127.0.0.1 {} {}", announced[0].port(), buses[0]));
        order(&replica, &format!("CLUSTER REPLICATE {}", primary.query::<String>(&["CLUSTER", "MYID"])));
        Self {
            backend: Backend::Cluster,
            data: vec![primary, replica],
            sentinels: Vec::new(),
            announced: Some(announced),
        }
    }

    fn primaries(&self) -> impl Iterator<Item = &Redis> {
        self.data.iter().filter(|server| is_primary(server))
    }

    fn promote(&self, replica: &Redis) {
        if self.backend == Backend::Cluster {
            return order(replica, "CLUSTER FAILOVER TAKEOVER");
        }
        // A Sentinel drops the failover if it has not heard from the replica lately.
        eventually("the replica is promoted", || {
            let is_promoted = is_primary(replica);
            if !is_promoted {
                _ = self.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", "locks"]);
            }
            is_promoted
        });
        let address = format!("address=127.0.0.1:{},", replica.port);
        eventually("the Sentinels name the replica", || self.sentinels.iter().all(|it| says(it, "INFO", &address)));
    }
}

impl Store for Servers {
    fn servers(&self) -> Vec<&Server> {
        self.data.iter().map(|redis| &redis.server).collect()
    }

    /// Every call to a primary asks the Sentinels first, so to be cut off from them is to be cut off from it.
    fn proxies(&self) -> Arc<[Proxy]> {
        let listed = if self.sentinels.is_empty() { &self.data } else { &self.sentinels };
        self.announced.clone().unwrap_or_else(|| proxies_to(listed.iter().map(|server| server.port)))
    }

    fn spec(&self, ports: &[u16]) -> Value {
        let urls: Vec<_> = ports.iter().map(|port| format!("redis://127.0.0.1:{port}")).collect();
        match self.backend {
            Backend::Sentinel => json!({"redis": {"sentinel": {"urls": urls, "masterName": "locks"}}}),
            Backend::Cluster => json!({"redis": {"cluster": {"urls": urls}}}),
            Backend::Redlock => json!({"redlock": {"urls": urls}}),
            _ => json!({"redis": {"url": urls[0]}}),
        }
    }

    fn wait_until_serving(&self) {
        let is_replicated = matches!(self.backend, Backend::Sentinel | Backend::Cluster);
        eventually("Redis serves", || {
            self.data.iter().all(|server| says(server, "PING", "PONG"))
                && (!is_replicated || self.data.iter().any(|it| says(it, "INFO replication", "master_link_status:up")))
                && (self.backend != Backend::Cluster || self.data.iter().all(|it| says(it, "CLUSTER INFO", "state:ok")))
        });
    }

    fn wipe(&self) {
        self.primaries().for_each(|primary| order(primary, "FLUSHALL"));
    }

    fn fail_over(&self, fault: Fault) {
        self.wait_until_serving();
        let (primaries, replicas): (Vec<_>, Vec<_>) = self.data.iter().partition(|server| is_primary(server));
        let lost = primaries[fault.seed as usize % primaries.len()];
        lost.server.kill().unwrap();
        replicas.iter().for_each(|replica| self.promote(replica));
        thread::sleep(fault.length);
        lost.server.restart().unwrap();
        if self.backend == Backend::Sentinel {
            order(lost, &format!("REPLICAOF 127.0.0.1 {}", replicas[0].port));
            order(lost, "CONFIG REWRITE");
        }
        self.wait_until_serving();
    }

    fn leftovers(&self) -> Vec<String> {
        let keys = self.primaries().flat_map(|primary| primary.query::<Vec<String>>(&["KEYS", "*"]));
        keys.filter(|key| !key.ends_with("-token")).map(|key| format!("the key {key}")).collect()
    }
}

fn is_primary(server: &Redis) -> bool {
    says(server, "INFO replication", "role:master")
}

fn says(server: &Redis, line: &str, words: &str) -> bool {
    server.try_query::<String>(&line.split(' ').collect::<Vec<_>>()).is_ok_and(|reply| reply.contains(words))
}

/// Repeats it until the server is ready to accept it.
fn order(server: &Redis, line: &str) {
    eventually(&format!("Redis accepts {line}"), || says(server, line, "OK"));
}
