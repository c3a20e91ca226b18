//! `Pessimistic`: the key is held by a row lock in an open transaction, and so by one connection.

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    connection::Connection,
    failure::{Cause, Failure},
    layout::Layout,
    pool::Pool,
    row::{Row, State},
    table::Handle,
};
use crate::{
    api::{FencingToken, condition::Fault},
    backend::{Acquisition, Hold, Inspection, Minting, Occupant, POLL_INTERVAL, Renewal, turns::Caller},
};

/// The driver notices a closed connection only when it uses it.
const PING_INTERVAL: Duration = Duration::from_millis(50);

/// A savepoint ends with its transaction, so replacing it proves that the transaction is still the same.
const SET_MARK: &str = "SAVEPOINT distlock";
const CHECK_MARK: &str = "RELEASE SAVEPOINT distlock; SAVEPOINT distlock";

pub struct PinnedHold {
    handle: Handle,
    pin: Option<Pin>,
}

/// The way to the task that owns the transaction. It is a task so that a cancelled call does not cost the connection.
struct Pin {
    /// Closed once the transaction is over.
    requests: mpsc::Sender<Request>,
    layout: Arc<Layout>,
    is_end_announced: bool,
}

enum Request {
    Renew(oneshot::Sender<()>),
    Release,
}

enum Attempt {
    /// This connection has the row locked, in an open transaction.
    Locked(Connection),
    /// `Free` means that a lapsed owner has to be struck out first.
    Missed(State),
}

#[async_trait]
impl Hold for PinnedHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        // Asks nobody: the holder must hear of a dead connection even while the server is down.
        if let Some(ended) = self.pin.take_if(|pin| pin.requests.is_closed()) {
            return Ok(ended.layout.inspection(Occupant::Nobody));
        }
        if let Some(pin) = &self.pin {
            return Ok(pin.layout.inspection(Occupant::Us));
        }
        let (row, reply) = self.handle.insist(Caller::Onlooker, Row::look).await?;
        let state = row.state(&reply)?;
        if state == State::Absent {
            // An application's FOR UPDATE on a missing row would succeed, and lock nothing.
            self.handle.tidy(Row::seed).await?;
        }
        if state != State::Taken {
            self.prove_once(&row).await?;
        }
        Ok(row.inspection(state, &reply))
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        if let Renewal::Held { valid_for } = self.renew().await? {
            return Ok(Acquisition::Held { valid_for });
        }
        self.pin = None;
        // A second round only follows a change that the first one made or noticed.
        for _ in 0..2 {
            match self.lock().await {
                Ok(State::Ours) => return Ok(Acquisition::Held { valid_for: self.lease() }),
                Ok(State::Taken) => break,
                Ok(State::Absent) => self.handle.tidy(Row::seed).await?,
                // A row lock leaves no trace, so a lapsed owner could otherwise come back and renew as if unbroken.
                Ok(State::Free { .. }) => self.handle.tidy(Row::evict).await?,
                Err(failure) if failure.cause == Cause::Contended => break,
                Err(failure) => {
                    self.handle.table.learn_from(&failure);
                    return Err(failure.into());
                }
            }
        }
        Ok(Acquisition::Busy { retry_in: POLL_INTERVAL })
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        let Some(pin) = &self.pin else { return Ok(Renewal::Lost) };
        let (sender, renewed) = oneshot::channel();
        let is_held = pin.requests.send(Request::Renew(sender)).await.is_ok() && renewed.await.is_ok();
        Ok(if is_held { Renewal::Held { valid_for: self.lease() } } else { Renewal::Lost })
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let Some(pin) = self.pin.as_ref().filter(|pin| !pin.requests.is_closed()) else { return Ok(Minting::Lost) };
        self.handle.row(Caller::Owner).await?.layout.check_unambiguous()?;
        // On another connection: in the open transaction the counter would be rolled back with it.
        let token = match pin.layout.tokens {
            Some(_) => {
                let (row, reply) = self.handle.insist(Caller::Owner, |row| row.mint(floor)).await?;
                row.token(&reply, floor)?
            }
            None => floor,
        };
        // Afterwards, to show that the key was ours while the counter rose.
        Ok(self.renew().await?.minted(token))
    }

    async fn release(&mut self) -> Result<(), Fault> {
        if let Some(pin) = &self.pin {
            _ = pin.requests.send(Request::Release).await;
            pin.requests.closed().await;
        }
        self.pin = None;
        Ok(())
    }

    async fn changed(&mut self) {
        let Some(pin) = self.pin.as_mut().filter(|pin| !pin.is_end_announced) else {
            return std::future::pending().await;
        };
        pin.requests.closed().await;
        pin.is_end_announced = true;
    }

    fn is_pinned(&self) -> bool {
        self.pin.as_ref().is_some_and(|pin| !pin.requests.is_closed())
    }

    /// Tokens are minted on other connections, which the earlier login may no longer be able to open.
    fn inherit(&mut self, earlier: &mut dyn Hold) -> bool {
        let Some(earlier) = (earlier as &mut dyn Any).downcast_mut::<Self>() else { return false };
        let Some(layout) = self.handle.table.known_layout() else { return false };
        let (here, there) = (&self.handle.table.pool.address, &earlier.handle.table.pool.address);
        let is_same_database = here.server == there.server && here.database == there.database;
        let pin = earlier.pin.take_if(|pin| {
            is_same_database && pin.layout.table() == layout.table() && pin.layout.key.name == layout.key.name
        });
        self.pin = pin.map(|pin| Pin { layout, ..pin });
        self.pin.is_some()
    }
}

impl PinnedHold {
    pub fn new(handle: Handle) -> Self {
        Self { handle, pin: None }
    }

    /// One try at the key. `Free` means that a lapsed owner has to be struck out first.
    async fn lock(&mut self) -> Result<State, Failure> {
        let table = self.handle.table.clone();
        let pool = &table.pool;
        let row = self.handle.row(Caller::Onlooker).await?;
        let _turn = pool.turns.take(Caller::Onlooker).await;
        let connection = match self.lock_row(&row).await? {
            Attempt::Locked(connection) => connection,
            Attempt::Missed(state) => return Ok(state),
        };

        let mut checks = row.layout.quota.join();
        checks.extend(row.missed_owners());
        // A server with no limits leaves nothing else to send.
        checks.push(CHECK_MARK.into());
        let (connection, reply) = pool.send(connection, &checks.join("; ")).await?;
        if reply.first("exists").is_some() {
            table.forget_layout();
            pool.roll_back(connection).await;
            return Ok(State::Taken);
        }
        if let Err(fault) = row.layout.quota.check(&reply, &pool.address.server) {
            pool.roll_back(connection).await;
            return Err(fault.into());
        }
        let connection = self.prove(&row, connection).await?;

        let (requests, receiver) = mpsc::channel(1);
        tokio::spawn(keep(connection, receiver, self.lease(), pool.clone()));
        self.pin = Some(Pin { requests, layout: row.layout, is_end_announced: false });
        Ok(State::Ours)
    }

    /// The caller must hold a turn of the pool.
    async fn lock_row(&self, row: &Row) -> Result<Attempt, Failure> {
        let pool = &self.handle.table.pool;
        let statements = [row.look(), vec![SET_MARK.into()]].concat();
        let (connection, reply) = pool.borrow(&pool.dialect().open_transaction(self.lease(), &statements)).await?;
        let state = row.state(&reply);
        if matches!(state, Ok(State::Free { has_lapsed_owner: false, .. })) {
            return Ok(Attempt::Locked(connection));
        }
        pool.roll_back(connection).await;
        Ok(Attempt::Missed(match state? {
            // This recipe never writes its id, so a row that shows it is somebody else's doing.
            State::Ours => State::Taken,
            state => state,
        }))
    }

    /// Gives `holder` back if its row lock keeps a second connection out. Some servers take the statement for a plain
    /// read, and would let everybody hold the key.
    async fn prove(&self, row: &Row, holder: Connection) -> Result<Connection, Failure> {
        let pool = &self.handle.table.pool;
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
        let table = &self.handle.table;
        let mut has_proved = table.has_proved_row_locks.lock().await;
        if *has_proved {
            return Ok(());
        }
        let _turn = table.pool.turns.take(Caller::Onlooker).await;
        if let Attempt::Locked(holder) = self.lock_row(row).await? {
            let holder = self.prove(row, holder).await?;
            table.pool.roll_back(holder).await;
            *has_proved = true;
        }
        Ok(())
    }

    fn lease(&self) -> Duration {
        self.handle.tenure.lease().duration()
    }
}

/// Keeps the transaction open until it is released, its connection dies, or a lease passes with no renewal.
///
/// Pings reset the server's own idle timer, which therefore only acts when this process or the network has stopped.
async fn keep(mut connection: Connection, mut requests: mpsc::Receiver<Request>, lease: Duration, pool: Arc<Pool>) {
    let check = format!("{CHECK_MARK}; SELECT 'server', {}", pool.dialect().is_read_only());
    let mut lapse = Instant::now() + lease;
    while Instant::now() < lapse {
        let request = tokio::select! {
            request = requests.recv() => request,
            () = sleep(PING_INTERVAL) => match timeout_at(lapse, connection.ping()).await {
                Ok(Ok(())) => continue,
                _ => return,
            },
        };
        match request {
            Some(Request::Renew(renewed)) => {
                let Ok(Ok(reply)) = timeout_at(lapse, connection.send(&check)).await else { return };
                // A demoted MySQL primary keeps its connections and their locks, which the new one knows nothing of.
                if reply.first("server").is_none_or(|server| server.flag(1)) {
                    return pool.forget_connections();
                }
                lapse = Instant::now() + lease;
                _ = renewed.send(());
            }
            Some(Request::Release) => break,
            // The hold was dropped, but its holder may still be counting on the last renewal.
            None => sleep_until(lapse).await,
        }
    }
    pool.roll_back(connection).await;
}
