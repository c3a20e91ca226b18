//! The few commands of memcached's text protocol that a lock needs. No reply is ever repeated in an error.

use std::{io, time::Duration};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::key::Key;
use crate::{api::condition::Fault, backend::dial::Stream};

/// More than any reply line, and any value of ours.
const MAX_TEXT_BYTES: u64 = 4096;

const STRANGE: Failure =
    Failure::Refused("does not answer as memcached 1.6 does; check url and tls, and that it runs without -S");

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// Whether the server makes room by dropping live items.
    pub evicts: bool,
}

pub struct Item {
    /// `None` if the value is too long or not text, and so nothing of ours.
    pub text: Option<String>,
    /// Zero if it never expires.
    pub time_left: Duration,
    cas: u64,
}

/// After any of these the connection is out of step, and must be dropped. Each text follows the server's name.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Denied(&'static str),
    #[error("{0}")]
    Refused(&'static str),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Connection {
    /// `login` is `user password`.
    pub async fn open(stream: Box<dyn Stream>, login: Option<&str>) -> Result<Self, Failure> {
        let mut connection = Self { stream: BufReader::new(stream), evicts: true };
        // A login is a `set`, so a server that wants none would store the password for anyone to read.
        match connection.ask("mn").await?.as_str() {
            "MN" => {}
            "CLIENT_ERROR unauthenticated" => connection.log_in(login).await?,
            "ERROR Too many open connections" => {
                return Err(Failure::Refused("has too many connections; raise its -c"));
            }
            _ => return Err(STRANGE),
        }
        connection.read_settings().await?;
        Ok(connection)
    }

    pub async fn get(&mut self, key: &Key) -> Result<Option<Item>, Failure> {
        let reply = self.ask(&format!("mg {key} v c t")).await?;
        let (size, flags) = match reply.split(' ').collect::<Vec<_>>().as_slice() {
            ["EN", ..] => return Ok(None),
            ["VA", size, flags @ ..] => (size.parse::<u64>().map_err(|_| STRANGE)?, flags.to_vec()),
            _ => return Err(unexpected(&reply)),
        };
        let cas = flags.iter().find_map(|flag| flag.strip_prefix('c')?.parse().ok()).ok_or(STRANGE)?;
        if cas == 0 {
            return Err(WITHOUT_CAS);
        }
        let seconds_left = flags.iter().find_map(|flag| flag.strip_prefix('t')?.parse().ok());
        let time_left = Duration::from_secs(seconds_left.unwrap_or(0));
        let mut value = (&mut self.stream).take(size);
        let mut bytes = Vec::new();
        if size <= MAX_TEXT_BYTES {
            value.read_to_end(&mut bytes).await?;
        } else {
            tokio::io::copy(&mut value, &mut tokio::io::sink()).await?;
        }
        if !self.line().await?.is_empty() {
            return Err(STRANGE);
        }
        Ok(Some(Item { text: String::from_utf8(bytes).ok().filter(|_| size <= MAX_TEXT_BYTES), time_left, cas }))
    }

    /// Stores `value` if the key still holds `expected`, or still nothing. Says whether it did.
    pub async fn put(
        &mut self,
        key: &Key,
        value: &str,
        lifetime: Duration,
        expected: Option<&Item>,
    ) -> Result<bool, Failure> {
        let (size, seconds) = (value.len(), lifetime.as_secs());
        // Not `ms`: when it finds no memory, it deletes the present item, whoever owns it.
        let command = match expected {
            None => format!("add {key} 0 {seconds} {size}"),
            Some(Item { cas, .. }) => format!("cas {key} 0 {seconds} {size} {cas}"),
        };
        self.write(&format!("{command}\r\n{value}")).await
    }

    /// Deletes the item if it is unchanged. Says whether it did.
    pub async fn delete(&mut self, key: &Key, expected: &Item) -> Result<bool, Failure> {
        self.write(&format!("md {key} C{}", expected.cas)).await
    }

    async fn log_in(&mut self, login: Option<&str>) -> Result<(), Failure> {
        let login = login.ok_or(Failure::Denied("requires a login; set username and passwordFrom"))?;
        match self.ask(&format!("set login 0 -1 {}\r\n{login}", login.len())).await?.as_str() {
            "STORED" => Ok(()),
            _ => Err(Failure::Denied("refused the login; check username and passwordFrom")),
        }
    }

    async fn read_settings(&mut self) -> Result<(), Failure> {
        let mut line = self.ask("stats settings").await?;
        while let Some(setting) = line.strip_prefix("STAT ") {
            match setting {
                "evictions off" => self.evicts = false,
                "cas_enabled no" => return Err(WITHOUT_CAS),
                _ => {}
            }
            line = self.line().await?;
        }
        Ok(())
    }

    async fn write(&mut self, request: &str) -> Result<bool, Failure> {
        let reply = self.ask(request).await?;
        match reply.split(' ').next() {
            // Before 1.6.10, `HD` was `OK`.
            Some("STORED" | "HD" | "OK") => Ok(true),
            Some("NOT_STORED" | "EXISTS" | "NOT_FOUND" | "EX" | "NF") => Ok(false),
            _ => Err(unexpected(&reply)),
        }
    }

    async fn ask(&mut self, request: &str) -> Result<String, Failure> {
        self.stream.write_all(format!("{request}\r\n").as_bytes()).await?;
        self.stream.flush().await?;
        self.line().await
    }

    async fn line(&mut self) -> Result<String, Failure> {
        let mut line = Vec::new();
        if (&mut self.stream).take(MAX_TEXT_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(String::from_utf8_lossy(line.strip_suffix(b"\r\n").ok_or(STRANGE)?).into_owned())
    }
}

const WITHOUT_CAS: Failure = Failure::Refused("has CAS turned off; start it without -C");

fn unexpected(reply: &str) -> Failure {
    if reply.starts_with("SERVER_ERROR out of memory") {
        return Failure::Refused("is out of memory; give it more with -m");
    }
    STRANGE
}
