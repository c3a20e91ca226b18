//! A Kubernetes Lease, written as client-go's leader election writes it, or as Terraform does.

mod editor;
mod observer;
mod terraform;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{Api, Client, ResourceExt};

use self::{
    editor::{Edit, Editor, fault},
    observer::{Observer, Sighting},
};
use super::{
    Acquisition, Expiry, Hold, Inspection, Minting, Occupant, Renewal, Settings, Shared, Store, batches::Batches,
    next_token,
};
use crate::api::{
    FencingToken, Guarantee, Tenure,
    condition::Fault,
    stores::{KubernetesBackend, LeaseFormat},
};

const COUNTER: &str = "distlock.dev/fencing-token";

/// A busy Lease is read this often even though it is watched, in case the watch has gone silent.
const RECHECK: Duration = Duration::from_secs(5);

/// Well within the deadline of an acquire, which must not fail once it has taken the Lease.
const FIRST_TOKEN_PATIENCE: Duration = Duration::from_millis(500);

pub fn open(spec: &KubernetesBackend, client: &Client, settings: &Settings, shared: &Shared) -> Arc<dyn Store> {
    let api = Api::namespaced(client.clone(), &settings.namespace);
    let observer = shared.get(settings, "", || Observer::start(api.clone()));
    let template_counter = settings.id_lock.as_ref().map(|id_lock| {
        let name = &id_lock.counter_key;
        let new = || TemplateCounter { lease: Editor::new(&api, &observer, name), batches: Batches::default() };
        shared.get(settings, name, new)
    });
    Arc::new(LeaseStore { api, observer, format: spec.format, template_counter })
}

#[derive(Clone)]
struct LeaseStore {
    api: Api<Lease>,
    observer: Arc<Observer>,
    format: Option<LeaseFormat>,
    /// Set for an ID's lock, whose own Lease is deleted at its release and so can keep no counter.
    template_counter: Option<Arc<TemplateCounter>>,
}

/// A Lease that nobody holds, with the counter of all of a template's IDs.
struct TemplateCounter {
    lease: Editor,
    batches: Batches,
}

struct LeaseHold {
    store: LeaseStore,
    lease: Editor,
    tenure: Tenure,
}

impl Store for LeaseStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let lease = Editor::new(&self.api, &self.observer, key);
        Box::new(LeaseHold { store: self.clone(), lease, tenure: tenure.clone() })
    }
}

#[async_trait]
impl Hold for LeaseHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        self.store.observer.synced().await.map_err(fault)?;
        let known = self.lease.subscription.changes.borrow_and_update().clone();
        self.check_format(known.as_ref())?;
        Ok(Inspection {
            occupant: self.occupant(known.as_ref()),
            expiry: known.as_ref().and_then(time_left).map_or(Expiry::Never, Expiry::In),
            guarantee: Guarantee::Consensus,
            table: None,
            warning: None,
        })
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        self.lease.subscription.changes.mark_unchanged();
        let taken = self.lease.edit(|known| Ok(self.taken(known)?.map(|lease| (Edit::Write(lease), ())))).await?;
        Ok(taken.map_or_else(|| self.busy(), |()| self.held()))
    }

    async fn acquire_and_mint(&mut self, floor: FencingToken) -> Result<(Acquisition, Option<FencingToken>), Fault> {
        if let Some(counter) = self.store.template_counter.clone() {
            return self.acquire_with_template(&counter, floor).await;
        }
        self.lease.subscription.changes.mark_unchanged();
        let token = self.lease.edit(|known| self.taken(known)?.map_or(Ok(None), |lease| counted(lease, floor))).await?;
        Ok((token.map_or_else(|| self.busy(), |_| self.held()), token))
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        let renewed = self.lease.edit(|known| Ok(self.renewed(known).map(|lease| (Edit::Write(lease), ())))).await?;
        Ok(renewed.map_or(Renewal::Lost, |()| Renewal::Held { valid_for: self.tenure.lease().duration() }))
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        match self.store.template_counter.clone() {
            Some(counter) => self.mint_from_template(&counter, floor).await,
            None => self.mint_from_own_lease(floor).await,
        }
    }

    async fn release(&mut self) -> Result<(), Fault> {
        self.lease.edit(|known| Ok(self.released(known).map(|edit| (edit, ())))).await.map(drop)
    }

    async fn changed(&mut self) {
        // It cannot fail: the subscription keeps a sender.
        _ = self.lease.subscription.changes.changed().await;
    }
}

impl TemplateCounter {
    /// Issues a token. IDs that ask at the same time share one write.
    async fn mint(&self, floor: FencingToken) -> Result<FencingToken, Fault> {
        self.batches.raise(floor, |floor| self.raise(floor)).await
    }

    async fn raise(&self, floor: FencingToken) -> Result<FencingToken, Fault> {
        let raised =
            self.lease.edit(|known| counted(known.map(|known| known.lease.clone()).unwrap_or_default(), floor));
        raised.await?.ok_or_else(|| Fault::refused("the template's token counter was not written; try again"))
    }
}

impl LeaseHold {
    /// A counter that fails or is slow is left for `mint` to report, as the Lease has been taken all the same.
    async fn acquire_with_template(
        &mut self,
        counter: &TemplateCounter,
        floor: FencingToken,
    ) -> Result<(Acquisition, Option<FencingToken>), Fault> {
        let acquisition = self.acquire().await?;
        if acquisition != self.held() {
            return Ok((acquisition, None));
        }
        let first_token = async {
            let token = counter.mint(floor).await.ok()?;
            // A Lease that was ours both before the counter rose and after it was ours all along.
            let stored = self.lease.read().await.ok()?;
            (self.occupant(stored.as_ref()) == Occupant::Us).then_some(token)
        };
        Ok((acquisition, tokio::time::timeout(FIRST_TOKEN_PATIENCE, first_token).await.ok().flatten()))
    }

    async fn mint_from_own_lease(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let minted = self.lease.edit(|known| self.renewed(known).map_or(Ok(None), |lease| counted(lease, floor)));
        let valid_for = self.tenure.lease().duration();
        Ok(minted.await?.map_or(Minting::Lost, |token| Minting::Minted { token, valid_for }))
    }

    async fn mint_from_template(&mut self, counter: &TemplateCounter, floor: FencingToken) -> Result<Minting, Fault> {
        // A Lease that was ours both before the counter rose and after it was ours all along.
        let was_ours = self.occupant(self.lease.known().as_ref()) == Occupant::Us;
        if !was_ours && self.renew().await? == Renewal::Lost {
            return Ok(Minting::Lost);
        }
        let token = counter.mint(floor).await?;
        Ok(self.renew().await?.minted(token))
    }

    fn held(&self) -> Acquisition {
        Acquisition::Held { valid_for: self.tenure.lease().duration() }
    }

    fn busy(&self) -> Acquisition {
        let left = self.lease.known().as_ref().map_or(Duration::ZERO, |known| time_left(known).unwrap_or(RECHECK));
        Acquisition::Busy { retry_in: left.min(RECHECK) }
    }

    /// The Lease with us as its holder, or `None` if it is another's.
    fn taken(&self, known: Option<&Sighting>) -> Result<Option<Lease>, Fault> {
        self.check_format(known)?;
        if self.occupant(known) == Occupant::Other {
            return Ok(None);
        }
        let mut lease = known.map(|known| known.lease.clone()).unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.tenure.id) {
            spec.holder_identity = Some(self.tenure.id.clone());
            spec.acquire_time = Some(MicroTime(Timestamp::now()));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            if self.store.format == Some(LeaseFormat::Terraform) {
                terraform::mark_taken(&mut lease, &self.tenure.id);
            }
        }
        Ok(Some(stamped(lease, self.tenure.lease_seconds)))
    }

    /// `None` if there is nothing to release.
    fn released(&self, known: Option<&Sighting>) -> Option<Edit> {
        if self.store.template_counter.is_some() {
            let unused = known.filter(|_| self.occupant(known) != Occupant::Other)?;
            return Some(Edit::Delete(unused.lease.clone()));
        }
        let mut lease = self.renewed(known)?;
        // With no format too, for a hold that began before such a Lease was refused.
        if self.is_state_lock(known) {
            terraform::mark_released(&mut lease);
            return Some(Edit::Write(lease));
        }
        lease.spec.get_or_insert_default().holder_identity = Some(String::new());
        Some(Edit::Write(stamped(lease, 1)))
    }

    fn is_state_lock(&self, known: Option<&Sighting>) -> bool {
        // An ID's Lease has a name of our own, which Terraform never uses.
        self.store.template_counter.is_none()
            && terraform::is_state_lock(&self.lease.name, known.map(|known| &known.lease))
    }

    fn check_format(&self, known: Option<&Sighting>) -> Result<(), Fault> {
        if self.store.format.is_none() && self.is_state_lock(known) {
            return Err(terraform::needs_format());
        }
        Ok(())
    }

    fn occupant(&self, known: Option<&Sighting>) -> Occupant {
        match known.and_then(|known| Some((known, known.lease.spec.as_ref()?.holder_identity.as_deref()?))) {
            Some((_, holder)) if holder == self.tenure.id => Occupant::Us,
            Some((known, holder)) if !holder.is_empty() && time_left(known) != Some(Duration::ZERO) => Occupant::Other,
            _ => Occupant::Nobody,
        }
    }

    /// A Lease that still names us has had no other holder, however late we are.
    fn renewed(&self, known: Option<&Sighting>) -> Option<Lease> {
        let ours = known.filter(|_| self.occupant(known) == Occupant::Us)?;
        // The tenure's lease may have been raised by an operator that knows a later ledger than we do.
        let stated = ours.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        Some(stamped(ours.lease.clone(), self.tenure.lease_seconds.max(stated)))
    }
}

/// The write that raises the counter on `lease`, and the token that it issues.
fn counted(mut lease: Lease, floor: FencingToken) -> Result<Option<(Edit, FencingToken)>, Fault> {
    let token = next_token(lease.annotations().get(COUNTER).and_then(|counter| counter.parse().ok()), floor)?;
    lease.annotations_mut().insert(COUNTER.into(), token.to_string());
    Ok(Some((Edit::Write(lease), token)))
}

fn stamped(mut lease: Lease, seconds: i32) -> Lease {
    let spec = lease.spec.get_or_insert_default();
    spec.lease_duration_seconds = Some(seconds);
    spec.renew_time = Some(MicroTime(Timestamp::now()));
    lease
}

/// A holder that states no duration has promised no end.
fn time_left(known: &Sighting) -> Option<Duration> {
    let stated = known.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    let seconds = stated.filter(|_| !terraform::is_held_by_terraform(&known.lease))?;
    Some(Duration::from_secs(seconds.unsigned_abs().into()).saturating_sub(known.since.elapsed()))
}
