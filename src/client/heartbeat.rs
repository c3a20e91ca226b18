//! Keeps one claim alive in the background, and turns the operator's echoes into terms.

use std::{collections::BTreeMap, pin::pin};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::sync::watch;

use super::{Moment, Terms};
use crate::{
    api::{LockClaim, annotation, condition::reason, timing::Lease},
    transport::{self, ApiError},
};

/// How many unanswered heartbeats are remembered. An echo of an older one would be too late to matter.
const REMEMBERED: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub uid: Option<String>,
    pub phase: Phase,
    /// The last call's failure.
    pub error: Option<ApiError>,
    /// When the oldest heartbeat that the operator has not answered was sent.
    pub unanswered: Option<Moment>,
    /// The ledger may still name this claim, even if it is gone.
    pub was_granted: bool,
    /// A person has asked that it end.
    pub is_forced: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Unanswered,
    Waiting,
    NoLock,
    /// The queue has no room for it, in the operator's words.
    TurnedAway(String),
    /// Its `once` ID has succeeded under another claim.
    Done,
    Granted(Terms),
    /// Final: why it can hold no longer.
    Ended(String),
}

struct Heart {
    api: Api<LockClaim>,
    name: String,
    lease: Lease,
    state: watch::Sender<State>,
    sent: BTreeMap<u64, Moment>,
    last_number: u64,
    last_sent: Moment,
    last_call: Moment,
    /// The last heartbeat that the API server is known to have.
    stored: u64,
    version: i64,
    calls: FuturesUnordered<BoxFuture<'static, Result<LockClaim, ApiError>>>,
}

/// Creates the claim and beats until it ends.
pub async fn keep_alive(api: Api<LockClaim>, mut claim: LockClaim, lease: Lease, state: watch::Sender<State>) {
    let now = Moment::now();
    claim.annotations_mut().insert(annotation::HEARTBEAT.into(), "1".into());
    let mut heart = Heart {
        api: api.clone(),
        name: claim.name_any(),
        lease,
        state,
        sent: BTreeMap::from([(1, now)]),
        last_number: 1,
        last_sent: now,
        last_call: now,
        stored: 0,
        version: 0,
        calls: FuturesUnordered::new(),
    };
    let created = heart.create(&claim).await;
    heart.annotate(annotation::TICKET, transport::version(&created).to_string());
    heart.observe(Ok(Some(created)));

    let mut versions = pin!(transport::watch_one(api, &heart.name));
    while !matches!(heart.state.borrow().phase, Phase::Ended(_)) {
        let due = heart.next_call();
        tokio::select! {
            Some(version) = versions.next() => match version {
                // A watch that breaks now and then says little. Whether heartbeats get through is what counts.
                Err(ApiError::Unavailable(_)) => {}
                version => heart.observe(version),
            },
            Some(reply) = heart.calls.next() => heart.observe(reply.map(Some)),
            () = due.wait() => heart.call(),
        }
    }
}

fn annotated(name: &str, value: &str) -> Patch<serde_json::Value> {
    Patch::Merge(json!({"metadata": {"annotations": {name: value}}}))
}

impl Heart {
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

    fn next_call(&self) -> Moment {
        let regular = self.last_sent + self.lease.heartbeat_interval();
        let (state, is_unstored) = (self.state.borrow(), self.stored < self.last_number);
        let retry = match &state.phase {
            Phase::Granted(terms) if is_unstored || state.unanswered.is_some() => {
                self.lease.retry_interval(self.last_call.since(terms.sent))
            }
            // A waiter has nothing to lose, so it does not add to the load of a slow server.
            _ if is_unstored && self.calls.is_empty() => self.lease.heartbeat_interval() / 4,
            _ => return regular,
        };
        regular.min(self.last_call + retry)
    }

    /// Earlier calls are left running: one may hang on a dead connection, or be about to get through a slow server.
    fn call(&mut self) {
        self.last_call = Moment::now();
        if self.stored == self.last_number && self.last_call < self.last_sent + self.lease.heartbeat_interval() {
            // Only the echo is missing, which may be the fault of our watch.
            let (api, name) = (self.api.clone(), self.name.clone());
            return self.calls.push(async move { transport::call(api.get(&name)).await }.boxed());
        }
        // A number is never sent twice, so its echo dates from this very moment.
        (self.last_number, self.last_sent) = (self.last_number + 1, self.last_call);
        self.sent.insert(self.last_number, self.last_sent);
        if self.sent.len() > REMEMBERED {
            self.sent.pop_first();
        }
        self.annotate(annotation::HEARTBEAT, self.last_number.to_string());
    }

    fn annotate(&self, annotation: &str, value: String) {
        let (api, name, patch) = (self.api.clone(), self.name.clone(), annotated(annotation, &value));
        self.calls
            .push(async move { transport::call(api.patch(&name, &PatchParams::default(), &patch)).await }.boxed());
    }

    fn observe(&mut self, reply: Result<Option<LockClaim>, ApiError>) {
        let mut state = self.state.borrow().clone();
        match reply {
            Ok(Some(claim)) if state.uid.is_none() || state.uid == claim.metadata.uid => {
                state.error = None;
                if transport::version(&claim) > self.version {
                    self.read(&claim, &mut state);
                }
            }
            Ok(_) | Err(ApiError::NotFound(_)) => state.phase = Phase::Ended("its claim was deleted".into()),
            Err(error) => state.error = Some(error),
        }
        self.state.send_replace(state);
    }

    fn read(&mut self, claim: &LockClaim, state: &mut State) {
        let number = |heartbeat: Option<&String>| heartbeat.and_then(|it| it.parse().ok()).unwrap_or(0);
        let status = claim.status.clone().unwrap_or_default();
        let echoed: u64 = number(status.heartbeat.as_ref());
        self.version = transport::version(claim);
        self.stored = self.stored.max(number(claim.annotations().get(annotation::HEARTBEAT)));
        self.lease = status.lease_milliseconds.map_or(self.lease, Lease::from_millis);
        state.uid = claim.uid();
        state.unanswered = self.sent.range(echoed.saturating_add(1)..).next().map(|(_, sent)| *sent);
        state.is_forced = claim.annotations().contains_key(annotation::FORCED_BY);
        state.was_granted |= status.fencing_token.is_some();

        let Some(answer) = status.answer() else { return };
        let terms = self.sent.get(&echoed).zip(status.fencing_token).filter(|_| answer.holds());
        let terms = terms.map(|(sent, token)| Terms { token, lease: self.lease, sent: *sent });
        state.phase = match (&state.phase, terms) {
            _ if status.is_ended() => Phase::Ended(answer.message.clone()),
            _ if claim.annotations().contains_key(annotation::RELEASED) => {
                Phase::Ended("its claim was released".into())
            }
            (Phase::Granted(known), Some(terms)) if known.sent > terms.sent => return,
            (_, Some(terms)) => Phase::Granted(terms),
            (Phase::Granted(_), None) if !answer.holds() => Phase::Ended(answer.message.clone()),
            _ if answer.reason == reason::WAITING => Phase::Waiting,
            _ if answer.reason == reason::QUEUE_FULL => Phase::TurnedAway(answer.message.clone()),
            _ if answer.reason == reason::ALREADY_DONE => Phase::Done,
            _ if answer.reason == reason::LOCK_NOT_FOUND => Phase::NoLock,
            _ => return,
        };
    }
}
