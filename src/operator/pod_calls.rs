//! Carries out the pod controller's calls to the API server, each with its preconditions.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{batch::v1::Job, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    api_calls::{LockApi, may_be_precondition},
    decode_pod,
    names::typed,
};
use crate::{
    api::{
        self,
        pod::{ACTIVE, CANDIDATE, GATE, GAVE_UP, LABEL, annotation, claim_name},
    },
    arbiter::{Origin, Reference},
    pods::{Candidate, Ending, Grant, LabelCall, Pod, PodCall, PodReply},
    transport::{ApiError, call_within},
};

pub struct PodAnswer {
    pub reply: PodReply,
    /// The call was a write, and it took effect.
    pub is_written: bool,
}

impl LockApi {
    pub async fn perform_for_pod(&self, call: &PodCall) -> Result<PodAnswer, ApiError> {
        let unwritten = |reply| Ok(PodAnswer { reply, is_written: false });
        let written = match call {
            PodCall::Read(pod) => return unwritten(PodReply::Pod(self.read_pod(pod).await?)),
            PodCall::FileClaim { pod, spec, origin, dated_by } => {
                let name = claim_name(&spec.lock_name().resolve(&pod.namespace), &pod.namespace, &pod.uid);
                let requested_at = self.creation_of(dated_by.as_ref()).await?.or(origin.requested_at);
                let annotations = claim_annotations(Origin { requested_at, ..origin.clone() });
                return unwritten(PodReply::Filed(self.file_claim(&pod.namespace, &name, spec, annotations).await?));
            }
            PodCall::MarkWaiting(pod, since) => {
                self.patch_pod(pod, annotated(pod, annotation::WAITING_SINCE, &format!("{} {since}", pod.uid))).await
            }
            PodCall::GiveUp { pod, version, ending } => self.end_pod(pod, *version, ending).await,
            PodCall::Admit { pod, version, grant } => self.patch_pod(pod, granted(pod, *version, grant)).await,
            PodCall::MarkReleased(pod) => self.patch_pod(pod, annotated(pod, annotation::RELEASED, &pod.uid)).await,
            PodCall::Delete { pod, version, .. } => self.delete_pod(pod, *version).await,
        };
        match written {
            Ok(pod) => Ok(PodAnswer { reply: PodReply::Pod(pod.map(|pod| self.decode(&pod))), is_written: true }),
            Err(error) if may_be_precondition(&error) => match self.read_pod(call.pod()).await? {
                None => unwritten(PodReply::Pod(None)),
                Some(read) if call.version().is_some_and(|version| read.version != version) => {
                    unwritten(PodReply::Pod(Some(read)))
                }
                _ => Err(error),
            },
            Err(error) => Err(error),
        }
    }

    pub async fn set_label(&self, call: &LabelCall) -> Result<Option<Candidate>, ApiError> {
        let LabelCall { pod, version, is_active, decided_at } = call;
        let patch = json!({"metadata": {
            "uid": pod.uid,
            "resourceVersion": version.to_string(),
            "labels": {ACTIVE: is_active.then_some(&self.lock.name)},
            "annotations": {annotation::DECIDED_AT: decided_at.map(|version| format!("{} {version}", pod.uid))},
        }});
        let decode = |stored: core::Pod| decode_pod::candidate(&stored, &self.lock.name);
        match self.patch_pod(pod, patch).await {
            Err(error) if may_be_precondition(&error) => {
                let read = call_within(self.timeout, self.pods(pod).get_opt(&pod.name)).await?;
                let read = read.map(decode).filter(|read| read.pod == *pod);
                if read.as_ref().is_some_and(|read| read.version == *version) { Err(error) } else { Ok(read) }
            }
            written => Ok(written?.map(decode)),
        }
    }

    pub async fn list_pods(&self) -> Result<Vec<Pod>, ApiError> {
        let mut named = Vec::new();
        for scope in self.context.served.scopes() {
            let pods = typed::<core::Pod>(&self.context.client, scope);
            let listed = match call_within(self.timeout, pods.list(&ListParams::default().labels(LABEL))).await {
                // A namespace that has been deleted has taken our Role with it.
                Err(ApiError::Forbidden(_)) if scope.is_some_and(|scope| scope != self.lock.namespace) => continue,
                listed => listed?,
            };
            named.extend(listed.items.iter().map(|pod| *self.decode(pod)).filter(Pod::names_lock));
        }
        Ok(named)
    }

    pub async fn list_candidates(&self) -> Result<Vec<Candidate>, ApiError> {
        let pods = typed::<core::Pod>(&self.context.client, Some(&self.lock.namespace));
        let listed = call_within(self.timeout, pods.list(&ListParams::default().labels(CANDIDATE))).await?;
        Ok(listed.items.iter().map(|pod| decode_pod::candidate(pod, &self.lock.name)).collect())
    }

    async fn read_pod(&self, pod: &Reference) -> Result<Option<Box<Pod>>, ApiError> {
        let found = call_within(self.timeout, self.pods(pod).get_opt(&pod.name)).await?;
        Ok(found.map(|found| self.decode(&found)).filter(|found| found.uid == pod.uid))
    }

    async fn patch_pod(&self, pod: &Reference, patch: Value) -> Result<Option<core::Pod>, ApiError> {
        let patch = Patch::Strategic(patch);
        call_within(self.timeout, self.pods(pod).patch(&pod.name, &PatchParams::default(), &patch)).await.map(Some)
    }

    /// `kubectl get pods` would go on showing `SchedulingGated` if the condition `PodScheduled` were left as it is.
    async fn end_pod(&self, pod: &Reference, version: i64, ending: &Ending) -> Result<Option<core::Pod>, ApiError> {
        let Ending { has_succeeded, reason, message } = ending;
        let now = Time(Timestamp::now());
        let condition = |kind, status| json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now});
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": pod.uid, "resourceVersion": version.to_string()},
            "status": {
                "phase": if *has_succeeded { "Succeeded" } else { "Failed" },
                "reason": reason,
                "message": message,
                "conditions": [condition(GAVE_UP, "True"), condition("PodScheduled", "False")],
            },
        }));
        call_within(self.timeout, self.pods(pod).patch_status(&pod.name, &PatchParams::default(), &patch))
            .await
            .map(Some)
    }

    /// `None` also if the Job is gone.
    async fn creation_of(&self, job: Option<&Reference>) -> Result<Option<Timestamp>, ApiError> {
        let Some(job) = job else { return Ok(None) };
        let jobs = Api::<Job>::namespaced(self.context.client.clone(), &job.namespace);
        let found = call_within(self.timeout, jobs.get_metadata_opt(&job.name)).await?;
        let metadata = found.map(|found| found.metadata).filter(|metadata| metadata.uid.as_ref() == Some(&job.uid));
        Ok(metadata.and_then(|metadata| metadata.creation_timestamp).map(|time| time.0))
    }

    async fn delete_pod(&self, pod: &Reference, version: i64) -> Result<Option<core::Pod>, ApiError> {
        let preconditions = Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(version.to_string()) };
        let params = DeleteParams::default().preconditions(preconditions);
        Ok(call_within(self.timeout, self.pods(pod).delete(&pod.name, &params)).await?.left())
    }

    fn decode(&self, pod: &core::Pod) -> Box<Pod> {
        Box::new(decode_pod::for_lock(pod, &self.lock, &self.context.served))
    }

    fn pods(&self, pod: &Reference) -> Api<core::Pod> {
        Api::namespaced(self.context.client.clone(), &pod.namespace)
    }
}

fn claim_annotations(origin: Origin) -> BTreeMap<String, String> {
    let annotations = [
        (api::annotation::REQUESTED_AT, origin.requested_at.map(|time| time.to_string())),
        (api::annotation::JOB, origin.job_uid),
        (api::annotation::NO_WAIT, origin.will_not_wait.then(|| "true".into())),
    ];
    annotations.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

fn granted(pod: &Reference, version: i64, grant: &Grant) -> Value {
    let mut patch = annotated(pod, annotation::FENCING_TOKENS, &json!(grant.tokens).to_string());
    patch["metadata"]["resourceVersion"] = version.to_string().into();
    patch["metadata"]["annotations"][annotation::GRANTED_TO] = json!(pod.uid);
    if let Some(token) = grant.lets_in_with {
        patch["metadata"]["annotations"][annotation::FENCING_TOKEN] = json!(token);
        patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
    }
    patch
}

/// The server refuses a patch that carries another UID.
fn annotated(pod: &Reference, name: &str, value: &str) -> Value {
    json!({"metadata": {"uid": pod.uid, "annotations": {name: value}}})
}
