//! Keeps one claim alive in the background, by making the calls that its `HeartbeatState` asks for.

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::{
    Api, ResourceExt,
    api::{PatchParams, PostParams},
};
use tokio::sync::watch;

use super::{
    claim_watch::ClaimWatch,
    clock::Moment,
    heartbeat_state::{ClaimState, ClaimVersion, HeartbeatState, NextCall},
};
use crate::{
    api::{ClaimStatus, LockClaim, annotation, timing::Lease},
    transport::{self, ApiError},
};

struct HeartbeatTask {
    api: Api<LockClaim>,
    name: String,
    /// The version at which the claim was created. It goes with each heartbeat, as those move the live one.
    ticket: String,
    heartbeats: HeartbeatState,
    state: watch::Sender<ClaimState>,
    /// Each reply comes with the version that was known when its call was sent.
    calls: FuturesUnordered<BoxFuture<'static, (i64, Result<LockClaim, ApiError>)>>,
}

/// Creates the claim and beats until it ends.
pub async fn keep_alive(
    api: Api<LockClaim>,
    mut claim: LockClaim,
    mut watch: ClaimWatch,
    lease: Lease,
    state: watch::Sender<ClaimState>,
) {
    claim.annotations_mut().insert(annotation::HEARTBEAT.into(), HeartbeatState::FIRST.to_string());
    let heartbeats = HeartbeatState::new(lease, Moment::now());
    let (name, calls) = (claim.name_any(), FuturesUnordered::new());
    let mut task = HeartbeatTask { api, name, ticket: String::new(), heartbeats, state, calls };
    let created = watch.open_during(task.create(&claim)).await;
    task.ticket = transport::version(&created).to_string();
    task.heartbeats.state.created = Some(created.clone().into());
    task.observe(Ok(Some(created)));

    let mut versions = watch.into_versions(task.ticket.clone());
    while !task.heartbeats.has_ended() {
        let due = task.heartbeats.next_call(!task.calls.is_empty());
        // No echo can come before its heartbeat is stored. Until then the watch is left alone, or a crowd's tries to
        // reopen theirs would pile up on a stopped server.
        let may_watch = task.heartbeats.is_getting_through();
        tokio::select! {
            Some(version) = versions.next(), if may_watch => match version {
                // A watch that breaks now and then says little. Whether heartbeats get through is what counts.
                Err(ApiError::Unavailable(_)) => task.heartbeats.note_watched(None),
                version => {
                    let claim = version.as_ref().ok().and_then(Option::as_ref);
                    task.heartbeats.note_watched(claim.and_then(|it| it.annotations().get(annotation::HEARTBEAT)));
                    task.observe(version);
                }
            },
            Some((known, reply)) = task.calls.next() => {
                if let Ok(claim) = &reply {
                    task.heartbeats.note_reply_version(known, transport::version(claim));
                }
                task.observe(reply.map(Some));
            }
            () = due.wait() => task.call(),
        }
    }
}

impl HeartbeatTask {
    /// The name is ours alone, so a claim that already has it is one whose reply was lost.
    async fn create(&mut self, claim: &LockClaim) -> LockClaim {
        loop {
            let created = match transport::call(self.api.create(&PostParams::default(), claim)).await {
                Err(ApiError::Conflict(_)) => transport::call(self.api.get(&self.name)).await,
                created => created,
            };
            match created {
                Ok(created) => return created,
                Err(error) => self.state.send_modify(|state| state.error = Some(error)),
            }
            tokio::time::sleep(transport::RETRY_INTERVAL).await;
        }
    }

    /// Earlier calls are left running: one may hang on a dead connection, or be about to get through a slow server.
    fn call(&mut self) {
        let (api, name) = (self.api.clone(), self.name.clone());
        let known = self.heartbeats.version();
        let deadline = self.heartbeats.call_deadline(!self.calls.is_empty());
        let call = match self.heartbeats.call(Moment::now()) {
            NextCall::Beat(number) => {
                let beat = [(annotation::HEARTBEAT, &*number.to_string()), (annotation::TICKET, &self.ticket)];
                let patch = transport::annotations(None, &beat);
                async move { transport::call_within(deadline, api.patch(&name, &PatchParams::default(), &patch)).await }
                    .boxed()
            }
            NextCall::Read => async move { transport::call(api.get(&name)).await }.boxed(),
        };
        self.calls.push(call.map(move |reply| (known, reply)).boxed());
    }

    fn observe(&mut self, reply: Result<Option<LockClaim>, ApiError>) {
        let unanswered = ClaimStatus::default();
        let reading = reply.as_ref().map(|claim| claim.as_ref().map(|claim| reading(claim, &unanswered)));
        self.heartbeats.observe(reading.map_err(Clone::clone));
        if self.heartbeats.is_up_to_date() {
            // Any call that is still under way hangs on a dead connection.
            self.calls.clear();
        }
        self.state.send_replace(self.heartbeats.state.clone());
    }
}

fn reading<'a>(claim: &'a LockClaim, unanswered: &'a ClaimStatus) -> ClaimVersion<'a> {
    ClaimVersion {
        uid: claim.metadata.uid.as_deref().unwrap_or_default(),
        version: transport::version(claim),
        heartbeat: claim.annotations().get(annotation::HEARTBEAT),
        is_released: claim.annotations().contains_key(annotation::RELEASED),
        is_forced: claim.annotations().contains_key(annotation::FORCED_BY),
        status: claim.status.as_ref().unwrap_or(unanswered),
    }
}
