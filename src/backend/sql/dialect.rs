//! Where the SQL of the two families differs. Users' text enters a statement only through `name` and `text`.

use std::time::Duration;

/// MySQL ends a connection that is silent for this long, and so a failed transaction whose rollback never arrived.
pub const MYSQL_IDLE_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// MariaDB too. It alone runs what stands in `/*M! */`.
    MySql,
}

/// How the table's times relate to those of our sessions, which run in UTC.
pub enum Zone {
    Same,
    /// The columns have no zone, and hold the wall clock of this one.
    Named(String),
    /// Applications send the wall clock of this zone, and MySQL's TIMESTAMP takes that for the server's own.
    NamedAsServers(String),
}

impl Dialect {
    pub fn name(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::MySql => format!("`{}`", name.replace('`', "``")),
        }
    }

    pub fn qualified(self, schema: Option<&str>, table: &str) -> String {
        schema.into_iter().chain([table]).map(|part| self.name(part)).collect::<Vec<_>>().join(".")
    }

    /// A literal that reads the same under every setting of the server, and takes the type of the column it meets.
    pub fn text(self, text: &str) -> String {
        match self {
            Self::Postgres => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
            Self::MySql => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }

    /// The value as text that compares byte for byte, whatever its type and collation.
    pub fn bytes(self, value: &str) -> String {
        match self {
            Self::Postgres => format!("({value}::text COLLATE \"C\")"),
            Self::MySql => format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)"),
        }
    }

    /// The database's clock, `ahead` from now, as a column in `zone` holds it.
    pub fn clock(self, ahead: Duration, zone: &Zone) -> String {
        let now = match self {
            Self::Postgres => "clock_timestamp()",
            Self::MySql => "UTC_TIMESTAMP(6)",
        };
        let instant = self.later(now, ahead);
        match zone {
            Zone::Same => instant,
            Zone::Named(zone) => self.wall_clock(&instant, zone),
            Zone::NamedAsServers(zone) => {
                format!("CONVERT_TZ({}, @@global.time_zone, '+00:00')", self.wall_clock(&instant, zone))
            }
        }
    }

    /// The database's clock in seconds since 1970, with their fraction.
    pub fn unix_time(self) -> &'static str {
        match self {
            Self::Postgres => "EXTRACT(epoch FROM clock_timestamp())",
            Self::MySql => "UNIX_TIMESTAMP(NOW(6))",
        }
    }

    fn wall_clock(self, instant: &str, zone: &str) -> String {
        match (self, self.text(zone)) {
            // Sessions run in UTC, and MySQL knows that name only from its zone tables.
            _ if zone.eq_ignore_ascii_case("UTC") => instant.into(),
            // As plain text, PostgreSQL would read an offset with POSIX's reversed sign.
            (Self::Postgres, offset) if zone.starts_with(['+', '-']) => {
                format!("({instant} AT TIME ZONE {offset}::interval)")
            }
            (Self::Postgres, zone) => format!("({instant} AT TIME ZONE {zone})"),
            (Self::MySql, zone) => format!("CONVERT_TZ({instant}, '+00:00', {zone})"),
        }
    }

    pub fn later(self, time: &str, by: Duration) -> String {
        match (self, by.as_micros()) {
            (_, 0) => time.into(),
            (Self::Postgres, micros) => format!("({time} + INTERVAL '{} seconds')", micros as f64 / 1e6),
            (Self::MySql, micros) => format!("({time} + INTERVAL {micros} MICROSECOND)"),
        }
    }

    /// A query whose reply `Pool::check_writable` reads.
    pub fn ask_if_read_only(self) -> String {
        let is_read_only = match self {
            Self::Postgres => "current_setting('transaction_read_only') = 'on'",
            // Aurora's readers show only the second.
            Self::MySql => "CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only",
        };
        format!("SELECT 'read_only', {is_read_only}")
    }

    /// Run once on each connection. PostgreSQL gets none, as a pooler would pass them on to other clients.
    ///
    /// Under READ COMMITTED InnoDB locks no gaps. One second is the shortest wait for a lock that MySQL allows;
    /// MariaDB allows none, but then SKIP LOCKED fails its transaction.
    pub fn session_settings(self) -> Option<String> {
        (self == Self::MySql).then(|| {
            format!(
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                 SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
                 completion_type = 0, sql_safe_updates = 0, foreign_key_checks = 1, lock_wait_timeout = 1, \
                 wait_timeout = {}, innodb_lock_wait_timeout = 1 \
                 /*M! , idle_transaction_timeout = 0, \
                 idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0 */",
                MYSQL_IDLE_LIMIT.as_secs()
            )
        })
    }

    /// One message that commits all of `statements` or none.
    pub fn transaction(self, statements: &[String]) -> String {
        let statements = statements.join("; ");
        match self {
            // With no BEGIN, the server itself ends the transaction with the message, on an error too.
            Self::Postgres => format!(
                "{POSTGRES_SETTINGS}; \
                 SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'; \
                 {statements}"
            ),
            Self::MySql => format!("BEGIN; {statements}; COMMIT"),
        }
    }

    /// One message that leaves its transaction open, until the server has heard nothing for `silence`.
    pub fn open_transaction(self, silence: Duration, statements: &[String]) -> String {
        let (seconds, statements) = (silence.as_secs(), statements.join("; "));
        match self {
            Self::Postgres => format!(
                "BEGIN; {POSTGRES_SETTINGS}; SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'; \
                 SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) <> '0'; \
                 {statements}"
            ),
            Self::MySql => format!("SET SESSION wait_timeout = {seconds}; BEGIN; {statements}"),
        }
    }

    /// Ends whatever is open, and makes the connection fit to use again.
    pub fn rollback(self) -> String {
        match self {
            Self::Postgres => "ROLLBACK".into(),
            Self::MySql => {
                format!("ROLLBACK; DO RELEASE_ALL_LOCKS(); SET SESSION wait_timeout = {}", MYSQL_IDLE_LIMIT.as_secs())
            }
        }
    }
}

/// Under READ COMMITTED an idle transaction keeps no snapshot, which CREATE INDEX CONCURRENTLY would wait for.
const POSTGRES_SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '50ms'; \
                                 SET LOCAL client_min_messages = error";

/// A condition as 1 or 0, where NULL counts as false.
pub fn flag(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN 1 ELSE 0 END")
}
