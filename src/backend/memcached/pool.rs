//! A few connections to one server. Each serves one call at a time, and only one that answered in full is used again.

use std::{io, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::timeout};
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Failure};
use crate::{
    api::condition::Fault,
    backend::{
        Secrets,
        dial::{self, Address},
        tls,
        turns::{Caller, Turns},
    },
    transport::CALL_DEADLINE,
};

const MAX_CONNECTIONS: usize = 4;

pub struct Pool {
    address: Address,
    tls: Option<TlsConnector>,
    login: Option<String>,
    turns: Turns,
    idle: Mutex<Vec<Connection>>,
}

/// Commands that are safe to run a second time.
pub trait Work<C, T>: for<'a> Fn(&'a mut Connection, &'a C) -> BoxFuture<'a, Result<T, Failure>> {}
impl<C, T, F: for<'a> Fn(&'a mut Connection, &'a C) -> BoxFuture<'a, Result<T, Failure>>> Work<C, T> for F {}

/// Prepares the pool for the next call if this one is cancelled, or finds that its reused connection is broken.
struct FailureGuard<'a> {
    pool: Option<&'a Arc<Pool>>,
    /// Whether the connection was there before the call.
    is_reused: bool,
}

impl Pool {
    pub fn new(url: &str, username: Option<&str>, secrets: &Secrets) -> Result<Self, Fault> {
        let address = Address::parse(url, 11211)
            .ok_or_else(|| Fault::invalid("url must be one server as host:port, with no scheme or login"))?;
        let login = match (username, &secrets.password) {
            (None, None) => None,
            (Some(user), Some(password)) if [user, password].iter().any(|it| it.contains([' ', '\r', '\n'])) => {
                return Err(Fault::invalid(
                    "memcached takes no username or password with a space or a line break; use another",
                ));
            }
            (Some(user), Some(password)) => Some(format!("{user} {password}")),
            _ => return Err(Fault::invalid("set both username and passwordFrom, or neither")),
        };
        let tls = secrets.tls.as_ref().map(|secret| tls::connector(secret, &tls::roots(secret)?)).transpose()?;
        Ok(Self { address, tls, login, turns: Turns::new(MAX_CONNECTIONS), idle: Mutex::default() })
    }

    pub async fn call<C, T>(self: &Arc<Self>, caller: Caller, context: &C, work: impl Work<C, T>) -> Result<T, Fault> {
        let _turn = self.turns.take(caller).await;
        let mut waiting = self.idle.lock().pop();
        loop {
            let is_reused = waiting.is_some();
            let mut connection = match waiting.take() {
                Some(connection) => connection,
                None => self.fresh().await?,
            };
            let mut guard = FailureGuard { pool: Some(self), is_reused };
            let outcome = work(&mut connection, context).await;
            // The server may have closed it long ago, for idling or in a restart.
            if is_reused && matches!(outcome, Err(Failure::Io(_))) {
                continue;
            }
            guard.pool.take();
            return outcome.inspect(|_| self.put(connection)).map_err(|failure| self.fault(failure));
        }
    }

    async fn fresh(self: &Arc<Self>) -> Result<Connection, Fault> {
        loop {
            let added = tokio::spawn(self.clone().add()).await;
            added.unwrap_or_else(|ended| Err(io::Error::from(ended).into())).map_err(|failure| self.fault(failure))?;
            if let Some(connection) = self.idle.lock().pop() {
                return Ok(connection);
            }
        }
    }

    /// Runs as a task, so that the connection is there for the next call if this one is dropped.
    async fn add(self: Arc<Self>) -> Result<(), Failure> {
        self.put(timeout(CALL_DEADLINE, self.dial()).await.map_err(io::Error::from)??);
        Ok(())
    }

    async fn dial(&self) -> Result<Connection, Failure> {
        Connection::open(self.address.dial(self.tls.as_ref()).await?, self.login.as_deref()).await
    }

    fn put(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_CONNECTIONS {
            idle.push(connection);
        }
    }

    fn fault(&self, failure: Failure) -> Fault {
        let server = format!("memcached at {}", self.address);
        match failure {
            Failure::Io(error) => dial::fault(&server, &error),
            Failure::Denied(cause) => Fault::denied(format!("{server} {cause}")),
            Failure::Refused(cause) => Fault::refused(format!("{server} {cause}")),
            Failure::Fault(fault) => fault,
        }
    }
}

impl Drop for FailureGuard<'_> {
    fn drop(&mut self) {
        let Some(pool) = self.pool else { return };
        if self.is_reused {
            // What silenced this connection has probably silenced the others.
            pool.idle.lock().clear();
        } else if let Ok(runtime) = Handle::try_current() {
            // Connecting took up the call's time, and would take the next one's too.
            runtime.spawn(pool.clone().add());
        }
    }
}
