//! One lock's loop: observe, decide, act, report.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    Context,
    dispatch::{Inbox, LockName},
    events,
    link::Link,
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
    link: Option<Link>,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, name: &LockName) -> Self {
        Self {
            arbiter: Arbiter::new(uuid::Uuid::new_v4().as_u128(), now()),
            resources: Resources::new(&context.client, name),
            link: None,
            name: name.clone(),
            context,
        }
    }

    /// Returns when there is neither a lock nor a claim, or on `stop`.
    pub async fn run(mut self, inbox: &mut Inbox, mut stop: watch::Receiver<()>) {
        loop {
            while let Ok(event) = inbox.try_recv() {
                self.observe(event);
            }
            if self.arbiter.is_empty() {
                return;
            }
            self.follow_settings().await;

            let Action::Wait(until) = self.step().await else { continue };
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
                self.observe(Event::Store { call: call.clone(), began, reply });
            }
            _ => {
                let outcome = self.resources.perform(&action, self.arbiter.lock(), patience).await;
                if let (Some(before), Some(after)) = (self.arbiter.lock(), &outcome.committed) {
                    events::report(&self.context.client, &self.name, before, after);
                }
                outcome.events.into_iter().for_each(|event| self.observe(event));
            }
        }
        action
    }

    fn observe(&mut self, event: Event) {
        self.arbiter.observe(event, now());
        let uid = self.arbiter.lock().map(|lock| &lock.uid);
        self.link.take_if(|link| Some(link.lock_uid()) != uid);
    }

    async fn follow_settings(&mut self) {
        let Some(lock) = self.arbiter.lock() else { return };
        let link = self.link.get_or_insert_with(|| Link::new(self.context.clone(), &self.name.namespace, lock));
        if let Some(event) = link.follow(lock).await {
            self.observe(event);
        }
    }
}
