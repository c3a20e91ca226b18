//! What went wrong, in our own words: a server's message may quote stored values, so only its code is read.

use std::{io, time::Duration};

use sqlx::{error::DatabaseError, mysql::MySqlDatabaseError};
use tokio::time::{Instant, sleep};

use super::relay::Refusal;
use crate::{
    api::condition::Fault,
    backend::{dial, tls},
};

/// For how long a call tries again while another session has a row locked, and how often.
const PATIENCE: Duration = Duration::from_millis(400);
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Another session has locked the row or the table.
    Contended,
    /// Another session was first to insert the row or create the table.
    Duplicate,
    /// A table or column is not there.
    Missing,
    /// A column's width or character set does not take the key.
    Unstorable,
    /// The role lacks a right.
    Forbidden,
    /// The connection is gone, or leads to a server that is no longer of use.
    Disconnected,
    Other,
}

impl Failure {
    pub fn new(server: &str, error: &sqlx::Error) -> Self {
        let disconnected = |fault| Self { cause: Cause::Disconnected, fault };
        match error {
            sqlx::Error::Database(error) => from_code(server, &**error),
            sqlx::Error::Io(error) if is_for_another_name(error) => disconnected(Fault::denied(format!(
                "TLS with the database at {server} failed: its certificate is for another name; reach it by a name that the certificate lists, or put its own CA in tls and set sslmode=verify-ca"
            ))),
            sqlx::Error::Io(error) => disconnected(dial::fault(&format!("the database at {server}"), error)),
            sqlx::Error::Tls(_) => disconnected(Fault::denied(format!(
                "TLS with {server} could not start; turn it on at the server, or remove tls and sslmode"
            ))),
            sqlx::Error::Configuration(error) if error.is::<Refusal>() => {
                disconnected(Fault::denied(format!("the database at {server} {error}")))
            }
            _ => disconnected(unintelligible(server)),
        }
    }

    pub fn timed_out(server: &str) -> Self {
        let fault = Fault::unreachable(format!(
            "the database at {server} did not answer in time; check its load and the network"
        ));
        Self { cause: Cause::Disconnected, fault }
    }

    /// Whether the tables, or the role's rights on them, may have changed since they were last read.
    pub fn suggests_changed_tables(&self) -> bool {
        matches!(self.cause, Cause::Missing | Cause::Forbidden)
    }

    pub fn lost_a_race(&self) -> bool {
        matches!(self.cause, Cause::Contended | Cause::Duplicate)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { cause: Cause::Other, fault }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.fault
    }
}

/// Repeats `call` for a moment if it fails because another session has a row locked.
pub async fn while_contended<T, F: Future<Output = Result<T, Failure>>>(call: impl Fn() -> F) -> Result<T, Failure> {
    let (start, mut pause) = (Instant::now(), PAUSE);
    loop {
        match call().await {
            Err(failure) if failure.cause == Cause::Contended && start.elapsed() < PATIENCE => sleep(pause).await,
            outcome => return outcome,
        }
        pause += PAUSE;
    }
}

pub fn unintelligible(server: &str) -> Fault {
    Fault::unreachable(format!(
        "{server} does not answer as this kind of database does, or asks for a login method other than a password or certificate; check the url's scheme and port"
    ))
}

pub fn read_only(server: &str) -> Failure {
    let fault = Fault::refused(format!("the database at {server} is read-only; point the url at the primary"));
    Failure { cause: Cause::Disconnected, fault }
}

fn is_for_another_name(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
    cause.is_some_and(tls::is_for_another_name)
}

/// PostgreSQL's SQLSTATEs have five characters, and MySQL's numbers four.
fn from_code(server: &str, error: &dyn DatabaseError) -> Failure {
    let code = match error.try_downcast_ref::<MySqlDatabaseError>() {
        Some(error) => error.number().to_string(),
        None => error.code().unwrap_or_default().into_owned(),
    };
    if code.len() > 5 || !code.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Failure { cause: Cause::Disconnected, fault: unintelligible(server) };
    }
    let (cause, fault, why): (_, fn(String) -> Fault, _) = match code.as_str() {
        "55P03" | "40001" | "40P01" | "1020" | "1205" | "1213" | "3572" => (
            Cause::Contended,
            Fault::unreachable,
            "has the row or its table locked for another session; end that session",
        ),
        "23505" | "42P07" | "42710" | "1050" | "1062" => {
            (Cause::Duplicate, Fault::refused, "refused a duplicate; look for a second unique index on the lock table")
        }
        "42P01" | "42703" | "1054" | "1146" => (
            Cause::Missing,
            Fault::refused,
            "lacks a table or column; check table and columns in the spec, and the _distlock_ tables beside the lock \
             table",
        ),
        "42501" | "1142" | "1143" => (
            Cause::Forbidden,
            Fault::denied,
            "denied a privilege; grant the role SELECT, INSERT, UPDATE and DELETE on the lock table and the \
             _distlock_ tables beside it",
        ),
        "28000" | "28P01" | "1044" | "1045" | "1130" | "1698" | "1820" | "1862" | "3118" | "3159" | "4151" => (
            Cause::Other,
            Fault::denied,
            "refused the login; check the user, its password, its access to the database, and whether it needs tls",
        ),
        "08P01" => (
            Cause::Disconnected,
            Fault::unreachable,
            "rejected the connection; see its log. PgBouncer does this for a wrong password or database, options in \
             the url, a full pool or a server that is down",
        ),
        "3D000" | "3F000" | "1049" => (Cause::Other, Fault::refused, "has no such database or schema; create it"),
        "25006" | "1036" | "1290" | "1792" | "1836" | "1874" => return read_only(server),
        "22001" | "22021" | "22P05" | "1267" | "1270" | "1366" | "1406" | "3854" | "3988" => (
            Cause::Unstorable,
            Fault::refused,
            "cannot hold this key in the column's width or character set; change the key or the column",
        ),
        "22003" | "1264" | "1690" => (
            Cause::Other,
            Fault::refused,
            "found the key, the version or the token too large for its column; make that column a BIGINT",
        ),
        "22023" => (Cause::Other, Fault::invalid, "does not know this timeZone; use a name such as Europe/Berlin"),
        "1005" | "1822" | "6125" => (
            Cause::Other,
            Fault::refused,
            "could not create one of the _distlock_ tables; a lock table with no owner column must have no \
             partitions, and must have an index on its whole key",
        ),
        "42601" | "42883" | "1064" | "1193" | "1235" | "1305" => (
            Cause::Other,
            Fault::refused,
            "does not understand a statement; use PostgreSQL 12, MySQL 8.0 or MariaDB 10.6, or a later version",
        ),
        "1665" => (Cause::Other, Fault::refused, "has binlog_format STATEMENT; set it to ROW or MIXED"),
        "53300" | "1040" | "1203" | "1226" => (
            Cause::Other,
            Fault::unreachable,
            "has no connection to spare; raise the connection limit of the server or the role",
        ),
        "25P03" | "57P01" | "57P02" | "57P03" | "57P05" | "1053" | "1927" | "4031" => (
            Cause::Disconnected,
            Fault::unreachable,
            "ended the connection, or is starting or stopping; if this lasts, see its log",
        ),
        _ => (Cause::Other, Fault::refused, "refused a statement; look up the error code, or see the server's log"),
    };
    Failure { cause, fault: fault(format!("the database at {server} {why} (error {code})")) }
}
