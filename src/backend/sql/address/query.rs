//! A URL's options. Each is honoured, is known to make no difference to a lock, or is refused by name.

use url::Url;

use super::login::Product;
use crate::{
    api::condition::Fault,
    backend::{
        Tls,
        sql::relay::{Terms, TlsMode},
    },
};

/// These tune another driver's pool, time-outs, statements or types. None changes which server, table or protection is
/// meant. Like all names here, they are in lower case and without `_` and `-`.
const IGNORED: &str = "allowmultiqueries allowpublickeyretrieval applicationname autoreconnect cacheprepstmts \
    characterencoding charset checkouttimeout clientencoding collation connectionlimit connectiontimezone \
    connecttimeout createdatabaseifnotexist encoding fallbackapplicationname interpolateparams keepalives \
    keepalivescount keepalivesidle keepalivesinterval loc logintimeout maxconnectionlifetime maxidleconnectionlifetime \
    multistatements parsetime pgbouncer pool poolmaxconns poolminconns poolsize pooltimeout \
    preparedstatements preparethreshold prepstmtcachesize prepstmtcachesqllimit readtimeout reconnect \
    rewritebatchedinserts rewritebatchedstatements servertimezone serverversion sockettimeout statementcachesize \
    stringtype supa tcpkeepalive tcpusertimeout timeout timezone uselegacydatetimecode uselibpqcompat \
    useserverprepstmts useunicode writetimeout zerodatetimebehavior";

const UNKNOWN: &str = "distlock does not know it, or not with this value; remove it";
const NAMES_A_FILE: &str = "the operator reads no files; put the CA in ca.crt of a tls Secret, and a client certificate in tls.crt and tls.key";

#[derive(Default)]
pub struct Query {
    pub user: Option<String>,
    pub password: Option<String>,
    pub schema: Option<String>,
    server_options: Option<String>,
    /// From `sslmode`.
    stated_mode: Option<TlsMode>,
    /// From a switch such as `ssl=true`, which drivers heed only where there is no `sslmode`.
    implied_mode: Option<TlsMode>,
    /// From an option that asks for some protection, whatever the others say.
    least_mode: Option<TlsMode>,
    /// Whether an option says that `ssl=true` is not meant to verify the server.
    waives_verification: bool,
    /// Whether an option says that it is, or shows that the URL is for MariaDB's driver, which always verifies.
    expects_verification: bool,
    binds_channel: bool,
    starts_with_tls: bool,
}

impl Query {
    pub fn read(url: &Url, product: Product, secret: Option<&Tls>) -> Result<Self, Fault> {
        let mut query = Self::default();
        let mut follows_password = false;
        for (written, value) in url.query_pairs() {
            let name = written.to_ascii_lowercase().replace(['_', '-'], "");
            if let Err(why) = query.take(&name, &value, product, secret) {
                // It may be the rest of a password that has an ampersand or a question mark in it.
                let option = match (follows_password, value.contains('@')) {
                    (true, _) => "after password".into(),
                    (false, true) => "with an @ in its value".into(),
                    (false, false) => format!("{written:?}"),
                };
                return Err(Fault::invalid(format!("the sql url's option {option} cannot be honoured: {why}")));
            }
            follows_password |= name == "password";
        }
        Ok(query)
    }

    pub fn terms(&self, secret: Option<&Tls>) -> Result<Terms, Fault> {
        let implied = self.implied_mode.map(|mode| match mode {
            _ if self.waives_verification => mode.min(TlsMode::Require),
            TlsMode::Require if self.expects_verification => TlsMode::VerifyFull,
            _ => mode,
        });
        let asked =
            self.stated_mode.or(implied).unwrap_or(TlsMode::Prefer).max(self.least_mode.unwrap_or(TlsMode::Disable));
        let tls_mode = match (asked, secret) {
            (TlsMode::VerifyCa, Some(Tls { ca: Some(_), .. })) => TlsMode::VerifyCa,
            // Anyone can get a certificate from a public CA, so there the name has to be checked too.
            (TlsMode::VerifyCa, _) | (_, Some(_)) => TlsMode::VerifyFull,
            (asked, None) => asked,
        };
        if self.starts_with_tls && tls_mode < TlsMode::Require {
            return Err(Fault::invalid("the sql url's option sslnegotiation=direct needs sslmode=require or stronger"));
        }
        Ok(Terms {
            tls_mode,
            binds_channel: self.binds_channel,
            starts_with_tls: self.starts_with_tls,
            server_options: self.server_options.clone(),
        })
    }

    fn take(&mut self, name: &str, value: &str, product: Product, secret: Option<&Tls>) -> Result<(), &'static str> {
        let is_postgres = product == Product::Postgres;
        match (name, value.to_ascii_lowercase().as_str()) {
            ("user", _) => self.user = Some(value.into()),
            ("password", _) => self.password = Some(value.into()),
            ("schema" | "currentschema" | "searchpath", list) if list.contains(',') => {
                return Err("it names several schemas; name the lock table's alone");
            }
            ("schema" | "currentschema" | "searchpath", _) if is_postgres => self.schema = Some(value.into()),
            ("options", _) if is_postgres => self.server_options = Some(value.into()),
            ("targetsessionattrs", "any" | "read-write" | "primary") => {}
            ("targetservertype", "any" | "primary" | "master" | "preferprimary") => {}
            ("targetsessionattrs" | "targetservertype", _) => {
                return Err("a lock needs the primary server; ask for the primary, or remove the option");
            }
            ("host" | "hostaddr" | "port" | "socket" | "unixsocket", _) => {
                return Err("the server must be named before the database, and cannot be a socket; remove it");
            }
            _ if IGNORED.split(' ').any(|ignored| ignored == name) => {}
            (_, word) => self.take_security(name, word, product, secret)?,
        }
        Ok(())
    }

    fn take_security(
        &mut self,
        name: &str,
        word: &str,
        product: Product,
        secret: Option<&Tls>,
    ) -> Result<(), &'static str> {
        let is_postgres = product == Product::Postgres;
        match (name, word) {
            ("sslmode", _) => {
                let choices = "sslmode must be disable, prefer, require, verify-ca or verify-full";
                self.stated_mode = Some(mode_named(word).ok_or(choices)?);
            }
            // MySQL's JDBC driver alone verifies nothing unless it is told to.
            ("usessl", "true") if product == Product::MySql => self.implied_mode = Some(TlsMode::Require),
            ("ssl", _) if word.replace(' ', "") == r#"{"rejectunauthorized":true}"# => {
                self.ask_for(TlsMode::VerifyFull)
            }
            ("ssl" | "tls" | "usessl", _) => self.implied_mode = Some(mode_of_switch(word).ok_or(UNKNOWN)?),

            ("requiressl", "true" | "1") => self.ask_for(TlsMode::Require),
            ("verifyservercertificate" | "sslverifycert", "true" | "1") => self.ask_for(TlsMode::VerifyCa),
            ("sslverifyidentity", "true" | "1")
            | ("sslaccept", "strict")
            | ("sslrootcert", "system")
            | ("sslfactory", "org.postgresql.ssl.defaultjavasslfactory") => self.ask_for(TlsMode::VerifyFull),
            ("requiressl" | "verifyservercertificate" | "sslverifycert" | "sslverifyidentity", "false" | "0")
            | ("sslaccept", "accept_invalid_certs")
            | ("channelbinding" | "gssencmode", "prefer" | "disable")
            | ("sslnegotiation", "postgres") => {}
            ("trustservercertificate", "false") | ("permitmysqlscheme", _) => self.expects_verification = true,
            ("trustservercertificate", "true") | ("sslfactory", "org.postgresql.ssl.nonvalidatingfactory") => {
                self.waives_verification = true;
            }

            ("channelbinding", "require") if is_postgres => {
                self.binds_channel = true;
                self.ask_for(TlsMode::Require);
            }
            ("sslnegotiation", "direct") if is_postgres => self.starts_with_tls = true,

            // The path is the application's. The tls Secret stands in for that file.
            ("sslrootcert" | "sslca" | "serversslcert", _) => {
                _ = secret.and_then(|it| it.ca.as_ref()).ok_or(NAMES_A_FILE)?
            }
            ("sslkey", _) => _ = secret.and_then(|it| it.identity.as_ref()).ok_or(NAMES_A_FILE)?,
            // To Prisma this one is the CA, and to the others the client's certificate.
            ("sslcert", _) => _ = secret.ok_or(NAMES_A_FILE)?,
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    fn ask_for(&mut self, mode: TlsMode) {
        self.least_mode = self.least_mode.max(Some(mode));
    }
}

/// Takes the words of libpq, MySQL, MariaDB, Go's drivers and node-postgres alike.
fn mode_named(word: &str) -> Option<TlsMode> {
    Some(match word {
        "disable" | "disabled" => TlsMode::Disable,
        "allow" | "prefer" | "preferred" => TlsMode::Prefer,
        "require" | "required" | "no-verify" | "skip-verify" | "trust" => TlsMode::Require,
        "verify-ca" | "verify_ca" => TlsMode::VerifyCa,
        "verify-full" | "verify_identity" => TlsMode::VerifyFull,
        _ => return None,
    })
}

fn mode_of_switch(word: &str) -> Option<TlsMode> {
    match word.replace(' ', "").as_str() {
        "true" | "1" | "" => Some(TlsMode::VerifyFull),
        r#"{"rejectunauthorized":false}"# => Some(TlsMode::Require),
        "false" | "0" => Some(TlsMode::Disable),
        word => mode_named(word),
    }
}
