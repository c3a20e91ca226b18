//! Runs the lanes side by side, a wave at a time.

use std::{
    collections::HashSet,
    fs, mem,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use nix::sys::signal::Signal;
use xtask::cluster::Cluster;

use super::{
    check::Verdict,
    fault::{self, Fault, Kind},
    lane::Lane,
    leftovers, nemesis,
    report::Report,
    stores::Backend,
    worker::Reach,
};
use crate::harness::{eventually, poll};

/// As many as two cores carry. With more, waiting for a core adds a second or two to a recovery.
const LANES_AT_ONCE: usize = 6;

pub struct Plan {
    pub command: String,
    pub seed: u64,
    pub backends: Vec<Backend>,
    pub kinds: Vec<Kind>,
    pub grants: usize,
    /// Those of the API server come on top.
    pub faults: usize,
    /// How long each lane has for its share of both.
    pub cut_off: Duration,
    pub checks_tokens: bool,
    /// A bash script that stands in for `distlock run`, to break the lock. It gets the real command line.
    pub sabotage: Option<&'static str>,
    /// No other tests run. Only then is recovery timed closely, and do holders work into the last 2% of their lease.
    pub has_the_machine: bool,
    pub binary: PathBuf,
    pub logs: PathBuf,
}

impl Plan {
    pub fn run(&self, clusters: [&Cluster; 2]) -> Report {
        _ = fs::remove_dir_all(&self.logs);
        let (start, mut rng) = (Instant::now(), Rng::with_seed(self.seed));
        eprintln!("seed {}; logs in {}", self.seed, self.logs.display());
        let hands = fault::deal(&self.backends, &self.kinds, self.faults.div_ceil(self.backends.len()), &mut rng);
        let waves = self.backends.len().div_ceil(LANES_AT_ONCE);
        let mut report = Report {
            command: self.command.clone(),
            seed: self.seed,
            least_grants: self.grants,
            least_faults: self.faults,
            ..Report::default()
        };
        let mut margin_tests = 0;
        for wave in 0..waves {
            let members: Vec<_> = self.backends.iter().zip(&hands).skip(wave).step_by(waves).collect();
            let lanes = side_by_side(&members, |(backend, hand)| (Lane::start(self, **backend, clusters), &hand[..]));
            let shared = fault::deal_shared(&self.kinds, wave, &mut rng);
            for (backend, hand) in &members {
                let faults = hand.iter().chain(&shared);
                margin_tests += faults.filter(|fault| fault.tests_margin(**backend)).count();
            }
            // The repair of a brief outage can come too late for it to count, and on a busy machine it often does.
            report.least_ridden_out = if self.has_the_machine { margin_tests.div_ceil(2) } else { margin_tests.min(1) };
            eprintln!("{:.0?}: wave {} of {waves} has started", start.elapsed(), wave + 1);
            self.run_wave(&lanes, &shared);
            let judged = side_by_side(&lanes, |(lane, _)| self.judge(lane));
            report.faults += distinct_faults(&judged);
            report.verdicts.extend(judged);
            report.verdicts.sort_by_key(|verdict| self.backends.iter().position(|it| *it == verdict.backend));
            report.took = start.elapsed();
            fs::write(self.logs.join("report.md"), report.to_string()).unwrap();
        }
        report
    }

    fn run_wave(&self, lanes: &[(Lane, &[Fault])], shared: &[Fault]) {
        let quota = self.grants.div_ceil(self.backends.len());
        let strike = |lanes: &[&Lane], fault: &Fault| {
            nemesis::strike(lanes, Fault { is_stubborn: fault.is_stubborn && self.has_the_machine, ..*fault });
        };
        thread::scope(|scope| {
            let mut workers = Vec::new();
            for (lane, _) in lanes {
                scope.spawn(|| lane.resource.serve(&lane.recorder));
                workers.extend(lane.workers.iter().map(|worker| scope.spawn(move || worker.work(lane))));
            }
            side_by_side(lanes, |(lane, hand)| {
                attempt(&[lane], || {
                    let start = Instant::now();
                    let has_time = || start.elapsed() < self.cut_off;
                    for (done, fault) in hand.iter().enumerate().take_while(|_| has_time()) {
                        lane.expect_grants(quota * (done + 1) / hand.len());
                        strike(&[lane], fault);
                    }
                    lane.expect_grants(quota);
                    eprintln!(
                        "{}: faults over after {:.0?} and {} grants",
                        lane.backend,
                        start.elapsed(),
                        lane.grants()
                    );
                    while let Some(before) = Some(lane.grants()).filter(|count| *count < quota && has_time()) {
                        eventually("there is another grant", || lane.grants() > before);
                    }
                    lane.expect_grants(0);
                    eventually("holders have shared each lock", || {
                        (0..lane.sides.len()).all(|cluster| lane.recorder.history().unshared_mode(cluster).is_none())
                    });
                });
            });
            for fault in shared {
                let live: Vec<_> = lanes.iter().map(|(lane, _)| lane).filter(|lane| !lane.is_over()).collect();
                if !live.is_empty() {
                    attempt(&live, || strike(&live, fault));
                }
            }

            lanes.iter().for_each(|(lane, _)| lane.finish());
            poll(|| workers.iter().all(|worker| worker.is_finished()).then_some(()));
            for (lane, _) in lanes {
                let stuck = lane.workers.iter().filter_map(|worker| worker.signal(Reach::Family, Signal::SIGKILL));
                stuck.for_each(|name| lane.note_mishap(format!("{name} never ended")));
                lane.resource.close();
            }
        });
    }

    fn judge(&self, lane: &Lane) -> Verdict {
        attempt(&[lane], || {
            let found = leftovers::find(lane);
            lane.recorder.history().leftovers = found;
        });
        for operator in lane.operators().filter(|operator| operator.server.log().contains("panicked")) {
            lane.note_mishap(format!("an operator panicked:\n{}", operator.server.log_tail()));
        }
        let history = mem::take(&mut *lane.recorder.history());
        fs::write(lane.folder.join("history"), history.to_text()).unwrap();
        Verdict::on(lane.backend, history, self.has_the_machine)
    }
}

/// Those of one wave. One that struck all its lanes counts once.
fn distinct_faults(verdicts: &[Verdict]) -> usize {
    let strikes = verdicts.iter().flat_map(|verdict| &verdict.history.strikes);
    strikes.map(|strike| strike.fault.seed).collect::<HashSet<_>>().len()
}

/// A step that gives up ends its lanes and fails the round, but leaves the history to be judged.
fn attempt(lanes: &[&Lane], step: impl FnOnce()) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(step)) else { return };
    let why = panic.downcast_ref::<String>().map_or("see the panic above", String::as_str);
    for lane in lanes {
        lane.note_mishap(format!("cut short at {:.1?}: {why}", lane.recorder.now()));
        lane.finish();
    }
}

fn side_by_side<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
