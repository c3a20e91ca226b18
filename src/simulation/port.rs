//! The surroundings that the product's reconcile loop gets here: each call is left in a slot for the world to answer.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    ops::ControlFlow,
    rc::Rc,
    task::Poll,
    time::{Duration, Instant},
};

use crate::{
    api::condition::Fault,
    arbiter::{Action, Call, Census, Event, Lock, Notice, Now, Reply, Resident, Surroundings, Urgency},
};

#[derive(Clone, Default)]
pub struct Port(pub Rc<RefCell<Slots>>);

#[derive(Default)]
pub struct Slots {
    pub now: Option<Now>,
    pub inbox: VecDeque<Event>,
    pub request: Option<Request>,
    pub response: Option<Response>,
    /// When the loop wants to be woken, if it waits for a time.
    pub alarm: Option<Instant>,
    pub notices: Vec<Notice>,
    /// The claims whose containers the loop watches, by UID.
    pub watched_containers: Vec<String>,
    pub stands_down: bool,
    /// Other locks fill the lanes until then.
    pub jammed_until: Option<Instant>,
    is_refused: bool,
    /// The lock whose store has been opened.
    opened: Option<String>,
}

pub struct Request {
    pub action: Action,
    /// Of the lock on which it was decided.
    pub version: Option<i64>,
    pub patience: Duration,
}

pub enum Response {
    Store(Reply),
    Api(Vec<Event>),
    Failure,
}

impl Port {
    async fn call(&self, request: Request) -> Response {
        self.0.borrow_mut().request = Some(request);
        poll_fn(|_| self.0.borrow_mut().response.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl Surroundings for Port {
    fn now(&self) -> Now {
        self.0.borrow().now.unwrap()
    }

    fn census(&self) -> Census {
        Census::default()
    }

    fn queued_event(&mut self) -> Option<Event> {
        self.0.borrow_mut().inbox.pop_front()
    }

    fn note_lock(&mut self, lock: Option<&Lock>) {
        self.0.borrow_mut().opened.take_if(|opened| Some(&*opened) != lock.map(|lock| &lock.uid));
    }

    async fn follow_settings(&mut self, lock: &Lock) -> Option<Event> {
        let opened = &mut self.0.borrow_mut().opened;
        opened.is_none().then(|| {
            *opened = Some(lock.uid.clone());
            Event::Settings(None)
        })
    }

    fn take_lane(&mut self, _: Urgency) -> bool {
        let (now, mut slots) = (self.now().instant, self.0.borrow_mut());
        slots.is_refused = slots.jammed_until > Some(now);
        !slots.is_refused
    }

    async fn call_store(&mut self, call: &Call, patience: Duration) -> Reply {
        match self.call(Request { action: Action::Store(call.clone()), version: None, patience }).await {
            Response::Store(reply) => reply,
            _ => Reply::Failed(Fault::unreachable("down")),
        }
    }

    async fn call_api(&mut self, action: Action, lock: Option<&Lock>, patience: Duration) -> Vec<Event> {
        let uids = match &action {
            Action::WriteClaims(writes) => writes.iter().map(|write| write.claim.uid.clone()).collect(),
            Action::WritePods(writes) => writes.iter().map(|write| write.pod.uid.clone()).collect(),
            Action::ReadPod(pod) => vec![pod.uid.clone()],
            Action::FileClaim(spec) => spec.pod.iter().map(|pod| pod.uid.clone()).collect(),
            _ => Vec::new(),
        };
        let began = self.now().instant;
        match self.call(Request { action, version: lock.map(|lock| lock.version), patience }).await {
            Response::Api(mut events) => {
                events.push(Event::ApiAnswered);
                events
            }
            _ => vec![Event::ApiFailed { began, uids }],
        }
    }

    fn tell(&mut self, notice: Notice) {
        self.0.borrow_mut().notices.push(notice);
    }

    fn look_out_for(&mut self, residents: Vec<Resident>) {
        self.0.borrow_mut().watched_containers = residents.into_iter().map(|resident| resident.claim.uid).collect();
    }

    async fn wait(&mut self, until: Option<Instant>) -> ControlFlow<(), Option<Event>> {
        assert!(until.is_none_or(|until| until > self.now().instant), "a wait that has passed would spin");
        let is_refused = std::mem::take(&mut self.0.borrow_mut().is_refused);
        let lane = self.0.borrow().jammed_until.filter(|free| is_refused && *free > self.now().instant);
        let until = until.into_iter().chain(lane).min();
        poll_fn(|_| {
            let (now, mut slots) = (self.now().instant, self.0.borrow_mut());
            slots.alarm = until;
            if slots.stands_down {
                Poll::Ready(ControlFlow::Break(()))
            } else if !slots.inbox.is_empty() || until.is_some_and(|until| now >= until) {
                Poll::Ready(ControlFlow::Continue(slots.inbox.pop_front()))
            } else {
                Poll::Pending
            }
        })
        .await
    }
}
