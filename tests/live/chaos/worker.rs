//! Runs one `distlock run` after another.

use std::{
    fs::File,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::Mutex,
};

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
    lane::{LOCK, Lane},
    resource::UPDATE,
};

/// Done, the lock was lost, or the TERM of a restart.
const EXPECTED_CODES: [i32; 3] = [0, 76, 143];

pub struct Worker {
    pub cluster: usize,
    pub clock: Clock,
    /// The present run and its holder's name. It is reaped only after it has left here, so the id stays its own.
    run: Mutex<Option<(Pid, String)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Run,
    /// Its guard and its command too.
    Family,
}

impl Worker {
    pub fn new(cluster: usize, clock: Clock) -> Self {
        Self { cluster, clock, run: Mutex::default() }
    }

    pub fn work(&self, index: usize, lane: &Lane) {
        let log = File::create(lane.folder.join(format!("worker-{index}.log"))).unwrap();
        for name in (0..).map(|count| format!("worker-{index}-{count}")) {
            lane.rest(self.cluster);
            if lane.is_over() {
                return;
            }
            let mut command = self.command(index, &name, lane);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone().unwrap()).process_group(0);
            die_with_this_thread(&mut command, Signal::SIGKILL);
            let mut child = command.spawn().unwrap();
            let pid = Pid::from_raw(child.id().cast_signed());
            *self.run.lock().unwrap() = Some((pid, name.clone()));
            waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
            *self.run.lock().unwrap() = None;
            clock::sweep_after(child.id());
            if let Some(code) = child.wait().unwrap().code().filter(|code| !EXPECTED_CODES.contains(code)) {
                lane.note_mishap(format!("{name} exited with {code} at {:.1?}", lane.recorder.now()));
            }
        }
    }

    /// Returns the holder's name of the run that it reached.
    pub fn signal(&self, reach: Reach, signal: Signal) -> Option<String> {
        let run = self.run.lock().unwrap();
        let (pid, name) = run.as_ref()?;
        let others = if reach == Reach::Family { descendants(*pid) } else { Vec::new() };
        for member in [*pid].into_iter().chain(others) {
            _ = kill(member, signal);
        }
        Some(name.clone())
    }

    fn command(&self, index: usize, name: &str, lane: &Lane) -> Command {
        let (side, mut command) = (&lane.sides[self.cluster], Command::new(&lane.plan.binary));
        side.cluster.aim(&mut command);
        if !self.clock.is_right() {
            self.clock.impose_on(&mut command);
        }
        command.env("KUBECONFIG", &side.holders_kubeconfig).current_dir(&lane.folder);
        command.args(["run", "--namespace", &side.namespace, "--holder", name, LOCK, "--", "bash", "-ec", UPDATE]);
        command.arg("update").args([lane.resource.port().into(), self.cluster, index].map(|it| it.to_string()));
        command
    }
}
