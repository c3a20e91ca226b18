//! The statements for one key and one tenure.
//!
//! Each write carries its own guard, and its outcome is read back from the row. Counts of affected rows are not used:
//! in MySQL they depend on a connection flag, and on whether a value happened to change.

mod expressions;
mod reading;

use std::{sync::Arc, time::Duration};

pub use self::reading::State;
use super::{
    catalog::{self, Column, Kind},
    dialect::Dialect,
    layout::Layout,
};
use crate::api::{FencingToken, Tenure, condition::Fault, stores::SqlRecipe};

/// The expiry of a row that nobody holds: past in every zone, and within the range of MySQL's TIMESTAMP.
const LONG_AGO: &str = "'1970-01-02 00:00:00'";

pub struct Row {
    pub layout: Arc<Layout>,
    lease: Duration,
    table: String,
    /// As literals: the key for a column of the lock table's type, the key as text, and the tenure's id.
    key: String,
    key_text: String,
    us: String,
}

impl Row {
    pub fn new(layout: Arc<Layout>, key: &str, tenure: &Tenure) -> Result<Self, Fault> {
        layout.check_key(key)?;
        let (key_text, us) = (layout.dialect.text(key), layout.dialect.text(&tenure.id));
        // MySQL compares an integer with text as floats.
        let is_number = layout.dialect == Dialect::MySql && layout.key.kind == Kind::Integer;
        let key = if is_number { key.into() } else { key_text.clone() };
        Ok(Self { lease: tenure.lease().duration(), table: layout.table(), key, key_text, us, layout })
    }

    /// Locks the row if it is free, which is the only way to learn that no other session has. Then reads it.
    pub fn look(&self) -> Vec<String> {
        let (table, at, free) = (&self.table, self.at(), self.is_free());
        vec![format!("SELECT 'locked' FROM {table} WHERE {at} AND {free} FOR UPDATE SKIP LOCKED"), self.read()]
    }

    /// Locks the row whatever it holds, unless another session has.
    pub fn try_lock(&self) -> String {
        format!("SELECT 'locked' FROM {} WHERE {} FOR UPDATE SKIP LOCKED", self.table, self.at())
    }

    /// Inserts the row as ours, in place of an expired one. Fails as a duplicate if any other is there.
    pub fn insert(&self) -> Vec<String> {
        let mut statements = vec![self.lock()];
        if self.layout.recipe == SqlRecipe::UniqueRow {
            statements.push(format!("DELETE FROM {} WHERE {} AND {}", self.table, self.at(), self.has_lapsed()));
        }
        statements.push(self.insert_values(&self.us, |column| self.new_expiry(column), 1));
        statements.extend(self.write_record("TRUE"));
        statements.push(self.read());
        statements
    }

    /// Makes the row ours if it is still free at `version`.
    pub fn swap(&self, version: i64) -> Vec<String> {
        let unchanged = self.layout.version.as_ref().map(|it| format!("COALESCE({}, 0) = {version}", self.column(it)));
        let guard = format!("{} AND {} AND {}", self.is_exact(), self.is_free(), unchanged.unwrap_or("FALSE".into()));
        let mut statements = vec![self.lock()];
        statements.extend(self.update(Some(self.us.clone()), |column| self.new_expiry(column), &guard));
        statements.extend(self.write_record(&self.is_ours()));
        statements.push(self.read());
        statements
    }

    /// Extends the row if it is ours. An expiry never moves back, whatever the clock or a stale operator does.
    pub fn renew(&self) -> Vec<String> {
        let (table, at, key, us) = (&self.table, self.at(), &self.key, &self.us);
        let extended = |column: &Column| {
            format!("GREATEST(COALESCE({}, {LONG_AGO}), {})", self.column(column), self.new_expiry(column))
        };
        let mut statements = vec![self.lock()];
        // The update may change the row's mark, so a record that does not match must go before it.
        statements.extend(self.layout.owners.iter().map(|owners| {
            let matches = format!("SELECT 1 FROM {table} WHERE {at} AND {} = {owners}.row_mark", self.mark());
            format!("DELETE FROM {owners} WHERE lock_key = {key} AND client_id = {us} AND NOT EXISTS ({matches})")
        }));
        statements.extend(self.update(None, extended, &self.is_ours()));
        statements.extend(self.layout.owners.iter().map(|owners| {
            format!(
                "UPDATE {owners} SET expire_time = GREATEST(expire_time, {}), \
                 row_mark = (SELECT {} FROM {table} WHERE {at}) WHERE lock_key = {key} AND client_id = {us}",
                self.layout.dialect.clock(self.lease, None),
                self.mark()
            )
        }));
        statements.push(self.read());
        statements
    }

    pub fn release(&self) -> Vec<String> {
        self.vacate(&self.is_ours(), &format!("client_id = {}", self.us))
    }

    /// Releases for an owner whose time is up.
    pub fn evict(&self) -> Vec<String> {
        self.vacate(&self.has_lapsed(), &format!("expire_time < {}", self.now(None)))
    }

    /// Inserts the row as nobody's, for `FOR UPDATE` to lock.
    pub fn seed(&self) -> Vec<String> {
        vec![self.lock(), self.insert_values(&self.nobody(), |_| LONG_AGO.into(), 0)]
    }

    /// Raises the key's counter, if there is one. Where the row names its owner, only that owner does.
    pub fn mint(&self, floor: FencingToken) -> Vec<String> {
        let Some(tokens) = &self.layout.tokens else { return Vec::new() };
        let key = &self.key_text;
        let source = match self.layout.recipe {
            SqlRecipe::Pessimistic => format!("VALUES ({key}, {floor})"),
            _ => format!("SELECT {key}, {floor} FROM {} WHERE {} AND {}", self.table, self.at(), self.is_ours()),
        };
        let on_conflict = match self.layout.dialect {
            Dialect::Postgres => "ON CONFLICT (lock_key) DO UPDATE SET token",
            Dialect::MySql => &format!("ON DUPLICATE KEY UPDATE {tokens}.token"),
        };
        vec![
            format!(
                "INSERT INTO {tokens} (lock_key, token) {source} {on_conflict} = GREATEST({tokens}.token + 1, {floor})"
            ),
            format!("SELECT 'token', token FROM {tokens} WHERE lock_key = {key}"),
        ]
    }

    /// Asks whether the table of owners has appeared since the survey, if that could hide a holder from `look`.
    pub fn missed_owners(&self) -> Option<String> {
        let layout = &self.layout;
        let could_miss = layout.lacks_lease_columns() && layout.owners.is_none();
        could_miss.then(|| catalog::exists(layout.dialect, &layout.relation.schema, &layout.owners_name()))
    }

    fn lock(&self) -> String {
        format!("SELECT 'locked' FROM {} WHERE {} FOR UPDATE NOWAIT", self.table, self.at())
    }

    fn vacate(&self, row_guard: &str, record_guard: &str) -> Vec<String> {
        let mut statements = vec![self.lock()];
        if self.layout.recipe == SqlRecipe::UniqueRow {
            statements.push(format!("DELETE FROM {} WHERE {} AND {row_guard}", self.table, self.at()));
        } else {
            statements.extend(self.update(Some(self.nobody()), |_| LONG_AGO.into(), row_guard));
        }
        let delete_record = |owners| format!("DELETE FROM {owners} WHERE lock_key = {} AND {record_guard}", self.key);
        statements.extend(self.layout.owners.iter().map(delete_record));
        statements
    }

    fn insert_values(&self, owner: &str, expiry: impl Fn(&Column) -> String, version: i64) -> String {
        let layout = &self.layout;
        let cells = [
            Some((&layout.key, self.key.clone())),
            layout.owner.as_ref().map(|column| (column, owner.into())),
            layout.expiry.as_ref().map(|column| (column, expiry(column))),
            layout.version.as_ref().map(|column| (column, version.to_string())),
        ];
        let (names, values): (Vec<_>, Vec<_>) =
            cells.into_iter().flatten().map(|(column, value)| (layout.dialect.name(&column.name), value)).unzip();
        format!("INSERT INTO {} ({}) VALUES ({})", self.table, names.join(", "), values.join(", "))
    }

    /// Always raises the version: a rival who read the row as expired must lose the swap against a late renewal.
    fn update(&self, owner: Option<String>, expiry: impl Fn(&Column) -> String, guard: &str) -> Option<String> {
        let layout = &self.layout;
        let cells = [
            layout.owner.as_ref().zip(owner),
            layout.expiry.as_ref().map(|column| (column, expiry(column))),
            layout.version.as_ref().map(|column| (column, format!("COALESCE({}, 0) + 1", self.column(column)))),
        ];
        let assign = |(column, value): (&Column, String)| format!("{} = {value}", layout.dialect.name(&column.name));
        let changes = cells.into_iter().flatten().map(assign).collect::<Vec<_>>().join(", ");
        (!changes.is_empty()).then(|| format!("UPDATE {} SET {changes} WHERE {} AND {guard}", self.table, self.at()))
    }

    /// Notes in the table of owners that the row is ours, if it meets `condition`.
    fn write_record(&self, condition: &str) -> Vec<String> {
        let Some(owners) = &self.layout.owners else { return Vec::new() };
        let (key, us, expiry) = (&self.key, &self.us, self.layout.dialect.clock(self.lease, None));
        let row = format!("FROM {} WHERE {} AND {condition}", self.table, self.at());
        vec![
            format!("DELETE FROM {owners} WHERE lock_key = {key} AND EXISTS (SELECT 1 {row})"),
            format!(
                "INSERT INTO {owners} (lock_key, client_id, expire_time, row_mark) SELECT {key}, {us}, {expiry}, {} {row}",
                self.mark()
            ),
        ]
    }
}
