//! The hold for a key that an open transaction has, and so one connection: `Pessimistic` and `Advisory`.

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    connection::{Connection, Reply},
    failure::Failure,
    pool::Pool,
    tenure_lock::TenureLock,
};
use crate::{
    api::{FencingToken, Tenure, condition::Fault},
    backend::{Acquisition, Hold, Inspection, Minting, Occupant, POLL_INTERVAL, Renewal},
};

/// The driver notices a closed connection only when it uses it.
const PING_INTERVAL: Duration = Duration::from_millis(50);

/// A savepoint ends with its transaction, so replacing it proves that the transaction is still the same.
const SET_MARK: &str = "SAVEPOINT distlock";
pub const CHECK_MARK: &str = "RELEASE SAVEPOINT distlock; SAVEPOINT distlock";

/// A kind of lock that lasts until its transaction is rolled back.
#[async_trait]
pub trait SessionLock: Send + Sync + 'static {
    fn pool(&self) -> &Arc<Pool>;

    /// `None` until the database has been surveyed.
    fn target(&self) -> Option<Target>;

    /// Reads whether another session has the key.
    async fn inspect(&self) -> Result<Inspection, Failure>;

    /// One try at the key, in a transaction from [`begin`]. `None` if it is taken.
    async fn lock(&self, lease: Duration) -> Result<Option<(Connection, Target)>, Failure>;

    /// Raises the counter on another connection. In the open transaction it would be rolled back.
    async fn mint(&self, floor: FencingToken) -> Result<FencingToken, Failure>;
}

/// What a lock's settings have turned out to mean.
pub struct Target {
    /// The same for two locks in one database if equal keys exclude each other.
    pub key_space: String,
    /// What to report while the key is ours.
    pub inspection: Inspection,
}

pub struct SessionHold<L> {
    lock: L,
    lease: Duration,
    tenure_lock: TenureLock,
    pin: Option<Pin>,
    /// Without a pin of its own so far, its tenure may have one in another operator.
    has_had_pin: bool,
}

/// The way to the task that owns the transaction. It is a task so that a cancelled call does not cost the connection.
struct Pin {
    /// Closed once the transaction is over.
    requests: mpsc::Sender<Request>,
    target: Target,
    is_end_announced: bool,
}

enum Request {
    Renew(oneshot::Sender<()>),
    Release,
}

/// Runs `statements` in a transaction that stays open. The caller must hold a turn of the pool.
pub async fn begin(pool: &Arc<Pool>, lease: Duration, statements: Vec<String>) -> Result<(Connection, Reply), Failure> {
    let statements = [statements, vec![SET_MARK.into()]].concat();
    pool.borrow(&pool.dialect().open_transaction(lease, &statements)).await
}

impl<L> SessionHold<L> {
    pub fn new(lock: L, tenure: &Tenure) -> Self {
        Self {
            lock,
            lease: tenure.lease().duration(),
            tenure_lock: TenureLock::of(tenure),
            pin: None,
            has_had_pin: false,
        }
    }

    async fn renew_pin(&self) -> Renewal {
        let Some(pin) = &self.pin else { return Renewal::Lost };
        let (sender, renewed) = oneshot::channel();
        let is_held = pin.requests.send(Request::Renew(sender)).await.is_ok() && renewed.await.is_ok();
        if is_held { Renewal::Held { valid_for: self.lease } } else { Renewal::Lost }
    }
}

#[async_trait]
impl<L: SessionLock> Hold for SessionHold<L> {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        // Asks nobody: the holder must hear of a dead connection even while the server is down.
        if let Some(ended) = self.pin.take_if(|pin| pin.requests.is_closed()) {
            return Ok(Inspection { occupant: Occupant::Nobody, ..ended.target.inspection });
        }
        match &self.pin {
            Some(pin) => Ok(pin.target.inspection.clone()),
            None => Ok(self.lock.inspect().await?),
        }
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        if let Renewal::Held { valid_for } = self.renew_pin().await {
            return Ok(Acquisition::Held { valid_for });
        }
        self.pin = None;
        let Some((connection, target)) = self.lock.lock(self.lease).await? else {
            return Ok(Acquisition::Busy { retry_in: POLL_INTERVAL });
        };
        let pool = self.lock.pool();
        let (connection, _) = pool.send(connection, &self.tenure_lock.take(pool.dialect())).await?;
        self.has_had_pin = true;
        let (requests, receiver) = mpsc::channel(1);
        tokio::spawn(keep(connection, receiver, self.lease, self.lock.pool().clone()));
        self.pin = Some(Pin { requests, target, is_end_announced: false });
        Ok(Acquisition::Held { valid_for: self.lease })
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        if !self.has_had_pin && self.tenure_lock.is_held(self.lock.pool()).await {
            return Err(Fault::unreachable("another operator's connection holds the key; waiting for that operator"));
        }
        Ok(self.renew_pin().await)
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        if !self.is_pinned() {
            return self.renew().await.map(|_| Minting::Lost);
        }
        let token = self.lock.mint(floor).await?;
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
        let Some(target) = self.lock.target() else { return false };
        let (here, there) = (&self.lock.pool().address, &earlier.lock.pool().address);
        let is_same_database = here.server == there.server && here.database == there.database;
        let pin = earlier.pin.take_if(|pin| is_same_database && pin.target.key_space == target.key_space);
        self.pin = pin.map(|pin| Pin { target, ..pin });
        self.has_had_pin |= self.pin.is_some();
        self.pin.is_some()
    }
}

/// Keeps the transaction open until it is released, its connection dies, or a lease passes with no renewal.
///
/// Pings reset the server's own idle timer, which therefore only acts when this process or the network has stopped.
async fn keep(mut connection: Connection, mut requests: mpsc::Receiver<Request>, lease: Duration, pool: Arc<Pool>) {
    let check = format!("{CHECK_MARK}; {}", pool.dialect().ask_if_read_only());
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
                if pool.check_writable(&reply).is_err() {
                    return;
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
