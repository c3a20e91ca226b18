//! A node in ZooKeeper, in one of three layouts.
//!
//! Every promise rests on a write, since only a write passes through the quorum. A node that is deleted and made again
//! starts its version afresh, so its version alone cannot guard a write. The key's token counter does that: whoever
//! makes a node also rewrites the counter, and every transaction demands the counter's version as it was read.

mod acl;
mod ensemble;
mod hold;
mod lapse;
mod layout;
mod session;
mod survey;
mod transaction;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use self::{ensemble::Ensemble, hold::ZooKeeperHold, layout::Layout, session::Link, survey::Sightings};
use super::{Hold, Settings, Shared, Store};
use crate::api::{
    Tenure,
    condition::Fault,
    stores::{ZooKeeperAcl, ZooKeeperBackend, ZooKeeperRecipe},
};

pub fn open(spec: &ZooKeeperBackend, settings: &Settings, shared: &Shared) -> Result<Arc<dyn Store>, Fault> {
    let url = settings.url(&spec.url)?;
    let (servers, chroot) = url.split_at(url.find('/').unwrap_or(url.len()));
    let ensemble = Ensemble::new(servers, spec, &settings.secrets)?;
    let chroot = layout::chroot(chroot)?;
    let address = format!("{servers} {:?} {:?}", spec.username, spec.login);
    Ok(Arc::new(ZooKeeperStore {
        links: shared.get(settings, &address, || Links { ensemble: Arc::new(ensemble), by_lease: Mutex::default() }),
        last_link: Mutex::default(),
        chroot: chroot.into(),
        recipe: spec.recipe,
        acl: spec.acl,
        sightings: Arc::default(),
    }))
}

struct ZooKeeperStore {
    links: Arc<Links>,
    /// Keeps the session open from one tenure to the next.
    last_link: Mutex<Option<Arc<Link>>>,
    chroot: String,
    recipe: ZooKeeperRecipe,
    acl: ZooKeeperAcl,
    sightings: Arc<Sightings>,
}

/// A session's timeout is the lease of all its nodes, so locks share a session with those of the same lease.
struct Links {
    ensemble: Arc<Ensemble>,
    by_lease: Mutex<HashMap<Duration, Weak<Link>>>,
}

impl Store for ZooKeeperStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let link = self.links.get(tenure.lease().duration());
        *self.last_link.lock() = Some(link.clone());
        let layout = Layout::new(self.recipe, &self.chroot, key, tenure);
        Box::new(ZooKeeperHold::new(link, layout, self.acl, self.sightings.clone()))
    }
}

impl Links {
    fn get(&self, lease: Duration) -> Arc<Link> {
        let mut by_lease = self.by_lease.lock();
        by_lease.get(&lease).and_then(Weak::upgrade).unwrap_or_else(|| {
            let link = Arc::new(Link::new(self.ensemble.clone(), lease));
            by_lease.retain(|_, link| link.strong_count() > 0);
            by_lease.insert(lease, Arc::downgrade(&link));
            link
        })
    }
}
