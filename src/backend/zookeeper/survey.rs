//! Reading who stands where for a key.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use parking_lot::Mutex;
use zookeeper_client::{Client, Error, Stat};

use super::{
    format,
    guard::Guard,
    layout::{self, Layout, Stamp, Ticket},
    session::Failure,
};
use crate::api::{stores::ZooKeeperRecipe, timing::Lease};

const UNREADABLE: &str = "distlock may not read a node in the key's queue, so it cannot remove that node if it is \
                          persistent and its owner dies; give every login that shares the key all rights on it, admin \
                          included";

const PERSISTENT: &str =
    "the key is a persistent node, which stays after its owner's session ends; delete it, or use a Sequential recipe";

pub struct Survey {
    pub guard: Option<Guard>,
    pub ours: Option<Node>,
    /// The contenders before our node, or all of them if we have none. First to last.
    pub ahead: Vec<Rival>,
    pub overflow: Option<Overflow>,
    /// Why waiting may never end, or a rival may not wait.
    pub warning: Option<String>,
}

pub struct Node {
    pub path: String,
    pub stat: Stat,
}

pub struct Rival {
    pub path: String,
    /// Only for a persistent node of distlock's. Any other goes with its session, or is not ours to reap.
    pub expiry: Option<Expiry>,
    /// Whether an ACL kept us from looking for its expiry.
    is_unreadable: bool,
}

pub struct Expiry {
    pub version: i32,
    pub left: Duration,
}

/// The queue's sequence numbers have run out, so that they no longer say who came first.
#[derive(PartialEq)]
pub enum Overflow {
    OurNumber,
    /// A negative one, which Curator sorts before the holder's.
    TheirNumber,
}

/// Each persistent rival's last write, and when we first saw it. Expiry is timed from then, on our monotonic clock,
/// so that it rests on nobody's wall clock, not even a server's.
#[derive(Default)]
pub struct Sightings(Mutex<HashMap<String, (i64, Instant)>>);

impl Survey {
    pub async fn take(client: &Client, layout: &Layout, sightings: &Sightings) -> Result<Self, Failure> {
        // The client sends a request when it is called for, and the server answers in order. So these share a round
        // trip with the first read of the key, and the guard's version is no newer than anything read after it.
        let (caught_up, guard) = (client.sync(&layout.key), Guard::read(client, layout));
        let mut survey = match layout.recipe {
            ZooKeeperRecipe::Ephemeral => Self::of_node(client, layout).await?,
            _ => Self::of_queue(client, layout, sightings).await?,
        };
        caught_up.await?;
        survey.guard = guard.await?;
        Ok(survey)
    }

    pub fn is_held_by_us(&self) -> bool {
        self.ours.is_some() && self.ahead.is_empty()
    }

    /// Sets a watch on the one node whose change matters next. The future resolves when it fires, or the connection
    /// is lost. It does not keep the session open.
    pub async fn watch(&self, client: &Client, layout: &Layout) -> Result<BoxFuture<'static, ()>, Error> {
        let mut connection = client.state_watcher();
        let node = match &self.ours {
            Some(ours) => Some(self.ahead.last().map_or(&ours.path, |predecessor| &predecessor.path)),
            None => self.ahead.first().map(|holder| &holder.path),
        };
        let listing = match node {
            None if layout.recipe != ZooKeeperRecipe::Ephemeral => {
                found(client.list_and_watch_children(&layout.key).await)?
            }
            _ => None,
        };
        let (is_as_surveyed, watcher) = match listing {
            Some((children, watcher)) => (layout::queue(children).is_empty(), watcher),
            None => {
                let (stat, watcher) = match client.check_and_watch_stat(node.unwrap_or(&layout.key)).await {
                    // Newer servers let nobody watch a node that they may not read, so that rival is polled.
                    Err(Error::NoAuth) if node.is_some() => return Ok(future::pending().boxed()),
                    reply => reply?,
                };
                (stat.is_some() == node.is_some(), watcher)
            }
        };
        Ok(if is_as_surveyed {
            async move {
                tokio::select! {
                    _ = watcher.changed() => {}
                    _ = connection.changed() => {}
                }
            }
            .boxed()
        } else {
            future::ready(()).boxed()
        })
    }

    async fn of_node(client: &Client, layout: &Layout) -> Result<Self, Failure> {
        let mut survey = Self { guard: None, ours: None, ahead: Vec::new(), overflow: None, warning: None };
        let Some((data, stat)) = found(client.get_data(&layout.key).await)? else { return Ok(survey) };
        if stat.num_children > 0 {
            return Err(Failure::Unfit("has children under the key; use a Sequential recipe, or another key"));
        }
        survey.warning = (stat.ephemeral_owner == 0).then(|| PERSISTENT.into());
        let path = layout.key.clone();
        match Stamp::read(&data) {
            Some(stamp) if stamp.owner == layout.tenure.id => survey.ours = Some(Node { path, stat }),
            _ => survey.ahead.push(Rival { path, expiry: None, is_unreadable: false }),
        }
        Ok(survey)
    }

    async fn of_queue(client: &Client, layout: &Layout, sightings: &Sightings) -> Result<Self, Failure> {
        let listing = found(client.get_children(&layout.key).await)?;
        if listing.as_ref().is_some_and(|(_, stat)| stat.ephemeral_owner != 0) {
            return Err(Error::NoChildrenForEphemerals.into());
        }
        let queue = layout::queue(listing.map(|(children, _)| children).unwrap_or_default());
        let prefix = layout.name_prefix();
        let place = queue.iter().position(|ticket| ticket.name.starts_with(&prefix));
        let overflow = match place {
            Some(place) if queue[place].is_past_the_end() => Some(Overflow::OurNumber),
            _ => queue.first().filter(|first| first.number < 0).map(|_| Overflow::TheirNumber),
        };

        let paths: Vec<_> = queue.iter().map(|Ticket { name, .. }| layout.child(name)).collect();
        let ours = place.map(|place| (&paths[place], client.check_stat(&paths[place])));
        let ahead = &paths[..place.unwrap_or(paths.len())];
        let ahead = if layout.recipe == ZooKeeperRecipe::PersistentSequential {
            sightings.forget_all_but(&paths);
            future::try_join_all(ahead.iter().map(|path| sightings.rival(client, path))).await?
        } else {
            ahead.iter().map(|path| Rival { path: path.clone(), expiry: None, is_unreadable: false }).collect()
        };
        let ours = match ours {
            Some((path, stat)) => stat.await?.map(|stat| Node { path: path.clone(), stat }),
            None => None,
        };
        let unreadable = ahead.iter().any(|rival| rival.is_unreadable).then(|| UNREADABLE.into());
        let stranger = queue.iter().find(|ticket| ticket.format != layout.format);
        let warning = stranger.map(|ticket| format::mismatch_warning(ticket.format)).or(unreadable);
        Ok(Self { guard: None, ours, ahead, overflow, warning })
    }
}

impl Rival {
    /// The version at which the node was found to have expired.
    pub fn expired_at(&self) -> Option<i32> {
        self.expiry.as_ref().filter(|expiry| expiry.left.is_zero()).map(|expiry| expiry.version)
    }
}

impl Sightings {
    async fn rival(&self, client: &Client, path: &str) -> Result<Rival, Error> {
        let node = match client.get_data(path).await {
            Err(Error::NoAuth) => return Ok(Rival { path: path.into(), expiry: None, is_unreadable: true }),
            node => found(node)?,
        };
        let expiry = node.filter(|(_, stat)| stat.ephemeral_owner == 0).and_then(|(data, stat)| {
            let lease = Lease::from_millis(Stamp::read(&data)?.lease_milliseconds).duration();
            Some(Expiry { version: stat.version, left: lease.saturating_sub(self.unwritten_for(path, &stat)) })
        });
        Ok(Rival { path: path.into(), expiry, is_unreadable: false })
    }

    fn unwritten_for(&self, path: &str, stat: &Stat) -> Duration {
        let now = (stat.mzxid, Instant::now());
        let mut sightings = self.0.lock();
        let sighting = sightings.entry(path.into()).or_insert(now);
        if sighting.0 != stat.mzxid {
            *sighting = now;
        }
        sighting.1.elapsed()
    }

    fn forget_all_but(&self, paths: &[String]) {
        let paths: HashSet<_> = paths.iter().collect();
        self.0.lock().retain(|path, _| paths.contains(path));
    }
}

pub fn found<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(Error::NoNode) => Ok(None),
        reply => reply.map(Some),
    }
}
