//! A Kubernetes Lease, written as client-go's leader election writes it.

mod observer;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::sync::watch;

use self::observer::{Observer, Record, Sighting};
use super::{Acquisition, Hold, Inspection, Minting, Occupant, Renewal, Settings, Shared, Store, next_token};
use crate::{
    api::{FencingToken, Guarantee, Tenure, condition::Fault},
    transport::{self, ApiError},
};

const COUNTER: &str = "distlock.dev/fencing-token";

/// A busy Lease is read this often even though it is watched, in case the watch has gone silent.
const RECHECK: Duration = Duration::from_secs(5);

pub fn open(client: &Client, settings: &Settings, shared: &Shared) -> Arc<dyn Store> {
    let api = Api::namespaced(client.clone(), &settings.namespace);
    let observer = shared.get(settings, "", || Observer::start(api.clone()));
    Arc::new(LeaseStore { api, observer })
}

#[derive(Clone)]
struct LeaseStore {
    api: Api<Lease>,
    observer: Arc<Observer>,
}

struct LeaseHold {
    store: LeaseStore,
    name: String,
    tenure: Tenure,
    record: Record,
    changes: watch::Receiver<Option<Sighting>>,
}

impl Store for LeaseStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let (record, changes) = self.observer.subscribe(key);
        Box::new(LeaseHold { store: self.clone(), name: key.into(), tenure: tenure.clone(), record, changes })
    }
}

#[async_trait]
impl Hold for LeaseHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        self.store.observer.synced().await.map_err(fault)?;
        let known = self.changes.borrow_and_update().clone();
        Ok(Inspection {
            occupant: self.occupant(known.as_ref()),
            guarantee: Guarantee::Consensus,
            table: None,
            warning: None,
        })
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        self.changes.mark_unchanged();
        let taken = self.edit(|known| {
            if self.occupant(known) == Occupant::Other {
                return Ok(None);
            }
            let mut lease = known.map(|known| known.lease.clone()).unwrap_or_default();
            lease.metadata.name = Some(self.name.clone());
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.replace(self.tenure.id.clone()).as_ref() != Some(&self.tenure.id) {
                spec.acquire_time = Some(MicroTime(Timestamp::now()));
                spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            }
            Ok(Some((stamped(lease, self.tenure.lease_seconds), ())))
        });
        Ok(match taken.await? {
            Some(()) => Acquisition::Held { valid_for: self.tenure.lease().duration() },
            None => {
                let left = self.changes.borrow().as_ref().map(time_left).unwrap_or_default();
                Acquisition::Busy { retry_in: left.min(RECHECK) }
            }
        })
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        let renewed = self.edit(|known| Ok(self.renewed(known).map(|lease| (lease, ())))).await?;
        Ok(renewed.map_or(Renewal::Lost, |()| Renewal::Held { valid_for: self.tenure.lease().duration() }))
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let minted = self.edit(|known| {
            let Some(mut lease) = self.renewed(known) else { return Ok(None) };
            let token = next_token(lease.annotations().get(COUNTER).and_then(|counter| counter.parse().ok()), floor)?;
            lease.annotations_mut().insert(COUNTER.into(), token.to_string());
            Ok(Some((lease, token)))
        });
        let valid_for = self.tenure.lease().duration();
        Ok(minted.await?.map_or(Minting::Lost, |token| Minting::Minted { token, valid_for }))
    }

    async fn release(&mut self) -> Result<(), Fault> {
        let released = self.edit(|known| {
            Ok(self.renewed(known).map(|mut lease| {
                lease.spec.get_or_insert_default().holder_identity = Some(String::new());
                (stamped(lease, 1), ())
            }))
        });
        released.await.map(drop)
    }

    async fn changed(&mut self) {
        // It cannot fail: this hold keeps a sender.
        _ = self.changes.changed().await;
    }
}

impl LeaseHold {
    /// Writes what `change` makes of the Lease, by compare-and-swap. The watch's copy saves a read, but only the
    /// server's own copy may make `change` decline.
    async fn edit<T>(
        &self,
        change: impl Fn(Option<&Sighting>) -> Result<Option<(Lease, T)>, Fault>,
    ) -> Result<Option<T>, Fault> {
        let (api, params) = (&self.store.api, PostParams::default());
        let mut known = self.record.borrow().clone();
        let mut is_fresh = false;
        loop {
            match change(known.as_ref())? {
                None if is_fresh => return Ok(None),
                None => {}
                Some((lease, outcome)) => {
                    let written = match known {
                        Some(_) => transport::call(api.replace(&self.name, &params, &lease)).await,
                        None => transport::call(api.create(&params, &lease)).await,
                    };
                    match written {
                        Ok(lease) => {
                            observer::note(&self.record, lease);
                            return Ok(Some(outcome));
                        }
                        Err(ApiError::Conflict(_)) => {}
                        Err(ApiError::NotFound(_)) if known.is_some() => {}
                        Err(error) => return Err(fault(error)),
                    }
                }
            }
            let seen_before = self.record.borrow().as_ref().map(|known| transport::version(&known.lease));
            known = transport::call(api.get_opt(&self.name)).await.map_err(fault)?.and_then(|lease| {
                observer::note_read(&self.record, lease, seen_before);
                self.record.borrow().clone()
            });
            is_fresh = true;
        }
    }

    fn occupant(&self, known: Option<&Sighting>) -> Occupant {
        match known.and_then(|known| Some((known, known.lease.spec.as_ref()?.holder_identity.as_deref()?))) {
            Some((_, holder)) if holder == self.tenure.id => Occupant::Us,
            Some((known, holder)) if !holder.is_empty() && !time_left(known).is_zero() => Occupant::Other,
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

fn stamped(mut lease: Lease, seconds: i32) -> Lease {
    let spec = lease.spec.get_or_insert_default();
    spec.lease_duration_seconds = Some(seconds);
    spec.renew_time = Some(MicroTime(Timestamp::now()));
    lease
}

/// A holder that states no duration has promised no end.
fn time_left(known: &Sighting) -> Duration {
    let seconds = known.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(i32::MAX);
    Duration::from_secs(seconds.unsigned_abs().into()).saturating_sub(known.since.elapsed())
}

fn fault(error: ApiError) -> Fault {
    match error {
        ApiError::Unavailable(_) | ApiError::Login(_) => Fault::unreachable(error.to_string()),
        ApiError::Forbidden(_) => Fault::denied(format!("{error}; let the operator read and write Leases here")),
        _ => {
            Fault::refused(format!("the API server refused the Lease: {error}; check spec.key and admission policies"))
        }
    }
}
