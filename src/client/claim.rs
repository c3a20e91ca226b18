//! A claim that this process has filed, and the statement that ends it.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PatchParams, PostParams},
};
use tokio::sync::watch;

use super::{
    Moment, PROMPT, Request, heartbeat,
    pulse::{Phase, State},
};
use crate::{
    api::{KeepAlive, LockClaim, LockClaimSpec, annotation, timing::Lease},
    transport::{self, ApiError, RETRY_INTERVAL, Task},
};

/// How long a holder goes on trying to say that it has stopped.
const RELEASE_TRIES: Duration = Duration::from_secs(10);

/// Dropping it only stops the heartbeats.
pub struct Claim {
    api: Api<LockClaim>,
    pub name: String,
    pub spec: LockClaimSpec,
    pub filed_at: Moment,
    pub state: watch::Receiver<State>,
    heartbeats: Option<Task>,
}

/// Whether the operator is sure to read a statement while the ledger still names the claim.
#[derive(PartialEq)]
pub enum Delivery {
    InTime,
    PerhapsLate,
}

impl Claim {
    pub fn file(api: Api<LockClaim>, request: &Request, lease: Lease) -> Self {
        let spec = request.claim.clone();
        let (name, (sender, state)) = (fresh_name(&spec.lock), watch::channel(State::default()));
        let mut object = LockClaim::new(&name, spec.clone());
        object.annotations_mut().extend(request.pod.clone().map(|pod| (annotation::POD.into(), pod)));
        let heartbeats = Some(Task::spawn(heartbeat::keep_alive(api.clone(), object, lease, sender)));
        Self { api, name, spec, filed_at: Moment::now(), state, heartbeats }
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
    async fn state_release(&self, state: &State, has_succeeded: bool) -> Result<Delivery, ApiError> {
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
            Err(ApiError::NotFound(_)) if state.uid.is_some() && state.phase != Phase::NoLock => {
                send_messenger(&self.api, &self.spec.lock, &statement).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(Delivery::PerhapsLate)
    }
}

/// Files a claim that wants no hold, and only carries these annotations to the operator, which deletes it.
pub async fn send_messenger(api: &Api<LockClaim>, lock: &str, message: &[(&str, &str)]) -> Result<(), ApiError> {
    let spec = LockClaimSpec { lock: lock.into(), keep_alive: KeepAlive::Heartbeat, ..Default::default() };
    let mut messenger = LockClaim::new(&fresh_name(lock), spec);
    messenger.annotations_mut().extend(message.iter().map(|&(name, value)| (name.into(), value.into())));
    transport::call(api.create(&PostParams::default(), &messenger)).await.map(drop)
}

fn fresh_name(lock: &str) -> String {
    let (random, _) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{lock}-{random:016x}")
}
