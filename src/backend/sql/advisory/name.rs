//! What names an advisory lock, and the statements that take it and look at it.

use crate::{
    api::{Occupant, condition::Fault, stores::advisory_number},
    backend::sql::{
        connection::Reply,
        dialect::{Dialect, flag},
        key::Key,
        quota,
    },
};

const MAX_MYSQL_CHARACTERS: usize = 64;

/// Starts the names of the MySQL locks that we take for purposes of our own.
pub const RESERVED_PREFIX: &str = "distlock:";

#[derive(Debug, PartialEq)]
pub enum Name {
    /// PostgreSQL keeps single numbers and pairs apart.
    Number(i64),
    Pair(i32, i32),
    /// MySQL's and MariaDB's.
    Text(String),
}

impl Name {
    pub fn of(dialect: Dialect, key: &Key) -> Result<Self, Fault> {
        let name = match dialect {
            Dialect::Postgres => Self::numbered(key),
            Dialect::MySql => Self::named(key),
        };
        name.map_err(|why| key.refuse("an advisory lock", why))
    }

    /// A lock of our own that stands for `subject`.
    pub fn marker(dialect: Dialect, subject: &str) -> Self {
        match dialect {
            Dialect::Postgres => Self::Number(advisory_number(subject)),
            Dialect::MySql => Self::Text(format!("{RESERVED_PREFIX}row:{}", advisory_number(subject))),
        }
    }

    /// In PostgreSQL the transaction has the lock, so that a pooler cannot pass it on. It excludes a session's too.
    pub fn try_lock(&self) -> String {
        let call = match self {
            Self::Number(number) => format!("pg_try_advisory_xact_lock('{number}'::bigint)"),
            Self::Pair(first, second) => format!("pg_try_advisory_xact_lock('{first}'::int, '{second}'::int)"),
            Self::Text(name) => format!("GET_LOCK({}, 0)", Dialect::MySql.text(name)),
        };
        format!("SELECT 'granted', {call}")
    }

    pub fn was_locked(reply: &Reply) -> bool {
        reply.first("granted").is_some_and(|granted| granted.flag(1))
    }

    /// Does not take the lock even for a moment, as some libraries give up after a single try.
    pub fn look(&self) -> String {
        let in_pg_locks = |high: u32, low: u32, kind: u8| {
            format!(
                "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
                 AND classid = {high} AND objid = {low} AND objsubid = {kind})"
            )
        };
        let is_taken = match self {
            Self::Number(number) => in_pg_locks((number >> 32) as u32, *number as u32, 1),
            Self::Pair(first, second) => in_pg_locks(first.cast_unsigned(), second.cast_unsigned(), 2),
            Self::Text(name) => format!("IS_USED_LOCK({}) IS NOT NULL", Dialect::MySql.text(name)),
        };
        format!("SELECT 'taken', {}", flag(&is_taken))
    }

    /// What `look` found, from a session that does not have the lock.
    pub fn occupant(reply: &Reply) -> Occupant {
        if reply.first("taken").is_some_and(|taken| taken.flag(1)) { Occupant::Other } else { Occupant::Nobody }
    }

    fn numbered(key: &Key) -> Result<Self, &'static str> {
        if key.id().is_some_and(|id| id.contains([',', ' '])) {
            return Err("an ID in a number has no comma or space");
        }
        let name = match key.text.split_once(',') {
            Some((first, second)) => plain(first).zip(plain(second.trim_start())).map(|(a, b)| Self::Pair(a, b)),
            None => plain(&key.text).map(Self::Number),
        };
        match name {
            Some(name) if name == Self::Pair(quota::MARKER.0, quota::MARKER.1) => {
                Err("distlock reserves that pair of numbers for itself")
            }
            Some(name) => Ok(name),
            None => Err(
                "in PostgreSQL it is one signed 64-bit integer, or two 32-bit ones with a comma, with no leading zero",
            ),
        }
    }

    fn named(key: &Key) -> Result<Self, &'static str> {
        if key.text.chars().count() > MAX_MYSQL_CHARACTERS || key.text.contains('\0') {
            return Err("in MySQL it has at most 64 characters, and no NUL");
        }
        if key.text.to_lowercase().starts_with(RESERVED_PREFIX) {
            return Err("distlock reserves the names that start with distlock: for itself");
        }
        // MySQL turns a name into lower case, in a character set of three bytes.
        if key.id().is_some_and(|id| id != id.to_lowercase() || id.chars().any(|it| it.len_utf8() > 3)) {
            return Err("MySQL does not preserve capital letters or emoji in a lock's name");
        }
        Ok(Self::Text(key.text.clone()))
    }
}

/// Takes only the one spelling that a number has, so that two keys never mean one lock.
fn plain<T: std::str::FromStr + ToString>(text: &str) -> Option<T> {
    text.parse().ok().filter(|number: &T| number.to_string() == text)
}
