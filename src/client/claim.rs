//! A claim that this process has filed, and the statement that ends it.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;

use super::{
    clock::Moment, heartbeat_state::ClaimState, heartbeat_task, obstacle::PROMPT, request::Request, terms::Terms,
};
use crate::{
    api::{LockClaim, LockClaimSpec, annotation, timing::Lease},
    transport::{self, ApiError, RETRY_INTERVAL, Task},
};

/// How long a holder goes on trying to say that it has stopped.
const RELEASE_TRIES: Duration = Duration::from_secs(10);

/// Dropping it only stops the heartbeats.
pub struct FiledClaim {
    api: Api<LockClaim>,
    pub name: String,
    pub spec: LockClaimSpec,
    pub filed_at: Moment,
    pub state: watch::Receiver<ClaimState>,
    heartbeats: Option<Task>,
}

/// Whether the operator is sure to read a statement while the ledger still names the claim.
#[derive(PartialEq)]
pub enum Delivery {
    InTime,
    PerhapsLate,
}

impl FiledClaim {
    pub fn file(api: Api<LockClaim>, request: &Request, lease: Lease) -> Self {
        let spec = request.claim.clone();
        let (name, (sender, state)) = (fresh_name(&spec.lock), watch::channel(ClaimState::default()));
        let mut object = LockClaim::new(&name, spec.clone());
        object.annotations_mut().extend(request.pod.clone().map(|pod| (annotation::POD.into(), pod)));
        object.annotations_mut().extend(spec.ttl_seconds.map(|_| (annotation::UNCONFIRMED.into(), "true".into())));
        let heartbeats = Some(Task::spawn(heartbeat_task::keep_alive(api.clone(), object, lease, sender)));
        Self { api, name, spec, filed_at: Moment::now(), state, heartbeats }
    }

    /// Says that the grant has been seen, after which a claim with a time limit holds without heartbeats. Until then a
    /// client that was killed as it waited keeps the lock for one lease only. Returns whether the hold still stands.
    pub async fn confirm(&self, terms: Terms) -> Result<bool, ApiError> {
        let uid = self.state.borrow().uid.clone();
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": {annotation::UNCONFIRMED: null}}}));
        while !terms.stop_at().has_passed() {
            match transport::call(self.api.patch(&self.name, &PatchParams::default(), &patch)).await {
                Ok(claim) => return Ok(claim.status.is_some_and(|status| status.is_granted())),
                Err(ApiError::Unavailable(_) | ApiError::Login(_)) => tokio::time::sleep(RETRY_INTERVAL).await,
                Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// States that the work has stopped, or will never start. May be called again if it is cancelled.
    pub async fn release(&mut self, has_succeeded: bool) -> Result<Delivery, ApiError> {
        self.heartbeats = None;
        let state = self.state.borrow().clone();
        let give_up = Moment::now() + if state.was_granted { RELEASE_TRIES } else { PROMPT / 2 };
        loop {
            let reply = tokio::time::timeout(give_up.remaining(), self.state_release(&state, has_succeeded)).await;
            match reply.unwrap_or_else(|_| Err(ApiError::Unavailable("no reply in time".into()))) {
                Err(ApiError::Unavailable(_) | ApiError::Login(_)) if give_up.remaining() > RETRY_INTERVAL => {}
                // An API server that has just started refuses everyone for a moment.
                Err(ApiError::Forbidden(_)) if state.was_granted && give_up.remaining() > RELEASE_TRIES - PROMPT => {}
                Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => return Ok(Delivery::PerhapsLate),
                reply => return reply,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// A holder leaves its claim for the operator to delete, so that one which is away still finds the statement.
    async fn state_release(&self, state: &ClaimState, has_succeeded: bool) -> Result<Delivery, ApiError> {
        let mut statement = vec![(annotation::RELEASED, state.uid.as_deref().unwrap_or_default())];
        statement.extend(has_succeeded.then_some((annotation::SUCCEEDED, "true")));
        let patch = transport::annotations(None, &statement);
        match transport::call_within(PROMPT, self.api.patch(&self.name, &PatchParams::default(), &patch)).await {
            // The operator passes over no holder without first ending its claim, unless a person tells it to.
            Ok(claim) if state.was_granted => {
                let is_assumed_stopped = claim.annotations().contains_key(annotation::ASSUMED_STOPPED_BY);
                if !is_assumed_stopped && claim.status.is_some_and(|status| status.is_granted()) {
                    return Ok(Delivery::InTime);
                }
            }
            Ok(_) => _ = transport::call(self.api.delete(&self.name, &DeleteParams::default())).await?,
            Err(error) => return Err(error),
        }
        Ok(Delivery::PerhapsLate)
    }
}

pub fn fresh_name(lock: &str) -> String {
    let (random, _) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{lock}-{random:016x}")
}
