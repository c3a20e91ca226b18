//! The share of a database's connections that session locks may keep, so that its applications can still log in.
//!
//! The server does the counting, with locks of its own that end with the session. So one share covers all namespaces,
//! operators and clusters, by whatever name they reach the server.

use std::sync::Arc;

use super::{
    advisory::RESERVED_PREFIX,
    connection::{Connection, Reply},
    dialect::Dialect,
    failure::Failure,
    pool::Pool,
    session::CHECK_MARK,
};
use crate::api::condition::Fault;

/// Session locks get one in so many of the connections that a limit allows.
const DIVISOR: i64 = 4;

/// Bounds the statement that tries MySQL's slots in turn.
const MAX_SHARE: i64 = 1000;

/// The PostgreSQL advisory lock that every holder of a session lock shares: "dist" and "lock" in ASCII.
pub const MARKER: (i32, i32) = (0x6469_7374, 0x6c6f_636b);

/// The limits on connections that apply to this login.
pub struct Quota {
    dialect: Dialect,
    limits: Vec<Limit>,
}

struct Limit {
    scope: Scope,
    connections: i64,
}

#[derive(Clone, Copy)]
enum Scope {
    Role,
    Database,
    Server,
}

impl Quota {
    pub fn unlimited(dialect: Dialect) -> Self {
        Self { dialect, limits: Vec::new() }
    }

    pub async fn find(pool: &Arc<Pool>) -> Result<Self, Failure> {
        let reply = pool.commit(&[Self::query(pool.dialect()).into()]).await?;
        Ok(Self::read(pool.dialect(), &reply))
    }

    /// Counts an open transaction among the holders until it is rolled back, which happens at once if there is no room.
    /// The query `also` travels in the same message.
    pub async fn join(
        &self,
        pool: &Pool,
        connection: Connection,
        also: Option<String>,
    ) -> Result<(Connection, Reply), Failure> {
        let mut statements = self.count_in();
        statements.extend(also);
        // A server with no limits leaves nothing else to send.
        statements.push(CHECK_MARK.into());
        let (connection, reply) = pool.send(connection, &statements.join("; ")).await?;
        if let Err(fault) = self.check(&reply, &pool.address.server) {
            pool.roll_back(connection).await;
            return Err(fault.into());
        }
        Ok((connection, reply))
    }

    fn query(dialect: Dialect) -> &'static str {
        match dialect {
            Dialect::Postgres => {
                "SELECT 'limits', (SELECT rolconnlimit FROM pg_roles WHERE rolname = session_user), \
                 (SELECT datconnlimit FROM pg_database WHERE datname = current_database()), \
                 current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int"
            }
            Dialect::MySql => "SELECT 'limits', @@max_user_connections, NULL, @@max_connections",
        }
    }

    /// Reads the reply to `query`, in which 0 and -1 stand for no limit.
    fn read(dialect: Dialect, reply: &Reply) -> Self {
        let limit = |(scope, column)| {
            let connections = reply.first("limits")?.number(column)?;
            (connections > 0).then_some(Limit { scope, connections })
        };
        let columns = [(Scope::Role, 1), (Scope::Database, 2), (Scope::Server, 3)];
        Self { dialect, limits: columns.into_iter().filter_map(limit).collect() }
    }

    fn count_in(&self) -> Vec<String> {
        let mut statements = Vec::new();
        if self.dialect == Dialect::Postgres {
            // The marker comes before the count, so that of two sessions that race, the later sees the earlier.
            statements.push(format!("SELECT pg_advisory_xact_lock_shared({}, {})", MARKER.0, MARKER.1));
        }
        statements.extend(self.limits.iter().map(|limit| match self.dialect {
            Dialect::Postgres => limit.count_markers(),
            Dialect::MySql => limit.take_slot(),
        }));
        statements
    }

    /// Fails if the reply to `count_in` shows that a share was used up.
    fn check(&self, reply: &Reply, server: &str) -> Result<(), Fault> {
        let mut answers = self.limits.iter().zip(reply.all("room"));
        let Some((limit, _)) = answers.find(|(_, room)| !room.flag(1)) else { return Ok(()) };
        let scope = match limit.scope {
            Scope::Role => "this role",
            Scope::Database => "this database",
            Scope::Server => "in all",
        };
        Err(Fault::refused(format!(
            "Advisory and Pessimistic locks already use their share of the server at {server}, {} of the {} \
             connections that it allows {scope}, so this lock waits until one is released; raise that limit, or use \
             the recipe UniqueRow",
            limit.share(),
            limit.connections
        )))
    }
}

impl Limit {
    fn share(&self) -> i64 {
        (self.connections / DIVISOR).clamp(1, MAX_SHARE)
    }

    /// Every role can see the locks of all sessions, in all of the server's databases.
    fn count_markers(&self) -> String {
        let in_scope = match self.scope {
            Scope::Role => "usename = session_user",
            Scope::Database => "datname = current_database()",
            Scope::Server => "TRUE",
        };
        format!(
            "SELECT 'room', COUNT(*) <= {} FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) \
             WHERE locktype = 'advisory' AND classid = {} AND objid = {} AND objsubid = 2 AND {in_scope}",
            self.share(),
            MARKER.0,
            MARKER.1
        )
    }

    /// MySQL hides other users' sessions, but its named locks are common to all. CASE stops at the first that is free.
    fn take_slot(&self) -> String {
        let scope = match self.scope {
            Scope::Role => "CRC32(CURRENT_USER())",
            Scope::Database | Scope::Server => "'server'",
        };
        let try_slot = |slot| format!("WHEN GET_LOCK(CONCAT('{RESERVED_PREFIX}', {scope}, ':{slot}'), 0) THEN 1 ");
        format!("SELECT 'room', CASE {} ELSE 0 END", (0..self.share()).map(try_slot).collect::<String>())
    }
}
