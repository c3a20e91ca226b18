//! The command's parent. It has one thread, makes no network call, and sits outside the command's session, so neither
//! a terminal nor a signal to the process group stops it. Every orphan of the command becomes its child.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, FromRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{Pid, getpgid, getpgrp, setsid},
};

use super::{
    protocol::{self, Order, Report, Schedule},
    tree,
};
use crate::client::{Moment, clock::LONGEST_NAP};

/// Unlike our own name, so that `pkill distlock` leaves the guard to clean up.
pub const NAME: &str = "lock-guard";

/// What the command leaves behind gets this long to end by itself, as a `tee` does once its input closes.
const SETTLE: Duration = Duration::from_millis(100);
/// And at most this long after TERM, however long the lease is.
const LEFTOVER_GRACE: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(20);

struct Guard {
    socket: UnixStream,
    unread: Vec<u8>,
    is_orphaned: bool,
    child_events: SignalFd,
}

/// The guard's `main`. `socket` is the descriptor that the supervisor left open for it.
pub fn main(socket: RawFd) -> io::Result<()> {
    let inherited_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: no handler is installed. If SIGCHLD were left ignored, children would vanish without an exit status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    prctl::set_name(c"lock-guard")?;
    // `pidof` and `killall` also go by /proc/PID/exe. This hides it from all but those who may trace any process.
    prctl::set_dumpable(false)?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: nothing else in this process uses the descriptor.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    let child_events = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut guard = Guard { socket, unread: Vec::new(), is_orphaned: false, child_events };

    let (command, environment, schedule) = loop {
        match guard.next_order() {
            Some(Order::Start { command, environment, schedule }) => break (command, environment, schedule),
            None if guard.is_orphaned => return Ok(()),
            _ => guard.wait(None),
        }
    };
    let report = if schedule.term_at.has_passed() {
        Report::Stopped
    } else {
        match spawn(&command, environment, inherited_mask) {
            Ok(child) => guard.watch(child, schedule),
            Err(error) => {
                let (code, cause) = super::launch_failure(&command, &error);
                Report::NotStarted { code, cause }
            }
        }
    };
    if guard.is_orphaned { Ok(()) } else { guard.socket.write_all(&protocol::encode(&report)) }
}

/// The command stays in the caller's process group, so that a terminal treats it as if it had been run directly.
fn spawn(words: &[OsString], environment: Vec<(String, String)>, mask: SigSet) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(arguments).envs(environment);
    // SAFETY: the closure makes two system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(mask.thread_set_mask()?)
        })
    };
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

impl Guard {
    fn watch(&mut self, child: Pid, mut schedule: Schedule) -> Report {
        let callers_group = getpgrp();
        _ = setsid();
        let mut code = None;
        let mut leftovers: Option<Schedule> = None;
        let (mut is_lost, mut is_termed) = (false, false);
        loop {
            // Before the exit status: after a freeze, nothing shows that the command ended in time.
            is_lost |= code.is_none() && schedule.term_at.has_passed();
            let has_children = tree::reap(|pid, its_code| code = code.or((pid == child).then_some(its_code)));
            if !has_children {
                return code.filter(|_| !is_lost).map_or(Report::Stopped, Report::Exited);
            }

            while let Some(order) = self.next_order() {
                match order {
                    Order::Reschedule(new) if is_lost => schedule.kill_at = schedule.kill_at.min(new.kill_at),
                    Order::Reschedule(new) => schedule = new,
                    // A terminal has signalled the whole group already.
                    Order::Forward(it) if it.is_from_terminal && getpgid(Some(child)) == Ok(callers_group) => {}
                    Order::Forward(it) if code.is_none() => _ = Signal::try_from(it.number).map(|it| kill(child, it)),
                    _ => {}
                }
            }
            if code.is_some() && !is_lost {
                let term_at = Moment::now() + SETTLE;
                leftovers.get_or_insert(Schedule {
                    term_at,
                    kill_at: term_at + schedule.grace.min(LEFTOVER_GRACE),
                    ..schedule
                });
            }
            is_lost |= code.is_none() && (self.is_orphaned || schedule.term_at.has_passed());

            let term_at = leftovers.map_or(schedule.term_at, |it| it.term_at.min(schedule.term_at));
            let kill_at = leftovers.map_or(schedule.kill_at, |it| it.kill_at.min(schedule.kill_at));
            let unreaped = code.is_none().then_some(child);
            let nap = if self.is_orphaned || kill_at.has_passed() {
                signal_all(unreaped, Signal::SIGKILL);
                KILL_INTERVAL
            } else if is_termed {
                kill_at.remaining()
            } else if term_at.has_passed() {
                is_lost |= code.is_none();
                is_termed = true;
                signal_all(unreaped, Signal::SIGTERM);
                // A stopped process can act on TERM only once it runs.
                signal_all(unreaped, Signal::SIGCONT);
                Duration::ZERO
            } else {
                term_at.remaining()
            };
            self.wait(Some(nap.min(LONGEST_NAP)));
        }
    }

    /// Until there is an order, a child has ended, or the time is up.
    fn wait(&mut self, limit: Option<Duration>) {
        let timeout = limit.map_or(PollTimeout::NONE, |limit| PollTimeout::from(limit.as_millis() as u16 + 1));
        let mut sources = [self.child_events.as_fd(), self.socket.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        _ = poll(&mut sources[..if self.is_orphaned { 1 } else { 2 }], timeout);
        if sources[1].any() == Some(true) {
            let mut bytes = [0; 4096];
            match self.socket.read(&mut bytes) {
                Ok(0) | Err(_) => self.is_orphaned = true,
                Ok(count) => self.unread.extend(&bytes[..count]),
            }
        }
        while let Ok(Some(_)) = self.child_events.read_signal() {}
    }

    fn next_order(&mut self) -> Option<Order> {
        self.unread.last().filter(|last| **last == b'\n')?;
        let end = self.unread.iter().position(|byte| *byte == b'\n')?;
        serde_json::from_slice(self.unread.drain(..=end).as_slice()).ok()
    }
}

/// `command` is signalled even if /proc hides it. Pass it only until it is reaped, as its number is then free.
fn signal_all(command: Option<Pid>, signal: Signal) {
    let others = tree::descendants().into_iter().filter(|pid| Some(*pid) != command);
    tree::signal(command.into_iter().chain(others), signal);
}
