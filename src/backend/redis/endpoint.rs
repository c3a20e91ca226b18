//! From a URL and Secrets to what is dialled.

use std::{fmt, net::IpAddr};

use percent_encoding::percent_decode_str;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, RedisResult,
    TlsCertificates,
};
use rustls::pki_types::{CertificateDer, DnsName, pem::PemObject};
use url::Url;

use super::options::Options;
use crate::{
    api::condition::Fault,
    backend::{Tls, dial::KEEPALIVE},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: Address,
    pub tls: Option<Tls>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: u16,
    /// For a server that was announced by its IP address, the host in the spec through which it was found.
    pub listed_host: Option<String>,
}

impl Address {
    /// `None` unless `host` is a DNS name or an IP address, which makes it fit to show in a message.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let host = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.to_string(),
            Err(_) => DnsName::try_from(host).ok()?.as_ref().to_ascii_lowercase(),
        };
        Some(Self { host, port })
    }

    /// An address that this Cluster node announced. It leaves out a host that is its own.
    pub fn peer(&self, host: &str, port: u16) -> Option<Self> {
        Self::new(if host.is_empty() { &self.host } else { host }, port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Endpoint {
    /// `field` names the URL in messages, which never quote it. `password` replaces the URL's.
    pub fn parse(field: &str, url: &str, password: &Option<String>, tls: &Option<Tls>) -> Result<Self, Fault> {
        let invalid = |problem: &str| Fault::invalid(format!("{field} {problem}"));
        let malformed =
            || invalid("is not redis://[user:password@]host[:port][/database], with any password percent-encoded");
        let url = Url::parse(url.trim()).map_err(|_| malformed())?;
        let demands_tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(invalid("must begin with redis:// or rediss://; Unix sockets are not allowed")),
        };
        if url.fragment().is_some() {
            return Err(invalid(
                "has a #: certificates are always verified, so trust a private CA with tls.secretName; \
                 in a password write %23",
            ));
        }
        // Part of a password that was not encoded may have been taken for options, which a message can name.
        if url.query().is_some_and(|query| query.contains('@')) && url.password().is_none() {
            return Err(malformed());
        }
        let options = Options::parse(&url).map_err(|problem| invalid(&problem))?;
        let address = url.host_str().and_then(|host| Address::new(host, url.port().unwrap_or(6379)));
        let database = match url.path().trim_matches('/') {
            "" => 0,
            number => number
                .parse()
                .map_err(|_| invalid("has a path that is not a database number; in a password write / as %2F"))?,
        };
        let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed());
        let username = Some(decode(url.username())?).filter(|name| !name.is_empty());
        let endpoint = Self {
            address: address.ok_or_else(malformed)?,
            tls: tls.clone().or_else(|| (demands_tls || options.demands_tls).then(Tls::default)),
            username: username.or(options.username),
            password: password.clone().or(url.password().map(decode).transpose()?).or(options.password),
            database: options.database.unwrap_or(database),
            listed_host: None,
        };
        endpoint.check_certificates()?;
        Ok(endpoint)
    }

    pub fn parse_all(
        field: &str,
        urls: &[String],
        password: &Option<String>,
        tls: &Option<Tls>,
    ) -> Result<Vec<Self>, Fault> {
        if urls.is_empty() {
            return Err(Fault::invalid(format!("{field} is empty; list the servers")));
        }
        let parse = |(index, url): (usize, &String)| Self::parse(&format!("{field}[{index}]"), url, password, tls);
        urls.iter().enumerate().map(parse).collect()
    }

    /// Another server, with the same login.
    pub fn at(&self, address: Address) -> Self {
        let listed_host = address.host.parse::<IpAddr>().is_ok().then(|| self.address.host.clone());
        Self { address, listed_host, ..self.clone() }
    }

    /// With TLS, the server's certificate must list `host`.
    pub fn client(&self, host: &str, protocol: ProtocolVersion) -> RedisResult<Client> {
        let mut login = RedisConnectionInfo::default().set_protocol(protocol).set_db(self.database.into());
        if self.username.is_some() || self.password.is_some() {
            // Given no password, the library would silently stay the default user.
            login = login.set_password(self.password.as_deref().unwrap_or_default());
        }
        if let Some(username) = &self.username {
            login = login.set_username(username);
        }
        let (host, port) = (host.to_owned(), self.address.port);
        let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true).set_keepalive(KEEPALIVE);
        let info = |address: ConnectionAddr| {
            address.into_connection_info().map(|info| info.set_redis_settings(login).set_tcp_settings(tcp))
        };
        let Some(tls) = &self.tls else {
            return Client::open(info(ConnectionAddr::Tcp(host, port))?);
        };
        let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
        let identity =
            |(cert, key): (String, String)| ClientTlsConfig { client_cert: cert.into(), client_key: key.into() };
        let certificates = TlsCertificates {
            client_tls: tls.identity.clone().map(identity),
            root_cert: tls.ca.clone().map(Vec::from),
        };
        Client::build_with_tls(info(address)?, certificates)
    }

    fn check_certificates(&self) -> Result<(), Fault> {
        let Some(tls) = &self.tls else { return Ok(()) };
        let mut chains = tls.ca.iter().chain(tls.identity.iter().map(|(cert, _)| cert));
        let is_readable = chains.all(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).is_ok())
            && self.client(&self.address.host, ProtocolVersion::RESP3).is_ok();
        is_readable.then_some(()).ok_or_else(|| {
            Fault::invalid(
                "the TLS Secret must hold PEM: certificates in ca.crt and tls.crt, an unencrypted key in tls.key",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Endpoint, Fault> {
        Endpoint::parse("url", url, &None, &None)
    }

    #[test]
    fn urls_are_read_as_people_write_them() {
        let endpoint = parse(" REDISS://app:p%40ss@Cache.Example/3/\r\n").unwrap();
        assert_eq!(endpoint.address.to_string(), "cache.example:6379");
        assert_eq!((endpoint.username.as_deref(), endpoint.password.as_deref()), (Some("app"), Some("p@ss")));
        assert!(endpoint.tls.is_some() && endpoint.database == 3);
        assert_eq!(parse("redis://[0::1]:7000").unwrap().address.to_string(), "[::1]:7000");
        assert_eq!(parse("redis://:secret@my_redis").unwrap().username, None);
    }

    #[test]
    fn options_are_honoured_unless_they_only_tune_a_client() {
        let endpoint = parse("redis://host/1?db=2&username=app&password=p%40ss&ssl=True&timeout=5").unwrap();
        assert_eq!((endpoint.username.as_deref(), endpoint.password.as_deref()), (Some("app"), Some("p@ss")));
        assert!(endpoint.tls.is_some() && endpoint.database == 2);
        for query in ["ssl=false", "ssl_cert_reqs=CERT_NONE", "clientName=a&family=6&socket_timeout=1", ""] {
            assert!(parse(&format!("rediss://host?{query}")).unwrap().tls.is_some(), "{query}");
        }
        assert!(parse("redis://host?ssl_cert_reqs=required").unwrap().tls.is_some());
    }

    #[test]
    fn secrets_override_the_url() {
        let endpoint = Endpoint::parse("url", "redis://:old@host", &Some("new".into()), &Some(Tls::default())).unwrap();
        assert!(endpoint.tls.is_some() && endpoint.password.as_deref() == Some("new"));
    }

    #[test]
    fn unsafe_and_malformed_urls_are_refused_without_being_quoted() {
        for (url, cause) in [
            ("rediss://:hunter2@host/#insecure", "always verified"),
            ("unix:///hunter2.sock", "Unix sockets"),
            ("redis+unix:///hunter2.sock", "Unix sockets"),
            ("rediss://host?ssl_keyfile=/hunter2", "ssl_keyfile, which names a file"),
            ("redis://host?timeout=5&read_from=hunter2", "read_from, which distlock does not support"),
            ("redis://host?db=hunter2", "db, which is not"),
            ("redis://host?ssl=hunter2", "ssl, which is not"),
            ("redis://user:1?hunter2=x@host", "percent-encoded"),
            ("redis://host?password=a&hunter2", "an option"),
            ("redis://host/hunter2", "database number"),
            ("redis://user:hunter2/x@host", "percent-encoded"),
            ("redis:///", "host"),
            ("hunter2:6379", "must begin with"),
        ] {
            let message = parse(url).err().unwrap().message;
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }

    #[test]
    fn a_ca_that_is_not_pem_is_refused() {
        let tls = Tls { ca: Some("LS0tLS1CRUdJTg==".into()), identity: None };
        assert!(Endpoint::parse("url", "redis://host", &None, &Some(tls)).err().unwrap().message.contains("PEM"));
    }
}
