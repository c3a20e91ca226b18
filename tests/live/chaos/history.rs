//! What happened in one lane. Times count from its start, on the one clock that no fault touches.

use std::{
    fmt::Write,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use distlock::api::Mode;

use super::{fault::Fault, rules};

#[derive(Default)]
pub struct History {
    /// In the order in which they started.
    pub grants: Vec<Grant>,
    pub losses: Vec<Loss>,
    pub strikes: Vec<Strike>,
    /// The counter that only the lock protects.
    pub unguarded: usize,
    /// The counter that also checks tokens.
    pub fenced: usize,
    /// The `--holder` names of the runs that were killed in the queue.
    pub killed_waiters: Vec<String>,
    pub leftovers: Vec<String>,
    /// Crashes, strange exit codes and the like.
    pub mishaps: Vec<String>,
}

/// One command that ran. It surely ran from `started` to `last_alive`, so an overlap is never an error of measurement.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub cluster: usize,
    pub worker: usize,
    pub mode: Mode,
    pub token: i64,
    /// When its `distlock run` was started. The lock was granted between this and `started`.
    pub asked: Duration,
    /// When it read both counters.
    pub started: Duration,
    /// When the last message that it answered was sent.
    pub last_alive: Duration,
    pub wrote: Option<Duration>,
    /// The counter that checks tokens turned that write away.
    pub was_refused: bool,
}

/// A `distlock run` that exited 76.
#[derive(Clone, Debug)]
pub struct Loss {
    pub cluster: usize,
    pub worker: usize,
    /// The index of its grant, unless the lock was lost before the command could start.
    pub grant: Option<usize>,
    /// From its start to its exit.
    pub run: Range<Duration>,
}

#[derive(Clone, Debug)]
pub struct Strike {
    pub fault: Fault,
    /// The index of the grant that was caught between its read and its write.
    pub caught: Option<usize>,
    /// From before the first damage until all is repaired.
    pub span: Range<Duration>,
    /// All the damage was done by then. A key that the fault freed was freed between the start of `span` and this.
    pub damaged: Duration,
    /// When, besides the repair, the caught holder was gone or free to finish.
    pub healed: Duration,
    /// For each cluster, the earliest time that an operator's clock showed at the start, in milliseconds like a token.
    pub slowest_clocks: Vec<i64>,
}

pub struct Recorder {
    origin: Instant,
    history: Mutex<History>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { origin: Instant::now(), history: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl History {
    /// The grants that were still at work when this one started.
    pub fn at_work_beside(&self, later: usize) -> impl Iterator<Item = usize> {
        (0..later).filter(move |earlier| self.grants[*earlier].last_alive > self.grants[later].started)
    }

    /// How many grants of this mode joined a holder that they may join, in the given cluster.
    pub fn joiners(&self, cluster: usize, mode: Mode) -> usize {
        let mut busy_until = Duration::ZERO;
        let mut count = 0;
        for grant in self.grants.iter().filter(|grant| grant.cluster == cluster && grant.mode == mode) {
            if grant.started < busy_until && rules::capacity(cluster, mode) > 1 {
                count += 1;
            }
            busy_until = busy_until.max(grant.last_alive);
        }
        count
    }

    /// A mode in which the cluster may have several holders at once, but has not yet. Its rules are still untested.
    pub fn unshared_mode(&self, cluster: usize) -> Option<Mode> {
        let mut modes = [Mode::Exclusive, Mode::Shared].into_iter();
        modes.find(|mode| rules::capacity(cluster, *mode) > 1 && self.joiners(cluster, *mode) == 0)
    }

    /// The updates that began at this time or later, and were finished.
    pub fn updates_since(&self, since: Duration) -> impl Iterator<Item = &Grant> {
        let first = self.grants.partition_point(|grant| grant.started < since);
        self.grants[first..].iter().filter(|grant| grant.wrote.is_some())
    }

    /// When the cluster next began an Exclusive update. A Shared one might only have joined a dead holder.
    pub fn next_update(&self, since: Duration, cluster: usize) -> Option<Duration> {
        let next = self.updates_since(since).find(|grant| grant.cluster == cluster && grant.mode == Mode::Exclusive);
        next.map(|grant| grant.started)
    }

    /// When the last of the clusters did.
    pub fn resumed(&self, since: Duration, clusters: usize) -> Option<Duration> {
        (0..clusters).try_fold(since, |latest, cluster| Some(latest.max(self.next_update(since, cluster)?)))
    }

    /// A line for each grant, loss and fault, by time.
    pub fn to_text(&self) -> String {
        let grants = self.grants.iter().enumerate().map(|(index, it)| (it.started, format!("{index} {it:?}")));
        let losses = self.losses.iter().map(|it| (it.run.end, format!("{it:?}")));
        let strikes = self.strikes.iter().map(|it| (it.span.start, format!("{it:?}")));
        let mut lines: Vec<_> = grants.chain(losses).chain(strikes).collect();
        lines.sort();
        lines.iter().fold(String::new(), |mut text, (_, line)| {
            writeln!(text, "{line}").unwrap();
            text
        })
    }
}
