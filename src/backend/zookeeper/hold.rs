//! The three recipes. Each call surveys the key, writes what follows, and starts again if the key has changed.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use zookeeper_client::{Client, CreateMode, Error};

use super::{
    acl,
    lapse::{Lapse, Write},
    layout::Layout,
    session::{Call, Failure, Link, Session},
    survey::{Counter, Node, Overflow, Sightings, Survey},
    transaction::Transaction,
};
use crate::{
    api::{
        FencingToken,
        condition::Fault,
        stores::{ZooKeeperAcl, ZooKeeperRecipe},
    },
    backend::{Acquisition, Hold, Inspection, Minting, Occupant, Renewal, next_token},
};

/// A waiter looks this often even though it watches, in case its connection has gone silent.
const RECHECK: Duration = Duration::from_secs(5);

const OVERFLOW: Failure = Failure::Unfit(
    "has run out of sequence numbers under the key, so its queue has no order; stop its contenders and delete its node",
);

pub struct ZooKeeperHold {
    link: Arc<Link>,
    layout: Layout,
    acl: ZooKeeperAcl,
    sightings: Arc<Sightings>,
    change: Option<BoxFuture<'static, ()>>,
    lapse: Option<Lapse>,
}

#[async_trait]
impl Hold for ZooKeeperHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        let call = self.begin().await?;
        let outcome = self.look(&call.session).await;
        call.end(outcome)
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        let call = self.begin().await?;
        let outcome = self.contend(&call).await;
        call.end(outcome)
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        let call = self.begin().await?;
        let valid_for = self.valid_for(&call.session);
        let outcome = self.extend(&call, |counter| Ok((counter, ()))).await;
        Ok(call.end(outcome)?.map_or(Renewal::Lost, |()| Renewal::Held { valid_for }))
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let call = self.begin().await?;
        let valid_for = self.valid_for(&call.session);
        let count = |counter| next_token(counter, floor).map(|token| (Some(token.0), token));
        let outcome = self.extend(&call, count).await;
        Ok(call.end(outcome)?.map_or(Minting::Lost, |token| Minting::Minted { token, valid_for }))
    }

    async fn release(&mut self) -> Result<(), Fault> {
        let call = self.begin().await?;
        let outcome = self.leave(&call.session).await;
        call.end(outcome)
    }

    async fn changed(&mut self) {
        match &mut self.change {
            Some(change) => change.await,
            None => std::future::pending().await,
        }
        self.change = None;
    }
}

impl ZooKeeperHold {
    pub fn new(link: Arc<Link>, layout: Layout, acl: ZooKeeperAcl, sightings: Arc<Sightings>) -> Self {
        Self { link, layout, acl, sightings, change: None, lapse: None }
    }

    async fn begin(&mut self) -> Result<Call, Fault> {
        self.layout.check()?;
        self.link.begin().await
    }

    async fn look(&mut self, session: &Session) -> Result<Inspection, Failure> {
        let survey = Survey::take(&session.client, &self.layout, &self.sightings).await?;
        if survey.overflow.is_some() {
            return Err(OVERFLOW);
        }
        // Even with no use for the key, as other clients in its queue may not know how to.
        reap(&session.client, &survey).await?;
        self.change = Some(survey.watch(&session.client, &self.layout).await?);
        let occupant = match survey.ours {
            _ if survey.ahead.iter().any(|rival| rival.expired_at().is_none()) => Occupant::Other,
            Some(_) if survey.ahead.is_empty() => Occupant::Us,
            _ => Occupant::Nobody,
        };
        let open_acl = acl::warning(session, self.acl, &self.layout.counter).await?;
        let warning = survey.warning.or(open_acl).map(Into::into);
        Ok(Inspection { occupant, guarantee: session.guarantee, table: None, warning })
    }

    async fn contend(&mut self, call: &Call) -> Result<Acquisition, Failure> {
        let client = &call.session.client;
        let mut joined_at = None;
        let survey = loop {
            let survey = Survey::take(client, &self.layout, &self.sightings).await?;
            if let Some(overflow) = survey.overflow {
                if overflow == Overflow::OurNumber {
                    self.leave(&call.session).await?;
                }
                return Err(OVERFLOW);
            }
            let Some(counter) = &survey.counter else {
                self.make_counter(&call.session).await?;
                continue;
            };
            if survey.ahead.iter().any(|rival| rival.expired_at().is_some()) {
                reap(client, &survey).await?;
                continue;
            }
            match &survey.ours {
                None if self.layout.recipe == ZooKeeperRecipe::Ephemeral && !survey.ahead.is_empty() => break survey,
                None => joined_at = self.join(call, counter).await?,
                Some(ours) if joined_at == Some(ours.stat.mzxid) => break survey,
                Some(ours) => {
                    if self.keep(call, ours, counter, counter.value).await? {
                        break survey;
                    }
                }
            }
        };
        self.change = Some(survey.watch(client, &self.layout).await?);
        let valid_for = self.valid_for(&call.session);
        if survey.ahead.is_empty() {
            return Ok(Acquisition::Held { valid_for });
        }
        // A waiter's node lapses like a holder's.
        let expiries = survey.ahead.iter().filter_map(|rival| Some(rival.expiry.as_ref()?.left));
        Ok(Acquisition::Busy { retry_in: expiries.fold(RECHECK.min(valid_for / 4), Duration::min) })
    }

    /// Renews, and sets the counter to what `count` makes of it. `None` if the key is not ours.
    async fn extend<T>(
        &mut self,
        call: &Call,
        count: impl Fn(Option<i64>) -> Result<(Option<i64>, T), Fault>,
    ) -> Result<Option<T>, Failure> {
        let client = &call.session.client;
        loop {
            let survey = Survey::take(client, &self.layout, &self.sightings).await?;
            if survey.overflow.is_some() {
                return Err(OVERFLOW);
            }
            match (survey.ours.filter(|_| survey.ahead.is_empty()), survey.counter) {
                (Some(ours), Some(counter)) => {
                    let (value, outcome) = count(counter.value)?;
                    if self.keep(call, &ours, &counter, value).await? {
                        return Ok(Some(outcome));
                    }
                }
                (Some(_), None) => self.make_counter(&call.session).await?,
                (None, counter) => {
                    // A server that is cut off may answer from the past, so the quorum has to agree on the counter.
                    let version = counter.as_ref().map_or(-1, |counter| counter.version);
                    let checked = Transaction::checking(&self.layout.counter, version).commit(client).await?;
                    if checked.is_some() == counter.is_some() {
                        return Ok(None);
                    }
                }
            }
        }
    }

    async fn leave(&mut self, session: &Session) -> Result<(), Failure> {
        let client = &session.client;
        loop {
            let survey = Survey::take(client, &self.layout, &self.sightings).await?;
            let Some(counter) = &survey.counter else {
                if survey.ours.is_none() {
                    break;
                }
                self.make_counter(session).await?;
                continue;
            };
            // Also with no node to delete, so that a create which is still on its way fails.
            let fence = Transaction::fencing(&self.layout.counter, counter);
            if survey.ours.iter().fold(fence, Transaction::delete).commit(client).await?.is_some() {
                break;
            }
        }
        self.replace_lapse(None);
        Ok(())
    }

    /// Makes our node, and returns the transaction's id if that worked.
    async fn join(&mut self, call: &Call, counter: &Counter) -> Result<Option<i64>, Failure> {
        let layout = &self.layout;
        let (path, mode) = match layout.recipe {
            ZooKeeperRecipe::Ephemeral => (layout.key.clone(), CreateMode::Ephemeral),
            ZooKeeperRecipe::EphemeralSequential => {
                (layout.child(&layout.name_prefix()), CreateMode::EphemeralSequential)
            }
            ZooKeeperRecipe::PersistentSequential => {
                (layout.child(&layout.name_prefix()), CreateMode::PersistentSequential)
            }
        };
        let Some(acl) = acl::for_node(&call.session, self.acl, &path).await? else {
            if mode != CreateMode::Ephemeral {
                acl::make_path(&call.session, self.acl, &layout.key, CreateMode::Container).await?;
            }
            return Ok(None);
        };
        let stamp = layout.stamp(self.valid_for(&call.session));
        let transaction = Transaction::fencing(&layout.counter, counter).create(&path, &stamp, mode, acl);
        Ok(self.write(call, transaction, path).await?)
    }

    /// Writes our node and gives the counter `value`. An ephemeral node of another session is deleted and made again in
    /// the same transaction, so that it keeps its place and nobody sees the key free.
    async fn keep(&mut self, call: &Call, ours: &Node, counter: &Counter, value: Option<i64>) -> Result<bool, Failure> {
        let must_move = ![0, call.session.client.session_id().0].contains(&ours.stat.ephemeral_owner);
        let guard = if must_move || value != counter.value {
            Transaction::fencing(&self.layout.counter, &Counter { value, ..*counter })
        } else {
            Transaction::checking(&self.layout.counter, counter.version)
        };
        let stamp = self.layout.stamp(self.valid_for(&call.session));
        let transaction = if must_move {
            let Some(acl) = acl::for_node(&call.session, self.acl, &ours.path).await? else { return Ok(false) };
            guard.delete(ours).create(&ours.path, &stamp, CreateMode::Ephemeral, acl)
        } else {
            guard.rewrite(ours, &stamp)
        };
        Ok(self.write(call, transaction, ours.path.clone()).await?.is_some())
    }

    async fn write(&mut self, call: &Call, transaction: Transaction, path: String) -> Result<Option<i64>, Fault> {
        let (counter, valid_for) = (self.layout.counter.clone(), self.valid_for(&call.session));
        let write = Write { transaction, path, counter, valid_for };
        let Some(lapse) = write.commit(call).await? else { return Ok(None) };
        let zxid = lapse.zxid;
        self.replace_lapse(Some(lapse));
        Ok(Some(zxid))
    }

    /// Makes the path to it too, a chroot included.
    async fn make_counter(&mut self, session: &Session) -> Result<(), Error> {
        acl::make_path(session, self.acl, &self.layout.counter, CreateMode::Persistent).await
    }

    fn replace_lapse(&mut self, lapse: Option<Lapse>) {
        if let Some(earlier) = std::mem::replace(&mut self.lapse, lapse) {
            earlier.cancel();
        }
    }

    fn valid_for(&self, session: &Session) -> Duration {
        match self.layout.recipe {
            ZooKeeperRecipe::PersistentSequential => self.layout.tenure.lease().duration(),
            _ => session.promise,
        }
    }
}

/// Deletes all expired nodes at once. A persistent node is never made twice, so its version shows any late renewal.
async fn reap(client: &Client, survey: &Survey) -> Result<(), Error> {
    let expired = survey.ahead.iter().filter_map(|rival| Some((&rival.path, rival.expired_at()?)));
    for deletion in expired.map(|(path, version)| client.delete(path, Some(version))).collect::<Vec<_>>() {
        match deletion.await {
            Ok(()) | Err(Error::NoNode | Error::BadVersion) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
