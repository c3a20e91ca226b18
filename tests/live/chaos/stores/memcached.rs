use super::*;
use crate::stores::memcached::server::Memcached;

pub fn start() -> Memcached {
    Memcached::start(&["--disable-evictions"], &[])
}

impl Store for Memcached {
    fn servers(&self) -> Vec<&Server> {
        vec![&self.server]
    }

    fn proxies(&self) -> Arc<[Proxy]> {
        proxies_to([self.port])
    }

    fn spec(&self, ports: &[u16]) -> Value {
        (self.subject().backend)(ports)
    }

    fn wait_until_serving(&self) {
        self.server.wait_for_port(self.port).unwrap();
    }

    fn wipe(&self) {
        assert_eq!(self.ask("flush_all"), ["OK"]);
    }

    fn leftovers(&self) -> Vec<String> {
        self.get(KEY).into_iter().map(|owner| format!("the item of {owner}")).collect()
    }
}
