use std::thread;

use super::*;
use crate::{
    harness::{block_on, eventually},
    stores::zookeeper::servers::{Outsider, ZooKeeper, backend},
};

pub struct Ensemble {
    zookeeper: ZooKeeper,
    recipe: &'static str,
}

impl Ensemble {
    pub fn start(recipe: &'static str) -> Self {
        Self { zookeeper: ZooKeeper::ensemble(), recipe }
    }

    /// The key's children, and then the key.
    fn nodes(&self, outsider: &Outsider) -> Vec<String> {
        let key = self.key();
        let children = outsider.children(&key).into_iter().map(|child| format!("{key}/{child}"));
        children.chain(outsider.get(&key).map(|_| key.clone())).collect()
    }
}

impl Store for Ensemble {
    fn servers(&self) -> Vec<&Server> {
        self.zookeeper.servers.iter().collect()
    }

    fn proxies(&self) -> Arc<[Proxy]> {
        proxies_to(self.zookeeper.ports.clone())
    }

    fn spec(&self, ports: &[u16]) -> Value {
        backend(ports, self.recipe)
    }

    fn key(&self) -> String {
        format!("/{KEY}")
    }

    fn wait_until_serving(&self) {
        (0..self.zookeeper.ports.len()).for_each(|index| self.zookeeper.wait_until_serving(index));
    }

    fn wipe(&self) {
        let outsider = self.zookeeper.outsider();
        let counter = format!("{}:fencing-token", self.key());
        eventually("the nodes are deleted", || {
            let mut all_at_once = outsider.0.new_multi_writer();
            for node in self.nodes(&outsider).iter().chain(outsider.get(&counter).map(|_| &counter)) {
                all_at_once.add_delete(node, None).unwrap();
            }
            block_on(all_at_once.commit()).is_ok()
        });
    }

    fn fail_over(&self, fault: Fault) {
        self.wait_until_serving();
        let leader = &self.zookeeper.servers[self.zookeeper.leader()];
        leader.kill().unwrap();
        thread::sleep(fault.length);
        leader.restart().unwrap();
        self.wait_until_serving();
    }

    fn leftovers(&self) -> Vec<String> {
        self.nodes(&self.zookeeper.outsider()).iter().map(|node| format!("the node {node}")).collect()
    }
}
