//! What happened in one lane. Times count from its start, on the one clock that no fault touches.

use std::{
    fmt::Write,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use super::fault::Fault;

#[derive(Default)]
pub struct History {
    /// In the order in which they started.
    pub grants: Vec<Grant>,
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
    pub token: i64,
    /// When it read both counters.
    pub started: Duration,
    /// When the last message that it answered was sent.
    pub last_alive: Duration,
    pub wrote: Option<Duration>,
    /// The counter that checks tokens turned that write away.
    pub was_refused: bool,
}

#[derive(Clone, Debug)]
pub struct Strike {
    pub fault: Fault,
    /// The index of the grant that was caught between its read and its write.
    pub caught: Option<usize>,
    /// From before the first damage until all is repaired.
    pub span: Range<Duration>,
    /// When, besides, the caught holder was gone or free to finish.
    pub healed: Duration,
    /// The earliest time that any operator's clock showed at its start, in milliseconds like a token.
    pub slowest_clock: i64,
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
    /// When the cluster next began an update that it went on to finish.
    pub fn next_update(&self, since: Duration, cluster: usize) -> Option<Duration> {
        let later = &self.grants[self.grants.partition_point(|grant| grant.started < since)..];
        Some(later.iter().find(|grant| grant.cluster == cluster && grant.wrote.is_some())?.started)
    }

    /// When the last of the clusters did.
    pub fn resumed(&self, since: Duration, clusters: usize) -> Option<Duration> {
        (0..clusters).try_fold(since, |latest, cluster| Some(latest.max(self.next_update(since, cluster)?)))
    }

    /// A line for each grant and each fault, by time.
    pub fn to_text(&self) -> String {
        let grants = self.grants.iter().enumerate().map(|(index, it)| (it.started, format!("{index} {it:?}")));
        let strikes = self.strikes.iter().map(|it| (it.span.start, format!("{it:?}")));
        let mut lines: Vec<_> = grants.chain(strikes).collect();
        lines.sort();
        lines.iter().fold(String::new(), |mut text, (_, line)| {
            writeln!(text, "{line}").unwrap();
            text
        })
    }
}
