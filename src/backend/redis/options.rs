//! The options that consoles and frameworks put in a Redis URL.

use url::{Url, form_urlencoded};

/// These tune a client's own connections, and say nothing of which server it is or how far it is trusted.
const IGNORED: [&str; 32] = [
    "abortconnect",
    "allowadmin",
    "clientname",
    "connectionname",
    "connectretry",
    "connecttimeout",
    "connmaxidletime",
    "connmaxlifetime",
    "decoderesponses",
    "dialtimeout",
    "encoding",
    "family",
    "healthcheckinterval",
    "idletimeout",
    "keepalive",
    "lazy",
    "maxconnections",
    "maxidleconns",
    "maxretries",
    "minidleconns",
    "persistent",
    "poolsize",
    "pooltimeout",
    "protocol",
    "readtimeout",
    "retryontimeout",
    "socketconnecttimeout",
    "socketkeepalive",
    "sockettimeout",
    "synctimeout",
    "timeout",
    "writetimeout",
];

/// These ask for some verification or none. With TLS the server is always verified, which is at least as much.
const VERIFICATION: [&str; 4] = ["skipverify", "sslcertreqs", "sslcheckhostname", "verifypeer"];

const FILES: [&str; 4] = ["sslcacerts", "sslcapath", "sslcertfile", "sslkeyfile"];

#[derive(Default)]
pub struct Options {
    pub demands_tls: bool,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: Option<u16>,
}

impl Options {
    /// The error follows the URL's name in a message. It names an option, and never its value.
    pub fn parse(url: &Url) -> Result<Self, String> {
        let mut options = Self::default();
        for (name, value) in url.query_pairs() {
            let follows_password = options.password.is_some();
            options.set(&name, &value).map_err(|problem| {
                let is_word = name.len() <= 40 && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
                // It may be the rest of a password that has an ampersand in it.
                match is_word && !value.is_empty() && !follows_password {
                    true => format!("has the option {name}, which {problem}"),
                    false => format!("has an option which {problem}"),
                }
            })?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        // Each library has its own spelling, such as `client_name` and `clientName`.
        match name.to_ascii_lowercase().replace('_', "").as_str() {
            "db" | "database" | "dbindex" | "defaultdatabase" => {
                self.database = Some(value.parse().map_err(|_| "is not a database number; correct it")?);
            }
            "user" | "username" => self.username = Some(value.into()),
            "password" => self.password = Some(value.into()),
            "ssl" | "tls" => match value.to_ascii_lowercase().as_str() {
                "true" | "1" => self.demands_tls = true,
                "false" | "0" => {}
                _ => return Err("is not true or false; correct it"),
            },
            "sslcertreqs" if value.to_ascii_lowercase().ends_with("required") => self.demands_tls = true,
            name if IGNORED.contains(&name) || VERIFICATION.contains(&name) => {}
            name if FILES.contains(&name) => {
                return Err("names a file; remove it, and put that file in the Secret of tls.secretName");
            }
            _ => return Err("distlock does not support; remove it"),
        }
        Ok(())
    }
}

/// Reads `host:port,password=...,ssl=True`, the form of StackExchange.Redis, which Azure's console gives.
pub fn url_of_connection_string(text: &str) -> Option<String> {
    let (server, options) = text.split_once(',').filter(|(server, _)| !server.contains(['/', '@', '?']))?;
    let options = options.split(',').filter(|option| !option.trim().is_empty());
    let pairs = options.map(|option| option.split_once('=').unwrap_or((option, "")));
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs.map(|(name, value)| (name.trim(), value.trim())))
        .finish();
    Some(format!("redis://{}?{query}", server.trim()))
}
