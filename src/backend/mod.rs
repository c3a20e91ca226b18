//! The stores, behind one small trait. Queueing and policy live in the arbiter, so a backend only holds one key.

mod batches;
mod dial;
mod lease;
mod memcached;
mod redis;
mod settings;
mod shared;
mod sql;
mod tls;
mod turns;
mod zookeeper;

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;

pub use self::{
    settings::{IdLock, Secrets, Settings, Tls},
    shared::Shared,
};
pub use crate::api::{Expiry, Occupant};
use crate::api::{FencingToken, Guarantee, Tenure, condition::Fault, stores::Backend};

/// Opens stores, and shares connections between those with the same namespace, address and credentials.
pub struct Stores {
    kubernetes: kube::Client,
    shared: Shared,
}

/// A store as one lock sees it. Its connections close when the last store and hold that use them are dropped.
pub trait Store: Send + Sync {
    /// Opens a hold on `key` for one tenure. Dials nothing.
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold>;
}

/// One tenure's handle on one key.
///
/// - The caller gives every call a deadline by dropping it. A dropped or failed call may have taken effect, so calls
///   are idempotent, and the next one must not wait behind it: it uses a new connection if the old one is in doubt.
/// - A hold needs no memory. A new one for the same tenure, in any process, renews and releases what the first took.
/// - Dropping a hold never releases it. What it wrote lapses by itself, about a lease after the last call.
/// - Nothing of another owner's is changed, unless it has expired.
#[async_trait]
pub trait Hold: Any + Send {
    /// Reads who has the key, without taking it. Fails if the store could not hold this key.
    async fn inspect(&mut self) -> Result<Inspection, Fault>;

    /// Takes the key if it is free or already ours. Never waits for another owner.
    async fn acquire(&mut self) -> Result<Acquisition, Fault>;

    /// Acquires. A store that saves a write by it also issues a token, as `mint` would.
    async fn acquire_and_mint(&mut self, _floor: FencingToken) -> Result<(Acquisition, Option<FencingToken>), Fault> {
        Ok((self.acquire().await?, None))
    }

    /// Extends the key only if the store shows unbroken ownership. Never takes a free key, and where
    /// [`Location::can_raise_lease`](crate::api::Location::can_raise_lease), never shortens its life.
    async fn renew(&mut self) -> Result<Renewal, Fault>;

    /// Renews, and issues the greater of `floor` and the store's counter plus one, which it writes back.
    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault>;

    /// Frees the key if it is ours, and leaves the store's queue if we stand in it.
    async fn release(&mut self) -> Result<(), Fault>;

    /// Resolves once the key may have changed hands since the last `inspect` or `acquire` began. Only a hint, and
    /// safe to cancel. Having resolved, it stays quiet until the next change. Stores that cannot push never resolve.
    async fn changed(&mut self) {
        std::future::pending().await
    }

    /// Whether the key is held by this hold's own connection, so that another hold can only `inherit` it.
    fn is_pinned(&self) -> bool {
        false
    }

    /// Takes over the connection of a pinned hold of this tenure, if an inspection has just shown that both lead to
    /// the same key. Says whether it did.
    fn inherit(&mut self, _earlier: &mut dyn Hold) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Inspection {
    pub occupant: Occupant,
    /// That of another owner's key. It is only shown to people.
    pub expiry: Expiry,
    pub guarantee: Guarantee,
    /// In SQL, the `schema.table` that the spec's table has turned out to be.
    pub table: Option<String>,
    /// What can drop a held key, weaken its tokens or keep it taken for good, and the way out.
    pub warning: Option<String>,
}

/// `valid_for` here and below counts from when the call began. It is at most the tenure's lease, and the same from
/// one call to the next: a holder's lease is fixed at its grant, and a shorter promise does not renew it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquisition {
    Held {
        valid_for: Duration,
    },
    /// Another owner has it. Call again after `retry_in`, or when `changed` resolves.
    Busy {
        retry_in: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    Held { valid_for: Duration },
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Minting {
    Minted { token: FencingToken, valid_for: Duration },
    Lost,
}

/// Between tries at a busy store that cannot push. Well under the pause in which a busy cluster leaves the key alone.
pub const POLL_INTERVAL: Duration = Duration::from_millis(70);

impl Renewal {
    /// For a store that shows by a last renewal that the key was ours while the counter rose.
    fn minted(self, token: FencingToken) -> Minting {
        match self {
            Self::Held { valid_for } => Minting::Minted { token, valid_for },
            Self::Lost => Minting::Lost,
        }
    }
}

impl Stores {
    pub fn new(kubernetes: kube::Client) -> Self {
        Self { kubernetes, shared: Shared::default() }
    }

    /// Checks the settings. Dials nothing: connections are made by the first call that needs them.
    pub fn open(&self, settings: &Settings) -> Result<Arc<dyn Store>, Fault> {
        match &settings.backend {
            Backend { kubernetes: Some(spec), .. } => Ok(lease::open(spec, &self.kubernetes, settings, &self.shared)),
            Backend { redis: Some(spec), .. } => redis::open(spec, settings, &self.shared),
            Backend { redlock: Some(spec), .. } => redis::open_redlock(spec, settings, &self.shared),
            Backend { memcached: Some(spec), .. } => memcached::open(spec, settings, &self.shared),
            Backend { zookeeper: Some(spec), .. } => zookeeper::open(spec, settings, &self.shared),
            Backend { sql: Some(spec), .. } => sql::open(spec, settings, &self.shared),
            _ => Err(Fault::invalid("spec.backend names no store that this operator knows; upgrade the operator")),
        }
    }
}

/// Names the counter beside a key, in stores where the two share one space of names.
const COUNTER_SUFFIX: &str = ":fencing-token";

/// Checks a key against a store's rules. `broken_rule` states the first rule that a key breaks, and names no address.
///
/// The ID is to blame only if its pattern keeps to the rules.
fn check_key(key: &str, id_lock: Option<&IdLock>, broken_rule: impl Fn(&str) -> Option<String>) -> Result<(), Fault> {
    let Some(rule) = broken_rule(key) else { return Ok(()) };
    match id_lock {
        Some(IdLock { counter_key: pattern, id_in_key: Some(_) }) if broken_rule(pattern).is_none() => {
            Err(refuse_id(&rule))
        }
        _ => Err(Fault::invalid(format!("{rule}; use another spec.key"))),
    }
}

fn refuse_id(rule: &str) -> Fault {
    Fault::invalid_id(format!(
        "the template's key cannot hold this ID: {rule}; use another ID, or a template with the default key"
    ))
}

/// A lock on another key's counter would block that key, or overwrite its last token.
fn counter_rule(key: &str) -> Option<String> {
    key.ends_with(COUNTER_SUFFIX).then(|| format!("keys that end in {COUNTER_SUFFIX} are reserved"))
}

/// The key whose token counter serves `key`.
fn counted_key<'a>(key: &'a str, id_lock: Option<&'a IdLock>) -> &'a str {
    id_lock.map_or(key, |id_lock| &id_lock.counter_key)
}

/// The token that follows a store's counter.
fn next_token(counter: Option<i64>, floor: FencingToken) -> Result<FencingToken, Fault> {
    let next = counter.unwrap_or(0).checked_add(1);
    next.map(|next| floor.max(FencingToken(next)))
        .ok_or_else(|| Fault::refused("the key's token counter is at the largest 64-bit number; use another key"))
}
