//! Reading one lock, now or as it changes.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use kube::Api;

use super::Error;
use crate::{
    api::{DistributedLock, Ledger},
    transport::{self, ApiError},
};

pub async fn get(locks: &Api<DistributedLock>, name: &str) -> Result<DistributedLock, Error> {
    match transport::call(locks.get(name)).await {
        // A missing object is named in the reply. A missing kind is not.
        Err(ApiError::NotFound(message)) if !message.contains(&format!("{name:?}")) => Err(Error::NotInstalled),
        Err(ApiError::NotFound(_)) => Err(no_such_lock(locks, name)),
        found => Ok(found?),
    }
}

pub fn no_such_lock(locks: &Api<DistributedLock>, name: &str) -> Error {
    Error::NoSuchLock { namespace: locks.namespace().unwrap_or_default().into(), lock: name.into() }
}

/// One reading, then every change if we have the right to watch.
pub fn follow<'a>(locks: &'a Api<DistributedLock>, name: &'a str) -> BoxStream<'a, Option<DistributedLock>> {
    futures::stream::once(transport::call(locks.get_opt(name)))
        .chain(transport::watch_one(locks.clone(), name))
        .take_while(|version| std::future::ready(!matches!(version, Err(ApiError::Forbidden(_)))))
        .filter_map(|version| std::future::ready(version.ok()))
        .fuse()
        .boxed()
}

/// The first ledger that meets `condition`, if one is seen in time. A lock that is gone has an empty one.
pub async fn until(
    locks: &Api<DistributedLock>,
    name: &str,
    patience: Duration,
    condition: impl Fn(&Ledger) -> bool,
) -> Option<Ledger> {
    let ledgers = follow(locks, name).map(|lock| lock.and_then(|lock| lock.status).unwrap_or_default());
    let mut met = ledgers.filter(|ledger| std::future::ready(condition(ledger)));
    tokio::time::timeout(patience, met.next()).await.ok().flatten()
}
