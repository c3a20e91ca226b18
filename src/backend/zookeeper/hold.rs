//! The three recipes. Each call surveys the key, writes what follows, and starts again if the key has changed.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use zookeeper_client::{Client, CreateMode, Error};

use super::{
    acl,
    counter::Counter,
    format,
    guard::{Guard, GuardKind},
    lapse::{Lapse, Write},
    layout::Layout,
    parents,
    session::{Call, Failure, Link, Session},
    survey::{Node, Overflow, Sightings, Survey},
    transaction::Transaction,
};
use crate::{
    api::{FencingToken, condition::Fault, stores::ZooKeeperRecipe},
    backend::{Acquisition, Expiry, Hold, Inspection, Minting, Occupant, Renewal, batches::Batches, next_token},
};

/// A waiter looks this often even though it watches, in case its connection has gone silent.
const RECHECK: Duration = Duration::from_secs(5);

const OVERFLOW: Failure = Failure::Unfit(
    "has run out of sequence numbers under the key, so its queue has no order; stop all clients of the key, and \
     delete the key's node",
);

pub struct ZooKeeperHold {
    link: Arc<Link>,
    layout: Arc<Layout>,
    batches: Option<Arc<Batches>>,
    sightings: Arc<Sightings>,
    change: Option<BoxFuture<'static, ()>>,
    lapse: Option<Lapse>,
}

/// Our node has been written again.
struct Kept {
    /// Issued in the same transaction.
    token: Option<FencingToken>,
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
        let outcome = self.extend(&call, None).await;
        Ok(call.end(outcome)?.map_or(Renewal::Lost, |_| Renewal::Held { valid_for }))
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let call = self.begin().await?;
        let valid_for = self.valid_for(&call.session);
        let outcome = match self.batches.clone() {
            Some(batches) => self.mint_from_template(&call, &batches, floor).await,
            None => self.extend(&call, Some(floor)).await.map(|kept| kept.and_then(|kept| kept.token)),
        };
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
    pub fn new(link: Arc<Link>, layout: Layout, batches: Option<Arc<Batches>>, sightings: Arc<Sightings>) -> Self {
        Self { link, layout: Arc::new(layout), batches, sightings, change: None, lapse: None }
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
        if self.batches.is_some() {
            Counter::read(&session.client, &self.layout).await?;
        }
        // Even with no use for the key, as other clients in its queue may not know how to.
        reap(&session.client, &survey).await?;
        self.change = Some(survey.watch(&session.client, &self.layout).await?);
        let occupant = match survey.ours {
            _ if survey.ahead.iter().any(|rival| rival.expired_at().is_none()) => Occupant::Other,
            Some(_) if survey.ahead.is_empty() => Occupant::Us,
            _ => Occupant::Nobody,
        };
        let open_acl = acl::warning(session, self.layout.acl, &self.layout.counter).await?;
        let warning = survey.warning.or(open_acl.map(Into::into));
        Ok(Inspection { occupant, expiry: Expiry::Unknown, guarantee: session.guarantee, table: None, warning })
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
            if survey.ahead.iter().any(|rival| rival.expired_at().is_some()) {
                reap(client, &survey).await?;
                continue;
            }
            if self.layout.recipe == ZooKeeperRecipe::Ephemeral && !survey.ahead.is_empty() {
                break survey;
            }
            let Some(guard) = &survey.guard else {
                Guard::make(&call.session, &self.layout).await?;
                continue;
            };
            match &survey.ours {
                None => joined_at = self.join(call, guard).await?,
                Some(ours) if joined_at == Some(ours.stat.mzxid) => break survey,
                Some(ours) => {
                    if self.keep(call, ours, guard, None).await? {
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

    /// Renews, and if there is a `floor` issues a token from the key's own counter. `None` if the key is not ours.
    async fn extend(&mut self, call: &Call, floor: Option<FencingToken>) -> Result<Option<Kept>, Failure> {
        let client = &call.session.client;
        let mut has_caught_up = false;
        loop {
            let survey = Survey::take(client, &self.layout, &self.sightings).await?;
            if survey.overflow.is_some() {
                return Err(OVERFLOW);
            }
            match (survey.ours.filter(|_| survey.ahead.is_empty()), survey.guard) {
                (Some(ours), Some(guard)) => {
                    let token = match (floor, &guard.kind) {
                        (Some(floor), GuardKind::Counter { value }) => Some(next_token(*value, floor)?),
                        _ => None,
                    };
                    if self.keep(call, &ours, &guard, token).await? {
                        return Ok(Some(Kept { token }));
                    }
                }
                (Some(_), None) => Guard::make(&call.session, &self.layout).await?,
                (None, _) if has_caught_up => return Ok(None),
                (None, _) => {
                    // A server that is cut off may answer from the past, but not after a write has come back to it.
                    Transaction::through_quorum(&self.layout.counter).commit(client).await?;
                    has_caught_up = true;
                }
            }
        }
    }

    /// `None` if the key is not ours.
    async fn mint_from_template(
        &mut self,
        call: &Call,
        batches: &Batches,
        floor: FencingToken,
    ) -> Result<Option<FencingToken>, Failure> {
        let was_ours = Survey::take(&call.session.client, &self.layout, &self.sightings).await?.is_held_by_us();
        if !was_ours && self.extend(call, None).await?.is_none() {
            return Ok(None);
        }
        let layout = &*self.layout;
        let token = batches.raise(floor, |floor| Counter::raise(&call.session, layout, floor)).await?;
        // Renewing last shows that the key was still ours when the counter rose.
        Ok(self.extend(call, None).await?.map(|_| token))
    }

    async fn leave(&mut self, session: &Session) -> Result<(), Failure> {
        let client = &session.client;
        loop {
            let survey = Survey::take(client, &self.layout, &self.sightings).await?;
            let Some(guard) = &survey.guard else {
                if survey.ours.is_none() {
                    break;
                }
                Guard::make(session, &self.layout).await?;
                continue;
            };
            // Also with no node to delete, so that a create which is still on its way fails.
            let fence = Transaction::leaving(guard);
            if survey.ours.iter().fold(fence, Transaction::delete).commit(client).await?.is_some() {
                break;
            }
        }
        self.replace_lapse(None);
        Ok(parents::delete_temporary(client, &self.layout).await?)
    }

    /// Makes our node, and returns the transaction's id if that worked.
    async fn join(&mut self, call: &Call, guard: &Guard) -> Result<Option<i64>, Failure> {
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
        let Some(acl) = acl::for_node(&call.session, layout.acl, &path).await? else {
            if mode != CreateMode::Ephemeral {
                parents::make(&call.session, layout, &layout.key).await?;
            }
            return Ok(None);
        };
        let stamp = layout.stamp(self.valid_for(&call.session));
        let transaction = Transaction::fencing(guard).create(&path, &stamp, mode, acl);
        Ok(self.write(call, transaction, path).await?)
    }

    /// Writes our node and gives its counter any `token`. An ephemeral node of another session is deleted and made again
    /// in the same transaction, so that it keeps its place and nobody sees the key free.
    async fn keep(
        &mut self,
        call: &Call,
        ours: &Node,
        guard: &Guard,
        token: Option<FencingToken>,
    ) -> Result<bool, Failure> {
        let is_in_another_session = ![0, call.session.client.session_id().0].contains(&ours.stat.ephemeral_owner);
        let must_move = is_in_another_session || format::renews_by_replacing(self.layout.format);
        let guarded = match token {
            Some(token) => {
                let kind = GuardKind::Counter { value: Some(token.0) };
                Transaction::fencing(&Guard { path: guard.path.clone(), version: guard.version, kind })
            }
            None if must_move => Transaction::fencing(guard),
            None => Transaction::checking(guard),
        };
        let stamp = self.layout.stamp(self.valid_for(&call.session));
        let transaction = if must_move {
            let Some(acl) = acl::for_node(&call.session, self.layout.acl, &ours.path).await? else { return Ok(false) };
            guarded.delete(ours).create(&ours.path, &stamp, CreateMode::Ephemeral, acl)
        } else {
            guarded.rewrite(ours, &stamp)
        };
        Ok(self.write(call, transaction, ours.path.clone()).await?.is_some())
    }

    async fn write(&mut self, call: &Call, transaction: Transaction, path: String) -> Result<Option<i64>, Fault> {
        let (layout, valid_for) = (self.layout.clone(), self.valid_for(&call.session));
        let write = Write { transaction, path, layout, valid_for };
        let Some(lapse) = write.commit(call).await? else { return Ok(None) };
        let zxid = lapse.zxid;
        self.replace_lapse(Some(lapse));
        Ok(Some(zxid))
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
