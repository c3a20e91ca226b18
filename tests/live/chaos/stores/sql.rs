use serde_json::json;

use super::*;
use crate::stores::sql::servers::{Database, Instance, Session};

pub struct Sql {
    instance: Instance,
    database: Database,
    recipe: &'static str,
}

impl Sql {
    pub fn start(engine: Engine, recipe: &'static str) -> Self {
        let instance = Instance::start(engine, false);
        Self { database: instance.database(), instance, recipe }
    }
}

impl Store for Sql {
    fn servers(&self) -> Vec<&Server> {
        vec![&self.instance.server]
    }

    fn proxies(&self) -> Arc<[Proxy]> {
        proxies_to([self.instance.port])
    }

    fn spec(&self, ports: &[u16]) -> Value {
        (self.database.subject(json!({"recipe": self.recipe})).backend)(ports)
    }

    fn wait_until_serving(&self) {
        self.instance.server.wait_until("a login", || Session::open(&self.database.url()).is_ok()).unwrap();
    }

    /// On TERM, PostgreSQL would wait for its clients to leave.
    fn stop_signal(&self) -> Signal {
        self.instance.engine.pick(Signal::SIGINT, Signal::SIGTERM)
    }

    /// As if it had come back empty. A row that stayed locked would hold up the drop.
    fn wipe(&self) {
        let mut admin = self.database.admin();
        self.database.end_connections();
        admin.run("DROP TABLE IF EXISTS distributed_lock");
        admin.run("DROP TABLE IF EXISTS distributed_lock_distlock_tokens");
    }

    /// The other recipes keep a row with no owner.
    fn leftovers(&self) -> Vec<String> {
        let owners = self.database.admin().run("SELECT client_id FROM distributed_lock").into_iter();
        let left = owners.filter(|owner| self.recipe == "UniqueRow" || !owner.is_empty());
        left.map(|owner| format!("the row of {owner:?}")).collect()
    }
}
