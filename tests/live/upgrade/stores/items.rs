//! Redis and memcached.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use percent_encoding::percent_decode_str;

use super::{Content, Store};
use crate::{
    harness::{PATIENCE, eventually, poll},
    stores::{memcached::server::Memcached, redis::Redis},
    upgrade::LEASE_SECONDS,
};

/// A Cluster of one node, which is enough to give the counters their other names.
pub fn redis_cluster() -> Redis {
    let node = Redis::with(&format!("cluster-enabled yes\ncluster-port {}", xtask::free_port().unwrap()));
    node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    eventually("the Cluster has formed", || node.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok"));
    node
}

impl Store for Redis {
    fn address(&self) -> String {
        self.url()
    }

    fn dump(&self) -> Vec<Content> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.sort();
        let item = |key: String| {
            let value = self.query(&["GET", &key]);
            let expires = self.query::<i64>(&["PTTL", &key]) >= 0;
            Content::Item { key, value, expires }
        };
        keys.into_iter().map(item).collect()
    }

    fn restore(&self, contents: &[&Content]) {
        for content in contents {
            let Content::Item { key, value, expires } = content else { panic!("Redis cannot keep {content:?}") };
            if *expires {
                self.query::<()>(&["SET", key, value, "EX", &LEASE_SECONDS.to_string()]);
            } else {
                self.query::<()>(&["SET", key, value]);
            }
        }
    }
}

impl Store for Memcached {
    fn address(&self) -> String {
        self.url()
    }

    fn dump(&self) -> Vec<Content> {
        let mut lines = poll(|| describe_items(self)).expect("memcached lists no keys");
        lines.sort();
        let item = |line: String| {
            let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name)).unwrap();
            let key = percent_decode_str(field("key=")).decode_utf8().unwrap().into_owned();
            Content::Item { value: self.get(&key).unwrap(), expires: field("exp=") != "-1", key }
        };
        lines.into_iter().map(item).collect()
    }

    fn restore(&self, contents: &[&Content]) {
        for content in contents {
            let Content::Item { key, value, expires } = content else { panic!("memcached cannot keep {content:?}") };
            let seconds = if *expires { LEASE_SECONDS } else { 0 };
            assert_eq!(self.ask(&format!("add {key} 0 {seconds} {}\r\n{value}", value.len())), ["STORED"]);
        }
    }
}

/// A line for each item, or `None` while the server's crawler is busy with its own round.
fn describe_items(memcached: &Memcached) -> Option<Vec<String>> {
    let mut stream = TcpStream::connect(memcached.url()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"lru_crawler metadump hash\r\n").unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| line != "END");
    lines.map(|line| line.starts_with("key=").then_some(line)).collect()
}
