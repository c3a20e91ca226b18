//! PostgreSQL, MySQL and MariaDB.

use sqlx::{AssertSqlSafe, Row, raw_sql};

use super::{Content, Store};
use crate::{
    harness::block_on,
    stores::sql::servers::{Database, Engine, Session},
    upgrade::LEASE_SECONDS,
};

/// Stands for an expiry that has not passed.
const UNEXPIRED: &str = "$(unexpired)";

impl Store for Database {
    fn address(&self) -> String {
        self.url()
    }

    fn dump(&self) -> Vec<Content> {
        let mut session = self.session();
        let in_schema = format!("table_schema = {}", self.engine.pick("current_schema()", "DATABASE()"));
        let mut tables = session.run(&format!("SELECT table_name FROM information_schema.tables WHERE {in_schema}"));
        // A table of owners then comes after the table to which it refers.
        tables.sort();
        let mut contents = Vec::new();
        for table in tables {
            contents.push(Content::Table { definition: definition(&mut session, &table) });
            let columns = session.run(&format!(
                "SELECT column_name FROM information_schema.columns WHERE {in_schema} AND table_name = '{table}'"
            ));
            let cells: Vec<_> = columns.iter().map(|it| format!("'{it}', {}", read_cell(self.engine, it))).collect();
            let to_json = self.engine.pick("json_build_object", "JSON_OBJECT");
            for row in session.run(&format!("SELECT {to_json}({}) FROM {table} ORDER BY lock_key", cells.join(", "))) {
                contents.push(Content::Row { table: table.clone(), cells: serde_json::from_str(&row).unwrap() });
            }
        }
        contents
    }

    fn restore(&self, contents: &[&Content]) {
        let mut session = self.session();
        for content in contents {
            let statement = match content {
                Content::Table { definition } => definition.clone(),
                Content::Row { table, cells } => {
                    let columns: Vec<_> = cells.keys().map(String::as_str).collect();
                    let values: Vec<_> = cells.values().map(|cell| literal(self.engine, cell.as_deref())).collect();
                    let insert = format!("INSERT INTO {table} ({}) VALUES ({})", columns.join(", "), values.join(", "));
                    match table.strip_suffix("_distlock_owners").filter(|_| self.engine == Engine::Postgres) {
                        // The mark is the id of the transaction that wrote the lock's row, which a restore changes.
                        Some(locks) => format!(
                            "{insert}; UPDATE {table} SET row_mark = {locks}.xmin::text \
                             FROM {locks} WHERE {locks}.lock_key = {table}.lock_key"
                        ),
                        None => insert,
                    }
                }
                _ => panic!("a database cannot keep {content:?}"),
            };
            session.run(&statement);
        }
    }
}

fn read_cell(engine: Engine, column: &str) -> String {
    let as_text = format!("CAST({column} AS {})", engine.pick("text", "CHAR"));
    match column {
        "expire_time" => format!("CASE WHEN {column} > {} THEN '{UNEXPIRED}' ELSE {as_text} END", engine.in_seconds(0)),
        _ => as_text,
    }
}

fn literal(engine: Engine, cell: Option<&str>) -> String {
    match cell {
        None => "NULL".into(),
        Some(UNEXPIRED) => engine.in_seconds(LEASE_SECONDS),
        Some(text) => format!("'{}'", text.replace('\'', "''")),
    }
}

/// The statement that creates the table.
fn definition(session: &mut Session, table: &str) -> String {
    if let Session::MySql(connection) = session {
        let shown = raw_sql(AssertSqlSafe(format!("SHOW CREATE TABLE {table}"))).fetch_one(connection);
        return block_on(shown).unwrap().get_unchecked(1);
    }
    let mut parts = session.run(&format!(
        "SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod),
             (SELECT 'COLLATE ' || quote_ident(collname) FROM pg_collation WHERE oid = attcollation),
             (SELECT 'DEFAULT ' || pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)),
             CASE WHEN attnotnull THEN 'NOT NULL' END)
         FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
    ));
    parts.extend(session.run(&format!(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint
         WHERE conrelid = '{table}'::regclass AND contype <> 'n' ORDER BY conname"
    )));
    format!("CREATE TABLE {table} ({})", parts.join(", "))
}
