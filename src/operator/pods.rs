//! The arbiter's reads and writes on pods, each with its preconditions.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{decode_pod, dispatch::LockName};
use crate::{
    api::pod::{GATE, annotation},
    arbiter::{Event, PodChange, PodWrite, Reference, Source},
    transport::{ApiError, call_within},
};

pub struct Pods {
    api: Api<Pod>,
    lock: String,
}

impl Pods {
    pub fn new(client: &Client, lock: &LockName) -> Self {
        Self { api: Api::namespaced(client.clone(), &lock.namespace), lock: lock.name.clone() }
    }

    pub async fn read(&self, pod: &Reference, patience: Duration) -> Result<Event, ApiError> {
        let found = call_within(patience, self.api.get_opt(&pod.name)).await?;
        let found = found.filter(|found| found.metadata.uid.as_ref() == Some(&pod.uid));
        Ok(found.map_or_else(|| Event::PodGone { uid: pod.uid.clone() }, |found| self.seen(&found)))
    }

    /// Returns the pod as it is afterwards, and whether the write took effect.
    pub async fn write(&self, write: &PodWrite, patience: Duration) -> Result<(Event, bool), ApiError> {
        let PodWrite { pod, seen_version, change } = write;
        let annotated = |name: &str, value: &str| json!({"metadata": {"uid": pod.uid, "annotations": {name: value}}});
        let written = match change {
            PodChange::Admit(token) => {
                let mut patch = annotated(annotation::FENCING_TOKEN, &token.to_string());
                patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
                self.patch(pod, patch, patience).await
            }
            PodChange::MarkReleased => self.patch(pod, annotated(annotation::RELEASED, &pod.uid), patience).await,
            PodChange::Delete(_) => {
                let (uid, resource_version) = (Some(pod.uid.clone()), Some(seen_version.to_string()));
                let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
                let deleted = call_within(patience, self.api.delete(&pod.name, &params)).await;
                deleted.map(|it| it.left().map_or(Event::PodGone { uid: pod.uid.clone() }, |left| self.seen(&left)))
            }
        };
        match written {
            Err(error @ (ApiError::Conflict(_) | ApiError::Invalid(_) | ApiError::NotFound(_))) => {
                match self.read(pod, patience).await? {
                    Event::Pod(read, _) if read.version == *seen_version => Err(error),
                    moved_on => Ok((moved_on, false)),
                }
            }
            written => Ok((written?, true)),
        }
    }

    /// The server refuses a patch that carries another UID.
    async fn patch(&self, pod: &Reference, patch: Value, patience: Duration) -> Result<Event, ApiError> {
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        call_within(patience, self.api.patch(&pod.name, &params, &patch)).await.map(|pod| self.seen(&pod))
    }

    fn seen(&self, pod: &Pod) -> Event {
        Event::Pod(decode_pod::pod(pod, &self.lock).into(), Source::Read)
    }
}
