//! Carries out the template controller's calls to the API server, each with its preconditions.

use kube::api::{ApiResource, DeleteParams, DynamicObject, PatchParams, PostParams, Preconditions};
use serde::Deserialize;
use serde_json::json;

use super::{
    api_calls::{LockApi, may_be_precondition},
    decode,
    names::untyped,
};
use crate::{
    api::{DistributedLock, DistributedLockSpec, FINALIZER, LockTemplate, LockTemplateSpec},
    arbiter::Lock,
    templates::{TemplateCall, TemplateReply},
    transport::{ApiError, call_within, json_patch},
};

impl LockApi {
    pub async fn perform_for_template(&self, call: &TemplateCall) -> Result<TemplateReply, ApiError> {
        let written = match call {
            TemplateCall::ReadTemplate(name) => return self.read_template(name).await.map(TemplateReply::Template),
            TemplateCall::CreateLock(spec) => self.create_lock(spec).await.map(Some),
            TemplateCall::UpdateLock { uid, generation, spec } => {
                self.update_lock(uid, *generation, spec).await.map(Some)
            }
            TemplateCall::DeleteLock { uid, version } => self.delete_lock(uid, *version).await,
        };
        match written {
            Ok(stored) => Ok(TemplateReply::Lock(stored.map(|lock| Box::new(decode::lock(&lock))))),
            Err(error) if may_be_precondition(&error) => {
                let lock = self.read_lock().await?;
                if meets_preconditions(lock.as_deref(), call) { Err(error) } else { Ok(TemplateReply::Lock(lock)) }
            }
            Err(error) => Err(error),
        }
    }

    async fn read_template(&self, name: &str) -> Result<Option<Box<LockTemplateSpec>>, ApiError> {
        let templates = untyped::<LockTemplate>(&self.context.client, Some(&self.lock.namespace));
        let found = call_within(self.timeout, templates.get_opt(name)).await?;
        let Some(template) = found.filter(|template| template.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        let unreadable = |_| ApiError::Invalid(format!("this operator cannot read the LockTemplate {name}"));
        Box::deserialize(&template.data["spec"]).map(Some).map_err(unreadable)
    }

    async fn create_lock(&self, spec: &DistributedLockSpec) -> Result<DynamicObject, ApiError> {
        let mut lock = DynamicObject::new(&self.lock.name, &ApiResource::erase::<DistributedLock>(&()));
        lock.metadata.finalizers = Some(vec![FINALIZER.into()]);
        lock.data = json!({"spec": spec});
        call_within(self.timeout, self.locks().create(&PostParams::default(), &lock)).await
    }

    /// The precondition is the lock's generation, because a busy lock's `resourceVersion` changes all the time.
    async fn update_lock(
        &self,
        uid: &str,
        generation: i64,
        spec: &DistributedLockSpec,
    ) -> Result<DynamicObject, ApiError> {
        let patch = json_patch(json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "test", "path": "/metadata/generation", "value": generation},
            {"op": "replace", "path": "/spec", "value": spec},
        ]))?;
        let stored =
            call_within(self.timeout, self.locks().patch(&self.lock.name, &PatchParams::default(), &patch)).await?;
        if stored.metadata.generation == Some(generation) {
            return Err(ApiError::Forbidden(
                "an admission policy keeps this lock from being updated to match its template".into(),
            ));
        }
        Ok(stored)
    }

    /// Returns the lock if a finalizer keeps it.
    async fn delete_lock(&self, uid: &str, version: Option<i64>) -> Result<Option<DynamicObject>, ApiError> {
        let preconditions = Preconditions { uid: Some(uid.into()), resource_version: version.map(|it| it.to_string()) };
        let params = DeleteParams::default().preconditions(preconditions);
        let left = call_within(self.timeout, self.locks().delete(&self.lock.name, &params)).await?.left();
        Ok(left.filter(|lock| lock.metadata.deletion_timestamp.is_some()))
    }
}

/// Whether the lock still meets the call's preconditions. If it does, the write failed for some other reason.
fn meets_preconditions(lock: Option<&Lock>, call: &TemplateCall) -> bool {
    match (call, lock) {
        (TemplateCall::CreateLock(_), None) => true,
        (TemplateCall::UpdateLock { uid, generation, .. }, Some(lock)) => {
            lock.uid == *uid && lock.generation == *generation
        }
        (TemplateCall::DeleteLock { uid, version }, Some(lock)) => {
            lock.uid == *uid && version.is_none_or(|version| lock.version == version)
        }
        _ => false,
    }
}
