//! What a contender asks for, and how long it will wait.

use std::time::Duration;

use super::error::Error;
use crate::api::{FullLockName, KeepAlive, LockClaimSpec, LockName, Mode, sort_for_taking};

/// Which locks are wanted, and how.
///
/// A lock is named as `[NAMESPACE/]NAME[:ID]`. Everything after the first colon is the ID, so an ID needs no escaping.
/// A malformed name is reported by [`Contender::acquire`](super::Contender::acquire).
#[derive(Clone, Debug)]
pub struct Request {
    /// In the order in which they were named. It is never empty.
    locks: Vec<(String, Mode)>,
    holder: Option<String>,
    priority: i32,
    once: Option<String>,
    create: bool,
    pub(crate) ttl_seconds: Option<i32>,
    /// The pod in which the client runs.
    pub(crate) pod: Option<String>,
    /// The UIDs of the claims under whose holds the client runs.
    pub(crate) enclosing_claims: Vec<String>,
}

/// How long to wait for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// For ever, once the operator has answered at all. That first answer may take 30 seconds.
    Unlimited,
    /// For all of a request's locks together. Zero still takes a lock that is free.
    UpTo(Duration),
}

/// One lock of a request.
#[derive(Clone, Debug)]
pub struct WantedLock {
    /// As the request wrote it.
    pub name: LockName,
    pub full_name: FullLockName,
    /// Where the request named it, from 0.
    pub position: usize,
    /// The spec of its claim.
    pub spec: LockClaimSpec,
    pub create: bool,
}

impl Request {
    /// An exclusive hold on this lock, shown under the host's or pod's name.
    pub fn new(lock: &str) -> Self {
        let host = nix::unistd::gethostname().ok().and_then(|host| host.into_string().ok());
        Self {
            locks: vec![(lock.into(), Mode::Exclusive)],
            holder: host.filter(|host| !host.is_empty()),
            priority: 0,
            once: None,
            create: false,
            ttl_seconds: None,
            pod: None,
            enclosing_claims: Vec::new(),
        }
    }

    /// Adds an exclusive hold on another lock. A request may name up to 16, in any order.
    pub fn also(mut self, lock: &str) -> Self {
        self.locks.push((lock.into(), Mode::Exclusive));
        self
    }

    /// Adds a shared hold on another lock.
    pub fn also_shared(mut self, lock: &str) -> Self {
        self.locks.push((lock.into(), Mode::Shared));
        self
    }

    /// The name to show as the holder. It is no identity: two requests under one name still exclude each other.
    pub fn holder(mut self, name: &str) -> Self {
        self.holder = Some(name.into());
        self
    }

    /// How to hold the first-named lock. Shared holders hold together, and never beside an Exclusive one.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.locks[0].1 = mode;
        self
    }

    /// Higher goes first; among equals, first come. The default is 0, which is also the most for another namespace's lock.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Names work that is to succeed once. After a [`Guard::complete`](super::Guard::complete), every request with
    /// this ID ends in [`Error::AlreadyDone`]. The first-named lock keeps the record, and must be in the contender's
    /// namespace and have no ID.
    pub fn once(mut self, id: &str) -> Self {
        self.once = Some(id.into());
        self
    }

    /// Creates a default lock for each name that has none. Only locks in the contender's namespace, and without an ID,
    /// are created.
    pub fn create(self) -> Self {
        Self { create: true, ..self }
    }

    /// The locks in the order in which a contender in `namespace` takes them.
    pub(super) fn wanted_locks(&self, namespace: &str) -> Result<Vec<WantedLock>, Error> {
        let mut locks = Vec::new();
        for (position, (text, mode)) in self.locks.iter().enumerate() {
            let name = text.parse().map_err(|error| Error::Invalid(format!("{text:?} names no lock: {error}")))?;
            let lock = self.wanted_lock(name, *mode, position, namespace);
            lock.check_once()?;
            locks.push(lock);
        }
        if self.create && !locks.iter().any(|lock| lock.create) {
            let rule = "only a lock in your own namespace, and without an ID, can be created on first use";
            return Err(Error::Invalid(format!("{rule}; apply its DistributedLock or LockTemplate instead")));
        }
        sort_for_taking(&mut locks, namespace, |lock| &lock.name).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(locks)
    }

    fn wanted_lock(&self, name: LockName, mode: Mode, position: usize, namespace: &str) -> WantedLock {
        let mut spec = LockClaimSpec {
            mode,
            holder: self.holder.clone(),
            priority: self.priority,
            keep_alive: KeepAlive::Heartbeat,
            ttl_seconds: self.ttl_seconds,
            once: self.once.clone().filter(|_| position == 0),
            ..LockClaimSpec::for_lock(&name)
        };
        spec.lock_namespace.take_if(|named| named == namespace);
        let mut lock = WantedLock { full_name: name.resolve(namespace), name, position, spec, create: false };
        lock.create = self.create && lock.is_plain();
        lock
    }
}

impl WantedLock {
    /// Whether the lock is in another namespace, where the contender may have no rights at all.
    pub fn is_foreign(&self) -> bool {
        self.spec.lock_namespace.is_some()
    }

    /// Whether it is a DistributedLock of the contender's own namespace, and so can be read before a claim is filed.
    pub fn is_plain(&self) -> bool {
        !self.is_foreign() && self.spec.id.is_none()
    }

    fn check_once(&self) -> Result<(), Error> {
        if self.spec.once.is_none() || self.is_plain() {
            return Ok(());
        }
        let cause = if self.is_foreign() { "it is in another namespace" } else { "an ID's lock is deleted after use" };
        let way_out = "name a lock of your own namespace first, and add this one with --also";
        Err(Error::Invalid(format!(
            "{:?} cannot record work as done once, as {cause}; {way_out}",
            self.name.to_string()
        )))
    }
}
