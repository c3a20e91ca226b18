//! Reading one lock, now or as it changes.

use std::{future::ready, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use kube::Api;
use tokio::time::sleep;

use super::error::Error;
use crate::{
    api::{DistributedLock, Ledger},
    transport::{self, ApiError},
};

const SHORT_WAIT: Duration = Duration::from_millis(250);
const SHORT_QUEUE: u32 = 8;
/// The waiters of a long queue together read the lock once in this time.
const READ_SHARE: Duration = Duration::from_millis(100);

pub type Versions = stream::BoxStream<'static, Option<DistributedLock>>;

pub async fn get(locks: &Api<DistributedLock>, name: &str) -> Result<DistributedLock, Error> {
    match transport::call(locks.get(name)).await {
        // A missing object is named in the reply. A missing kind is not.
        Err(ApiError::NotFound(message)) if !message.contains(&format!("{name:?}")) => Err(Error::NotInstalled),
        Err(ApiError::NotFound(_)) => Err(no_such_lock(locks, name)),
        Err(error) => Err(error.into()),
        Ok(lock) => {
            transport::checked_version(&lock)?;
            Ok(lock)
        }
    }
}

pub fn no_such_lock(locks: &Api<DistributedLock>, name: &str) -> Error {
    Error::NoSuchLock { namespace: locks.namespace().unwrap_or_default().into(), lock: name.into() }
}

/// One reading, then every change if we have the right to watch.
fn follow(locks: Api<DistributedLock>, name: String, pause: Duration) -> Versions {
    let watch = transport::watch_one(locks.clone(), &name, None);
    let changes = sleep(pause).map(|()| watch).flatten_stream();
    // A read that was cancelled by the grant would close the connection that the release needs, so it runs to its end.
    let read = async move { tokio::spawn(async move { transport::call(locks.get_opt(&name)).await }).await.ok() };
    stream::once(read)
        .filter_map(ready)
        .chain(changes)
        .take_while(|version| ready(!matches!(version, Err(ApiError::Forbidden(_)))))
        .filter_map(|version| ready(version.ok()))
        .fuse()
        .boxed()
}

/// The lock as a waiter needs it, which is only to say why it waits. Each watch adds to the cost of every hand-off, so
/// a short wait has none, and the waiters of a long queue read the lock now and then instead.
pub fn follow_from_queue(locks: Api<DistributedLock>, name: String) -> Versions {
    let start = move || follow(locks.clone(), name.clone(), SHORT_WAIT);
    let versions = stream::unfold((start(), start), |(mut versions, start)| async move {
        let lock = versions.next().await?;
        let waiting = lock.as_ref().and_then(|lock| lock.status.as_ref()?.waiting).unwrap_or(0).unsigned_abs();
        if waiting > SHORT_QUEUE {
            let start = start.clone();
            versions = sleep(READ_SHARE * waiting).map(move |()| start()).flatten_stream().boxed();
        }
        Some((lock, (versions, start)))
    });
    versions.fuse().boxed()
}

/// The first ledger that meets `condition`, if one is seen in time. A lock that is gone has an empty one.
pub async fn until(
    locks: &Api<DistributedLock>,
    name: &str,
    patience: Duration,
    condition: impl Fn(&Ledger) -> bool,
) -> Option<Ledger> {
    let versions = follow(locks.clone(), name.into(), Duration::ZERO);
    let ledgers = versions.map(|lock| lock.and_then(|lock| lock.status).unwrap_or_default());
    let mut met = ledgers.filter(|ledger| ready(condition(ledger)));
    tokio::time::timeout(patience, met.next()).await.ok().flatten()
}
