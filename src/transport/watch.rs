//! Watches that notice silence within a second of when the server should have spoken. kube's own take five, and
//! cannot begin at a version that the caller has already.

use std::{collections::VecDeque, fmt::Debug, future::ready, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::Status,
    runtime::watcher::Event,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use super::{ApiError, CALL_DEADLINE, RETRY_INTERVAL, call, call_within, parse_version};

const SILENCE: Duration = Duration::from_secs(1);
/// A page is decoded whole, so its size sets the memory that a restart takes.
const PAGE: u32 = 250;
const GONE: u16 = 410;
const VERSION_TOO_LARGE: &str = "ResourceVersionTooLarge";

#[derive(Clone, Copy)]
pub struct Pace {
    /// The server ends each watch after this long, which shows that the connection lives.
    period: Duration,
    /// Between tries to open one, while earlier tries hang.
    overlap: Duration,
    longest_pause: Duration,
    /// From resuming a broken watch to checking for a restore, so that heartbeats reach a waking server first.
    check_delay: Duration,
}

impl Pace {
    /// Clients are many, and their heartbeats must come first when the server is back from an outage.
    pub const CLIENT: Self = Self {
        period: Duration::from_secs(15),
        overlap: Duration::MAX,
        longest_pause: Duration::from_secs(8),
        check_delay: Duration::from_secs(8),
    };
    /// The operator's watches are few, and every lock waits on them. A shorter period would get no bookmark.
    pub const OPERATOR: Self = Self {
        period: Duration::from_secs(4),
        overlap: Duration::from_millis(500),
        longest_pause: RETRY_INTERVAL,
        check_delay: Duration::from_secs(1),
    };
}

pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watchable for K {}

struct Watch<K> {
    api: Api<K>,
    selection: ListParams,
    pace: Pace,
    /// Up to where all has been seen. `None` until a list is complete.
    version: Option<String>,
    listed: VecDeque<Event<K>>,
    /// Doubles each time that it is missed, as a page may truly take that long.
    page_deadline: Duration,
    /// With when the server should end it.
    open: Option<(Changes<K>, Instant)>,
    /// When the present run of failures began.
    failing_since: Option<Instant>,
    history: History,
}

/// Whether the server's history still leads up to our version. A restore of etcd takes its versions back, and the
/// server then accepts a watch at ours, which lies in its future, and says nothing. No restore leaves a watch unbroken.
enum History {
    Intact,
    InDoubt,
    /// It resolves to whether the server is behind us.
    Checking(BoxFuture<'static, Result<bool, ApiError>>),
}

type Changes<K> = BoxStream<'static, kube::Result<WatchEvent<K>>>;

/// Lists and watches for ever.
pub fn watch<K: Watchable>(
    api: Api<K>,
    selection: ListParams,
    pace: Pace,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send {
    watch_from(api, selection, pace, None)
}

/// Follows one object: `None` whenever it is found not to exist. Given the version of a write just made to it, yields
/// only what comes after.
pub fn watch_one<K: Watchable>(
    api: Api<K>,
    name: &str,
    after: Option<String>,
) -> impl Stream<Item = Result<Option<K>, ApiError>> + Send + use<K> {
    let (selection, mut listed) = (ListParams::default().fields(&format!("metadata.name={name}")), None);
    watch_from(api, selection, Pace::CLIENT, after).filter_map(move |event| {
        ready(match event {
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

fn watch_from<K: Watchable>(
    api: Api<K>,
    selection: ListParams,
    pace: Pace,
    version: Option<String>,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send {
    let (selection, listed, page_deadline) = (selection.limit(PAGE), VecDeque::new(), CALL_DEADLINE);
    let watch = Watch {
        api,
        selection,
        pace,
        version,
        listed,
        page_deadline,
        open: None,
        failing_since: None,
        history: History::Intact,
    };
    stream::unfold(watch, |mut watch| async move {
        if let Some(since) = watch.failing_since {
            // At random, as an outage begins at one moment for all.
            let pause = since.elapsed().min(watch.pace.longest_pause).mul_f32(fastrand::f32());
            sleep(pause.max(RETRY_INTERVAL)).await;
        }
        let event = watch.next().await;
        watch.failing_since = event.is_err().then(|| watch.failing_since.unwrap_or_else(Instant::now));
        if event.is_err() && watch.open.is_none() {
            watch.history = History::InDoubt;
        }
        Some((event, watch))
    })
}

impl<K: Watchable> Watch<K> {
    async fn next(&mut self) -> Result<Event<K>, ApiError> {
        loop {
            if let Some(event) = self.listed.pop_front() {
                return Ok(event);
            }
            self.listed.shrink_to_fit();
            let Some(version) = &self.version else {
                self.list_page().await?;
                continue;
            };
            let (mut changes, ends) = match self.open.take() {
                Some(open) => open,
                None => {
                    let changes = open(&self.api, &self.selection, self.pace, version).await?;
                    if matches!(self.history, History::InDoubt) {
                        self.history = History::Checking(self.check_for_restore(parse_version(version)?));
                    }
                    (changes, Instant::now() + self.pace.period)
                }
            };
            let heard = tokio::select! {
                heard = timeout_at(ends.max(Instant::now()) + SILENCE, changes.next()) => heard,
                () = self.history.until_restore_is_found() => {
                    self.version = None;
                    continue;
                }
            };
            let change = match heard {
                Ok(Some(change)) => change,
                Ok(None) if Instant::now() + self.pace.period / 2 < ends => {
                    return Err(ApiError::Unavailable("it ended the watch early".into()));
                }
                Ok(None) => {
                    self.failing_since = None;
                    continue;
                }
                Err(_) => {
                    self.history = History::InDoubt;
                    continue;
                }
            };
            let (version, event) = match change {
                Ok(WatchEvent::Added(it) | WatchEvent::Modified(it)) => (it.resource_version(), Some(Event::Apply(it))),
                Ok(WatchEvent::Deleted(it)) => (it.resource_version(), Some(Event::Delete(it))),
                Ok(WatchEvent::Bookmark(mark)) => (Some(mark.metadata.resource_version), None),
                Ok(WatchEvent::Error(status)) | Err(kube::Error::Api(status)) => {
                    self.version.take_if(|_| refuses_version(&status));
                    return Err(kube::Error::Api(status).into());
                }
                Err(error) => {
                    // A new watch would begin with the very object that cannot be read.
                    self.open = matches!(error, kube::Error::SerdeError(_)).then_some((changes, ends));
                    return Err(error.into());
                }
            };
            version.as_deref().map(parse_version).transpose()?;
            self.open = version.is_some().then_some((changes, ends));
            self.version = version;
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// Compares `seen` with the server's present version, which the shortest of lists tells.
    fn check_for_restore(&self, seen: i64) -> BoxFuture<'static, Result<bool, ApiError>> {
        // RBAC may allow only the name in the field selector. A label selector would make the server search.
        let field_selector = self.selection.field_selector.clone();
        let params = ListParams { field_selector, limit: Some(1), ..ListParams::default() };
        let (api, delay) = (self.api.clone(), self.pace.check_delay.mul_f32(1.0 + fastrand::f32()));
        let check = async move {
            sleep(delay).await;
            let present = call(api.list_metadata(&params)).await?.metadata.resource_version;
            Ok(parse_version(&present.unwrap_or_default())? < seen)
        };
        check.boxed()
    }

    /// After a failure, the list begins again.
    async fn list_page(&mut self) -> Result<(), ApiError> {
        let (began, params) = (Instant::now(), self.selection.clone());
        self.selection.continue_token = None;
        let page = call_within(self.page_deadline, self.api.list(&params)).await;
        if began.elapsed() >= self.page_deadline {
            self.page_deadline = (2 * self.page_deadline).min(4 * CALL_DEADLINE);
        }
        let page = page?;
        page.metadata.resource_version.as_deref().map(parse_version).transpose()?;
        self.listed.extend(params.continue_token.is_none().then_some(Event::Init));
        self.listed.extend(page.items.into_iter().map(Event::InitApply));
        self.selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if self.selection.continue_token.is_none() {
            self.listed.push_back(Event::InitDone);
            self.history = History::Intact;
            (self.version, self.page_deadline) = (page.metadata.resource_version.or(Some("0".into())), CALL_DEADLINE);
        }
        Ok(())
    }
}

impl History {
    /// Drives the check, if one is under way. After one that fails, the next watch to be opened brings another.
    async fn until_restore_is_found(&mut self) {
        if let Self::Checking(check) = self {
            match check.await {
                Ok(true) => {
                    *self = Self::InDoubt;
                    return;
                }
                Ok(false) => *self = Self::Intact,
                Err(_) => *self = Self::InDoubt,
            }
        }
        std::future::pending().await
    }
}

/// Whether the server cannot watch from our version, so that only a new list helps.
fn refuses_version(status: &Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == GONE || causes.any(|cause| cause.reason == VERSION_TOO_LARGE)
}

/// Earlier tries are left running: one may hang on a dead connection, or be about to get through a slow server.
async fn open<K: Watchable>(
    api: &Api<K>,
    selection: &ListParams,
    pace: Pace,
    version: &str,
) -> Result<Changes<K>, ApiError> {
    let params = WatchParams {
        label_selector: selection.label_selector.clone(),
        field_selector: selection.field_selector.clone(),
        timeout: Some(pace.period.as_secs() as u32),
        ..Default::default()
    };
    let start = || {
        call(api.watch(&params, version).map(|opened| match opened {
            // Some servers and gateways say in the HTTP status what others say in the watch's first event.
            Err(kube::Error::Api(status)) if refuses_version(&status) => {
                Ok(stream::iter([Ok(WatchEvent::Error(status))]).boxed())
            }
            opened => opened.map(StreamExt::boxed),
        }))
    };
    let mut tries = stream::FuturesUnordered::from_iter([start()]);
    loop {
        tokio::select! {
            Some(opened) = tries.next() => return opened,
            () = sleep(pace.overlap) => tries.push(start()),
        }
    }
}
