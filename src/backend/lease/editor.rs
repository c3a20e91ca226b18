//! Changes one Lease by compare-and-swap.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{DeleteParams, PostParams, Preconditions},
};

use super::observer::{self, Observer, Sighting, Subscription};
use crate::{
    api::condition::Fault,
    transport::{self, ApiError},
};

pub struct Editor {
    api: Api<Lease>,
    pub name: String,
    pub subscription: Subscription,
}

/// What is to become of the Lease. Each takes effect only if the Lease is still the version given.
pub enum Edit {
    Write(Lease),
    Delete(Lease),
}

impl Editor {
    pub fn new(api: &Api<Lease>, observer: &Observer, name: &str) -> Self {
        Self { api: api.clone(), name: name.into(), subscription: observer.subscribe(name) }
    }

    /// The latest version that this process has seen.
    pub fn known(&self) -> Option<Sighting> {
        self.subscription.record.borrow().clone()
    }

    /// Makes the edit that `change` asks for, and returns what came with it. The watch's copy saves a read, but only
    /// the server's own copy may make `change` decline.
    pub async fn edit<T>(
        &self,
        change: impl Fn(Option<&Sighting>) -> Result<Option<(Edit, T)>, Fault>,
    ) -> Result<Option<T>, Fault> {
        let mut known = self.known();
        let mut is_fresh = false;
        loop {
            match change(known.as_ref())? {
                None if is_fresh => return Ok(None),
                None => {}
                Some((edit, outcome)) => match self.apply(edit).await {
                    Ok(()) => return Ok(Some(outcome)),
                    Err(ApiError::Conflict(_)) => {}
                    Err(ApiError::NotFound(_)) if known.is_some() => {}
                    Err(error) => return Err(fault(error)),
                },
            }
            known = self.read().await?;
            is_fresh = true;
        }
    }

    async fn apply(&self, edit: Edit) -> Result<(), ApiError> {
        let record = &self.subscription.record;
        match edit {
            Edit::Write(mut lease) => {
                let params = PostParams::default();
                lease.metadata.name = Some(self.name.clone());
                let written = match lease.metadata.resource_version {
                    Some(_) => transport::call(self.api.replace(&self.name, &params, &lease)).await?,
                    None => transport::call(self.api.create(&params, &lease)).await?,
                };
                observer::note(record, written);
            }
            Edit::Delete(lease) => {
                let version = transport::version(&lease);
                let unchanged =
                    Preconditions { resource_version: lease.metadata.resource_version, uid: lease.metadata.uid };
                let params = DeleteParams::default().preconditions(unchanged);
                transport::call(self.api.delete(&self.name, &params)).await?;
                observer::note_deleted(record, version);
            }
        }
        Ok(())
    }

    /// The version that the server has now.
    pub async fn read(&self) -> Result<Option<Sighting>, Fault> {
        let record = &self.subscription.record;
        let seen_before = record.borrow().as_ref().map(|known| transport::version(&known.lease));
        let Some(lease) = transport::call(self.api.get_opt(&self.name)).await.map_err(fault)? else {
            if let Some(version) = seen_before {
                observer::note_gone(record, version);
            }
            return Ok(None);
        };
        observer::note_read(record, lease, seen_before);
        Ok(self.known())
    }
}

pub fn fault(error: ApiError) -> Fault {
    match error {
        ApiError::Unavailable(_) | ApiError::Login(_) => Fault::unreachable(error.to_string()),
        ApiError::Forbidden(_) => Fault::denied(format!("{error}; let the operator read and write Leases here")),
        _ => {
            Fault::refused(format!("the API server refused the Lease: {error}; check spec.key and admission policies"))
        }
    }
}
