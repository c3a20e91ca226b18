//! Carries a connection between the driver and the server, so that TLS and the password follow our rules.
//!
//! The driver adds the system's roots to any CA that it is given, and hands the password to any server that asks for
//! it. It has no setting against either, and takes no stream of ours. So it speaks in plain text to a socket in this
//! process, and the relay dials the server, starts TLS and reads each step of the login before the driver sees it.

mod mysql;
mod postgres;

use std::{
    io, process,
    sync::atomic::{AtomicBool, Ordering},
};

use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};
use tokio_rustls::TlsConnector;

use super::{address::Options, connection::Connection};
use crate::backend::dial::{self, Stream};

/// Far more than any message of a login.
const MAX_MESSAGE_BYTES: usize = 1 << 16;

const RESTS_ON_CACHE: &str = "the server takes this login from its cache, and after it restarts will ask for the password \
                              itself, which an unverified server is not given; set tls, or sslmode in the url";

pub struct Relay {
    server: dial::Address,
    trust: Trust,
    rests_on_cache: AtomicBool,
}

pub enum Trust {
    /// The server has to speak TLS and pass the connector's checks. It is then given the password if it asks.
    Verified { tls: TlsConnector, password: String },
    /// TLS is used if the server offers it. Whoever answers gets proof of the password, but never the password.
    Unverified { tls: TlsConnector },
}

/// An unverified server asked for the password itself.
#[derive(Debug, thiserror::Error)]
#[error("the password was withheld")]
pub struct PasswordWithheld;

impl Relay {
    pub fn new(server: dial::Address, trust: Trust) -> Self {
        Self { server, trust, rests_on_cache: AtomicBool::new(false) }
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

    async fn start_tls(&self, server: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let (Trust::Verified { tls, .. } | Trust::Unverified { tls }) = &self.trust;
        self.server.start_tls(tls, server).await
    }

    fn check_may_skip_tls(&self) -> sqlx::Result<()> {
        match self.trust {
            Trust::Verified { .. } => Err(sqlx::Error::Tls("the server does not offer TLS".into())),
            Trust::Unverified { .. } => Ok(()),
        }
    }

    /// The password, if this server may have it.
    fn password(&self) -> sqlx::Result<&str> {
        match &self.trust {
            Trust::Verified { password, .. } => Ok(password),
            Trust::Unverified { .. } => Err(sqlx::Error::Configuration(PasswordWithheld.into())),
        }
    }

    fn note_cached_login(&self) {
        if matches!(self.trust, Trust::Unverified { .. }) {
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
