//! Lets locks be deleted once no operator is left to take its finalizer off.

use kube::{
    Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::dispatch::{scopes, untyped};
use crate::{
    api::{DistributedLock, FINALIZER},
    transport::{self, ApiError},
};

/// Returns how many locks had it. Ledgers stay as they are, so an operator that comes later carries on from them.
pub async fn remove_finalizers(client: &Client, namespaces: &[String]) -> Result<usize, ApiError> {
    let mut count = 0;
    for scope in scopes(namespaces) {
        let mut params = ListParams::default().limit(500);
        loop {
            let page = transport::call(untyped::<DistributedLock>(client, scope).list_metadata(&params)).await?;
            for lock in page.items.iter().filter(|lock| lock.finalizers().iter().any(|it| it == FINALIZER)) {
                let place = lock.finalizers().iter().take_while(|it| *it != FINALIZER).count();
                let path = format!("/metadata/finalizers/{place}");
                let steps = json!([{"op": "test", "path": path, "value": FINALIZER}, {"op": "remove", "path": path}]);
                let (locks, patch): (_, Patch<()>) =
                    (untyped::<DistributedLock>(client, lock.namespace().as_deref()), transport::json_patch(steps)?);
                match transport::call(locks.patch(&lock.name_any(), &PatchParams::default(), &patch)).await {
                    Ok(_) | Err(ApiError::NotFound(_)) => count += 1,
                    Err(error) => return Err(error),
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(count)
}
