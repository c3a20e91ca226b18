//! One lock's loop: observe, decide, act, report.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    Context, changes,
    dispatch::{Inbox, LockName},
    events::Reporter,
    link::Link,
    metrics::Meter,
    now,
    resources::Resources,
};
use crate::{
    arbiter::{Action, Arbiter, Event},
    transport::CALL_DEADLINE,
};

pub struct Reconciler {
    context: Arc<Context>,
    name: LockName,
    arbiter: Arbiter,
    resources: Resources,
    reporter: Reporter,
    link: Option<Link>,
    meter: Option<Meter>,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, name: &LockName) -> Self {
        Self {
            arbiter: Arbiter::new(uuid::Uuid::new_v4().as_u128(), now()),
            resources: Resources::new(&context.client, name),
            reporter: context.events.reporter(name),
            link: None,
            meter: None,
            name: name.clone(),
            context,
        }
    }

    /// Returns when there is no lock, claim or pod, or on `stop`.
    pub async fn run(mut self, inbox: &mut Inbox, mut stop: watch::Receiver<()>) {
        loop {
            while let Ok(event) = inbox.try_recv() {
                self.observe(event);
            }
            self.follow_settings().await;

            let Action::Wait(until) = self.step().await else { continue };
            if self.arbiter.is_empty() {
                return;
            }
            self.arbiter.take_notices(now()).into_iter().for_each(|notice| self.reporter.tell(notice));
            let alarm = async {
                match until {
                    Some(until) => tokio::time::sleep_until(until.into()).await,
                    None => std::future::pending().await,
                }
            };
            let news = async {
                match &mut self.link {
                    Some(link) => link.news().await,
                    None => std::future::pending().await,
                }
            };
            let event = tokio::select! {
                event = inbox.recv() => event,
                event = news => event,
                () = alarm => None,
                _ = stop.changed() => break,
            };
            event.into_iter().for_each(|event| self.observe(event));
        }
        if let (Some(call), Some(link)) = (self.arbiter.stand_down(now()), &mut self.link) {
            link.call(&call, CALL_DEADLINE).await;
        }
    }

    /// Does what the arbiter asks next, and returns what that was.
    async fn step(&mut self) -> Action {
        let began = now();
        let action = self.arbiter.next(began);
        let patience = self.arbiter.patience(&action, began);
        match (&action, &mut self.link) {
            (Action::Wait(_), _) => {}
            (Action::Store(call), Some(link)) => {
                let reply = link.call(call, patience).await;
                tracing::debug!(?call, ?reply);
                self.meter.iter().for_each(|meter| meter.time(call, &reply, began.instant.elapsed()));
                self.observe(Event::Store { call: call.clone(), began, reply });
            }
            _ => {
                let outcome = self.resources.perform(&action, self.arbiter.lock(), patience).await;
                if let (Some(before), Some(after)) = (self.arbiter.lock(), &outcome.committed) {
                    for change in changes::between(&before.ledger, after) {
                        self.reporter.report(&before.uid, &change);
                        self.meter.iter().for_each(|meter| meter.count(&change));
                    }
                }
                if let Action::WritePods(writes) = &action {
                    outcome.pods_written.iter().for_each(|place| self.reporter.report_write(&writes[*place]));
                }
                outcome.events.into_iter().for_each(|event| self.observe(event));
            }
        }
        action
    }

    fn observe(&mut self, event: Event) {
        self.arbiter.observe(event, now());
        let uid = self.arbiter.lock().map(|lock| &lock.uid);
        if self.link.take_if(|link| Some(link.lock_uid()) != uid).is_some() {
            self.meter = None;
        }
    }

    async fn follow_settings(&mut self) {
        let Some(lock) = self.arbiter.lock() else { return };
        let backend = lock.spec.as_ref().and_then(|spec| spec.backend.describe()).map_or("unknown", |(kind, _)| kind);
        self.meter.get_or_insert_with(|| Meter::new(self.context.metrics.clone(), backend)).follow(&lock.ledger);
        let link = self.link.get_or_insert_with(|| Link::new(self.context.clone(), &self.name.namespace, lock));
        if let Some(event) = link.follow(lock).await {
            self.observe(event);
        }
    }
}
