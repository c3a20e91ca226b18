//! What each of a lock's calls leaves in the log, in Events and in the metrics, and what its failure means.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    changes,
    context::Context,
    events::Reporter,
    hold_log::HoldLog,
    metrics::{Meter, Metrics},
    names::ObjectName,
    pod_calls::PodAnswer,
};
use crate::{
    api::Location,
    arbiter::{ApiCall, ApiReply, Arbiter, Lock, NamespaceCache, StoreCall, StoreReply},
    pods::{Candidate, LabelCall, LabelReply, Notice, PodCall, PodReply},
    reconciler::Outcome,
    templates::{TemplateCall, TemplateReply},
    transport::{ApiError, Refusals},
};

/// A call to the API server that has ended. `lock` is the one on which it was decided.
pub enum Finished {
    Api { call: ApiCall, began: Instant, lock: Option<Arc<Lock>>, reply: Result<ApiReply, ApiError> },
    Pod { call: PodCall, began: Instant, lock: Option<Arc<Lock>>, reply: Result<PodAnswer, ApiError> },
    Label { call: LabelCall, began: Instant, reply: Result<Option<Candidate>, ApiError> },
    Template { call: TemplateCall, began: Instant, reply: Result<TemplateReply, ApiError> },
}

pub struct Replies {
    reporter: Reporter,
    hold_log: HoldLog,
    metrics: Arc<Metrics>,
    meter: Option<Meter>,
    /// The last failure that was logged, and when it last came.
    last_error: Option<(ApiError, Instant)>,
    /// Kept apart, as reads that succeed must not hide a deletion that stays refused.
    pod_reads: Refusals,
    pod_writes: Refusals,
}

/// A failure is logged again if it comes back after this long.
const ERROR_MEMORY: Duration = Duration::from_secs(5);

impl Replies {
    pub fn new(context: &Context, name: &ObjectName) -> Self {
        Self {
            reporter: context.events.reporter(name),
            hold_log: HoldLog::default(),
            metrics: context.metrics.clone(),
            meter: None,
            last_error: None,
            pod_reads: Refusals::default(),
            pod_writes: Refusals::default(),
        }
    }

    /// Keeps the log of holds and the lock's share of the gauges up to date.
    pub fn follow(&mut self, arbiter: &Arbiter) {
        let lock = arbiter.lock();
        self.hold_log.follow(lock);
        let backend = lock.map(|lock| lock.location().and_then(Location::kind).unwrap_or("unknown"));
        self.meter.take_if(|meter| Some(meter.backend) != backend);
        if let Some((lock, backend)) = lock.zip(backend) {
            let meter = self.meter.get_or_insert_with(|| Meter::new(self.metrics.clone(), backend));
            meter.follow(lock, arbiter.waiting_since());
        }
    }

    pub fn tell(&self, notice: Notice) {
        self.reporter.tell(notice);
    }

    pub fn record_store_call(&self, call: &StoreCall, reply: &StoreReply, took: Duration) {
        tracing::debug!(?call, ?reply, ?took);
        if let Some(meter) = &self.meter {
            meter.time(call, reply, took);
        }
    }

    /// Returns the outcome as the reconciler takes it, and when the call began.
    pub fn record(&mut self, finished: Finished, namespaces: &NamespaceCache) -> (Outcome, Instant) {
        match finished {
            Finished::Api { call, began, lock, reply } => {
                self.log(call.name(), began, reply.as_ref().err());
                let reply = self.api_reply(&call, lock.as_deref(), reply);
                (Outcome::Api(call, reply), began)
            }
            Finished::Pod { call, began, lock, reply } => {
                self.log(call.name(), began, reply.as_ref().err());
                let namespace = &call.pod().namespace;
                let is_own_lock_going = lock.is_some_and(|lock| lock.is_deleting && lock.namespace == *namespace);
                let reply = self.pod_reply(&call, is_own_lock_going || namespaces.is_terminating(namespace), reply);
                (Outcome::Pod(call, reply), began)
            }
            Finished::Label { call, began, reply } => {
                self.log("SetLabel", began, reply.as_ref().err());
                let reply = match reply {
                    Ok(candidate) => LabelReply::Candidate(candidate),
                    Err(error) if is_unanswered(&error) => LabelReply::Unanswered,
                    Err(_) => LabelReply::Refused,
                };
                (Outcome::Label(call, reply), began)
            }
            Finished::Template { call, began, reply } => {
                self.log(call.name(), began, reply.as_ref().err());
                let reply = match reply {
                    Ok(reply) => reply,
                    Err(error) if is_unanswered(&error) => TemplateReply::Unanswered,
                    Err(_) => TemplateReply::Refused,
                };
                (Outcome::Template(reply), began)
            }
        }
    }

    fn api_reply(&mut self, call: &ApiCall, lock: Option<&Lock>, reply: Result<ApiReply, ApiError>) -> ApiReply {
        if let (ApiCall::Swap { ledger, .. }, Some(before), Ok(ApiReply::Lock(_))) = (call, lock, &reply) {
            for change in changes::between(&before.ledger, ledger) {
                self.reporter.report(before, &change);
                if let Some(meter) = &self.meter {
                    meter.count(&change);
                }
            }
        }
        match reply {
            Ok(reply) => reply,
            Err(error) if is_unanswered(&error) => ApiReply::Unanswered,
            Err(refusal) => ApiReply::Refused(refusal.to_string()),
        }
    }

    fn pod_reply(&mut self, call: &PodCall, is_namespace_going: bool, reply: Result<PodAnswer, ApiError>) -> PodReply {
        let is_refused = reply.as_ref().is_err_and(ApiError::is_of_rbac);
        let is_shut_out = match call {
            PodCall::FileClaim { .. } => false,
            PodCall::Read(_) => self.pod_reads.note(is_refused, Instant::now()),
            _ => self.pod_writes.note(is_refused, Instant::now()),
        };
        match reply {
            Ok(PodAnswer { reply, is_written }) => {
                if is_written {
                    self.reporter.report_write(call);
                }
                reply
            }
            // Deleting a namespace takes our Role in it away. Its pods are then waited out, or it would never go.
            Err(_) if is_shut_out && is_namespace_going => PodReply::Pod(None),
            Err(error) if is_unanswered(&error) => PodReply::Unanswered,
            // An API server that has just started refuses everyone for a moment.
            Err(_) if is_refused && !is_shut_out => PodReply::Unanswered,
            Err(_) => PodReply::Refused,
        }
    }

    fn log(&mut self, call: &str, began: Instant, error: Option<&ApiError>) {
        tracing::debug!(call, took = ?began.elapsed(), is_done = error.is_none());
        let Some(error) = error else { return };
        let last = self.last_error.replace((error.clone(), Instant::now()));
        if last.is_some_and(|(last, at)| last == *error && began < at + ERROR_MEMORY) {
            return;
        }
        let way_out = match error {
            ApiError::Forbidden(_) => "check the operator's roles and the admission policies",
            ApiError::Invalid(_) => "check that the CRDs came with this operator",
            _ => "it is tried again",
        };
        tracing::warn!("{error}; {way_out}");
    }
}

/// Whether the call failed without the API server having refused it.
fn is_unanswered(error: &ApiError) -> bool {
    matches!(error, ApiError::Unavailable(_) | ApiError::Login(_))
}
