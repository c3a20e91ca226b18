//! The connections to one database.
//!
//! Not sqlx's pool: that one keeps a connection whose call was cancelled, and so waits on a stalled one for ever, and
//! it reports a refused connection only as a time-out.

use std::{
    mem,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::FutureExt;
use tokio::{sync::oneshot, time::timeout};

use super::{
    address::{Address, Endpoint},
    connection::{Connection, Reply},
    dialect::Dialect,
    failure::{Cause, Failure, read_only, unintelligible},
    idle::Idle,
};
use crate::{api::condition::FaultKind, backend::turns::Turns};

const MAX_CALLS: usize = 8;

/// For work that goes on after its caller has given up.
const DEADLINE: Duration = Duration::from_secs(10);

/// For how long one of several hosts is waited for before the next is tried.
const HOST_DEADLINE: Duration = Duration::from_secs(3);

pub struct Pool {
    pub address: Address,
    pub turns: Turns,
    idle: Idle,
    /// Which of the address's hosts was last found to be the primary.
    primary: AtomicUsize,
}

/// Drops the idle connections unless it is disarmed, because whatever stalled or broke one connection has probably done
/// the same to the others.
struct FailureGuard<'a>(&'a Pool);

impl Pool {
    pub fn new(address: Address) -> Self {
        Self { address, turns: Turns::new(MAX_CALLS), idle: Idle::default(), primary: AtomicUsize::new(0) }
    }

    pub async fn commit(self: &Arc<Self>, statements: &[String]) -> Result<Reply, Failure> {
        let (connection, reply) = self.borrow(&self.address.dialect.transaction(statements)).await?;
        self.idle.put(connection);
        Ok(reply)
    }

    /// Sends `sql`, and hands over the connection that ran it. It may run twice.
    pub async fn borrow(self: &Arc<Self>, sql: &str) -> Result<(Connection, Reply), Failure> {
        if let Some(connection) = self.idle.take() {
            match self.send(connection, sql).await {
                // It may have died long ago, which says nothing of the server now.
                Err(failure) if failure.cause == Cause::Disconnected => {}
                outcome => return outcome,
            }
        }
        self.send(self.dial().await?, sql).await
    }

    pub async fn send(&self, mut connection: Connection, sql: &str) -> Result<(Connection, Reply), Failure> {
        let guard = FailureGuard(self);
        match self.in_time(connection.send(sql)).await {
            Ok(reply) => {
                guard.disarm();
                Ok((connection, reply))
            }
            Err(failure) if failure.cause == Cause::Disconnected => Err(failure),
            Err(failure) => {
                self.roll_back(connection).await;
                guard.disarm();
                Err(failure)
            }
        }
    }

    /// A connection that fails at this is dropped, which ends its transaction too.
    pub async fn roll_back(&self, mut connection: Connection) {
        if self.in_time(connection.send(&self.address.dialect.rollback())).await.is_ok() {
            self.idle.put(connection);
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.address.dialect
    }

    /// Fails if the reply to `Dialect::ask_if_read_only` shows that the server is no primary.
    pub fn check_writable(&self, reply: &Reply) -> Result<(), Failure> {
        if reply.first("read_only").is_some_and(|is_read_only| !is_read_only.flag(1)) {
            return Ok(());
        }
        // After a failover, a new connection may reach the new primary.
        self.idle.forget();
        Err(read_only(&self.address.server))
    }

    /// Why a later login may fail, though the last one worked.
    pub fn login_warning(&self) -> Option<&'static str> {
        self.address.endpoints.iter().find_map(|endpoint| endpoint.relay.warning())
    }

    /// In a task of its own, so that a login which outlasts this call serves the next one.
    async fn dial(self: &Arc<Self>) -> Result<Connection, Failure> {
        let (sender, receiver) = oneshot::channel();
        let pool = self.clone();
        tokio::spawn(async move {
            if let Err(Ok(unwanted)) = sender.send(pool.connect().await) {
                pool.idle.put(unwanted);
            }
        });
        receiver.await.map_err(|_| unintelligible(&self.address.server))?
    }

    /// Of several hosts, takes the first that is not read-only, beginning with the one that was so last time.
    async fn connect(&self) -> Result<Connection, Failure> {
        let endpoints = &self.address.endpoints;
        if let [only] = &endpoints[..] {
            return self.log_in(only).await;
        }
        let first = self.primary.load(Relaxed);
        let mut reported = Failure::timed_out(&self.address.server);
        for at in (first..endpoints.len()).chain(0..first) {
            match timeout(HOST_DEADLINE, self.log_in_to_primary(&endpoints[at])).await {
                Ok(Ok(connection)) => {
                    self.primary.store(at, Relaxed);
                    return Ok(connection);
                }
                // A refused login says more than a host that is down or is a replica.
                Ok(Err(failure)) if reported.fault.kind != FaultKind::AccessDenied => reported = failure,
                _ => {}
            }
        }
        Err(reported)
    }

    async fn log_in_to_primary(&self, endpoint: &Endpoint) -> Result<Connection, Failure> {
        let mut connection = self.log_in(endpoint).await?;
        let reply = self.in_time(connection.send(&self.dialect().ask_if_read_only())).await?;
        self.check_writable(&reply)?;
        Ok(connection)
    }

    async fn log_in(&self, Endpoint { options, relay }: &Endpoint) -> Result<Connection, Failure> {
        self.in_time(async {
            let mut connection = relay.connect(options).await?;
            if let Some(settings) = self.dialect().session_settings() {
                connection.send(&settings).await?;
            }
            Ok(connection)
        })
        .await
    }

    async fn in_time<T>(&self, call: impl Future<Output = sqlx::Result<T>>) -> Result<T, Failure> {
        let server = &self.address.server;
        // The driver panics on some replies that no database would send. That connection is never used again.
        let call = AssertUnwindSafe(call).catch_unwind();
        let outcome = timeout(DEADLINE, call).await.map_err(|_| Failure::timed_out(server))?;
        let outcome = outcome.map_err(|_| Failure { cause: Cause::Disconnected, fault: unintelligible(server) })?;
        outcome.map_err(|error| Failure::new(server, &error))
    }
}

impl FailureGuard<'_> {
    fn disarm(self) {
        mem::forget(self);
    }
}

impl Drop for FailureGuard<'_> {
    fn drop(&mut self) {
        self.0.idle.forget();
    }
}
