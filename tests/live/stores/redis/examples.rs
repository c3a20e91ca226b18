//! The Redis locks in `examples/`.

use super::{access::Pki, cluster::Shards, redlock::FIVE, *};
use crate::{
    harness::Site,
    stores::examples::{apply, hold},
};

/// Pairs each address in an example with a port.
fn swaps(written: impl IntoIterator<Item = String>, ports: &[u16]) -> Vec<(String, String)> {
    written.into_iter().zip(ports.iter().map(|port| format!("127.0.0.1:{port}"))).collect()
}

fn get_as(login: &str, port: u16, database: u8, key: &str) -> Option<String> {
    let mut client = redis::Client::open(format!("redis://{login}@127.0.0.1:{port}/{database}")).unwrap();
    redis::cmd("GET").arg(key).query(&mut client).unwrap()
}

#[apply(live)]
fn one_server() {
    let (site, redis) = (Site::new(), Redis::with("requirepass secret"));
    site.secret("redis", &[("password", "secret")]);
    apply(&site, "redis.yaml", &swaps(["redis.data:6379".into()], &[redis.port]));
    let (mut holder, tenure) = hold(&site, "orders");
    assert_eq!(get_as(":secret", redis.port, 0, "order:lock"), Some(tenure));
    holder.finish();
}

#[apply(live)]
fn sentinel() {
    let (site, primary) = (Site::new(), Redis::with("user distlock on >for-data ~* +@all"));
    let settings = format!("requirepass for-sentinel\nsentinel monitor mymaster 127.0.0.1 {} 2", primary.port);
    let sentinels = [(); 3].map(|()| Redis::launch(Program::RedisServer, &settings, &["--sentinel"]));
    site.secret("redis", &[("password", "for-data"), ("sentinel-password", "for-sentinel")]);
    let written = (0..3).map(|index| format!("sentinel-{index}.data:26379"));
    apply(&site, "redis-sentinel.yaml", &swaps(written, &ports(&sentinels)));
    let (mut holder, tenure) = hold(&site, "invoices");
    let key = format!("distlock:{}:invoices", site.namespace);
    assert_eq!(get_as("distlock:for-data", primary.port, 2, &key), Some(tenure));
    holder.finish();
}

#[apply(live)]
fn cluster() {
    let (site, pki, mut tls_ports) = (Site::new(), Pki::new(), Vec::new());
    let shards = Shards::with(|| {
        let port = xtask::free_port().unwrap();
        tls_ports.push(port);
        format!("{}tls-cluster yes\ncluster-node-timeout 120000", pki.settings(port))
    });
    let (ca, (cert, key)) = (pki.client().ca.unwrap(), pki.client().identity.unwrap());
    site.secret("redis-client", &[("ca.crt", &ca), ("tls.crt", &cert), ("tls.key", &key)]);
    apply(&site, "redis-cluster.yaml", &swaps((0..2).map(|index| format!("redis-{index}.data:6379")), &tls_ports));
    let (mut holder, tenure) = hold(&site, "reindex");
    let key = format!("distlock:{}:reindex", site.namespace);
    assert_eq!(shards.nodes.iter().find_map(|node| node.try_query(&["GET", &key]).ok()), Some(tenure));
    holder.finish();
}

#[apply(live)]
fn redlock() {
    let site = Site::new();
    apply(&site, "redlock.yaml", &swaps(('a'..='e').map(|it| format!("redis-{it}.data:6379")), &ports(&*FIVE)));
    let (mut holder, tenure) = hold(&site, "settlement");
    let key = format!("distlock:{}:settlement", site.namespace);
    assert!(FIVE.iter().filter(|server| server.get(&key).as_ref() == Some(&tenure)).count() >= 3);
    holder.finish();
}
