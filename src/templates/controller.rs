//! The template controller itself, and the one call that an ID's lock needs next.

use std::time::{Duration, Instant};

use super::calls::{TemplateCall, TemplateReply};
use crate::{
    api::{LockTemplateSpec, MadeFrom},
    arbiter::{Access, Event, InFlight, Lock, NamespaceCache, Priority, Reading, Request},
};

/// An unused lock stays this long, so that an ID which is taken again and again is not made anew each time.
const LINGER: Duration = Duration::from_secs(10);

pub struct TemplateController {
    /// The namespace of the template and of its locks.
    host: String,
    template: Reading<Option<Box<LockTemplateSpec>>>,
    in_flight: InFlight<()>,
    /// The API server refused the last call.
    is_refused: bool,
    /// The lock's UID and generation, and since when it has had them.
    lock_seen: Option<((String, i64), Instant)>,
    unused_since: Option<Instant>,
}

/// A claim or a pod that needs the lock for an ID.
pub struct Demand<'a> {
    pub namespace: &'a str,
    pub made_from: MadeFrom,
    pub first_seen: Instant,
}

#[derive(Default)]
pub struct TemplateWork {
    pub request: Option<Request<TemplateCall>>,
    pub wake_at: Option<Instant>,
    /// The lock may be about to exist, so nobody is to be told that there is none.
    pub is_lock_expected: bool,
}

impl TemplateController {
    pub fn new(namespace: &str) -> Self {
        Self {
            host: namespace.into(),
            template: Reading::default(),
            in_flight: InFlight::default(),
            is_refused: false,
            lock_seen: None,
            unused_since: None,
        }
    }

    pub fn handle_template_change(&mut self, now: Instant) {
        self.template.handle_change(now);
    }

    /// Returns what the arbiter must hear of it.
    pub fn handle_reply(&mut self, began: Instant, reply: TemplateReply, now: Instant) -> Option<Event> {
        self.is_refused = matches!(reply, TemplateReply::Refused);
        self.in_flight.succeed(&());
        match reply {
            TemplateReply::Template(template) => self.template.handle_read(template, began),
            TemplateReply::Lock(lock) => return Some(Event::LockRead { lock, began }),
            TemplateReply::Refused | TemplateReply::Unanswered => self.in_flight.fail((), now),
        }
        None
    }

    pub fn poll(
        &mut self,
        lock: Option<&Lock>,
        demands: &[Demand],
        namespaces: &NamespaceCache,
        now: Instant,
    ) -> TemplateWork {
        self.in_flight.handle_time(now);
        self.follow_lock(lock, demands, namespaces, now);
        let mut work = match lock {
            Some(lock) => self.keep(lock, now),
            None => self.make(demands, namespaces),
        };
        work.request.take_if(|_| !self.in_flight.is_free(&()));
        work.wake_at = work.wake_at.into_iter().chain(self.in_flight.deadlines()).filter(|at| *at > now).min();
        work
    }

    pub fn start(&mut self) {
        self.in_flight.start(());
    }

    fn follow_lock(&mut self, lock: Option<&Lock>, demands: &[Demand], namespaces: &NamespaceCache, now: Instant) {
        let lock = lock.filter(|lock| lock.made_from().is_some());
        let spec_version = lock.map(|lock| (lock.uid.clone(), lock.generation));
        if self.lock_seen.as_ref().map(|(seen, _)| seen) != spec_version.as_ref() {
            self.lock_seen = spec_version.map(|seen| (seen, now));
            self.unused_since = None;
            if lock.is_none() {
                // Another operator may have deleted it because the template has gone.
                self.template.handle_change(now);
            }
        }
        let is_unused = lock.is_some_and(|lock| {
            let is_refused =
                |it: &Demand| namespaces.access(lock, it.namespace, Some(&it.made_from.id)) == Access::Refused;
            !lock.has_finalizer && lock.ledger.holders.is_empty() && demands.iter().all(is_refused)
        });
        self.unused_since = is_unused.then(|| self.unused_since.unwrap_or(now));
    }

    /// A claim may arrive ahead of its template, so the template is read after the last one came.
    fn make(&self, demands: &[Demand], namespaces: &NamespaceCache) -> TemplateWork {
        let Some(newest) = demands.iter().max_by_key(|demand| demand.first_seen) else {
            return TemplateWork::default();
        };
        let expecting = |call: Option<TemplateCall>| TemplateWork {
            request: call.map(|call| Request { call, priority: Priority::Waiter(newest.first_seen) }),
            wake_at: None,
            is_lock_expected: !self.is_refused,
        };
        let template = self.template.get().and_then(Option::as_ref).filter(|_| self.template.is_current(None));
        let has_any = |access| {
            let selector = template.and_then(|template| template.allowed_namespaces.as_ref());
            demands.iter().any(|demand| namespaces.access_by(selector, &self.host, demand.namespace) == access)
        };
        match template {
            Some(template) if has_any(Access::Admitted) => {
                expecting(Some(TemplateCall::CreateLock(Box::new(template.for_id(newest.made_from.clone())))))
            }
            _ if !self.template.is_current(Some(newest.first_seen)) => {
                expecting(Some(TemplateCall::ReadTemplate(newest.made_from.template.clone())))
            }
            Some(_) if has_any(Access::Unknown) => expecting(None),
            _ => TemplateWork::default(),
        }
    }

    fn keep(&self, lock: &Lock, now: Instant) -> TemplateWork {
        let Some(made_from) = lock.made_from().filter(|_| !lock.is_deleting) else { return TemplateWork::default() };
        let uid = lock.uid.clone();
        let collect_at = self.unused_since.map(|since| since + LINGER);
        let wanted = self.template.get().and_then(Option::as_ref).map(|template| template.for_id(made_from.clone()));
        // A spec that differs may be the work of an operator that knows a later template than we do.
        let differs_since = self.lock_seen.as_ref().map(|(_, since)| *since).filter(|_| wanted != lock.spec);

        let call = if collect_at.is_some_and(|at| now >= at) {
            // A grant needs the finalizer, and setting it moves the version. So no lock that is in use is collected.
            Some(TemplateCall::DeleteLock { uid, version: Some(lock.version) })
        } else if !self.template.is_current(differs_since) {
            Some(TemplateCall::ReadTemplate(made_from.template.clone()))
        } else {
            match wanted {
                None => Some(TemplateCall::DeleteLock { uid, version: None }),
                Some(spec) if Some(&spec) == lock.spec.as_ref() => None,
                Some(spec) => Some(TemplateCall::UpdateLock { uid, generation: lock.generation, spec: Box::new(spec) }),
            }
        };
        // Under a steady stream of IDs, calls in the background would never go out, and locks would pile up.
        let request = call.map(|call| Request { call, priority: Priority::Waiter(collect_at.unwrap_or(now)) });
        TemplateWork { request, wake_at: collect_at, is_lock_expected: false }
    }
}
