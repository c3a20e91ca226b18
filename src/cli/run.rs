//! `distlock run`.

use std::{ffi::OsString, os::unix::process::CommandExt, process::Command, time::Duration};

use clap::Args;
use kube::ResourceExt;

use super::{
    Cluster, Failure, exit, say,
    values::{duration, holder_name, resource_name},
};
use crate::{
    api::{DistributedLock, FencingToken},
    client::{
        Contender, Error, Obstacle, Patience, Request,
        supervisor::{self, Ending, Supervisor, reentry, signals::Signals},
    },
};

const EPILOGUE: &str = "\
The command gets DISTLOCK_NAME and DISTLOCK_FENCING_TOKEN.

Exit codes:
  the command's  it ran under the lock to its end (128+N for a signal; 126, 127 as in a shell)
  2              usage
  66             no such lock
  69             the API server, the operator or the store is not answering
  75             busy: not granted in time
  76             the lock was lost, and the command was stopped
  77             RBAC refused";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Run {
    /// The DistributedLock's name
    #[arg(value_name = "NAME", value_parser = resource_name)]
    lock: String,

    /// Give up at once if the lock is busy
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,

    /// Give up after this long: seconds, or a duration such as 500ms or 10m [default: wait for ever]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// The exit code for giving up on a busy lock
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::BUSY)]
    conflict_exit_code: u8,

    /// The name to show as the holder [default: the host's or pod's name]
    #[arg(long, value_name = "NAME", value_parser = holder_name)]
    holder: Option<String>,

    /// Create a default lock if there is none of this name
    #[arg(long)]
    create: bool,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub(super) fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let mut signals = Signals::catch()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            let client = cluster.connect().await?;
            let namespace = cluster.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
            let mut contender = Contender::new(client, &namespace, self.request(), self.patience());
            let (outcome, has_stopped) = self.contend(&mut contender, &mut signals).await;
            if has_stopped {
                // A signal that was meant for the command must not cut a quick release short.
                let impatience = async { (tokio::time::sleep(Duration::from_secs(1)).await, signals.fatal().await) };
                tokio::select! {
                    released = contender.release() => if let (Err(error), Ok(_)) = (released, &outcome) {
                        say(format!("could not release {:?}, so it comes free within a lease: {error}", self.lock));
                    },
                    _ = impatience => {}
                }
            }
            outcome
        });
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }

    /// Returns also whether the command is surely not running.
    async fn contend(&self, contender: &mut Contender, signals: &mut Signals) -> (Result<u8, Failure>, bool) {
        let tell = |obstacle: &Obstacle| say(format!("waiting for {:?}: {obstacle}", self.lock));
        let granted = async {
            let lock = contender.find_lock(tell).await.map_err(|error| self.refusal(error))?;
            if let Some(token) = reentry::enclosing_hold(&lock.uid().unwrap_or_default()) {
                return Err(self.join(lock, token));
            }
            let supervisor = Supervisor::start().map_err(|error| {
                Failure::new(exit::FAILURE, format!("cannot start a guard process: {error}; is /proc mounted?"))
            })?;
            let hold = contender.acquire(tell).await.map_err(|error| self.refusal(error))?;
            let lock = contender.find_lock(tell).await.map_err(|error| self.refusal(error))?;
            let mut environment = self.environment(hold.token());
            environment.push(reentry::announce(&lock.uid().unwrap_or_default(), hold.token(), supervisor.guard_pid()));
            Ok((supervisor, hold, environment))
        };
        let (supervisor, mut hold, environment) = tokio::select! {
            biased;
            code = signals.fatal() => return (Ok(code), true),
            granted = granted => match granted {
                Ok(granted) => granted,
                Err(failure) => return (Err(failure), true),
            },
        };

        let lost =
            |what: &str, why| Err(Failure::new(exit::LOST, format!("lost the lock {:?}, {what}: {why}", self.lock)));
        match supervisor.run(self.command.clone(), environment, &mut hold, signals).await {
            Ending::Exited(code) => (Ok(code), true),
            Ending::NotStarted { code, cause } => (Err(Failure::new(code, cause)), true),
            Ending::Stopped(why) => (lost("and stopped the command", why), true),
            Ending::Unstoppable(why) => {
                (lost("and PART OF THE COMMAND STILL RUNS, as it cannot be killed", why), false)
            }
        }
    }

    /// Becomes the command, which the enclosing `run` supervises. Returns only on failure.
    fn join(&self, lock: &DistributedLock, token: FencingToken) -> Failure {
        let mut holders = lock.status.iter().flat_map(|status| &status.holders);
        let is_held = holders.any(|holder| holder.fencing_token == token && holder.stopping.is_none());
        let Some((program, arguments)) = self.command.split_first().filter(|_| is_held) else {
            return Failure::new(exit::LOST, format!("the enclosing `distlock run` has lost the lock {:?}", self.lock));
        };
        let error = Command::new(program).args(arguments).envs(self.environment(token)).exec();
        let (code, cause) = supervisor::launch_failure(&self.command, &error);
        Failure::new(code, cause)
    }

    fn environment(&self, token: FencingToken) -> Vec<(String, String)> {
        vec![("DISTLOCK_NAME".into(), self.lock.clone()), ("DISTLOCK_FENCING_TOKEN".into(), token.to_string())]
    }

    fn request(&self) -> Request {
        let host = nix::unistd::gethostname().ok().and_then(|host| holder_name(&host.to_string_lossy()).ok());
        let holder = self.holder.clone().or(host).unwrap_or_else(|| "distlock run".into());
        Request { create: self.create, ..Request::new(&self.lock, &holder) }
    }

    fn patience(&self) -> Patience {
        self.timeout.or(self.no_wait.then_some(Duration::ZERO)).map_or(Patience::Unlimited, Patience::UpTo)
    }

    fn refusal(&self, error: Error) -> Failure {
        let lock = &self.lock;
        match error {
            Error::NoSuchLock { .. } if self.create => {
                Failure::new(exit::NO_SUCH_LOCK, format!("{error}; does the namespace exist?"))
            }
            Error::NoSuchLock { .. } => {
                Failure::new(exit::NO_SUCH_LOCK, format!("{error}; check the name, or pass --create"))
            }
            Error::Deleting(_) => Failure::new(exit::NO_SUCH_LOCK, error),
            Error::GaveUp(Obstacle::Busy(holder)) => {
                Failure::new(self.conflict_exit_code, format!("{lock:?} is busy: {holder}"))
            }
            Error::GaveUp(_) | Error::NotInstalled => {
                Failure::new(exit::UNAVAILABLE, format!("cannot take {lock:?}: {error}"))
            }
            Error::Forbidden(_) => Failure::new(exit::FORBIDDEN, error),
            Error::Refused(_) => Failure::new(exit::USAGE, error),
        }
    }
}
