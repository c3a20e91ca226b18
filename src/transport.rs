//! Talking to the API server in ways that never eat a lease: short deadlines, quick retries, watches that notice silence.

use std::{error::Error, fmt::Debug, time::Duration};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Config, Resource,
    api::Patch,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

/// The longest that any one call is waited for.
pub const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// Between tries. Flat, as a growing back-off would outlast the margin that holders have after an outage.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The server ends each watch after this long. kube takes five more seconds of silence to mean a dead connection.
const WATCH_SECONDS: u32 = 10;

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
    /// A write may still have taken effect.
    #[error("the API server is not answering: {0}")]
    Unavailable(String),
}

/// A background task that ends with its owner.
pub struct Task(JoinHandle<()>);

pub fn client(mut config: Config) -> Result<Client, kube::Error> {
    // A hidden retry would turn a write that landed into a conflict.
    config.default_retry = false;
    config.connect_timeout = Some(CALL_DEADLINE);
    config.read_timeout = Some(Duration::from_secs((2 * WATCH_SECONDS).into()));
    Client::try_from(config)
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    call_within(CALL_DEADLINE, request).await
}

pub async fn call_within<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let reply = tokio::time::timeout(deadline, request).await;
    Ok(reply.map_err(|_| ApiError::Unavailable("no reply in time".into()))??)
}

/// Lists and watches for ever. `fields` is a field selector, or empty.
pub fn watch<K>(api: Api<K>, fields: &str) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watch_selected(api, watcher::Config::default().fields(fields))
}

pub fn watch_selected<K>(
    api: Api<K>,
    selection: watcher::Config,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = move || watcher(api.clone(), selection.clone().timeout(WATCH_SECONDS)).boxed();
    let watch = Watch { events: start(), start, page_deadline: CALL_DEADLINE, is_listing: true, has_failed: false };
    futures::stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)))
}

struct Watch<K, F> {
    start: F,
    events: Events<K>,
    /// Doubles each time that it is missed, as a page may truly take that long.
    page_deadline: Duration,
    is_listing: bool,
    has_failed: bool,
}

type Events<K> = BoxStream<'static, Result<Event<K>, watcher::Error>>;

impl<K, F: Fn() -> Events<K>> Watch<K, F> {
    async fn next(&mut self) -> Option<Result<Event<K>, ApiError>> {
        if self.has_failed {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        let deadline = if self.is_listing { self.page_deadline } else { Duration::MAX };
        let Ok(event) = tokio::time::timeout(deadline, self.events.next()).await else {
            (self.events, self.page_deadline) = ((self.start)(), (2 * deadline).min(4 * CALL_DEADLINE));
            return Some(Err(ApiError::Unavailable("no reply in time".into())));
        };
        let event = event?.map_err(|error| match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
            other => ApiError::Unavailable(other.to_string()),
        });
        match event {
            Ok(Event::Init) => self.is_listing = true,
            Ok(Event::InitDone) => (self.is_listing, self.page_deadline) = (false, CALL_DEADLINE),
            _ => {}
        }
        self.has_failed = event.is_err();
        Some(event)
    }
}

/// Follows one object: `None` whenever it is found not to exist.
pub fn watch_one<K>(api: Api<K>, name: &str) -> impl Stream<Item = Result<Option<K>, ApiError>> + Send + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut listed = None;
    watch(api, &format!("metadata.name={name}")).filter_map(move |event| {
        std::future::ready(match event {
            Ok(Event::Init) => {
                listed = None;
                None
            }
            Ok(Event::InitApply(object)) => {
                listed = Some(object);
                None
            }
            Ok(Event::InitDone) => Some(Ok(listed.take())),
            Ok(Event::Apply(object)) => Some(Ok(Some(object))),
            Ok(Event::Delete(_)) => Some(Ok(None)),
            Err(error) => Some(Err(error)),
        })
    })
}

pub fn json_patch(operations: serde_json::Value) -> Result<Patch<()>, ApiError> {
    serde_json::from_value(operations).map(Patch::Json).map_err(|error| ApiError::Invalid(root_cause(&error)))
}

/// An object's resourceVersion as a number. Within one kind, a later write has a higher one.
pub fn version(object: &impl Resource) -> i64 {
    object.meta().resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// The innermost cause, which is the one that says something: "connection refused", not "client error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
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
