//! The real surroundings of one lock's loop: its inbox, its store, the API server, Events and metrics.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    Context, changes,
    dispatch::{Inbox, LockName},
    events::Reporter,
    link::Link,
    metrics::Meter,
    resources::Resources,
};
use crate::{
    api::condition::Fault,
    arbiter::{self, Action, Call, Event, Lock, Notice, Now, Reply, Surroundings},
};

pub struct Reconciler {
    context: Arc<Context>,
    name: LockName,
    resources: Resources,
    reporter: Reporter,
    link: Option<Link>,
    meter: Option<Meter>,
}

struct Running<'a> {
    parts: Reconciler,
    inbox: &'a mut Inbox,
    stop: watch::Receiver<()>,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, name: &LockName) -> Self {
        Self {
            resources: Resources::new(&context.client, name),
            reporter: context.events.reporter(name),
            link: None,
            meter: None,
            name: name.clone(),
            context,
        }
    }

    /// Returns when there is no lock, claim or pod, or on `stop`.
    pub async fn run(self, inbox: &mut Inbox, stop: watch::Receiver<()>) {
        arbiter::reconcile(uuid::Uuid::new_v4().as_u128(), &mut Running { parts: self, inbox, stop }).await;
    }
}

impl Surroundings for Running<'_> {
    fn now(&self) -> Now {
        super::now()
    }

    fn queued_event(&mut self) -> Option<Event> {
        self.inbox.try_recv().ok()
    }

    fn note_lock(&mut self, lock: Option<&Lock>) {
        if self.parts.link.take_if(|link| Some(link.lock_uid()) != lock.map(|lock| &lock.uid)).is_some() {
            self.parts.meter = None;
        }
    }

    async fn follow_settings(&mut self, lock: &Lock) -> Option<Event> {
        let Reconciler { context, name, link, meter, .. } = &mut self.parts;
        let backend = lock.spec.as_ref().and_then(|spec| spec.backend.describe()).map_or("unknown", |(kind, _)| kind);
        meter.get_or_insert_with(|| Meter::new(context.metrics.clone(), backend)).follow(&lock.ledger);
        link.get_or_insert_with(|| Link::new(context.clone(), &name.namespace, lock)).follow(lock).await
    }

    async fn call_store(&mut self, call: &Call, patience: Duration) -> Reply {
        let Some(link) = &mut self.parts.link else { return Reply::Failed(Fault::invalid("the lock is gone")) };
        let began = Instant::now();
        let reply = link.call(call, patience).await;
        tracing::debug!(?call, ?reply);
        self.parts.meter.iter().for_each(|meter| meter.time(call, &reply, began.elapsed()));
        reply
    }

    async fn call_api(&mut self, action: Action, lock: Option<&Lock>, patience: Duration) -> Vec<Event> {
        let Reconciler { resources, reporter, meter, .. } = &mut self.parts;
        let outcome = resources.perform(&action, lock, patience).await;
        if let (Some(before), Some(after)) = (lock, &outcome.committed) {
            for change in changes::between(&before.ledger, after) {
                reporter.report(&before.uid, &change);
                meter.iter().for_each(|meter| meter.count(&change));
            }
        }
        if let Action::WritePods(writes) = &action {
            outcome.pods_written.iter().for_each(|place| reporter.report_write(&writes[*place]));
        }
        outcome.events
    }

    fn tell(&mut self, notice: Notice) {
        self.parts.reporter.tell(notice);
    }

    async fn wait(&mut self, until: Option<Instant>) -> ControlFlow<(), Option<Event>> {
        let alarm = async {
            match until {
                Some(until) => tokio::time::sleep_until(until.into()).await,
                None => std::future::pending().await,
            }
        };
        let news = async {
            match &mut self.parts.link {
                Some(link) => link.news().await,
                None => std::future::pending().await,
            }
        };
        ControlFlow::Continue(tokio::select! {
            event = self.inbox.recv() => event,
            event = news => event,
            () = alarm => None,
            _ = self.stop.changed() => return ControlFlow::Break(()),
        })
    }
}
