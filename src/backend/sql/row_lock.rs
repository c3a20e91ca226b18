//! `Pessimistic`: the key is held by a row lock.
//!
//! A lock's missing row is inserted for good, as an application's FOR UPDATE on a missing row would succeed and lock
//! nothing. An ID's missing row is inserted by the holding transaction, and goes when that is rolled back. So no row
//! is ever deleted: none that another session waits to lock, and none that holds an application's data.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    advisory::Name,
    connection::Connection,
    failure::Failure,
    layout::Layout,
    pool::Pool,
    row::{Row, State},
    session::{self, CHECK_MARK, SessionLock, Target},
    table::Handle,
};
use crate::{
    api::{FencingToken, condition::Fault},
    backend::{Inspection, Occupant, turns::Caller},
};

pub struct RowLock(pub Handle);

enum Attempt {
    /// This connection has the row locked, in an open transaction.
    Locked(Connection),
    Taken,
    /// The row has to be inserted first.
    Absent,
    /// A row lock leaves no trace, so this owner has to be struck out first, or it could renew as if unbroken.
    HasLapsedOwner,
}

#[async_trait]
impl SessionLock for RowLock {
    fn pool(&self) -> &Arc<Pool> {
        &self.0.table.surveyor.pool
    }

    fn target(&self) -> Option<Target> {
        self.0.table.surveyor.known().map(|layout| target(&layout))
    }

    async fn inspect(&self) -> Result<Inspection, Failure> {
        let (row, reply) = self.0.commit_with_retries(Caller::Onlooker, Row::look).await?;
        let state = row.state(&reply)?;
        if state == State::Absent && self.0.key.is_for_an_id() {
            let (_, reply) = self.0.commit(Caller::Onlooker, |row| vec![self.marker(row).look()]).await?;
            return Ok(row.layout.inspection(Name::occupant(&reply)));
        }
        if state == State::Absent {
            self.0.commit_housekeeping(Row::seed).await?;
        }
        if state != State::Taken {
            self.prove_once(&row).await?;
        }
        Ok(row.inspection(state, &reply))
    }

    async fn lock(&self, lease: Duration) -> Result<Option<(Connection, Target)>, Failure> {
        // A second round only follows a change that the first one made.
        for _ in 0..2 {
            let row = self.0.row(Caller::Onlooker).await?;
            match self.attempt(&row, lease).await {
                Ok(Attempt::Locked(connection)) => return Ok(Some((connection, target(&row.layout)))),
                Ok(Attempt::Taken) => break,
                Ok(Attempt::Absent) => self.0.commit_housekeeping(Row::seed).await?,
                Ok(Attempt::HasLapsedOwner) => self.0.commit_housekeeping(Row::evict).await?,
                Err(failure) if failure.lost_a_race() => break,
                Err(failure) => {
                    self.0.table.surveyor.learn_from(&failure);
                    return Err(self.0.key.explain(failure));
                }
            }
        }
        Ok(None)
    }

    async fn mint(&self, floor: FencingToken) -> Result<FencingToken, Failure> {
        let layout = self.0.row(Caller::Owner).await?.layout;
        layout.check_unambiguous()?;
        if !layout.counters.exist() {
            return Ok(floor);
        }
        let raise = |row: &Row| row.layout.counters.raise(&self.0.key, floor, None);
        let (row, reply) = self.0.commit_with_retries(Caller::Owner, raise).await?;
        Ok(row.layout.counters.token(&reply, floor)?)
    }
}

impl RowLock {
    /// Locks the row, and checks that the lock may be kept.
    async fn attempt(&self, row: &Row, lease: Duration) -> Result<Attempt, Failure> {
        let pool = self.pool();
        let _turn = pool.turns.take(Caller::Onlooker).await;
        let connection = match self.lock_row(row, lease).await? {
            Attempt::Locked(connection) => connection,
            missed => return Ok(missed),
        };
        let (connection, reply) = row.layout.quota.join(pool, connection, row.missed_owners()).await?;
        if reply.first("exists").is_some() {
            self.0.table.surveyor.forget();
            pool.roll_back(connection).await;
            return Ok(Attempt::Taken);
        }
        Ok(Attempt::Locked(self.prove(row, connection).await?))
    }

    /// The caller must hold a turn of the pool.
    async fn lock_row(&self, row: &Row, lease: Duration) -> Result<Attempt, Failure> {
        let (connection, reply) = session::begin(self.pool(), lease, row.look()).await?;
        let missed = match row.state(&reply) {
            Ok(State::Free { has_lapsed_owner: false, .. }) => return Ok(Attempt::Locked(connection)),
            Ok(State::Absent) if self.0.key.is_for_an_id() => return self.insert_row(row, connection).await,
            Ok(State::Absent) => Ok(Attempt::Absent),
            Ok(State::Free { .. }) => Ok(Attempt::HasLapsedOwner),
            // This recipe never writes its id, so a row that shows it is somebody else's doing.
            Ok(State::Taken | State::Ours) => Ok(Attempt::Taken),
            Err(fault) => Err(fault.into()),
        };
        self.pool().roll_back(connection).await;
        missed
    }

    /// Inserts the row in the open transaction. The unique index then makes an application's insert wait.
    async fn insert_row(&self, row: &Row, connection: Connection) -> Result<Attempt, Failure> {
        let pool = self.pool();
        let (connection, reply) = pool.send(connection, &self.marker(row).try_lock()).await?;
        if !Name::was_locked(&reply) {
            pool.roll_back(connection).await;
            return Ok(Attempt::Taken);
        }
        let insert = row.layout.recipe.take(row, State::Absent).join("; ");
        Ok(Attempt::Locked(pool.send(connection, &insert).await?.0))
    }

    /// Nobody can see a row that is not committed, so its holder also has an advisory lock that other operators can see.
    fn marker(&self, row: &Row) -> Name {
        Name::marker(row.layout.dialect, &format!("{} {}", row.layout.table(), self.0.key.text))
    }

    /// Gives `holder` back if its row lock keeps a second connection out. Some servers take the statement for a plain
    /// read, and would let everybody hold the key.
    async fn prove(&self, row: &Row, holder: Connection) -> Result<Connection, Failure> {
        let pool = self.pool();
        let failure = match pool.commit(&[row.try_lock()]).await {
            Ok(reply) if reply.first("locked").is_none() => return Ok(holder),
            Ok(_) => Failure::from(Fault::refused(format!(
                "{} let a second session lock a row that was locked already, so Pessimistic would exclude nobody; use the recipe UniqueRow or Optimistic",
                row.layout.title
            ))),
            Err(failure) => failure,
        };
        // If the holder's connection has died meanwhile, then that is what went wrong.
        let (holder, _) = pool.send(holder, CHECK_MARK).await?;
        pool.roll_back(holder).await;
        Err(failure)
    }

    /// Lets a lock that nobody has asked for yet say that its server is unfit.
    async fn prove_once(&self, row: &Row) -> Result<(), Failure> {
        let mut has_proved = self.0.table.has_proved_row_locks.lock().await;
        if *has_proved {
            return Ok(());
        }
        let _turn = self.pool().turns.take(Caller::Onlooker).await;
        if let Attempt::Locked(holder) = self.lock_row(row, self.0.tenure.lease().duration()).await? {
            let holder = self.prove(row, holder).await?;
            self.pool().roll_back(holder).await;
            *has_proved = true;
        }
        Ok(())
    }
}

fn target(layout: &Layout) -> Target {
    let key_space = format!("{} {}", layout.table(), layout.columns.key.name);
    Target { key_space, inspection: layout.inspection(Occupant::Us) }
}
