//! The log and the Events of one lock. Events are rate-limited by lock and in all, so that none can flood the API.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};
use tokio::sync::mpsc;

use super::{changes::Change, limiter::ApiLimiter, names::ObjectName};
use crate::{
    api::{DistributedLock, condition::reason},
    arbiter::{Lock, Priority, Reference},
    pods::{Deletion, Notice, PodCall},
    transport::{self, ApiError, Task},
};

/// A lock may raise this many Events of a kind at once, and then one in each interval.
const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(10);
/// All locks together raise one Event in this time, and drop those that find the queue full.
const PACE: Duration = Duration::from_millis(25);
const QUEUE: usize = 2000;
/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Publisher {
    queue: mpsc::Sender<(Event, ObjectReference)>,
    _task: Task,
}

pub struct Reporter {
    queue: mpsc::Sender<(Event, ObjectReference)>,
    name: ObjectName,
    /// Each kind has its own limit, so that a busy lock's grants never crowd out the Event for a loss, and a failing
    /// store never crowds out the one for a forced release.
    grants: RateLimit,
    faults: RateLimit,
    forced: RateLimit,
}

/// A token bucket, kept as the time at which it will be full again.
struct RateLimit(Instant);

impl Publisher {
    pub fn start(client: Client, limiter: ApiLimiter) -> Self {
        let (queue, mut events) = mpsc::channel::<(Event, ObjectReference)>(QUEUE);
        let publish = async move {
            let mut has_warned = false;
            while let Some((event, regarding)) = events.recv().await {
                // One recorder would fold Events of one reason into a series, and drop what each of them says.
                let recorder = Recorder::new(client.clone(), "distlock.dev/operator".into());
                match limiter.run(Priority::Background, transport::call(recorder.publish(&event, &regarding))).await {
                    // A namespace that is being deleted refuses Events too, in other words.
                    Err(ApiError::Forbidden(why)) if why.contains("cannot create") && !has_warned => {
                        tracing::warn!("cannot record an Event: {why}; let the operator create Events");
                        has_warned = true;
                    }
                    Err(error) => tracing::debug!("cannot record an Event: {error}"),
                    Ok(()) => {}
                }
                tokio::time::sleep(PACE).await;
            }
        };
        Self { queue, _task: Task::spawn(publish) }
    }

    pub fn reporter(&self, name: &ObjectName) -> Reporter {
        let [grants, faults, forced] = [(); 3].map(|()| RateLimit(Instant::now()));
        Reporter { queue: self.queue.clone(), name: name.clone(), grants, faults, forced }
    }
}

impl Reporter {
    pub fn report(&mut self, lock: &Lock, change: &Change) {
        let by = |person: &Option<String>| person.as_ref().map(|it| format!(" (by {it:?})")).unwrap_or_default();
        let (rate_limit, why, note) = match *change {
            Change::Granted(holder) => (&mut self.grants, "Acquired", holder.describe()),
            Change::AskedToStop { holder, why, .. } => {
                let words = format!("asked to stop: {}{}", reason::explain(why), by(&holder.forced_by));
                tracing::warn!(holder = holder.name, token = %holder.fencing_token, "{words}");
                let rate_limit = if holder.forced_by.is_some() { &mut self.forced } else { &mut self.faults };
                (rate_limit, why, format!("{:?} was {words}", holder.name))
            }
            Change::Ended(_, Some(past)) if let Some(person) = &past.released_by => {
                (&mut self.forced, reason::RELEASED, format!("{:?} was released (by {person:?})", past.name))
            }
            Change::Ended(holder, past) => {
                let Some(past) = past.filter(|past| past.outcome != reason::RELEASED) else { return };
                if holder.stopping.as_ref() == Some(&past.outcome) {
                    return;
                }
                let note = format!(
                    "{:?} no longer holds the lock: {}{}",
                    past.name,
                    reason::explain(&past.outcome),
                    by(&past.forced_by)
                );
                (if past.forced_by.is_some() { &mut self.forced } else { &mut self.faults }, &*past.outcome, note)
            }
            Change::NotReady(fault) => {
                tracing::warn!("not ready: {}", fault.message);
                (&mut self.faults, &*fault.reason, fault.message.clone())
            }
            Change::ReadyAgain => return tracing::info!("ready again"),
        };
        let is_warning = !matches!(change, Change::Granted(_)) && why != reason::RELEASED;
        // An Event outlives its lock by an hour, and an ID that was simply used is to leave nothing behind.
        if (is_warning || lock.made_from().is_none()) && rate_limit.spend() {
            let Lock { namespace, name, uid, .. } = lock;
            let lock = Reference { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() };
            self.raise::<DistributedLock>(lock, is_warning, why, note);
        }
    }

    /// A pod's Events need no rate limit, as each pod has few.
    pub fn tell(&self, Notice { pod, lock, reason, is_warning, message }: Notice) {
        let lock = lock.map_or_else(|| self.name.name.clone(), |lock| lock.to_string());
        let is_about_no_lock = self.name == ObjectName::for_the_invalid(&pod.namespace);
        let note = if is_about_no_lock { message } else { format!("{lock:?}: {message}") };
        self.raise::<Pod>(pod, is_warning, reason, note);
    }

    pub fn report_write(&self, write: &PodCall) {
        let (reason, is_warning, message) = match write {
            PodCall::Admit { grant, .. } => {
                ("LockGranted", false, format!("granted, with the fencing token {}", grant.token))
            }
            PodCall::GiveUp { ending, .. } => ("GaveUp", !ending.has_succeeded, ending.message.clone()),
            PodCall::Delete { why: Deletion::Stopped(why), .. } => {
                ("LockLost", true, format!("deleting this pod: {}", reason::explain(why.as_str())))
            }
            PodCall::Delete { why: Deletion::CrashLoop, .. } => (
                "LockLost",
                true,
                "deleting this pod: it has failed three times before becoming ready, and others wait for the lock"
                    .into(),
            ),
            _ => return,
        };
        self.tell(Notice { pod: write.pod().clone(), lock: None, reason, is_warning, message });
    }

    fn raise<K: Resource<DynamicType = ()>>(&self, object: Reference, is_warning: bool, why: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
        let event = Event { type_, reason: why.into(), note: Some(note), action: "Reconcile".into(), secondary: None };
        let regarding = ObjectReference {
            api_version: Some(K::api_version(&()).into()),
            kind: Some(K::kind(&()).into()),
            namespace: Some(object.namespace),
            name: Some(object.name),
            uid: Some(object.uid),
            ..Default::default()
        };
        _ = self.queue.try_send((event, regarding));
    }
}

impl RateLimit {
    fn spend(&mut self) -> bool {
        let now = Instant::now();
        let earned = self.0.max(now) + INTERVAL;
        (earned <= now + INTERVAL * BURST).then(|| self.0 = earned).is_some()
    }
}
