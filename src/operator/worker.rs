//! One lock's task: it feeds the reconciler, starts the calls that are due, and waits for whatever comes next.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::watch;

use super::{
    api_calls::LockApi,
    container_watch::ContainerWatches,
    context::Context,
    inboxes::Inbox,
    limiter::{Permit, is_answer},
    names::ObjectName,
    replies::{Finished, Replies},
    store_slot::{StoreNews, StoreSlot},
};
use crate::{
    api::Location,
    arbiter::{ApiCall, Now, Priority, Request, StoreCall},
    reconciler::{Call, Input, Outcome, Reconciler},
    transport::CALL_DEADLINE,
};

pub struct Worker {
    context: Arc<Context>,
    name: ObjectName,
    reconciler: Reconciler,
    replies: Replies,
    store: StoreSlot,
    api_calls: FuturesUnordered<BoxFuture<'static, Finished>>,
    container_watches: ContainerWatches,
    limiter_place: LimiterPlace,
}

/// A call is worked out again once its permit has come, so none goes stale in the queue.
enum LimiterPlace {
    None,
    Queued(Priority, BoxFuture<'static, Permit>),
    Permitted(Permit),
}

impl Worker {
    pub fn new(context: Arc<Context>, name: ObjectName, known: Vec<Input>) -> Self {
        let mut reconciler = Reconciler::new(&name.namespace, uuid::Uuid::new_v4().as_u128(), Instant::now());
        for input in known {
            reconciler.handle_input(input, Instant::now());
        }
        Self {
            replies: Replies::new(&context, &name),
            store: StoreSlot::default(),
            api_calls: FuturesUnordered::new(),
            container_watches: ContainerWatches::default(),
            limiter_place: LimiterPlace::None,
            reconciler,
            context,
            name,
        }
    }

    /// Returns when there is no lock, claim or pod. It also returns after `stop`, once a grant under way has finished.
    pub async fn run(&mut self, inbox: &mut Inbox, stop: &mut watch::Receiver<bool>) {
        loop {
            // A lock that always has something to do must still leave its thread to the others.
            tokio::task::coop::consume_budget().await;
            self.take_what_has_come(inbox);
            let wake_at = self.start_what_is_due();
            let is_stopping = *stop.borrow_and_update();
            let is_at_rest = self.api_calls.is_empty() && !self.store.is_busy();
            if is_at_rest && (is_stopping || self.reconciler.is_empty()) {
                return self.release_unused_key().await;
            }
            tokio::select! {
                Some(input) = inbox.next() => self.reconciler.handle_input(input, Instant::now()),
                Some(finished) = self.api_calls.next() => self.handle_finished(finished),
                news = self.store.news() => self.handle_store_news(news),
                event = self.container_watches.news() => self.reconciler.handle_input(Input::Arbiter(event), Instant::now()),
                () = self.limiter_place.permitted() => {}
                () = sleep_until(wake_at) => {}
                Ok(()) = stop.changed() => {}
            }
        }
    }

    /// A plan costs as much as the lock has claims, so one is made for all that has come, and not for each.
    fn take_what_has_come(&mut self, inbox: &mut Inbox) {
        while let Some(Some(finished)) = self.api_calls.next().now_or_never() {
            self.handle_finished(finished);
        }
        while let Ok(input) = inbox.try_recv() {
            self.reconciler.handle_input(input, Instant::now());
        }
    }

    /// Returns when to look again.
    fn start_what_is_due(&mut self) -> Option<Instant> {
        let arbiter = &self.reconciler.arbiter;
        self.store.follow(&self.context, arbiter.lock(), arbiter.awaits_settings());

        let due = self.reconciler.poll(Now { instant: Instant::now(), wall: Timestamp::now() });
        self.replies.follow(&self.reconciler.arbiter);
        for notice in due.notices {
            self.replies.tell(notice);
        }
        self.container_watches.follow(due.container_watches, &self.context.client);

        let mut first_without_permit = None;
        for Request { call, priority } in due.requests {
            if matches!(call, Call::Store(_)) && !self.store.is_idle() {
                continue;
            }
            if !self.needs_permit(&call) {
                self.start(call, due.timeout, None);
            } else if first_without_permit.is_none() {
                match self.take_permit(priority) {
                    Some(permit) => self.start(call, self.api_timeout(due.timeout), Some(permit)),
                    None => first_without_permit = Some(priority),
                }
            }
        }
        self.queue_for(first_without_permit);
        due.wake_at
    }

    /// The Lease is in the API server, but is inspected from a watch. A list is shared, and takes its own permit.
    fn needs_permit(&self, call: &Call) -> bool {
        let location = self.reconciler.arbiter.lock().and_then(|lock| lock.location());
        match call {
            Call::Store(StoreCall::Inspect(_)) | Call::Api(ApiCall::ListClaims) => false,
            Call::Store(_) => location.is_some_and(Location::is_in_api_server),
            Call::Api(_) | Call::Pod(_) | Call::Label(_) | Call::Template(_) => true,
        }
    }

    /// A server that answers others is only slow. Giving a call up for a holder's deadline would add to its load.
    fn api_timeout(&self, for_deadline: Duration) -> Duration {
        match self.reconciler.arbiter.lock() {
            Some(lock) if !self.context.limiter.is_stalled() => {
                for_deadline.max(lock.lease().grace().min(CALL_DEADLINE))
            }
            _ => for_deadline,
        }
    }

    fn take_permit(&mut self, priority: Priority) -> Option<Permit> {
        match std::mem::replace(&mut self.limiter_place, LimiterPlace::None) {
            LimiterPlace::Permitted(permit) => Some(permit),
            LimiterPlace::Queued(queued_as, permit) if queued_as == priority => {
                self.limiter_place = LimiterPlace::Queued(queued_as, permit);
                None
            }
            earlier => {
                drop(earlier);
                self.context.limiter.try_acquire(priority)
            }
        }
    }

    fn queue_for(&mut self, priority: Option<Priority>) {
        self.limiter_place = match (std::mem::replace(&mut self.limiter_place, LimiterPlace::None), priority) {
            (_, None) => LimiterPlace::None,
            (queued @ LimiterPlace::Queued(..), _) => queued,
            (_, Some(priority)) => LimiterPlace::Queued(priority, self.context.limiter.acquire(priority).boxed()),
        };
    }

    fn start(&mut self, call: Call, timeout: Duration, permit: Option<Permit>) {
        let began = Instant::now();
        self.reconciler.start(&call, began);
        let lock = self.reconciler.arbiter.lock().cloned();
        let api = LockApi { context: self.context.clone(), lock: self.name.clone(), timeout };
        match call {
            Call::Store(call) => self.store.start(call, began, timeout, permit),
            Call::Api(call) => self.api_calls.push(Box::pin(async move {
                let reply = Permit::run_if_given(permit, api.perform(&call, lock.as_deref()), is_answer).await;
                Finished::Api { call, began, lock, reply }
            })),
            Call::Pod(call) => self.api_calls.push(Box::pin(async move {
                let reply = Permit::run_if_given(permit, api.perform_for_pod(&call), is_answer).await;
                Finished::Pod { call, began, lock, reply }
            })),
            Call::Label(call) => self.api_calls.push(Box::pin(async move {
                let reply = Permit::run_if_given(permit, api.set_label(&call), is_answer).await;
                Finished::Label { call, began, reply }
            })),
            Call::Template(call) => self.api_calls.push(Box::pin(async move {
                let reply = Permit::run_if_given(permit, api.perform_for_template(&call), is_answer).await;
                Finished::Template { call, began, reply }
            })),
        }
    }

    fn handle_finished(&mut self, finished: Finished) {
        let (outcome, began) = self.replies.record(finished, self.reconciler.arbiter.namespaces());
        self.reconciler.handle_outcome(outcome, began, Instant::now());
    }

    fn handle_store_news(&mut self, news: StoreNews) {
        match news {
            StoreNews::Event(event) => self.reconciler.handle_input(Input::Arbiter(event), Instant::now()),
            StoreNews::Reply { call, began, reply } => {
                self.replies.record_store_call(&call, &reply, began.elapsed());
                self.reconciler.handle_outcome(Outcome::Store(call, reply), began, Instant::now());
            }
            StoreNews::SecretChanged => {}
        }
    }

    async fn release_unused_key(&mut self) {
        self.limiter_place = LimiterPlace::None;
        if let Some(call) = self.reconciler.arbiter.stand_down(Instant::now()).filter(|_| self.store.is_idle()) {
            self.store.start(call, Instant::now(), CALL_DEADLINE, None);
            self.store.news().await;
        }
    }
}

impl LimiterPlace {
    /// Safe to cancel.
    async fn permitted(&mut self) {
        match self {
            Self::Queued(_, permit) => *self = Self::Permitted(permit.await),
            Self::None | Self::Permitted(_) => pending().await,
        }
    }
}

async fn sleep_until(at: Option<Instant>) {
    match at {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => pending().await,
    }
}
