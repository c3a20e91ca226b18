//! Our table of token counters.

use super::{
    companions::{self, Schema},
    connection::Reply,
    dialect::Dialect,
    failure::Failure,
    key::Key,
};
use crate::api::{FencingToken, condition::Fault};

pub struct Counters {
    dialect: Dialect,
    name: String,
    /// Quoted. `None` if the table is missing and the role may not create it.
    table: Option<String>,
}

impl Counters {
    pub fn missing(dialect: Dialect, lock_table: &str) -> Self {
        Self { dialect, name: companions::name(lock_table, "tokens"), table: None }
    }

    /// Creates the table if it is missing.
    pub async fn find(schema: &Schema<'_>, lock_table: &str) -> Result<Self, Failure> {
        let missing = Self::missing(schema.pool.dialect(), lock_table);
        let columns = format!("lock_key {} PRIMARY KEY, token BIGINT NOT NULL", companions::key_type(missing.dialect));
        Ok(Self { table: schema.ensure(&missing.name, &columns).await?, ..missing })
    }

    pub fn exist(&self) -> bool {
        self.table.is_some()
    }

    /// Raises the key's counter. With `only_if`, a FROM clause, it does so only if that clause finds a row.
    pub fn raise(&self, key: &Key, floor: FencingToken, only_if: Option<&str>) -> Vec<String> {
        let Some(table) = &self.table else { return Vec::new() };
        let key = self.dialect.text(key.counter());
        let source = match only_if {
            Some(from) => format!("SELECT {key}, {floor} {from}"),
            None => format!("VALUES ({key}, {floor})"),
        };
        let mut statements = Vec::new();
        let on_conflict = match self.dialect {
            Dialect::Postgres => {
                // A template's IDs queue for one counter. Each keeps it for a single commit, so waiting is safe.
                statements.push("SET LOCAL lock_timeout = '2s'".into());
                "ON CONFLICT (lock_key) DO UPDATE SET token"
            }
            Dialect::MySql => &format!("ON DUPLICATE KEY UPDATE {table}.token"),
        };
        statements.push(format!(
            "INSERT INTO {table} (lock_key, token) {source} {on_conflict} = GREATEST({table}.token + 1, {floor})"
        ));
        statements.push(format!("SELECT 'token', token FROM {table} WHERE lock_key = {key}"));
        statements
    }

    /// What `raise` issued.
    pub fn token(&self, reply: &Reply, floor: FencingToken) -> Result<FencingToken, Fault> {
        if !self.exist() {
            return Ok(floor);
        }
        let token = reply.first("token").and_then(|token| token.number(1)).map(FencingToken);
        token.ok_or_else(|| {
            Fault::refused(format!(
                "the table {:?} did not store the fencing token; look for a trigger or row policy on it",
                self.name
            ))
        })
    }

    pub fn warning(&self) -> Option<String> {
        (!self.exist()).then(|| {
            format!(
                "there is no token counter, so tokens may not rise across clusters; create {:?}, and grant the role SELECT, INSERT and UPDATE on it",
                self.name
            )
        })
    }
}
