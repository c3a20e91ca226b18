//! A chroot on the shared ZooKeeper server.

use std::time::Duration;

use zookeeper_client::{Client, CreateMode};

use super::{Content, Store};
use crate::{
    harness::{block_on, unique},
    stores::zookeeper::servers::{Outsider, SINGLE, url},
    upgrade::LEASE_SECONDS,
};

pub struct Tree {
    root: String,
    reader: Outsider,
}

impl Tree {
    pub fn new() -> Self {
        Self { root: format!("/{}", unique()), reader: SINGLE.outsider() }
    }

    /// Parents come before their children.
    fn dump_below(&self, parent: &str, contents: &mut Vec<Content>) {
        let mut children = self.reader.children(&format!("{}{parent}", self.root));
        children.sort();
        for child in children {
            let path = format!("{parent}/{child}");
            let (data, stat) = self.reader.get(&format!("{}{path}", self.root)).unwrap();
            contents.push(Content::Node { path: path.clone(), data, ephemeral: stat.ephemeral_owner != 0 });
            self.dump_below(&path, contents);
        }
    }
}

impl Store for Tree {
    fn address(&self) -> String {
        format!("{}{}", url(&SINGLE.ports), self.root)
    }

    fn dump(&self) -> Vec<Content> {
        let mut contents = Vec::new();
        self.dump_below("", &mut contents);
        contents
    }

    /// The session is left to time out, as that of an operator that has stopped. A client cannot tell a container from
    /// a persistent node, so that is what a container comes back as.
    fn restore(&self, contents: &[&Content]) {
        let timeout = Duration::from_secs(LEASE_SECONDS as u64);
        let connector = Client::connector().with_session_timeout(timeout).with_detached();
        let old_operator = Outsider(block_on(connector.connect(&url(&SINGLE.ports))).unwrap());
        for content in contents {
            let Content::Node { path, data, ephemeral } = content else { panic!("ZooKeeper cannot keep {content:?}") };
            let mode = if *ephemeral { CreateMode::Ephemeral } else { CreateMode::Persistent };
            old_operator.create(&format!("{}{path}", self.root), data, mode);
        }
    }
}
