//! The gauges that name a lock. They are worked out at each scrape, so a hold or a wait shows while it lasts.
//!
//! Only a lock that is in use or not ready has an entry here, so one that has come and gone leaves nothing behind.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use crate::{api::Ledger, arbiter::Lock};

/// No more names than this get gauges in one scrape.
const MOST_NAMES: usize = 1000;

type Reading = fn(&Usage, Timestamp) -> i64;
const GAUGES: [(&str, &str, Reading); 5] = [
    ("lock_holders", "Holders of the lock.", |usage, _| usage.holders),
    ("lock_waiters", "Live waiters for the lock.", |usage, _| usage.waiters),
    ("lock_ready", "0 if the lock's Ready condition is false.", |usage, _| (!usage.is_failing).into()),
    ("lock_held_seconds", "How long its longest-standing holder has held.", |usage, now| age(usage.held_since, now)),
    ("lock_oldest_wait_seconds", "How long its oldest waiter has waited.", |usage, now| age(usage.waiting_since, now)),
];

#[derive(Debug, Default)]
pub struct LockGauges {
    entries: Mutex<BTreeMap<u64, (Name, Usage)>>,
    next_key: AtomicU64,
}

/// One lock's place in the gauges. Dropping it takes the lock out.
pub struct Entry {
    gauges: Arc<LockGauges>,
    key: u64,
    shown: Usage,
}

/// All of a template's IDs have the template's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    namespace: String,
    lock: String,
}

/// The default is a lock that is idle and ready.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub holders: i64,
    pub waiters: i64,
    pub is_failing: bool,
    held_since: Option<Timestamp>,
    waiting_since: Option<Timestamp>,
}

impl Entry {
    pub fn new(gauges: Arc<LockGauges>) -> Self {
        let key = gauges.next_key.fetch_add(1, Ordering::Relaxed);
        Self { gauges, key, shown: Usage::default() }
    }

    pub fn show(&mut self, lock: &Lock, usage: Usage) {
        if usage == self.shown {
            return;
        }
        self.shown = usage;
        let mut entries = self.gauges.entries.lock();
        if usage == Usage::default() {
            entries.remove(&self.key);
        } else {
            let shown_name = lock.made_from().map_or(&lock.name, |made_from| &made_from.template);
            entries.insert(self.key, (Name { namespace: lock.namespace.clone(), lock: shown_name.clone() }, usage));
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.gauges.entries.lock().remove(&self.key);
    }
}

impl Usage {
    pub fn of(ledger: &Ledger, waiting_since: Option<Timestamp>) -> Self {
        let mut holders = ledger.holders.iter().filter(|holder| !holder.finished);
        Self {
            holders: holders.clone().count() as i64,
            waiters: ledger.waiting.unwrap_or(0).into(),
            is_failing: super::changes::fault(ledger).is_some(),
            held_since: holders.next().map(|holder| holder.acquired_at.0),
            waiting_since,
        }
    }

    fn add(&mut self, other: &Self) {
        self.holders += other.holders;
        self.waiters += other.waiters;
        self.is_failing |= other.is_failing;
        self.held_since = self.held_since.into_iter().chain(other.held_since).min();
        self.waiting_since = self.waiting_since.into_iter().chain(other.waiting_since).min();
    }

    /// A lock that keeps somebody waiting matters most, then one that is not ready, then one that has been held long.
    fn urgency(&self, now: Timestamp) -> (Option<i64>, bool, i64) {
        (self.waiting_since.map(|since| age(Some(since), now)), self.is_failing, age(self.held_since, now))
    }
}

impl LockGauges {
    fn most_urgent_first(&self, now: Timestamp) -> Vec<(Name, Usage)> {
        let mut by_name: BTreeMap<Name, Usage> = BTreeMap::new();
        for (name, usage) in self.entries.lock().values() {
            by_name.entry(name.clone()).or_default().add(usage);
        }
        let mut named: Vec<_> = by_name.into_iter().collect();
        named.sort_by_key(|(_, usage)| Reverse(usage.urgency(now)));
        named
    }
}

impl Collector for LockGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let now = Timestamp::now();
        let named = self.most_urgent_first(now);
        for (metric, help, reading) in GAUGES {
            let mut family = encoder.encode_descriptor(metric, help, None, MetricType::Gauge)?;
            for (name, usage) in named.iter().take(MOST_NAMES) {
                let labels = [("lock_namespace", name.namespace.as_str()), ("lock", name.lock.as_str())];
                ConstGauge::new(reading(usage, now)).encode(family.encode_family(&labels)?)?;
            }
        }
        let help = "Locks that are in use or not ready, but have no gauges of their own.";
        let omitted = ConstGauge::new(named.len().saturating_sub(MOST_NAMES) as i64);
        omitted.encode(encoder.encode_descriptor("locks_omitted", help, None, MetricType::Gauge)?)
    }
}

/// In seconds. Another operator's clock may have been ahead of ours.
fn age(since: Option<Timestamp>, now: Timestamp) -> i64 {
    since.map_or(0, |since| now.duration_since(since).as_secs().max(0))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use prometheus_client::{encoding::text::encode, registry::Registry};

    use super::*;
    use crate::api::{DistributedLockSpec, MadeFrom};

    fn scrape(gauges: &Arc<LockGauges>) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(gauges.clone()));
        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        text
    }

    fn show(gauges: &Arc<LockGauges>, name: String, template: Option<&str>, usage: Usage) -> Entry {
        let made_from = template.map(|template| MadeFrom { template: template.into(), id: name.clone() });
        let spec = Some(DistributedLockSpec { made_from, ..Default::default() });
        let mut entry = Entry::new(gauges.clone());
        entry.show(&Lock { namespace: "shop".into(), name, spec, ..Default::default() }, usage);
        entry
    }

    fn hours_ago(hours: u64) -> Option<Timestamp> {
        Some(Timestamp::now() - Duration::from_hours(hours))
    }

    fn value(text: &str, metric: &str, lock: &str) -> Option<i64> {
        let series = format!("lock_{metric}{{lock_namespace=\"shop\",lock=\"{lock}\"}} ");
        text.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    #[test]
    fn thousands_of_ids_share_their_templates_series_and_leave_nothing() {
        let gauges = Arc::default();
        let before = scrape(&gauges);
        let usage = |id| Usage { holders: 1, held_since: hours_ago(id), is_failing: id == 7, ..Usage::default() };
        let entries: Vec<_> = (0..3000).map(|id| show(&gauges, id.to_string(), Some("exports"), usage(id))).collect();

        let text = scrape(&gauges);
        assert_eq!(text.matches("lock_namespace").count(), GAUGES.len());
        assert_eq!(value(&text, "holders", "exports"), Some(3000));
        assert_eq!(value(&text, "ready", "exports"), Some(0));
        assert_eq!(value(&text, "held_seconds", "exports").map(|seconds| seconds / 3600), Some(2999));

        drop(entries);
        assert!(gauges.entries.lock().is_empty());
        assert_eq!(scrape(&gauges), before);
    }

    #[test]
    fn past_the_cap_the_locks_that_need_attention_are_kept() {
        let gauges = Arc::default();
        let held = Usage { holders: 1, held_since: hours_ago(5), ..Usage::default() };
        let mut usages: Vec<_> = (0..MOST_NAMES).map(|number| (number.to_string(), held)).collect();
        usages.extend([
            ("awaited".into(), Usage { waiters: 1, waiting_since: hours_ago(0), ..Usage::default() }),
            ("failing".into(), Usage { is_failing: true, ..Usage::default() }),
            ("longest".into(), Usage { held_since: hours_ago(6), ..held }),
            ("brief".into(), Usage { held_since: hours_ago(1), ..held }),
            ("idle".into(), Usage::default()),
        ]);
        let _entries: Vec<_> = usages.into_iter().map(|(name, usage)| show(&gauges, name, None, usage)).collect();

        let text = scrape(&gauges);
        assert_eq!(text.matches("lock_namespace").count(), GAUGES.len() * MOST_NAMES);
        let is_shown = |lock| value(&text, "holders", lock).is_some();
        assert_eq!(["awaited", "failing", "longest", "brief", "idle"].map(is_shown), [true, true, true, false, false]);
        assert!(text.contains("\nlocks_omitted 4\n"));
    }
}
