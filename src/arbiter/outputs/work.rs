//! Gathers the calls that are due, leaves out those that must wait for one in flight, and gives each its priority.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::{
    holders, lock, namespaces,
    refusals::{self, Evidence},
    store,
    subject::Subject,
    waiters, wake,
};
use crate::arbiter::{
    cache::{claims::ClaimCache, namespaces::Access, pods::PodReports},
    calls::{ApiCall, Priority, Request, StoreCall, Work},
    health::StoreHealth,
    in_flight::InFlight,
    objects::PodState,
    plan::{
        grant::Admission,
        next::{Change, Plan, failing_tenure_ends_at},
    },
    state::View,
    time::Now,
};

/// How many calls of one kind are offered at once. It keeps one lock's crowd from filling the operator's queue.
const BATCH: usize = 16;
/// A swap waits this long for a call to the store that will add to it, so that a hand-off takes one swap and not two.
const STORE_GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Traffic {
    pub api: InFlight<Subject>,
    /// When the call to the store that is in flight began.
    pub store_call_began: Option<Instant>,
}

pub fn for_lock(plan: &Plan, view: View, evidence: Evidence, traffic: &Traffic) -> Work {
    let now = view.now;
    let deadline = view.lock.ledger.holders.iter().filter_map(|holder| holders::deadline(holder, view)).min();
    let for_holders = Priority::Holder(deadline.unwrap_or(now.instant + view.lock.lease().duration()));
    let for_waiters = Priority::Waiter(view.claims.iter().map(|it| it.first_seen).min().unwrap_or(now.instant));
    let mut deadlines = wake::deadlines(view);
    // A client that has yet to start has no deadline of its own, but loses its grant if the tenure ends.
    let deadline = deadline.or(failing_tenure_ends_at(view).filter(|ends_at| !now.is_past(*ends_at)));
    let mut work = Work { deadline, ..Work::default() };

    let store_calls = store::calls(plan, view);
    deadlines.extend(store_calls.iter().map(|(_, due_at)| *due_at));
    if traffic.store_call_began.is_none()
        && let Some((call, _)) = store_calls.into_iter().find(|(_, due_at)| now.is_past(*due_at))
    {
        let priority = if matches!(call, StoreCall::Renew(_)) { for_holders } else { for_waiters };
        work.store = Some(Request { call, priority });
    }

    let is_stop = lock::asks_a_holder_to_stop(plan, view);
    let swap_at = lock::swap_due_at(plan, view);
    let store_awaited_until = store_awaited_until(plan, view, traffic, work.store.is_some()).filter(|_| !is_stop);
    let probe_at = lock::probe_due_at(view);
    deadlines.extend([swap_at, store_awaited_until, probe_at].into_iter().flatten());

    let mut api = Vec::new();
    let mut offer = |call: Option<ApiCall>, priority| api.extend(call.map(|call| Request { call, priority }));
    let is_writing_lock = traffic.api.sent().any(|subject| matches!(subject, Subject::Ledger | Subject::Finalizer));
    let finalizer = lock::finalizer(plan, view).filter(|_| traffic.api.is_free(&Subject::Finalizer));
    let is_swap_due = swap_at.is_some_and(|at| now.is_past(at)) && store_awaited_until.is_none_or(|at| now.is_past(at));
    if !is_writing_lock && finalizer.is_some() {
        offer(finalizer, if view.lock.has_finalizer { Priority::Background } else { for_waiters });
    } else if !is_writing_lock && is_swap_due {
        let priority = match plan.change {
            _ if is_stop => Priority::Holder(now.instant),
            Change::Report(_) if !is_report_awaited(plan, view) => Priority::Background,
            _ => for_waiters,
        };
        offer(Some(ApiCall::Swap { version: view.lock.version, ledger: Box::new(plan.ledger.clone()) }), priority);
    }
    offer(lock::initialization(view), for_waiters);
    offer(lock::save(view), for_waiters);

    if evidence.lock.must_reread() {
        // Answering from a stale ledger could undo what another operator has just written.
        offer(Some(ApiCall::ReadLock), for_holders);
    } else {
        offer(probe_at.filter(|at| now.is_past(*at)).map(|_| ApiCall::ReadLock), Priority::Background);
        offer(lock::file_standing_claim(plan, view), for_waiters);
        api.extend(batch(holders::answers(view), traffic));
        let (shut_out, admitted) =
            waiters::without_hold(plan, view).partition::<Vec<_>, _>(|tracked| waiters::is_shut_out(tracked, view));
        let refused = shut_out.into_iter().filter(|tracked| view.access(tracked) == Access::Refused);
        let refused_pods = view.pods.iter().filter(|(_, pod, _)| pod.state.contends() && !view.admits_pod(pod));
        let refused_pods = refused_pods.map(|(_, pod, since)| (pod.namespace.as_str(), since));
        let refusals = refusals::calls(refused, refused_pods, evidence, view.pods, now);
        api.extend(batch(waiters::answers(admitted, plan, view).chain(refusals), traffic).take(room(traffic)));
    }
    let namespace_reads = namespaces::reads(evidence, view.claims, view.pods, Some(view));
    api.extend(namespace_reads.into_iter().map(|call| Request { call, priority: for_waiters }));
    api.extend(batch(holders::reads(view), traffic));
    finish(work, api, deadlines, view.claims, traffic, now)
}

pub fn without_lock(evidence: Evidence, claims: &ClaimCache, pods: &PodReports, traffic: &Traffic, now: Now) -> Work {
    let contending = pods.iter().filter(|(_, pod, _)| pod.state.contends());
    let contending = contending.map(|(_, pod, since)| (pod.namespace.as_str(), since));
    let refusals = refusals::calls(claims.iter(), contending, evidence, pods, now);
    let mut api: Vec<_> = batch(refusals.into_iter(), traffic).take(room(traffic)).collect();
    let priority = Priority::Waiter(now.instant);
    api.extend(namespaces::reads(evidence, claims, pods, None).into_iter().map(|call| Request { call, priority }));
    finish(Work::default(), api, refusals::deadlines(claims, pods).collect(), claims, traffic, now)
}

fn finish(
    work: Work,
    mut api: Vec<Request<ApiCall>>,
    deadlines: Vec<Instant>,
    claims: &ClaimCache,
    traffic: &Traffic,
    now: Now,
) -> Work {
    let unlisted = claims.iter().filter(|tracked| tracked.is_unlisted);
    let reads = unlisted.map(|tracked| Request {
        call: ApiCall::ReadClaim(tracked.claim.reference()),
        priority: Priority::Waiter(tracked.first_seen),
    });
    api.extend(batch(reads, traffic));
    // Several rules may want the same read. The first to offer it stands.
    let mut offered = HashSet::new();
    api.retain(|request| {
        let subject = Subject::of(&request.call);
        traffic.api.is_free(&subject) && offered.insert(subject)
    });
    let wake_at = deadlines.into_iter().chain(traffic.api.deadlines()).filter(|at| !now.is_past(*at)).min();
    Work { api, wake_at, ..work }
}

fn batch(
    requests: impl Iterator<Item = Request<ApiCall>>,
    traffic: &Traffic,
) -> impl Iterator<Item = Request<ApiCall>> {
    requests.filter(|request| traffic.api.is_free(&Subject::of(&request.call))).take(BATCH)
}

/// How many more calls may start for claims that hold nothing. Answers to holders are not subject to this limit.
fn room(traffic: &Traffic) -> usize {
    BATCH.saturating_sub(traffic.api.sent().count())
}

/// Until when a swap is held back, because the store is about to give it a new holder or its first conditions.
fn store_awaited_until(plan: &Plan, view: View, traffic: &Traffic, is_call_due: bool) -> Option<Instant> {
    let is_granting = matches!(plan.admission, Admission::NeedsKey | Admission::NeedsTokens(_));
    let is_worth_waiting = match view.store.health {
        StoreHealth::Untried => true,
        StoreHealth::Ok => is_granting,
        StoreHealth::Suspect(_) | StoreHealth::Failing(_) => false,
    };
    let began = traffic.store_call_began.or(is_call_due.then_some(view.now.instant));
    began.filter(|_| is_worth_waiting).map(|began| began + STORE_GRACE)
}

/// A waiter's first answer, and a pod's `distlock wait`, both wait for the status to be up to date.
fn is_report_awaited(plan: &Plan, view: View) -> bool {
    let mut holders = plan.ledger.holders.iter();
    plan.ledger.waiting > Some(0) || holders.any(|holder| view.pod_state(holder) == Some(PodState::Waiting))
}
