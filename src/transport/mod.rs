//! Talking to the API server in ways that never eat a lease: short deadlines, quick retries, watches that notice silence.

mod connection;
mod impersonation;
mod kubeconfig;
mod login;
mod proxy;
mod refusals;
mod retry_after;
mod route;
mod tls;
mod watch;

use std::{error::Error, fmt::Display, iter, time::Duration};

use kube::{
    Resource,
    api::{ListParams, ObjectList, Patch},
};
use serde_json::json;
use tokio::task::JoinHandle;

pub use self::{
    connection::{client, connect},
    kubeconfig::Options,
    refusals::Refusals,
    tls::{Identity, verify_pinned},
    watch::{Pace, Watchable, watch, watch_one},
};

/// The longest that any one call is waited for.
pub const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// Between tries. Flat, as a growing back-off would outlast the margin that holders have after an outage.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) const NO_REPLY: &str = "no reply in time";

/// How often a list is tried again when the server asks for a pause. kubectl has the same number.
const LIST_RETRIES: usize = 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    /// A precondition failed, so the write had no effect.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    /// The API server's own words, which name the missing right.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    /// TLS or the login failed, so the request never reached the API server.
    #[error("{0}")]
    Login(String),
    /// A write may still have taken effect.
    #[error("the API server is not answering: {0}")]
    Unavailable(String),
}

/// Why the cluster was not found, not trusted or not logged in to. The message names the way out.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// A background task that ends with its owner.
pub struct Task(JoinHandle<()>);

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    call_within(CALL_DEADLINE, request).await
}

pub async fn call_within<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(within(deadline, request).await??)
}

async fn within<T>(deadline: Duration, request: impl Future<Output = T>) -> Result<T, ApiError> {
    tokio::time::timeout(deadline, request).await.map_err(|_| ApiError::Unavailable(NO_REPLY.into()))
}

/// Every page of a list, each within the deadline. A list from the server's cache, at a given version, has one page.
pub async fn list<K: Clone>(
    params: ListParams,
    page: impl AsyncFn(&ListParams) -> kube::Result<ObjectList<K>>,
) -> Result<Vec<K>, ApiError> {
    let mut params = if params.resource_version.is_some() { params } else { params.limit(500) };
    let mut items = Vec::new();
    let mut retries = 0;
    loop {
        let reply = within(CALL_DEADLINE, page(&params)).await?;
        let pause = reply.as_ref().err().and_then(retry_after::asked_of);
        if let Some(pause) = pause.filter(|_| retries < LIST_RETRIES) {
            retries += 1;
            tokio::time::sleep(pause).await;
            continue;
        }
        let page = reply?;
        items.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
    }
}

/// A merge patch that sets these annotations, and if given a UID, only on that object.
pub fn annotations(uid: Option<&str>, annotations: &[(&str, &str)]) -> Patch<serde_json::Value> {
    let mut patch = json!({"metadata": {"annotations": serde_json::Value::from_iter(annotations.iter().copied())}});
    uid.into_iter().for_each(|uid| patch["metadata"]["uid"] = uid.into());
    Patch::Merge(patch)
}

pub fn json_patch(operations: serde_json::Value) -> Result<Patch<()>, ApiError> {
    serde_json::from_value(operations).map(Patch::Json).map_err(|error| ApiError::Invalid(root_cause(&error)))
}

/// An object's resourceVersion as a number. Within one kind, a later write has a higher one.
///
/// Watches refuse an object whose version is no such number. Here it is the greatest, which fails as a precondition.
pub fn version(object: &impl Resource) -> i64 {
    checked_version(object).unwrap_or(i64::MAX)
}

/// Like [`version`], but fails if the API server's versions cannot be compared.
pub fn checked_version(object: &impl Resource) -> Result<i64, ApiError> {
    object.meta().resource_version.as_deref().map_or(Ok(0), parse_version)
}

fn parse_version(version: &str) -> Result<i64, ApiError> {
    version.parse().map_err(|_| {
        let need = "distlock orders writes by it, and needs an API server that counts as etcd does";
        ApiError::Invalid(format!("the resourceVersion {version:?} is not a number below 2^63; {need}"))
    })
}

/// The innermost cause, which is the one that says something: "connection refused", not "client error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

impl ApiError {
    /// Whether a role is missing. A stale token or an admission policy is refused with the same status.
    pub(crate) fn is_of_rbac(&self) -> bool {
        matches!(self, Self::Forbidden(why) if why.contains(" in API group "))
    }
}

impl ConnectError {
    fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let Some(failure) = causes(&error).find_map(|cause| cause.downcast_ref::<ConnectError>()) {
            return Self::Login(failure.to_string());
        }
        let kube::Error::Api(status) = error else { return Self::Unavailable(root_cause(&error)) };
        match status.code {
            401 => Self::Forbidden("the API server does not accept these credentials; log in again".into()),
            403 => Self::Forbidden(status.message),
            404 => Self::NotFound(status.message),
            409 => Self::Conflict(status.message),
            400 | 413 | 422 => Self::Invalid(status.message),
            _ => Self::Unavailable(status.message),
        }
    }
}

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
