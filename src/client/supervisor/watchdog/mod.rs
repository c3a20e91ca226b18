//! The command's parent. It has one thread, makes no network call, and sits outside the caller's process group, so
//! neither a terminal nor a signal to that group stops it.

mod channel;

use std::{
    io,
    os::{
        fd::{AsFd, FromRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    time::Duration,
};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use self::channel::Channel;
pub use super::protocol::WATCHDOG_NAME as NAME;
use super::{
    dispositions,
    platform::{self, Family},
    protocol::{Cleanup, Order, Report, Schedule},
};
use crate::client::{Moment, clock::LONGEST_SLEEP};

/// What the command leaves behind gets this long to end by itself, as a `tee` does once its input closes.
const SETTLE: Duration = Duration::from_millis(100);
/// A process that is still busy gets this long, because after `nohup server &` it may not have reached nohup yet.
const SETTLE_IF_BUSY: Duration = Duration::from_secs(2);
/// Leftovers get at most this long after TERM, however long the lease is.
const LEFTOVER_GRACE: Duration = Duration::from_secs(5);
/// How often the processes are looked at while waiting for something that raises no signal here.
const SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// If it is not known by then whether the command has a signal already, it is passed on: twice is better than never.
const FORWARD_PATIENCE: Duration = Duration::from_secs(1);

struct Watchdog {
    stage: Stage,
    schedule: Schedule,
    cleanup: Cleanup,
    channel: Channel,
    family: Box<dyn Family>,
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
    // SAFETY: nothing else in this process uses the descriptor.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    // SAFETY: the watchdog starts no thread, and has blocked every signal.
    let mut family = unsafe { platform::current().become_watchdog(socket.as_fd()) }?;
    let mut channel = Channel::new(socket)?;

    let (launch, hold_id, schedule) = loop {
        match channel.take_order() {
            Some(Order::Start { launch, hold_id, schedule }) => break (launch, hold_id, schedule),
            _ if channel.is_closed() => return Ok(()),
            _ => family.wait(channel.fd(), None),
        }
    };
    if schedule.term_at.has_passed() {
        channel.report(&Report::Finished);
        return Ok(());
    }
    family.accept_joins(&hold_id)?;
    let mut command = launch.command();
    channel.report_start_of(&mut command)?;
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(callers_mask.thread_set_mask()?)) };
    if let Err(error) = family.start(command) {
        channel.report(&Report::NotStarted(launch.failure(&error)));
        return Ok(());
    }

    Watchdog { stage: Stage::Running, schedule, cleanup: Cleanup::StopAll, channel, family }.watch();
    Ok(())
}

impl Watchdog {
    fn watch(mut self) {
        loop {
            // The deadline is checked before the exit status and the orders are read, because after a freeze nothing
            // shows that those came in time.
            self.enforce_deadline();
            self.update();
            while let Some(order) = self.channel.take_order() {
                self.obey(order);
            }
            let has_stopped = self.family.has_stopped(self.cleanup);
            if has_stopped {
                break;
            }
            if let Stage::Settling { since } = self.stage {
                self.stop_leftovers_once_settled(since);
            }
            let sleep_limit = self.sleep_limit();
            self.family.wait(self.channel.fd(), Some(sleep_limit));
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
            self.family.signal_all(self.cleanup, &[Signal::SIGKILL]);
        }
    }

    fn update(&mut self) {
        let Some(wait_status) = self.family.update() else { return };
        if self.stage == Stage::Running {
            self.stage = Stage::AwaitingCleanup;
            self.channel.report(&Report::CommandEnded { wait_status });
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Reschedule(schedule) => match &mut self.stage {
                Stage::Stopping { kill_at } => *kill_at = schedule.kill_at.min(*kill_at),
                _ => self.schedule = schedule,
            },
            Order::Forward(signal) => {
                let patience = FORWARD_PATIENCE.min(self.next_deadline().remaining());
                self.family.forward(signal, patience);
            }
            Order::CleanUp(cleanup) if self.stage == Stage::AwaitingCleanup => {
                self.cleanup = cleanup;
                self.stage = Stage::Settling { since: Moment::now() };
            }
            Order::CleanUp(_) | Order::Start { .. } => {}
        }
    }

    fn stop_leftovers_once_settled(&mut self, since: Moment) {
        let leftovers = self.family.leftovers(self.cleanup);
        let is_any_busy = leftovers.as_ref().is_some_and(|leftovers| leftovers.is_any_busy);
        let may_yet_detach = self.cleanup == Cleanup::SpareDetached && is_any_busy;
        let settle = if may_yet_detach { SETTLE_IF_BUSY } else { SETTLE };
        if !(since + settle).has_passed() {
            return;
        }
        if let Some(leftovers) = leftovers {
            self.channel.report(&Report::StoppingLeftovers { names: leftovers.names });
        }
        let kill_at = Moment::now() + self.schedule.grace.min(LEFTOVER_GRACE);
        self.begin_to_stop(kill_at.min(self.schedule.kill_at));
    }

    fn begin_to_stop(&mut self, kill_at: Moment) {
        self.stage = Stage::Stopping { kill_at };
        // Past the deadline, a frozen command must not be woken.
        if !kill_at.has_passed() {
            // A stopped process can act on TERM only once it runs.
            self.family.signal_all(self.cleanup, &[Signal::SIGTERM, Signal::SIGCONT]);
        }
    }

    fn next_deadline(&self) -> Moment {
        match self.stage {
            Stage::Stopping { kill_at } => kill_at,
            _ => self.schedule.term_at,
        }
    }

    /// How long to wait if nothing happens.
    fn sleep_limit(&self) -> Duration {
        match self.stage {
            Stage::Stopping { kill_at } if kill_at.has_passed() => SCAN_INTERVAL,
            _ if self.channel.is_closed() => Duration::ZERO,
            Stage::Settling { .. } => self.next_deadline().remaining().min(SCAN_INTERVAL),
            _ => self.next_deadline().remaining().min(LONGEST_SLEEP),
        }
    }
}
