//! A claim that this process has filed, and the statement that ends it.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;

use super::{
    claim_watch::ClaimWatch,
    clock::Moment,
    heartbeat_state::ClaimState,
    heartbeat_task,
    obstacle::PROMPT,
    request::{Patience, Request},
    terms::Terms,
};
use crate::{
    api::{LockClaim, LockClaimSpec, annotation, timing::Lease},
    transport::{self, ApiError, NO_REPLY, RETRY_INTERVAL, Task},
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

/// What a release says of the work.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    NeverBegan,
    Stopped,
    Succeeded,
}

/// Whether the operator is sure to read a statement while the ledger still names the claim.
#[derive(PartialEq)]
pub enum Delivery {
    InTime,
    PerhapsLate,
}

/// What a request says of itself on each of its claims, as annotations.
pub struct ClaimNotes {
    pod: Option<String>,
    will_wait: bool,
    enclosing_claims: Vec<String>,
    held_claims: Vec<String>,
    /// A request is as old as its first claim, however many come after it.
    first_claim: OnceLock<Arc<LockClaim>>,
}

impl FiledClaim {
    pub fn file(api: Api<LockClaim>, watch: ClaimWatch, spec: LockClaimSpec, notes: &ClaimNotes, lease: Lease) -> Self {
        let name = watch.name.clone();
        let mut object = LockClaim::new(&name, spec.clone());
        object.annotations_mut().extend(notes.annotations());
        if spec.ttl_seconds.is_some() {
            object.annotations_mut().insert(annotation::UNCONFIRMED.into(), "true".into());
        }
        let (sender, state) = watch::channel(ClaimState::default());
        let heartbeats = Some(Task::spawn(heartbeat_task::keep_alive(api.clone(), object, watch, lease, sender)));
        Self { api, name, spec, filed_at: Moment::now(), state, heartbeats }
    }

    pub fn namespace(&self) -> &str {
        self.api.namespace().unwrap_or_default()
    }

    /// It is empty until the claim has been created.
    pub fn uid(&self) -> String {
        self.state.borrow().uid.clone().unwrap_or_default()
    }

    /// Whether a release has begun. Its last state may still show a grant, which must not be used.
    pub fn is_released(&self) -> bool {
        self.heartbeats.is_none()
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
    pub async fn release(&mut self, work: Work) -> Result<Delivery, ApiError> {
        self.heartbeats = None;
        let state = self.state.borrow().clone();
        let give_up = Moment::now() + if state.was_granted { RELEASE_TRIES } else { PROMPT / 2 };
        loop {
            let reply = tokio::time::timeout(give_up.remaining(), self.state_release(&state, work)).await;
            match reply.unwrap_or_else(|_| Err(ApiError::Unavailable(NO_REPLY.into()))) {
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
    async fn state_release(&self, state: &ClaimState, work: Work) -> Result<Delivery, ApiError> {
        let mut statement = vec![(annotation::RELEASED, state.uid.as_deref().unwrap_or_default())];
        match work {
            Work::NeverBegan => statement.push((annotation::UNUSED, "true")),
            Work::Stopped => {}
            Work::Succeeded => statement.push((annotation::SUCCEEDED, "true")),
        }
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

impl ClaimNotes {
    pub fn new(request: &Request, patience: Patience) -> Self {
        Self {
            pod: request.pod.clone(),
            will_wait: patience != Patience::UpTo(Duration::ZERO),
            enclosing_claims: request.enclosing_claims.clone(),
            held_claims: Vec::new(),
            first_claim: OnceLock::new(),
        }
    }

    /// Sets the UIDs of the claims that the request holds already.
    pub fn set_held_claims(&mut self, uids: Vec<String>) {
        self.held_claims = uids;
    }

    /// Dates the request by this claim, unless it has an earlier one.
    pub fn note_creation(&self, claim: &FiledClaim) {
        if let Some(created) = &claim.state.borrow().created {
            self.first_claim.get_or_init(|| created.clone());
        }
    }

    /// The next claim begins a new request.
    pub fn forget_first_claim(&mut self) {
        self.first_claim.take();
    }

    fn annotations(&self) -> BTreeMap<String, String> {
        let first = self.first_claim.get();
        let holding = [&self.enclosing_claims[..], &self.held_claims].concat().join(",");
        let annotations = [
            (annotation::POD, self.pod.clone()),
            (annotation::NO_WAIT, (!self.will_wait).then(|| "true".into())),
            (annotation::HOLDING, (!holding.is_empty()).then_some(holding)),
            (annotation::REQUEST_TICKET, first.and_then(|claim| claim.resource_version())),
            (annotation::REQUESTED_AT, first.and_then(|claim| claim.creation_timestamp()).map(|at| at.0.to_string())),
        ];
        annotations.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}

pub fn fresh_name(lock: &str) -> String {
    let (random, _) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{lock}-{random:016x}")
}
