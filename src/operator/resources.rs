//! The arbiter's reads and writes on the API server, each with its preconditions.

use std::time::{Duration, Instant};

use futures::future::join_all;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    decode,
    dispatch::{LockName, untyped},
    pods::Pods,
};
use crate::{
    api::{DistributedLock, FINALIZER, Ledger, LockClaim, LockClaimSpec, pod},
    arbiter::{Action, ClaimChange, ClaimWrite, Event, Lock, PodWrite, Reference, Source},
    transport::{ApiError, Refusals, call_within, json_patch},
};

pub struct Resources {
    name: String,
    locks: Api<DynamicObject>,
    claims: Api<DynamicObject>,
    pods: Pods,
    last_error: Option<ApiError>,
    /// Kept apart, as reads that succeed must not hide a deletion that stays refused.
    pod_reads: Refusals,
    pod_writes: Refusals,
}

#[derive(Default)]
pub struct Outcome {
    pub events: Vec<Event>,
    /// The ledger that a swap of ours has stored.
    pub committed: Option<Ledger>,
    /// The places, in the action, of the writes to pods that took effect.
    pub pods_written: Vec<usize>,
    failed: Vec<String>,
}

impl Resources {
    pub fn new(client: &Client, lock: &LockName) -> Self {
        Self {
            name: lock.name.clone(),
            locks: untyped::<DistributedLock>(client, Some(&lock.namespace)),
            claims: untyped::<LockClaim>(client, Some(&lock.namespace)),
            pods: Pods::new(client, lock),
            last_error: None,
            pod_reads: Refusals::default(),
            pod_writes: Refusals::default(),
        }
    }

    pub async fn perform(&mut self, action: &Action, lock: Option<&Lock>, patience: Duration) -> Outcome {
        let (began, mut outcome) = (Instant::now(), Outcome::default());
        let result = match (action, lock) {
            (Action::ReadClaim(claim), _) => self.read_claim(claim, patience).await.map(|it| outcome.events.push(it)),
            (Action::ReadPod(pod), _) => {
                let read = self.pods.read(pod, patience).await;
                outcome.note(&pod.uid, or_write_off(read, &mut self.pod_reads, lock, pod))
            }
            (Action::WritePods(writes), _) => self.write_pods(writes, lock, patience, &mut outcome).await,
            (Action::FileClaim(spec), _) => self.file_claim(spec, patience, &mut outcome).await,
            (Action::Survey, _) => self.survey(patience, &mut outcome).await,
            (Action::WriteClaims(writes), _) => self.write_claims(writes, patience, &mut outcome).await,
            (Action::Swap(ledger), Some(lock)) => self.swap(lock, ledger, patience, &mut outcome).await,
            (Action::SetFinalizer(on), Some(lock)) => self.set_finalizer(lock, *on, patience, &mut outcome).await,
            _ => self.read_lock(patience).await.map(|event| outcome.events.push(event)),
        };
        let error = result.err();
        tracing::debug!(action = action.name(), took = ?began.elapsed(), is_done = error.is_none());
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            let way_out = match error {
                ApiError::Forbidden(_) => "check the operator's roles and the admission policies",
                ApiError::Invalid(_) => "check that the CRDs came with this operator",
                _ => "it is tried again",
            };
            tracing::warn!("{error}; {way_out}");
        }
        outcome.events.push(match error {
            Some(_) => Event::ApiFailed { began, uids: std::mem::take(&mut outcome.failed) },
            None => Event::ApiAnswered,
        });
        self.last_error = error;
        outcome
    }

    async fn swap(
        &self,
        lock: &Lock,
        ledger: &Ledger,
        patience: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), ApiError> {
        let status = json!(ledger);
        let patch = json_patch(json!([at_version(lock.version), {"op": "add", "path": "/status", "value": status}]))?;
        match call_within(patience, self.locks.patch_status(&self.name, &params(), &patch)).await {
            Ok(stored) => {
                outcome.events.push(Event::Lock(decode::lock(&stored).into(), Source::Read));
                outcome.committed = Some(ledger.clone());
                Ok(())
            }
            Err(error @ ApiError::Unavailable(_)) => Err(error),
            Err(error) => {
                outcome.events.push(Event::SwapRefused);
                self.catch_up(lock, error, patience, outcome).await
            }
        }
    }

    async fn set_finalizer(
        &self,
        lock: &Lock,
        on: bool,
        patience: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), ApiError> {
        let finalizers: Vec<_> =
            lock.other_finalizers.iter().map(String::as_str).chain(on.then_some(FINALIZER)).collect();
        let patch = json!({"metadata": {"resourceVersion": lock.version.to_string(), "finalizers": finalizers}});
        match call_within(patience, self.locks.patch(&self.name, &params(), &Patch::Merge(patch))).await {
            // The reply to the write that completes a deletion shows the object as it was.
            Ok(_) if lock.is_deleting && finalizers.is_empty() => {
                outcome.events.push(Event::LockGone { version: i64::MAX })
            }
            Ok(stored) => outcome.events.push(Event::Lock(decode::lock(&stored).into(), Source::Read)),
            Err(error @ ApiError::Unavailable(_)) => return Err(error),
            Err(error) => return self.catch_up(lock, error, patience, outcome).await,
        }
        Ok(())
    }

    /// A write that was refused because the lock has moved on is no failure.
    async fn catch_up(
        &self,
        lock: &Lock,
        error: ApiError,
        patience: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), ApiError> {
        let event = self.read_lock(patience).await?;
        let is_unchanged = matches!(&event, Event::Lock(read, _) if read.version == lock.version);
        outcome.events.push(event);
        if is_unchanged { Err(error) } else { Ok(()) }
    }

    async fn read_lock(&self, patience: Duration) -> Result<Event, ApiError> {
        let lock = call_within(patience, self.locks.get_opt(&self.name)).await?;
        Ok(lock.map_or(Event::NoLock, |lock| Event::Lock(decode::lock(&lock).into(), Source::Read)))
    }

    async fn survey(&self, patience: Duration, outcome: &mut Outcome) -> Result<(), ApiError> {
        let params = ListParams::default().fields(&format!("spec.lock={}", self.name));
        let claims = call_within(patience, self.claims.list(&params)).await?.items;
        outcome.events.extend(claims.iter().map(seen));
        let uids = claims.iter().filter_map(ResourceExt::uid).collect();
        outcome.events.push(Event::ClaimsListed { uids, is_survey: true });
        Ok(())
    }

    async fn read_claim(&self, claim: &Reference, patience: Duration) -> Result<Event, ApiError> {
        let found = call_within(patience, self.claims.get_opt(&claim.name)).await?;
        let found = found.filter(|found| found.metadata.uid.as_ref() == Some(&claim.uid));
        Ok(found.map_or_else(|| Event::ClaimGone { uid: claim.uid.clone() }, |found| seen(&found)))
    }

    async fn write_claims(
        &self,
        writes: &[ClaimWrite],
        patience: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), ApiError> {
        let mut result = Ok(());
        for (write, written) in
            writes.iter().zip(join_all(writes.iter().map(|it| self.write_claim(it, patience))).await)
        {
            result = outcome.note(&write.claim.uid, written).and(result);
        }
        result
    }

    async fn write_pods(
        &mut self,
        writes: &[PodWrite],
        lock: Option<&Lock>,
        patience: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), ApiError> {
        let mut result = Ok(());
        let replies = join_all(writes.iter().map(|it| self.pods.write(it, patience))).await;
        for (place, written) in replies.into_iter().enumerate() {
            outcome.pods_written.extend(matches!(written, Ok((_, true))).then_some(place));
            let pod = &writes[place].pod;
            let event = or_write_off(written.map(|(event, _)| event), &mut self.pod_writes, lock, pod);
            result = outcome.note(&pod.uid, event).and(result);
        }
        result
    }

    async fn file_claim(
        &self,
        spec: &LockClaimSpec,
        patience: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), ApiError> {
        let uid = spec.pod.as_ref().map_or("", |pod| &pod.uid);
        let name = pod::claim_name(&self.name, uid);
        let mut claim = DynamicObject::new(&name, &kube::api::ApiResource::erase::<LockClaim>(&()));
        claim.data = json!({"spec": LockClaimSpec { lock: self.name.clone(), ..spec.clone() }});
        let filed = match call_within(patience, self.claims.create(&PostParams::default(), &claim)).await {
            Err(ApiError::Conflict(_)) => call_within(patience, self.claims.get(&name)).await.and_then(|found| {
                let is_ours = found.data["spec"]["pod"]["uid"] == uid && decode::lock_name(&found) == self.name;
                let taken =
                    || ApiError::Conflict(format!("the LockClaim {name} has a name that a pod needs; delete it"));
                is_ours.then_some(found).ok_or_else(taken)
            }),
            filed => filed,
        };
        outcome.note(uid, filed.map(|claim| seen(&claim)))
    }

    async fn write_claim(&self, write: &ClaimWrite, patience: Duration) -> Result<Event, ApiError> {
        let ClaimWrite { claim, seen_version, change } = write;
        let written = match change {
            ClaimChange::Answer { status, is_pinned } => {
                let mut operations = vec![
                    json!({"op": "test", "path": "/metadata/uid", "value": claim.uid}),
                    json!({"op": "test", "path": "/status/revision", "value": status.revision.wrapping_sub(1)}),
                    json!({"op": "add", "path": "/status", "value": status}),
                ];
                operations.extend(is_pinned.then(|| at_version(*seen_version)));
                let patch = json_patch(operations.into())?;
                call_within(patience, self.claims.patch_status(&claim.name, &params(), &patch))
                    .await
                    .map(|it| seen(&it))
            }
            ClaimChange::Delete => {
                let preconditions = Some(Preconditions { uid: Some(claim.uid.clone()), resource_version: None });
                let params = DeleteParams { preconditions, ..Default::default() };
                let deleted = call_within(patience, self.claims.delete(&claim.name, &params)).await;
                deleted.map(|_| Event::ClaimGone { uid: claim.uid.clone() })
            }
        };
        match written {
            Err(error @ (ApiError::Conflict(_) | ApiError::Invalid(_) | ApiError::NotFound(_))) => {
                match self.read_claim(claim, patience).await? {
                    Event::Claim(read, _) if read.version == *seen_version => Err(error),
                    moved_on => Ok(moved_on),
                }
            }
            written => written,
        }
    }
}

impl Outcome {
    fn note(&mut self, uid: &str, result: Result<Event, ApiError>) -> Result<(), ApiError> {
        result.map(|event| self.events.push(event)).inspect_err(|_| self.failed.push(uid.into()))
    }
}

/// Deleting a namespace takes our Role in it away. Its pods are then waited out, or the deletion would never end.
fn or_write_off(
    reply: Result<Event, ApiError>,
    refusals: &mut Refusals,
    lock: Option<&Lock>,
    pod: &Reference,
) -> Result<Event, ApiError> {
    let is_shut_out = refusals.note(reply.as_ref().is_err_and(is_of_rbac), Instant::now());
    if is_shut_out && lock.is_some_and(|it| it.is_deleting) {
        Ok(Event::PodGone { uid: pod.uid.clone() })
    } else {
        reply
    }
}

/// Unlike a stale token or an admission policy, which say nothing of our roles.
fn is_of_rbac(error: &ApiError) -> bool {
    matches!(error, ApiError::Forbidden(why) if why.contains(" in API group "))
}

fn seen(claim: &DynamicObject) -> Event {
    Event::Claim(decode::claim(claim).into(), Source::Read)
}

/// Strict, so that a CRD older than this operator refuses a ledger by naming the field, and never prunes it.
fn params() -> PatchParams {
    PatchParams { field_manager: Some("distlock-operator".into()), ..PatchParams::default().validation_strict() }
}

/// The server refuses a write that carries any version but the stored one.
fn at_version(version: i64) -> Value {
    json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()})
}
