//! An item in memcached: added to acquire, and changed by compare-and-swap to renew and release.
//!
//! A restarted server hands out the same CAS numbers again. So none is kept: each is read and used on one connection,
//! which a restart would break.

mod connection;
mod key;
mod pool;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use self::{
    connection::{Connection, Failure, Item},
    key::Key,
    pool::Pool,
};
use super::{
    Acquisition, Expiry, Hold, IdLock, Inspection, Minting, Occupant, POLL_INTERVAL, Renewal, Settings, Shared, Store,
    next_token, turns::Caller,
};
use crate::api::{FencingToken, Guarantee, Tenure, condition::Fault, stores::MemcachedBackend};

/// The server's clock counts whole seconds and is set about once a second, so it can be nearly two behind.
const CLOCK_LAG: Duration = Duration::from_secs(2);

const NEVER_EXPIRES: Duration = Duration::ZERO;

const EVICTS: &str = "memcached evicts items when its memory is full, including held keys; start it with -M";

pub fn open(spec: &MemcachedBackend, settings: &Settings, shared: &Shared) -> Result<Arc<dyn Store>, Fault> {
    let url = settings.url(&spec.url)?;
    let pool = Pool::new(url, spec.username.as_deref(), &settings.secrets)?;
    let pool = shared.get(settings, &format!("{url} {:?}", spec.username), || pool);
    Ok(Arc::new(MemcachedStore { pool, id_lock: settings.id_lock.clone() }))
}

struct MemcachedStore {
    pool: Arc<Pool>,
    id_lock: Option<IdLock>,
}

struct MemcachedHold {
    pool: Arc<Pool>,
    owner: Result<Owner, Fault>,
}

/// One tenure's dealings with one key. Each may be repeated.
struct Owner {
    key: Key,
    counter: Key,
    id: String,
    lease: Duration,
}

impl Store for MemcachedStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let (id, lease) = (tenure.id.clone(), tenure.lease().duration());
        let owner =
            Key::with_counter(key, self.id_lock.as_ref()).map(|(key, counter)| Owner { key, counter, id, lease });
        Box::new(MemcachedHold { pool: self.pool.clone(), owner })
    }
}

#[async_trait]
impl Hold for MemcachedHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        self.call(Caller::Onlooker, |connection, owner| Box::pin(owner.inspect(connection))).await
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        self.call(Caller::Onlooker, |connection, owner| Box::pin(owner.acquire(connection))).await
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        self.call(Caller::Owner, |connection, owner| Box::pin(owner.renew(connection))).await
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        self.call(Caller::Owner, |connection, owner| Box::pin(owner.mint(connection, floor))).await
    }

    async fn release(&mut self) -> Result<(), Fault> {
        self.call(Caller::Owner, |connection, owner| Box::pin(owner.release(connection))).await
    }
}

impl MemcachedHold {
    async fn call<T>(&self, caller: Caller, work: impl pool::Work<Owner, T>) -> Result<T, Fault> {
        self.pool.call(caller, self.owner.as_ref().map_err(Fault::clone)?, work).await
    }
}

impl Owner {
    async fn inspect(&self, connection: &mut Connection) -> Result<Inspection, Failure> {
        connection.get(&self.counter).await?.as_ref().map(count).transpose()?;
        let (occupant, expiry) = match connection.get(&self.key).await? {
            None => (Occupant::Nobody, Expiry::Unknown),
            Some(item) if self.owns(&item) => (Occupant::Us, Expiry::Unknown),
            Some(item) if item.time_left.is_zero() => (Occupant::Other, Expiry::Never),
            Some(item) => (Occupant::Other, Expiry::In(item.time_left)),
        };
        let warning = connection.evicts.then(|| EVICTS.into());
        Ok(Inspection { occupant, expiry, guarantee: Guarantee::BestEffort, table: None, warning })
    }

    async fn acquire(&self, connection: &mut Connection) -> Result<Acquisition, Failure> {
        loop {
            let item = connection.get(&self.key).await?;
            if item.as_ref().is_some_and(|item| !self.owns(item)) {
                return Ok(Acquisition::Busy { retry_in: POLL_INTERVAL });
            }
            if connection.put(&self.key, &self.id, self.lease + CLOCK_LAG, item.as_ref()).await? {
                return Ok(Acquisition::Held { valid_for: self.lease });
            }
        }
    }

    async fn renew(&self, connection: &mut Connection) -> Result<Renewal, Failure> {
        while let Some(item) = self.ours(connection).await? {
            let lifetime = item.time_left.max(self.lease + CLOCK_LAG);
            if connection.put(&self.key, &self.id, lifetime, Some(&item)).await? {
                return Ok(Renewal::Held { valid_for: self.lease });
            }
        }
        Ok(Renewal::Lost)
    }

    async fn mint(&self, connection: &mut Connection, floor: FencingToken) -> Result<Minting, Failure> {
        if self.ours(connection).await?.is_none() {
            return Ok(Minting::Lost);
        }
        let mut counter = connection.get(&self.counter).await?;
        let token = next_token(counter.as_ref().map(count).transpose()?, floor)?;
        while !connection.put(&self.counter, &token.to_string(), NEVER_EXPIRES, counter.as_ref()).await? {
            counter = connection.get(&self.counter).await?;
            // Keys that share a counter may have the same token, so it is enough that one of them has written it.
            if counter.as_ref().map(count).transpose()? >= Some(token.0) {
                break;
            }
        }
        // Renewing last shows that the key was still ours when the counter moved.
        Ok(self.renew(connection).await?.minted(token))
    }

    async fn release(&self, connection: &mut Connection) -> Result<(), Failure> {
        while let Some(item) = self.ours(connection).await? {
            if connection.delete(&self.key, &item).await? {
                break;
            }
        }
        Ok(())
    }

    async fn ours(&self, connection: &mut Connection) -> Result<Option<Item>, Failure> {
        Ok(connection.get(&self.key).await?.filter(|item| self.owns(item)))
    }

    fn owns(&self, item: &Item) -> bool {
        item.text.as_ref() == Some(&self.id)
    }
}

fn count(counter: &Item) -> Result<i64, Failure> {
    let count = counter.text.as_ref().and_then(|text| text.trim().parse().ok());
    count.ok_or(Failure::Refused("holds other data in the key's token counter, KEY:fencing-token; use another key"))
}
