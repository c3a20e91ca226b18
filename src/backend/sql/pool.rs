//! The connections to one database.
//!
//! Not sqlx's pool: that one keeps a connection whose call was cancelled, and so waits on a stalled one for ever, and
//! it reports a refused connection only as a time-out.

use std::{mem, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{
    address::Address,
    connection::{Connection, Reply},
    dialect::{Dialect, MYSQL_IDLE_LIMIT},
    failure::{Cause, Failure, unintelligible},
};
use crate::backend::turns::Turns;

const MAX_CALLS: usize = 8;

/// For work that goes on after its caller has given up.
const DEADLINE: Duration = Duration::from_secs(10);

const MAX_IDLE: Duration = MYSQL_IDLE_LIMIT.saturating_sub(Duration::from_secs(5));

pub struct Pool {
    pub address: Address,
    /// The longest unused first.
    idle: Mutex<Vec<(Connection, Instant)>>,
    pub turns: Turns,
}

/// Unless it is dispelled, drops the idle connections: what stalled or broke one has likely done so to all.
struct Doubt<'a>(&'a Pool);

impl Pool {
    pub fn new(address: Address) -> Self {
        Self { address, idle: Mutex::default(), turns: Turns::new(MAX_CALLS) }
    }

    pub async fn commit(self: &Arc<Self>, statements: &[String]) -> Result<Reply, Failure> {
        let (connection, reply) = self.borrow(&self.address.dialect.transaction(statements)).await?;
        self.put_back(connection);
        Ok(reply)
    }

    /// Sends `sql`, and hands over the connection that ran it. It may run twice.
    pub async fn borrow(self: &Arc<Self>, sql: &str) -> Result<(Connection, Reply), Failure> {
        if let Some(connection) = self.take_idle() {
            match self.send(connection, sql).await {
                // It may have died long ago, which says nothing of the server now.
                Err(failure) if failure.cause == Cause::Disconnected => {}
                outcome => return outcome,
            }
        }
        self.send(self.dial().await?, sql).await
    }

    pub async fn send(&self, mut connection: Connection, sql: &str) -> Result<(Connection, Reply), Failure> {
        let doubt = Doubt(self);
        match self.in_time(connection.send(sql)).await {
            Ok(reply) => {
                doubt.dispel();
                Ok((connection, reply))
            }
            Err(failure) if failure.cause == Cause::Disconnected => Err(failure),
            Err(failure) => {
                self.roll_back(connection).await;
                doubt.dispel();
                Err(failure)
            }
        }
    }

    /// A connection that fails at this is dropped, which ends its transaction too.
    pub async fn roll_back(&self, mut connection: Connection) {
        if self.in_time(connection.send(&self.address.dialect.rollback())).await.is_ok() {
            self.put_back(connection);
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.address.dialect
    }

    pub fn forget_connections(&self) {
        self.idle.lock().clear();
    }

    fn put_back(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        idle.push((connection, Instant::now()));
        let surplus = idle.len().saturating_sub(MAX_CALLS);
        idle.drain(..surplus).for_each(close);
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.extract_if(.., |(_, since)| since.elapsed() > MAX_IDLE).for_each(close);
        idle.pop().map(|(connection, _)| connection)
    }

    /// In a task of its own, so that a login which outlasts this call serves the next one.
    async fn dial(self: &Arc<Self>) -> Result<Connection, Failure> {
        let (sender, receiver) = oneshot::channel();
        let pool = self.clone();
        tokio::spawn(async move {
            let dialled = pool.in_time(async {
                let Address { options, relay, .. } = &pool.address;
                let mut connection = match relay {
                    Some(relay) => relay.connect(options).await?,
                    None => Connection::open(options).await?,
                };
                if let Some(settings) = pool.dialect().session_settings() {
                    connection.send(&settings).await?;
                }
                Ok(connection)
            });
            if let Err(Ok(unwanted)) = sender.send(dialled.await) {
                pool.put_back(unwanted);
            }
        });
        receiver.await.map_err(|_| unintelligible(&self.address.server))?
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

impl Drop for Pool {
    fn drop(&mut self) {
        self.idle.lock().drain(..).for_each(close);
    }
}

impl Doubt<'_> {
    fn dispel(self) {
        mem::forget(self);
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.0.forget_connections();
    }
}

/// Says goodbye, as servers log a connection that merely vanishes.
fn close((connection, _): (Connection, Instant)) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(async { timeout(DEADLINE, connection.close()).await });
    }
}
