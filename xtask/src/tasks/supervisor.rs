//! Runs a task in a child process, and removes every process, cgroup and file that it leaves, however it ends.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, wait, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use xtask::process::{descendants, die_with_this_thread};
use xtask::{SCRATCH_VARIABLE, sandbox, scratch};

pub fn run() -> Result<ExitCode> {
    let signals = awaited_signals()?;
    signals.thread_block()?;
    let folder = scratch("distlock")?;
    // Orphans become children of this process, so none is lost from sight.
    prctl::set_child_subreaper(true)?;

    // Two supervisors, one inside the other: if either is killed outright, the other cleans up.
    // SAFETY: this process has only one thread.
    let child = match unsafe { fork() }? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            prctl::set_pdeathsig(Signal::SIGTERM)?;
            prctl::set_child_subreaper(true)?;
            start_task(folder.path(), signals)?
        }
    };
    let code = wait_for(child, &signals);
    end_descendants();
    sandbox::remove_abandoned_cgroups();
    match folder.close() {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).context("cannot remove the scratch folder"),
        _ => code.map(ExitCode::from),
    }
}

fn start_task(folder: &Path, blocked: SigSet) -> Result<Pid> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("--supervised").args(env::args_os().skip(1)).env(SCRATCH_VARIABLE, folder);
    die_with_this_thread(&mut command, Signal::SIGKILL);
    // SAFETY: the hook makes one async-signal-safe system call and does not allocate.
    unsafe { command.pre_exec(move || Ok(blocked.thread_unblock()?)) };
    Ok(Pid::from_raw(command.spawn().context("cannot start the task")?.id().cast_signed()))
}

fn awaited_signals() -> Result<SigSet> {
    let mut signals = Signal::SIGCHLD | Signal::SIGINT | Signal::SIGTERM | Signal::SIGQUIT;
    // SAFETY: neither disposition runs any code.
    unsafe {
        // Under nohup a hang-up stays ignored.
        if !matches!(signal(Signal::SIGHUP, SigHandler::SigIgn)?, SigHandler::SigIgn) {
            signal(Signal::SIGHUP, SigHandler::SigDfl)?;
            signals.add(Signal::SIGHUP);
        }
    }
    Ok(signals)
}

/// Reaps children until `worker` ends or a signal asks to stop, and returns the exit code that a shell would.
fn wait_for(worker: Pid, signals: &SigSet) -> Result<u8> {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(child, code) if child == worker => return Ok(code as u8),
            WaitStatus::Signaled(child, signal, _) if child == worker => return Ok(128 + signal as u8),
            WaitStatus::StillAlive => match signals.wait()? {
                Signal::SIGCHLD => {}
                signal => return Ok(128 + signal as u8),
            },
            _ => {}
        }
    }
}

fn end_descendants() {
    loop {
        for process in descendants(Pid::this()) {
            let _ = kill(process, Signal::SIGKILL);
        }
        if wait().is_err() {
            return;
        }
    }
}
