//! Carries a connection between the driver and the server, so that TLS and the password follow our rules.
//!
//! The driver adds the system's roots to any CA that it is given, and hands the password to any server that asks for
//! it. It has no setting against either, and takes no stream of ours. So it speaks in plain text to a socket in this
//! process, and the relay dials the server, starts TLS and reads each step of the login before the driver sees it.

mod mysql;
mod policy;
mod postgres;
mod verifier;

use std::{
    io, process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};
use tokio_rustls::client::TlsStream;

pub use self::policy::{Policy, Terms, TlsMode};
use super::{address::Options, connection::Connection};
use crate::backend::dial::{self, Stream};

/// Far more than any message of a login.
const MAX_MESSAGE_BYTES: usize = 1 << 16;

const RESTS_ON_CACHE: &str = "this login works only while the server has it cached: after a restart the server will \
                              ask for the password itself, which distlock does not send to an unverified server; set \
                              tls, or sslmode in the url";

pub struct Relay {
    server: dial::Address,
    policy: Arc<Policy>,
    rests_on_cache: AtomicBool,
}

/// Why the relay broke a login off. Each completes a sentence about the database.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "asks for the password itself, but its identity is not verified; put its CA in tls, or for a public CA add \
         sslmode=verify-full to the url. With sslmode=require or disable, whoever answers gets the password"
    )]
    PasswordWithheld,
    #[error(
        "did not use SCRAM with channel binding, which the url's channel_binding=require asks for; give the role a \
         scram-sha-256 password and connect without a proxy that terminates TLS, or replace the option with \
         sslmode=verify-full"
    )]
    ChannelNotBound,
}

impl From<Refusal> for sqlx::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Configuration(refusal.into())
    }
}

impl Relay {
    pub fn new(server: dial::Address, policy: Arc<Policy>) -> Self {
        Self { server, policy, rests_on_cache: AtomicBool::new(false) }
    }

    /// The caller sets the deadline.
    pub async fn connect(&self, options: &Options) -> sqlx::Result<Connection> {
        // The leading NUL makes the name abstract, as the operator has no folder that it may write to.
        let name = format!("\0distlock-{}", uuid::Uuid::new_v4());
        let (options, socket) = options.through_socket(&name);
        let listener = UnixListener::bind(socket)?;
        let relaying = async {
            let mut driver = accept_this_process(listener).await?;
            let server = self.server.dial(None).await?;
            let server = match options {
                Options::Postgres(_) => postgres::log_in(self, &mut driver, server).await?,
                Options::MySql(_) => mysql::log_in(self, &mut driver, server).await?,
            };
            tokio::spawn(carry(driver, server));
            Ok(())
        };
        let ((), connection) = tokio::try_join!(relaying, Connection::open(&options))?;
        Ok(connection)
    }

    /// Why a later login may fail, though the last one worked.
    pub fn warning(&self) -> Option<&'static str> {
        self.rests_on_cache.load(Ordering::Relaxed).then_some(RESTS_ON_CACHE)
    }

    async fn start_tls(&self, server: Box<dyn Stream>) -> io::Result<TlsStream<Box<dyn Stream>>> {
        self.server.start_tls(&self.policy.connector, server).await
    }

    fn check_may_skip_tls(&self) -> sqlx::Result<()> {
        match self.policy.terms.tls_mode {
            TlsMode::Disable | TlsMode::Prefer => Ok(()),
            _ => Err(sqlx::Error::Tls("the server does not offer TLS".into())),
        }
    }

    /// The password, if this server may have it.
    fn password(&self) -> sqlx::Result<&str> {
        match self.policy.terms.tls_mode {
            TlsMode::Prefer => Err(Refusal::PasswordWithheld.into()),
            _ => Ok(&self.policy.password),
        }
    }

    fn note_cached_login(&self) {
        if self.password().is_err() {
            self.rests_on_cache.store(true, Ordering::Relaxed);
        }
    }
}

/// Any process in the pod can reach an abstract socket, and would be logged in with this lock's credentials.
async fn accept_this_process(listener: UnixListener) -> io::Result<UnixStream> {
    loop {
        let (peer, _) = listener.accept().await?;
        if peer.peer_cred()?.pid() == Some(process::id().cast_signed()) {
            return Ok(peer);
        }
    }
}

/// Closes both sides as soon as one has ended. A stalled server might never close its own.
async fn carry(mut driver: UnixStream, server: Box<dyn Stream>) {
    let (mut from_driver, mut to_driver) = driver.split();
    let (mut from_server, mut to_server) = tokio::io::split(server);
    tokio::select! {
        _ = tokio::io::copy(&mut from_driver, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_driver) => {}
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    stream.write_all(message).await?;
    stream.flush().await
}

fn malformed() -> sqlx::Error {
    sqlx::Error::Protocol("a message of the login is malformed".into())
}
