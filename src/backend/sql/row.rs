//! The statements for one key and one tenure.
//!
//! Each write carries its own guard, and its outcome is read back from the row. Counts of affected rows are not used:
//! in MySQL they depend on a connection flag, and on whether a value happened to change.

use std::{sync::Arc, time::Duration};

use super::{
    catalog::{self, Column, Kind},
    connection::Reply,
    dialect::{Dialect, flag},
    layout::Layout,
};
use crate::{
    api::{FencingToken, Tenure, condition::Fault, stores::SqlRecipe},
    backend::{Inspection, Occupant},
};

/// The expiry of a row that nobody holds: past in every zone, and within the range of MySQL's TIMESTAMP.
const LONG_AGO: &str = "'1970-01-02 00:00:00'";

/// Stands for nobody in a uuid column that takes no NULL.
const NIL_UUID: &str = "'00000000-0000-0000-0000-000000000000'";

const ENDLESS: &str =
    "the key's row has no expiry, so it is waited for until it is deleted; delete it if its owner is gone";

pub struct Row {
    pub layout: Arc<Layout>,
    lease: Duration,
    table: String,
    /// As literals: the key for a column of the lock table's type, the key as text, and the tenure's id.
    key: String,
    key_text: String,
    us: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Absent,
    Ours,
    /// Another owner's, or locked by another session.
    Taken,
    /// There for the taking. `has_lapsed_owner` if it still names whoever let it expire.
    Free {
        version: i64,
        has_lapsed_owner: bool,
    },
}

impl State {
    fn occupant(self) -> Occupant {
        match self {
            Self::Absent | Self::Free { .. } => Occupant::Nobody,
            Self::Ours => Occupant::Us,
            Self::Taken => Occupant::Other,
        }
    }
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

    /// What `look` found. Fails if the key could never be taken.
    pub fn state(&self, reply: &Reply) -> Result<State, Fault> {
        let is_unique_row = self.layout.recipe == SqlRecipe::UniqueRow;
        let Some(row) = reply.first("row") else { return self.layout.check_insert().map(|()| State::Absent) };
        let (is_exact, is_ours, is_free) = (row.flag(1), row.flag(2), row.flag(3));
        if !(is_exact || is_free && is_unique_row) {
            return Err(Fault::refused(format!(
                "{} cannot hold this key: its collation takes it for another row's key, which differs in case, accents or final spaces; spell spec.key as that row does, or use another",
                self.layout.title
            )));
        }
        Ok(if is_ours {
            State::Ours
        } else if is_free && reply.first("locked").is_some() {
            if is_unique_row {
                self.layout.check_insert()?;
            }
            State::Free { version: row.number(5).unwrap_or(0), has_lapsed_owner: row.flag(4) }
        } else {
            State::Taken
        })
    }

    /// A row of ours has no expiry either once it has lost its mark, as in a restore.
    pub fn inspection(&self, state: State, reply: &Reply) -> Inspection {
        let is_endless = state == State::Taken && reply.first("row").is_some_and(|row| !row.flag(3) && !row.flag(6));
        let inspection = self.layout.inspection(state.occupant());
        Inspection { warning: is_endless.then(|| ENDLESS.into()).or(inspection.warning), ..inspection }
    }

    pub fn shows_ours(reply: &Reply) -> bool {
        reply.first("row").is_some_and(|row| row.flag(2))
    }

    pub fn read(&self) -> String {
        let flags = [self.is_exact(), self.is_ours(), self.is_free(), self.has_owner()].map(|it| flag(&it)).join(", ");
        let version = self.layout.version.as_ref().map_or("0".into(), |column| self.column(column));
        let has_expiry = flag(&self.has_expiry());
        format!("SELECT 'row', {flags}, {version}, {has_expiry} FROM {} WHERE {}", self.table, self.at())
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

    /// What `mint` issued.
    pub fn token(&self, reply: &Reply, floor: FencingToken) -> Result<FencingToken, Fault> {
        if self.layout.tokens.is_none() {
            return Ok(floor);
        }
        let token = reply.first("token").and_then(|token| token.number(1)).map(FencingToken);
        token.ok_or_else(|| Fault::refused(format!("the token table beside {} kept no token", self.layout.title)))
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

    /// Whether the table of owners has a record of this very row that meets `condition`.
    fn has_record(&self, condition: impl Fn(&str) -> String) -> String {
        self.layout.owners.as_ref().map_or("FALSE".into(), |owners| {
            let of_this_row = format!("{owners}.lock_key = {} AND {owners}.row_mark = {}", self.key, self.mark());
            format!("EXISTS (SELECT 1 FROM {owners} WHERE {of_this_row} AND {})", condition(owners))
        })
    }

    /// Tells the row that we wrote from a later one with the same key. In MySQL a foreign key sees to deleted rows.
    fn mark(&self) -> String {
        let dialect = self.layout.dialect;
        match (&self.layout.owner, dialect, &self.layout.expiry) {
            (Some(owner), ..) => dialect.bytes(&self.column(owner)),
            (None, Dialect::Postgres, _) => format!("{}.xmin::text", self.table),
            (None, Dialect::MySql, Some(expiry)) => dialect.bytes(&self.column(expiry)),
            (None, Dialect::MySql, None) => "''".into(),
        }
    }

    /// The row that the unique index takes for this key, under the column's own collation.
    fn at(&self) -> String {
        format!("{} = {}", self.column(&self.layout.key), self.key)
    }

    fn is_exact(&self) -> String {
        format!("{} = {}", self.layout.dialect.bytes(&self.column(&self.layout.key)), self.key_text)
    }

    fn is_ours(&self) -> String {
        let names_us = match &self.layout.owner {
            Some(owner) => format!("{} = {}", self.layout.dialect.bytes(&self.column(owner)), self.us),
            None => self.has_record(|owners| format!("{owners}.client_id = {}", self.us)),
        };
        format!("({} AND {names_us})", self.is_exact())
    }

    fn has_owner(&self) -> String {
        match &self.layout.owner {
            Some(it) => {
                format!("COALESCE({}, '') NOT IN ('', {NIL_UUID})", self.layout.dialect.bytes(&self.column(it)))
            }
            None => self.has_record(|_| "TRUE".into()),
        }
    }

    fn has_expiry(&self) -> String {
        match &self.layout.expiry {
            Some(expiry) => format!("{} IS NOT NULL", self.column(expiry)),
            None => self.has_record(|_| "TRUE".into()),
        }
    }

    /// A row with no expiry never lapses.
    fn has_lapsed(&self) -> String {
        match &self.layout.expiry {
            Some(expiry) => format!("{} < {}", self.column(expiry), self.now(self.layout.zone.as_deref())),
            None => self.has_record(|owners| format!("{owners}.expire_time < {}", self.now(None))),
        }
    }

    /// To `UniqueRow` the row itself is the lock. The other recipes keep rows that nobody holds.
    fn is_free(&self) -> String {
        if self.layout.recipe == SqlRecipe::UniqueRow {
            return self.has_lapsed();
        }
        let no_expiry = self.layout.expiry.as_ref().map_or("TRUE".into(), |it| format!("{} IS NULL", self.column(it)));
        format!("({} OR ({no_expiry} AND NOT ({})))", self.has_lapsed(), self.has_owner())
    }

    /// A whole lease ahead, even after the column has rounded it down and the zone has changed its clocks either way.
    fn new_expiry(&self, column: &Column) -> String {
        let (dialect, zone) = (self.layout.dialect, self.layout.zone.as_deref());
        let ahead = self.lease + Duration::from_secs(1) / 10_u32.pow(column.precision.min(6));
        match zone {
            Some(_) => format!("GREATEST({}, {})", dialect.clock(ahead, zone), dialect.later(&self.now(zone), ahead)),
            None => dialect.clock(ahead, None),
        }
    }

    fn nobody(&self) -> String {
        match &self.layout.owner {
            Some(owner) if owner.is_nullable => "NULL",
            Some(owner) if owner.kind == Kind::Uuid => NIL_UUID,
            _ => "''",
        }
        .into()
    }

    fn now(&self, zone: Option<&str>) -> String {
        self.layout.dialect.clock(Duration::ZERO, zone)
    }

    fn column(&self, column: &Column) -> String {
        format!("{}.{}", self.table, self.layout.dialect.name(&column.name))
    }
}
