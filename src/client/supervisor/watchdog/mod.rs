//! The command's parent. It has one thread, makes no network call, and sits outside the command's session, so neither
//! a terminal nor a signal to the process group stops it. Every orphan of the command becomes its child.

mod channel;
mod inbox;
mod leftovers;
mod witness;

use std::{
    ffi::CStr,
    io,
    os::{
        fd::{AsFd, FromRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    time::Duration,
};

use nix::{
    sys::{
        prctl,
        signal::{SigSet, SigmaskHow, Signal},
    },
    unistd::{Pid, getpgid, getpgrp, setsid},
};

use self::{channel::Channel, inbox::SignalInbox, leftovers::Detachment, witness::Witness};
use super::{
    dispositions,
    launch::Launch,
    protocol::{Cleanup, Order, Report, Schedule},
    reentry::JoinListener,
    tree::{self, Children, Descendant},
};
use crate::client::{Moment, clock::LONGEST_NAP};

/// It differs from the program's name, so that `pkill distlock` leaves the watchdog to clean up.
pub const NAME: &CStr = c"lock-watchdog";

/// What the command leaves behind gets this long to end by itself, as a `tee` does once its input closes.
const SETTLE: Duration = Duration::from_millis(100);
/// A process that is still busy gets this long, because after `nohup server &` it may not have reached nohup yet.
const SETTLE_IF_BUSY: Duration = Duration::from_secs(2);
/// Leftovers get at most this long after TERM, however long the lease is.
const LEFTOVER_GRACE: Duration = Duration::from_secs(5);
/// How often /proc is read while waiting for something that raises no signal here.
const SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// If the witness has not answered by then, the signal is passed on: twice is better than never.
const WITNESS_PATIENCE: Duration = Duration::from_secs(1);

struct Watchdog {
    stage: Stage,
    schedule: Schedule,
    cleanup: Cleanup,
    /// The command's first process, until it is reaped and its number is free for another.
    command: Option<Pid>,
    callers_group: Pid,
    detachment: Detachment,
    channel: Channel,
    inbox: SignalInbox,
    /// These two last as long as the command's first process.
    witness: Option<Witness>,
    joins: Option<JoinListener>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// The command has ended in time, and the supervisor has yet to say what must stop.
    AwaitingCleanup,
    /// What the command left behind may still end or detach by itself.
    Settling {
        since: Moment,
    },
    /// TERM has been sent.
    Stopping {
        kill_at: Moment,
    },
}

/// The watchdog's `main`. `socket` is the descriptor that the supervisor left open for it.
pub fn main(socket: RawFd) -> io::Result<()> {
    let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // If SIGCHLD were left ignored, children would vanish without an exit status.
    dispositions::restore_default(libc::SIGCHLD);
    prctl::set_name(NAME)?;
    // `pidof` and `killall` also go by /proc/PID/exe. This hides it from all but those who may trace any process.
    prctl::set_dumpable(false)?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: nothing else in this process uses the descriptor.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    // SAFETY: the watchdog starts no thread.
    let witness = unsafe { Witness::start(socket.as_fd()) }?;
    let mut channel = Channel::new(socket)?;
    let mut inbox = SignalInbox::new()?;
    let detachment = Detachment::new()?;
    let callers_group = getpgrp();

    let (launch, hold_id, schedule) = loop {
        match channel.take_order() {
            Some(Order::Start { launch, hold_id, schedule }) => break (launch, hold_id, schedule),
            _ if channel.is_closed() => return Ok(()),
            _ => inbox.wait(channel.fd(), None),
        }
    };
    if schedule.term_at.has_passed() {
        channel.report(&Report::Finished);
        return Ok(());
    }
    let joins = JoinListener::bind(&hold_id)?;
    let command = match spawn(&launch, callers_mask) {
        Ok(command) => command,
        Err(error) => {
            channel.report(&Report::NotStarted(launch.failure(&error)));
            return Ok(());
        }
    };
    _ = setsid();

    let watchdog = Watchdog {
        stage: Stage::Running,
        schedule,
        cleanup: Cleanup::StopAll,
        command: Some(command),
        callers_group,
        detachment,
        channel,
        inbox,
        witness: Some(witness),
        joins: Some(joins),
    };
    watchdog.watch();
    Ok(())
}

/// The command stays in the caller's process group, so that a terminal treats it as if it had been run directly.
fn spawn(launch: &Launch, mask: SigSet) -> io::Result<Pid> {
    let mut command = launch.command();
    // SAFETY: the closure makes two system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(mask.thread_set_mask()?)
        })
    };
    Ok(Pid::from_raw(command.spawn()?.id().cast_signed()))
}

impl Watchdog {
    fn watch(mut self) {
        loop {
            // The deadline is checked before the exit status and the orders are read, because after a freeze nothing
            // shows that those came in time.
            self.enforce_deadline();
            self.reap();
            while let Some(order) = self.channel.take_order() {
                self.obey(order);
            }
            if let Some(joins) = &self.joins {
                self.detachment.note_joined(joins.accept_all());
            }
            if tree::children() == Children::None {
                break;
            }

            if self.cleanup == Cleanup::SpareDetached {
                let has_only_detached = self.scan_for_only_detached();
                if has_only_detached {
                    break;
                }
            }
            if let Stage::Settling { since } = self.stage {
                self.stop_leftovers_once_settled(since);
            }

            let nap = self.nap();
            let joins = self.joins.as_ref().map(AsFd::as_fd);
            self.inbox.wait(self.channel.fd().into_iter().chain(joins), Some(nap));
        }
        self.channel.report(&Report::Finished);
    }

    fn enforce_deadline(&mut self) {
        // With the supervisor gone, nobody keeps the claim alive or waits for the command.
        if self.channel.is_closed() {
            self.stage = Stage::Stopping { kill_at: Moment::now() };
        }
        if !matches!(self.stage, Stage::Stopping { .. }) && self.schedule.term_at.has_passed() {
            self.begin_to_stop(self.schedule.kill_at);
        }
        if let Stage::Stopping { kill_at } = self.stage
            && kill_at.has_passed()
        {
            self.signal_all(&[Signal::SIGKILL]);
        }
    }

    fn reap(&mut self) {
        let ended = tree::reap();
        let Some(&wait_status) = self.command.and_then(|command| ended.get(&command)) else { return };
        self.command = None;
        if self.stage == Stage::Running {
            self.stage = Stage::AwaitingCleanup;
            self.channel.report(&Report::CommandEnded { wait_status });
        }
        if let Some(joins) = self.joins.take() {
            self.detachment.note_joined(joins.close());
        }
        self.witness = None;
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Reschedule(schedule) => match &mut self.stage {
                Stage::Stopping { kill_at } => *kill_at = schedule.kill_at.min(*kill_at),
                _ => self.schedule = schedule,
            },
            Order::Forward(signal) => self.forward(signal),
            Order::CleanUp(cleanup) if self.stage == Stage::AwaitingCleanup => {
                self.cleanup = cleanup;
                self.stage = Stage::Settling { since: Moment::now() };
            }
            Order::CleanUp(_) | Order::Start { .. } => {}
        }
    }

    fn forward(&mut self, signal: i32) {
        let patience = WITNESS_PATIENCE.min(self.next_deadline().remaining());
        let (Some(command), Some(witness)) = (self.command, &mut self.witness) else { return };
        let reached_witness = witness.take(signal, patience).unwrap_or(false);
        // A signal that came here too was not sent to the group. Its sender may have picked processes by their program
        // file, as `kill $(pidof distlock)` does, and so have missed the command.
        let reached_watchdog = self.inbox.take(signal);
        let was_sent_to_group = reached_witness && !reached_watchdog;
        if was_sent_to_group && getpgid(Some(command)) == Ok(self.callers_group) {
            return;
        }
        // SAFETY: the call takes no pointer. nix's wrapper cannot send a real-time signal.
        unsafe { libc::kill(command.as_raw(), signal) };
    }

    /// Returns whether /proc shows some processes of the command, and all of them are detached.
    fn scan_for_only_detached(&mut self) -> bool {
        let mut processes = tree::descendants();
        let are_any_shown = !processes.is_empty();
        self.detachment.remove_detached(&mut processes);
        // A child that ended during the scan may first have started another, which the scan missed.
        are_any_shown && processes.is_empty() && tree::children() == Children::AllAlive
    }

    fn stop_leftovers_once_settled(&mut self, since: Moment) {
        let leftovers = self.scan_for_targets();
        let may_yet_detach = self.cleanup == Cleanup::SpareDetached && leftovers.iter().any(|process| process.is_busy);
        let settle = if may_yet_detach { SETTLE_IF_BUSY } else { SETTLE };
        if !(since + settle).has_passed() {
            return;
        }
        if !leftovers.is_empty() {
            self.channel.report(&Report::StoppingLeftovers { names: leftovers::describe(&leftovers) });
        }
        let kill_at = Moment::now() + self.schedule.grace.min(LEFTOVER_GRACE);
        self.begin_to_stop(kill_at.min(self.schedule.kill_at));
    }

    fn begin_to_stop(&mut self, kill_at: Moment) {
        self.stage = Stage::Stopping { kill_at };
        // Past the deadline, a frozen command must not be woken.
        if !kill_at.has_passed() {
            // A stopped process can act on TERM only once it runs.
            self.signal_all(&[Signal::SIGTERM, Signal::SIGCONT]);
        }
    }

    /// The command's first process is signalled even if /proc hides it. A scan costs as much as the host has
    /// processes, so one serves for all the signals.
    fn signal_all(&mut self, signals: &[Signal]) {
        let scanned = self.scan_for_targets().into_iter().map(|process| process.pid);
        let others = scanned.filter(|pid| Some(*pid) != self.command);
        let targets: Vec<_> = self.command.into_iter().chain(others).collect();
        for signal in signals {
            tree::signal(targets.iter().copied(), *signal);
        }
    }

    /// Returns the processes that must stop before the lock is released.
    fn scan_for_targets(&mut self) -> Vec<Descendant> {
        let mut processes = tree::descendants();
        let witness = self.witness.as_ref().map(Witness::pid);
        processes.retain(|process| Some(process.pid) != witness);
        if self.cleanup == Cleanup::SpareDetached {
            self.detachment.remove_detached(&mut processes);
        }
        processes
    }

    fn next_deadline(&self) -> Moment {
        match self.stage {
            Stage::Stopping { kill_at } => kill_at,
            _ => self.schedule.term_at,
        }
    }

    /// How long to wait if nothing happens.
    fn nap(&self) -> Duration {
        match self.stage {
            Stage::Stopping { kill_at } if kill_at.has_passed() => SCAN_INTERVAL,
            _ if self.channel.is_closed() => Duration::ZERO,
            Stage::Settling { .. } => self.next_deadline().remaining().min(SCAN_INTERVAL),
            _ => self.next_deadline().remaining().min(LONGEST_NAP),
        }
    }
}
