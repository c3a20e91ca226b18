//! Prometheus metrics. Their labels come from fixed sets; only those in `lock_gauges` name a lock.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::{
    changes::{self, Change},
    lock_gauges::{Entry, LockGauges, Usage},
};
use crate::{
    api::condition::reason,
    arbiter::{Lock, StoreCall, StoreReply},
};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    /// Locks, those not ready, holders and waiters.
    levels: [Family<Labels, Gauge>; 4],
    grants: Family<Labels, Counter>,
    losses: Family<Labels, Counter>,
    store_errors: Family<Labels, Counter>,
    wait: Histograms,
    hold: Histograms,
    store_calls: Histograms,
    lock_gauges: Arc<LockGauges>,
}

/// One lock's share of the metrics. Dropping it takes the lock out of the gauges.
pub struct Meter {
    metrics: Arc<Metrics>,
    pub backend: &'static str,
    levels: [i64; 4],
    entry: Entry,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Registry::with_prefix("distlock");
        let long = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.004, 4.0, 12)));
        let short = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.5, 11)));
        let lock_gauges = Arc::new(LockGauges::default());
        all.register_collector(Box::new(lock_gauges.clone()));
        Self {
            leader: add(&mut all, "leader", "1 while this operator does the work", Gauge::default()),
            levels: [
                ("locks", "Locks served"),
                ("locks_not_ready", "Locks whose Ready condition is false"),
                ("holders", "Holders"),
                ("waiters", "Live waiters"),
            ]
            .map(|(name, help)| add(&mut all, name, help, Family::default())),
            grants: add(&mut all, "grants", "Grants", Family::default()),
            losses: add(&mut all, "losses", "Holds that did not end by the holder's own wish", Family::default()),
            store_errors: add(&mut all, "store_errors", "Calls to a store that failed", Family::default()),
            wait: add(&mut all, "wait_seconds", "From a claim to its grant", long()),
            hold: add(&mut all, "hold_seconds", "From a grant to its end", long()),
            store_calls: add(&mut all, "store_call_seconds", "How long calls to a store took", short),
            lock_gauges,
            registry: all,
        }
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

impl Meter {
    pub fn new(metrics: Arc<Metrics>, backend: &'static str) -> Self {
        let entry = Entry::new(metrics.lock_gauges.clone());
        let meter = Self { metrics, backend, levels: [0; 4], entry };
        // A series that is born with its first count shows no increase.
        _ = meter.metrics.grants.get_or_create(&meter.labels(None));
        for why in [reason::KEY_LOST, reason::RENEWAL_FAILED, reason::HEARTBEAT_MISSED] {
            _ = meter.metrics.losses.get_or_create(&meter.labels(Some(("reason", why))));
        }
        meter
    }

    pub fn follow(&mut self, lock: &Lock, waiting_since: Option<Timestamp>) {
        let usage = Usage::of(&lock.ledger, waiting_since);
        self.set([1, usage.is_failing.into(), usage.holders, usage.waiters]);
        self.entry.show(lock, usage);
    }

    pub fn count(&self, change: &Change) {
        let (metrics, labels) = (&self.metrics, self.labels(None));
        let lose = |why| _ = metrics.losses.get_or_create(&self.labels(Some(("reason", why)))).inc();
        match *change {
            Change::Granted(holder) => {
                metrics.grants.get_or_create(&labels).inc();
                metrics.wait.get_or_create(&labels).observe(holder.waited_milliseconds as f64 / 1000.0);
            }
            Change::AskedToStop { why, was_active: true, .. } => lose(why),
            Change::Ended(holder, past) => {
                metrics.hold.get_or_create(&labels).observe(changes::held_for(holder).as_secs_f64());
                past.filter(|it| holder.is_active() && it.outcome != reason::RELEASED).inspect(|it| lose(&it.outcome));
            }
            _ => {}
        }
    }

    pub fn time(&self, call: &StoreCall, reply: &StoreReply, took: Duration) {
        let name = match call {
            StoreCall::Inspect(_) => "inspect",
            StoreCall::Acquire(..) => "acquire",
            StoreCall::Renew(_) => "renew",
            StoreCall::Mint(..) => "mint",
            StoreCall::Release(_) => "release",
        };
        self.metrics.store_calls.get_or_create(&self.labels(Some(("call", name)))).observe(took.as_secs_f64());
        if let StoreReply::Failed(fault) = reply {
            self.metrics.store_errors.get_or_create(&self.labels(Some(("reason", &format!("{:?}", fault.kind))))).inc();
        }
    }

    fn set(&mut self, levels: [i64; 4]) {
        let earlier = std::mem::replace(&mut self.levels, levels);
        for (index, gauge) in self.metrics.levels.iter().enumerate().filter(|_| earlier != levels) {
            gauge.get_or_create(&self.labels(None)).inc_by(levels[index] - earlier[index]);
        }
    }

    fn labels(&self, other: Option<(&'static str, &str)>) -> Labels {
        [("backend", self.backend)].into_iter().chain(other).map(|(name, value)| (name, value.into())).collect()
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.set([0; 4]);
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
