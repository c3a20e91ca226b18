//! Every store outside the cluster, dumped and restored with its own plain client.

mod items;
mod sql;
mod zookeeper;

use std::{collections::BTreeMap, thread};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::zookeeper::Tree;
use super::objects::edit_strings;
use crate::stores::{
    memcached::server::Memcached,
    redis::Redis,
    sql::servers::{Database, Engine},
};

/// One thing that a store keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    store: String,
    #[serde(flatten)]
    content: Content,
}

/// What was to expire is restored with a whole lease to live, as if it had just been renewed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Content {
    /// A string in Redis or memcached.
    Item {
        key: String,
        value: String,
        expires: bool,
    },
    Table {
        definition: String,
    },
    Row {
        table: String,
        cells: BTreeMap<String, Option<String>>,
    },
    Node {
        path: String,
        data: String,
        ephemeral: bool,
    },
}

trait Store: Send + Sync {
    /// As a lock's spec gives it.
    fn address(&self) -> String;
    fn dump(&self) -> Vec<Content>;
    fn restore(&self, contents: &[&Content]);
}

/// By name. Captured objects have `$(NAME)` in place of a store's address.
pub struct Stores(BTreeMap<&'static str, Box<dyn Store>>);

const DATABASES: [(&str, Engine); 3] =
    [("postgres", Engine::Postgres), ("mysql", Engine::MySql), ("mariadb", Engine::MariaDb)];

impl Stores {
    /// Each is empty: a new server where that is quick, and otherwise a new part of the shared one.
    pub fn start() -> Self {
        let mut stores = BTreeMap::<_, Box<dyn Store>>::new();
        thread::scope(|scope| {
            let databases = DATABASES.map(|(name, engine)| (name, scope.spawn(move || engine.database())));
            for name in ["redis", "redlock-a", "redlock-b", "redlock-c"] {
                stores.insert(name, Box::new(Redis::start()));
            }
            stores.insert("memcached", Box::new(Memcached::start(&[], &[])));
            stores.insert("zookeeper", Box::new(Tree::new()));
            stores.insert("redis-cluster", Box::new(items::redis_cluster()));
            for (name, database) in databases {
                stores.insert(name, Box::<Database>::new(database.join().unwrap()));
            }
        });
        Self(stores)
    }

    pub fn create_key_only_table(&self, table: &str) {
        let definition = format!("CREATE TABLE {table} (lock_key VARCHAR(100) PRIMARY KEY)");
        for (name, _) in DATABASES {
            self.0[name].restore(&[&Content::Table { definition: definition.clone() }]);
        }
    }

    pub fn dump(&self) -> Vec<Record> {
        let mut records = Vec::new();
        for (name, store) in &self.0 {
            records.extend(store.dump().into_iter().map(|content| Record { store: name.to_string(), content }));
        }
        records
    }

    /// All at once, so that no store's keys spend their lease waiting for another store.
    pub fn restore(&self, records: &[Record]) {
        thread::scope(|scope| {
            for (name, store) in &self.0 {
                let own = records.iter().filter(|record| record.store == *name);
                let contents: Vec<_> = own.map(|record| &record.content).collect();
                scope.spawn(move || store.restore(&contents));
            }
        });
    }

    pub fn hide_addresses(&self, object: &Value) -> Value {
        substitute(object, self.placeholders().map(|(placeholder, address)| (address, placeholder)).collect())
    }

    pub fn fill_in_addresses(&self, object: &Value) -> Value {
        substitute(object, self.placeholders().collect())
    }

    fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(name, store)| (format!("$({name})"), store.address()))
    }
}

impl Record {
    /// Without what each renewal changes.
    pub fn lasting_part(&self) -> Self {
        let mut record = self.clone();
        if let Content::Row { cells, .. } = &mut record.content {
            cells.remove("version");
            cells.remove("row_mark");
        }
        record
    }
}

fn substitute(object: &Value, replacements: BTreeMap<String, String>) -> Value {
    let mut object = object.clone();
    edit_strings(&mut object, &|text| {
        if let Some(replacement) = replacements.get(text) {
            text.clone_from(replacement);
        }
    });
    object
}
