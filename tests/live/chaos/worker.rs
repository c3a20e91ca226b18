//! Runs one `distlock run` after another.

use std::{
    fs::File,
    io::Write,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    sync::Mutex,
    time::Duration,
};

use distlock::api::Mode;
use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};
use xtask::process::{descendants, die_with_this_thread};

use super::{
    clock::{self, Clock},
    history::Loss,
    lane::{LOCK, Lane},
    resource::{self, UPDATE},
};

/// The exit code of a run that lost the lock.
const LOST: i32 = 76;

pub struct Worker {
    index: usize,
    cluster: usize,
    may_share: bool,
    pub clock: Clock,
    /// It is reaped only after it has left here, so the id stays its own.
    run: Mutex<Option<Run>>,
}

struct Run {
    pid: Pid,
    holder: String,
    /// What the nemesis has sent it.
    signals: Vec<Signal>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Run,
    /// Its descendants too.
    Family,
}

impl Worker {
    pub fn new(index: usize, cluster: usize, may_share: bool, clock: Clock) -> Self {
        Self { index, cluster, may_share, clock, run: Mutex::default() }
    }

    pub fn work(&self, lane: &Lane) {
        let mut log = File::create(lane.folder.join(format!("worker-{}.log", self.index))).unwrap();
        for holder in (0..).map(|count| format!("worker-{}-{count}", self.index)) {
            lane.rest(self.cluster);
            if lane.is_over() {
                return;
            }
            let mode = self.choose_mode(lane);
            let asked = lane.recorder.now();
            writeln!(log, "{asked:.3?}: {holder} asks for {mode:?}").unwrap();
            let mut command = self.command(&holder, mode, asked, lane);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone().unwrap()).process_group(0);
            die_with_this_thread(&mut command, Signal::SIGKILL);
            let mut child = command.spawn().unwrap();
            let pid = Pid::from_raw(child.id().cast_signed());
            *self.run.lock().unwrap() = Some(Run { pid, holder, signals: Vec::new() });
            waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
            let run = self.run.lock().unwrap().take().unwrap();
            clock::sweep_after(child.id());
            self.record_end(&run, asked, child.wait().unwrap(), lane);
        }
    }

    /// Returns the holder's name of the run that it reached.
    pub fn signal(&self, reach: Reach, signal: Signal) -> Option<String> {
        let mut run = self.run.lock().unwrap();
        let run = run.as_mut()?;
        run.signals.push(signal);
        let others = if reach == Reach::Family { descendants(run.pid) } else { Vec::new() };
        for member in [run.pid].into_iter().chain(others) {
            _ = kill(member, signal);
        }
        Some(run.holder.clone())
    }

    fn choose_mode(&self, lane: &Lane) -> Mode {
        if !self.may_share {
            return Mode::Exclusive;
        }
        let at_random = if fastrand::bool() { Mode::Shared } else { Mode::Exclusive };
        lane.recorder.history().unshared_mode(self.cluster).unwrap_or(at_random)
    }

    fn command(&self, holder: &str, mode: Mode, asked: Duration, lane: &Lane) -> Command {
        let side = &lane.sides[self.cluster];
        let mut command = Command::new(&lane.plan.binary);
        if let Some(script) = lane.plan.sabotage {
            command = Command::new("bash");
            command.args(["-ec", script, "sabotage"]).arg(&lane.plan.binary);
        }
        side.cluster.aim(&mut command);
        if !self.clock.is_right() {
            self.clock.impose_on(&mut command);
        }
        command.env("KUBECONFIG", &side.holders_kubeconfig).current_dir(&lane.folder);
        command.args(["run", "--namespace", &side.namespace, "--holder", holder, LOCK]);
        if mode == Mode::Shared {
            command.arg("--shared");
        }
        command.args(["--", "bash", "-ec", UPDATE, "update", &lane.resource.port().to_string()]);
        command.arg(resource::introduction(self.cluster, self.index, mode, asked));
        command
    }

    fn record_end(&self, run: &Run, asked: Duration, status: ExitStatus, lane: &Lane) {
        let now = lane.recorder.now();
        // As in a shell, to die of a signal is the same as to exit with 128 plus its number.
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        let was_signalled_to_end = run.signals.iter().any(|signal| code == Some(128 + *signal as i32));
        if code == Some(LOST) {
            let mut history = lane.recorder.history();
            let grant = history.grants.iter().position(|grant| grant.worker == self.index && grant.started >= asked);
            history.losses.push(Loss { cluster: self.cluster, worker: self.index, grant, run: asked..now });
        } else if !status.success() && !was_signalled_to_end {
            lane.note_mishap(format!("{} ended with {status} at {now:.1?}", run.holder));
        }
    }
}
