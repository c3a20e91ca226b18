//! Honouring `Retry-After` for every caller at once. Until the time has passed, the same request gets the same refusal
//! without being sent, so a caller's own quick retries cost the server nothing.

use std::{collections::HashMap, time::Duration};

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube::core::{Status, response::StatusDetails};
use parking_lot::Mutex;
use tokio::time::Instant;

pub const DEFAULT_LIMIT: Duration = Duration::from_secs(60);

pub struct Pauses {
    limit: Duration,
    refusals: Mutex<HashMap<Subject, (Status, Instant)>>,
}

/// The requests that one pause applies to: their path, and the verb that kube tags them with. A server may well put off
/// a list and still serve a watch.
#[derive(PartialEq, Eq, Hash)]
pub struct Subject(String, Option<&'static str>);

impl Subject {
    /// `None` for a change to an existing object. Heartbeats, renewals and releases are such, and cannot wait.
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let can_wait = [Method::GET, Method::POST].contains(request.method());
        can_wait.then(|| Self(request.uri().path().into(), request.extensions().get().copied()))
    }
}

impl Pauses {
    pub fn new(limit: Duration) -> Self {
        Self { limit, refusals: Mutex::default() }
    }

    /// The refusal that is still in force, if any.
    pub fn refusal(&self, subject: &Subject) -> Option<Status> {
        let refusals = self.refusals.lock();
        let (status, _) = refusals.get(subject).filter(|(_, until)| Instant::now() < *until)?;
        Some(status.clone())
    }

    /// Begins a pause, and returns the refusal with its length.
    pub fn begin(&self, subject: Subject, code: StatusCode, body: &[u8], length: Duration) -> Status {
        let length = length.min(self.limit);
        let mut status = serde_json::from_slice::<Status>(body).unwrap_or_default().with_code(code.as_u16());
        if status.message.is_empty() {
            status.message = code.to_string();
        }
        let causes = status.details.take().map(|details| details.causes).unwrap_or_default();
        status.details = Some(StatusDetails {
            name: String::new(),
            group: String::new(),
            kind: String::new(),
            uid: String::new(),
            causes,
            retry_after_seconds: length.as_secs_f32().ceil() as u32,
        });
        let now = Instant::now();
        let mut refusals = self.refusals.lock();
        refusals.retain(|_, (_, until)| now < *until);
        refusals.insert(subject, (status.clone(), now + length));
        status
    }
}

/// The pause that a response asks for. As in kubectl, that is a number of seconds on a 429 or a 5xx.
pub fn asked_by<B>(response: &Response<B>) -> Option<Duration> {
    if response.status() != StatusCode::TOO_MANY_REQUESTS && !response.status().is_server_error() {
        return None;
    }
    let seconds: u32 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// The pause that a failed call was asked for.
pub fn asked_of(error: &kube::Error) -> Option<Duration> {
    let kube::Error::Api(status) = error else { return None };
    let seconds = status.details.as_ref()?.retry_after_seconds;
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}
