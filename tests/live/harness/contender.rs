//! A `distlock run` in the background.

use std::{
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Child, ChildStdin, Command, ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Site, poll, unique};

pub struct Contender {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// Prints its process id and token, then runs until its input closes.
pub const HOLD: &str = "echo $$ $DISTLOCK_FENCING_TOKEN; exec cat";

impl Site<'_> {
    /// Contends for the lock, and once granted holds it until `finish`.
    pub fn contend(&self, lock: &str) -> Contender {
        self.run(&[lock], HOLD)
    }

    /// Contends for the lock, and returns once the command runs.
    #[track_caller]
    pub fn hold(&self, lock: &str) -> Contender {
        let holder = self.contend(lock);
        holder.token();
        holder
    }

    /// `distlock run ARGS -- sh -c SCRIPT`, in the site's folder.
    pub fn run(&self, args: &[&str], script: &str) -> Contender {
        self.spawn(self.distlock("run", args).args(["--", "sh", "-c", script]))
    }

    pub fn spawn(&self, command: &mut Command) -> Contender {
        let [stdout, stderr] = [(); 2].map(|()| self.folder.path().join(unique()));
        command.stdin(Stdio::piped()).stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        heed_signals(command);
        xtask::process::die_with_this_thread(command.process_group(0), Signal::SIGKILL);
        Contender { child: command.spawn().unwrap(), stdout, stderr }
    }
}

impl Contender {
    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits for the command's first line, and reads it as numbers.
    #[track_caller]
    pub fn numbers(&self) -> Vec<i64> {
        let line = poll(|| Some(self.stdout().split_once('\n')?.0.to_owned()));
        let Some(line) = line else { panic!("the command never started; run said: {}", self.stderr()) };
        line.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }

    /// Waits until the command has started.
    #[track_caller]
    pub fn token(&self) -> i64 {
        self.numbers()[1]
    }

    pub fn has_started(&self) -> bool {
        self.stdout().contains('\n')
    }

    /// Whether the command, not `distlock`, runs now.
    pub fn is_working(&self) -> bool {
        self.has_started() && is_alive(self.numbers()[0])
    }

    /// The process id of `distlock`, which leads a process group.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Takes the command's input, which closes when it is dropped.
    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// Waits for `distlock` to end.
    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        let status = poll(|| self.child.try_wait().unwrap());
        let Some(status) = status else { panic!("run did not end; it said: {}", self.stderr()) };
        status
    }

    /// Waits for `distlock` to exit.
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        let status = self.status();
        let Some(code) = status.code() else { panic!("run ended by {status}; it said: {}", self.stderr()) };
        code
    }

    #[track_caller]
    pub fn assert_dies_of(&mut self, signal: Signal) {
        let status = self.status();
        assert_eq!(status.signal(), Some(signal as i32), "{status}; run said: {}", self.stderr());
    }

    #[track_caller]
    pub fn assert_exits(&mut self, code: i32) {
        assert_eq!(self.exit_code(), code, "run said: {}", self.stderr());
    }

    /// Lets the command end, and checks that it held the lock to its end.
    #[track_caller]
    pub fn finish(&mut self) {
        self.child.stdin.take();
        self.assert_exits(0);
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Tests may be started in the background or under nohup, and a shell cannot trap a signal that it found ignored.
pub fn heed_signals(command: &mut Command) {
    let reset = || {
        for number in 1..=libc::SIGSYS {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(reset) };
}

pub fn is_alive(pid: i64) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
