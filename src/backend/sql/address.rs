//! From a URL and Secrets to connection options. The driver's own parser would read the operator's files and sockets.

use percent_encoding::percent_decode_str;
use sqlx::{
    ConnectOptions,
    mysql::{MySqlConnectOptions, MySqlSslMode},
    postgres::{PgConnectOptions, PgSslMode},
};
use url::{Host, ParseError, Url};

use super::{
    dialect::Dialect,
    relay::{Relay, Trust},
};
use crate::{
    api::condition::Fault,
    backend::{Secrets, dial, tls},
};

/// The driver reads these, and has no way to unset them.
const STICKY_VARIABLES: [&str; 4] = ["PGHOSTADDR", "PGOPTIONS", "PGSSLCERT", "PGSSLKEY"];

/// Options for other drivers that share the URL. None changes which server, table or protection is meant.
const IGNORED_OPTIONS: [&str; 5] = ["charset", "connect_timeout", "parsetime", "pgbouncer", "application_name"];

const SCHEMES: &str = "it must start with postgres://, postgresql://, mysql:// or mariadb://";
const PUNCTUATION: &str = "percent-encode any '@', '/', '?' or '#' in the password, or use passwordFrom";

pub struct Address {
    pub dialect: Dialect,
    /// `host:port`, the only part that messages may show.
    pub server: String,
    pub database: String,
    pub options: Options,
    /// Without it, the driver dials the server itself.
    pub relay: Option<Relay>,
}

#[derive(Clone)]
pub enum Options {
    Postgres(PgConnectOptions),
    MySql(MySqlConnectOptions),
}

struct Login {
    host: String,
    port: u16,
    user: String,
    password: String,
    database: String,
    tls_mode: TlsMode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TlsMode {
    /// No TLS. Whoever answers may have the password.
    Disable,
    /// TLS if the server offers it. The server is not verified, and may not have the password.
    Prefer,
    /// TLS with whoever answers, who may have the password.
    Require,
    /// TLS with a server whose certificate is trusted and has its name.
    Verify,
}

impl Address {
    pub fn parse(url: &str, secrets: &Secrets) -> Result<Self, Fault> {
        let url = Url::parse(url).map_err(|error| match error {
            ParseError::RelativeUrlWithoutBase => malformed(SCHEMES),
            error => malformed(&format!("{error}; {PUNCTUATION}")),
        })?;
        let (dialect, default_port) = match url.scheme() {
            "postgres" | "postgresql" => (Dialect::Postgres, 5432),
            "mysql" | "mariadb" => (Dialect::MySql, 3306),
            "jdbc" => return Err(malformed(&format!("{SCHEMES}; drop jdbc: and that driver's own options"))),
            _ => return Err(malformed(SCHEMES)),
        };
        let login = Login::read(&url, default_port, secrets)?;
        let server = format!("{}:{}", url.host_str().unwrap_or_default(), login.port);
        let database = login.database_or_default().into();
        let options = match dialect {
            Dialect::Postgres => Options::Postgres(login.for_postgres()?),
            Dialect::MySql => Options::MySql(login.for_mysql()?),
        };
        let dialled = dial::Address::parse(&server, login.port)
            .ok_or_else(|| malformed("it must name a host by its DNS name or IP address, and a port above 0"))?;
        let relay = login.trust(secrets)?.map(|trust| Relay::new(dialled, trust));
        Ok(Self { dialect, server, database, options, relay })
    }
}

impl Options {
    /// The same login through a Unix socket, and the path at which the driver will look for that socket.
    pub fn through_socket(&self, name: &str) -> (Self, String) {
        match self {
            Self::Postgres(options) => {
                let path = format!("{name}/.s.PGSQL.{}", options.get_port());
                (Self::Postgres(options.clone().socket(name)), path)
            }
            Self::MySql(options) => (Self::MySql(options.clone().socket(name)), name.into()),
        }
    }
}

impl Login {
    fn read(url: &Url, default_port: u16, secrets: &Secrets) -> Result<Self, Fault> {
        // A password was cut short by one of its own characters, and the rest of it now passes for the host.
        let has_stray_at = url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@'));
        if has_stray_at || url.fragment().is_some() {
            return Err(malformed(PUNCTUATION));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) if !host.to_string().contains(['%', ',']) => host.to_string(),
            _ => return Err(malformed("it must name one host, and no socket")),
        };
        let mut login = Self {
            host,
            port: url.port().unwrap_or(default_port),
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
            database: decode(url.path().trim_start_matches('/'))?,
            tls_mode: TlsMode::Prefer,
        };
        for (name, value) in url.query_pairs() {
            match name.to_ascii_lowercase().as_str() {
                "user" => login.user = value.into(),
                "password" => login.password = value.into(),
                "sslmode" | "ssl-mode" => login.tls_mode = TlsMode::parse(&value)?,
                name if IGNORED_OPTIONS.contains(&name) => {}
                _ => {
                    return Err(Fault::invalid(
                        "the sql url has an option other than sslmode, user and password; remove it. Certificates go in tls, and a schema in table",
                    ));
                }
            }
        }
        if let Some(password) = &secrets.password {
            login.password.clone_from(password);
        }
        if secrets.tls.is_some() {
            login.tls_mode = TlsMode::Verify;
        }
        if login.user.is_empty() {
            return Err(malformed("it names no user"));
        }
        // NUL ends a field of the login message, so what follows it would be read as further settings.
        if [&login.user, &login.password, &login.database].iter().any(|text| text.contains('\0')) {
            return Err(malformed("the user, password or database has a NUL character; remove it"));
        }
        Ok(login)
    }

    fn database_or_default(&self) -> &str {
        if self.database.is_empty() { &self.user } else { &self.database }
    }

    /// What the relay is to enforce. `None` where the url itself waives every check, which the driver can do alone.
    fn trust(&self, secrets: &Secrets) -> Result<Option<Trust>, Fault> {
        Ok(match self.tls_mode {
            TlsMode::Disable | TlsMode::Require => None,
            TlsMode::Prefer => Some(Trust::Unverified { tls: tls::unverified_connector() }),
            TlsMode::Verify => {
                let secret = secrets.tls.clone().unwrap_or_default();
                let tls = tls::connector(&secret, &tls::roots(&secret)?)?;
                Some(Trust::Verified { tls, password: self.password.clone() })
            }
        })
    }

    fn for_postgres(&self) -> Result<PgConnectOptions, Fault> {
        if let Some(name) = STICKY_VARIABLES.iter().find(|name| std::env::var_os(name).is_some()) {
            return Err(Fault::invalid(format!(
                "the operator's {name} would apply to this lock; unset it in the operator's environment"
            )));
        }
        // Even what is empty is set, to displace what the driver took from the environment.
        Ok(PgConnectOptions::new_without_pgpass()
            .host(&self.host)
            .port(self.port)
            .username(&self.user)
            .password(&self.password)
            .database(self.database_or_default())
            .ssl_mode(if self.tls_mode == TlsMode::Require { PgSslMode::Require } else { PgSslMode::Disable })
            .application_name("distlock")
            // PgBouncer refuses a client that sends it.
            .extra_float_digits(None)
            .disable_statement_logging())
    }

    fn for_mysql(&self) -> Result<MySqlConnectOptions, Fault> {
        if self.database.is_empty() {
            return Err(malformed("it names no database"));
        }
        Ok(MySqlConnectOptions::new()
            .host(&self.host)
            .port(self.port)
            .username(&self.user)
            .password(&self.password)
            .database(&self.database)
            .ssl_mode(if self.tls_mode == TlsMode::Require { MySqlSslMode::Required } else { MySqlSslMode::Disabled })
            .enable_cleartext_plugin(matches!(self.tls_mode, TlsMode::Require | TlsMode::Disable))
            .disable_statement_logging())
    }
}

impl TlsMode {
    /// Takes libpq's words and MySQL's alike.
    fn parse(mode: &str) -> Result<Self, Fault> {
        Ok(match mode.to_ascii_lowercase().as_str() {
            "disable" | "disabled" => Self::Disable,
            "allow" | "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            // Anyone can get a certificate from a public CA, so verify-ca has to check the name too.
            "verify-ca" | "verify_ca" | "verify-full" | "verify_identity" => Self::Verify,
            _ => return Err(malformed("sslmode must be disable, prefer, require, verify-ca or verify-full")),
        })
    }
}

fn decode(text: &str) -> Result<String, Fault> {
    Ok(percent_decode_str(text)
        .decode_utf8()
        .map_err(|_| malformed("a percent escape is not UTF-8; write a '%' itself as %25"))?
        .into())
}

fn malformed(why: &str) -> Fault {
    Fault::invalid(format!("the sql url is not of the form postgres://user@host:port/database: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for (url, server) in [
            ("postgres://app@db/orders", "db:5432"),
            ("PostgreSQL://app:p%40ss@db:6432/orders?sslmode=Require&connect_timeout=5", "db:6432"),
            ("postgres://db/orders?user=app@tenant&password=secret", "db:5432"),
            ("mysql://app@[::1]/orders?ssl-mode=VERIFY_IDENTITY&parseTime=true", "[::1]:3306"),
            ("MariaDB://app@10.0.0.1:3307/orders", "10.0.0.1:3307"),
        ] {
            assert_eq!(Address::parse(url, &Secrets::default()).map(|address| address.server), Ok(server.into()));
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for (url, cause) in [
            ("jdbc:postgresql://db/orders?password=hunter2", "drop jdbc:"),
            ("host=db user=app password=hunter2", "must start with"),
            ("postgres://db/orders", "no user"),
            ("mysql://app:hunter2@db", "no database"),
            ("postgres://app:x@hunter2/x@db/orders", "percent-encode"),
            ("postgres://app:x@hunter2?x@db/orders", "percent-encode"),
            ("postgres://app:hunter2/x@db/orders", "invalid port number; percent-encode"),
            ("postgres://app@%2Fsockets/orders", "no socket"),
            ("postgres://app@db/orders?host=/sockets", "remove it"),
            ("postgres://app@db/orders?sslkey=/hunter2", "remove it"),
            ("mysql://app@db/orders?socket=/hunter2", "remove it"),
            ("postgres://app@db/orders?sslmode=hunter2", "sslmode must be"),
            ("postgres://app%00options@db/orders", "NUL"),
        ] {
            let Err(Fault { message, .. }) = Address::parse(url, &Secrets::default()) else { panic!("took {url}") };
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
