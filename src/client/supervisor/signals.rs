//! The signals that are meant for the command.

use std::{io, mem::MaybeUninit, thread};

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};
use tokio::sync::mpsc;

const FORWARDED: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

pub struct Signals(mpsc::UnboundedReceiver<Received>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Received {
    pub number: i32,
    /// A terminal sent it to the whole foreground process group.
    pub is_from_terminal: bool,
}

impl Signals {
    /// One that is ignored, as under nohup, stays ignored, also for the command. As PID 1 this also reaps orphans.
    pub fn catch() -> io::Result<Self> {
        let wanted = FORWARDED.into_iter().filter(|number| !is_ignored(*number));
        let mut caught =
            SignalsInfo::<WithRawSiginfo>::new(wanted.chain((std::process::id() == 1).then_some(SIGCHLD)))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        thread::Builder::new().spawn(move || {
            for info in caught.forever() {
                if info.si_signo == SIGCHLD {
                    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|it| it != WaitStatus::StillAlive) {}
                    continue;
                }
                // A hang-up may reach the session's leader alone.
                let is_from_terminal =
                    info.si_code == libc::SI_KERNEL && [SIGINT, SIGQUIT, SIGWINCH].contains(&info.si_signo);
                _ = sender.send(Received { number: info.si_signo, is_from_terminal });
            }
        })?;
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Received {
        match self.0.recv().await {
            Some(received) => received,
            None => std::future::pending().await,
        }
    }

    /// The next signal that would have ended a process, as the exit code that a shell would show.
    pub async fn fatal(&mut self) -> u8 {
        loop {
            let Received { number, .. } = self.next().await;
            if number != SIGWINCH {
                return 128 + number as u8;
            }
        }
    }
}

fn is_ignored(number: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in `action`, for which all zeroes are valid too.
    unsafe {
        libc::sigaction(number, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
