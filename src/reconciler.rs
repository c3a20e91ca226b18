//! One lock's arbiter and pod controller, joined. The operator and the simulation each carry out its calls.

use std::time::{Duration, Instant};

use crate::{
    arbiter::{ApiCall, ApiReply, Arbiter, ContainerWatch, Event, Now, Request, StoreCall, StoreReply, call_timeout},
    pods::{Notice, PodCall, PodController, PodEvent, PodReply},
};

pub struct Reconciler {
    pub arbiter: Arbiter,
    pods: PodController,
}

#[derive(Clone, Debug)]
pub enum Input {
    Arbiter(Event),
    Pods(PodEvent),
}

#[derive(Clone, Debug)]
pub enum Call {
    Store(StoreCall),
    Api(ApiCall),
    Pod(PodCall),
}

/// A call that has ended, with its reply.
pub enum Outcome {
    Store(StoreCall, StoreReply),
    Api(ApiCall, ApiReply),
    Pod(PodCall, PodReply),
}

pub struct Due {
    /// Most urgent first. A call that is not started is offered again by the next poll.
    pub requests: Vec<Request<Call>>,
    /// How long each of them may take.
    pub timeout: Duration,
    pub wake_at: Option<Instant>,
    pub notices: Vec<Notice>,
    pub container_watches: Vec<ContainerWatch>,
}

impl Reconciler {
    /// `seed` must be random.
    pub fn new(seed: u128, now: Instant) -> Self {
        Self { arbiter: Arbiter::new(seed, now), pods: PodController::default() }
    }

    pub fn handle_input(&mut self, input: Input, now: Instant) {
        match input {
            Input::Arbiter(event) => self.arbiter.handle_event(event, now),
            Input::Pods(event) => self.pods.handle_event(event, now),
        }
        self.pass_on_reports(now);
    }

    pub fn handle_outcome(&mut self, outcome: Outcome, began: Instant, now: Instant) {
        match outcome {
            Outcome::Store(call, reply) => self.arbiter.handle_store_reply(&call, began, reply, now),
            Outcome::Api(call, reply) => self.arbiter.handle_api_reply(&call, began, reply, now),
            Outcome::Pod(call, reply) => self.pods.handle_reply(&call, began, reply, now),
        }
        self.pass_on_reports(now);
    }

    pub fn poll(&mut self, now: Now) -> Due {
        let work = self.arbiter.poll(now);
        let claims = self.arbiter.pod_claims(now);
        let lock = self.arbiter.lock().map(|lock| &**lock);
        let (pod_requests, pods_wake_at) = self.pods.poll(lock, &claims, now.instant);
        let is_known = lock.is_some() || self.arbiter.is_surely_absent();
        let notices = if is_known { self.pods.take_notices(lock, &claims, now) } else { Vec::new() };
        self.pass_on_reports(now.instant);

        let mut requests: Vec<_> = work.store.into_iter().map(|request| request.map(Call::Store)).collect();
        requests.extend(work.api.into_iter().map(|request| request.map(Call::Api)));
        requests.extend(pod_requests.into_iter().map(|request| request.map(Call::Pod)));
        requests.sort_by_key(|request| request.priority);
        Due {
            requests,
            timeout: call_timeout(work.deadline, now.instant),
            wake_at: work.wake_at.into_iter().chain(pods_wake_at).min(),
            notices,
            container_watches: self.arbiter.container_watches(now),
        }
    }

    /// Notes that a call which the last poll offered has been sent. Its outcome must follow.
    pub fn start(&mut self, call: &Call, now: Instant) {
        match call {
            Call::Store(call) => self.arbiter.start_store_call(call, now),
            Call::Api(call) => self.arbiter.start_api_call(call),
            Call::Pod(call) => self.pods.start(call),
        }
    }

    /// Whether there is no lock, claim or pod to decide about.
    pub fn is_empty(&self) -> bool {
        self.arbiter.is_empty() && self.pods.is_empty()
    }

    fn pass_on_reports(&mut self, now: Instant) {
        for event in self.pods.take_reports() {
            self.arbiter.handle_event(event, now);
        }
    }
}
