//! `distlock run`.

use std::{
    ffi::OsString,
    os::unix::process::{CommandExt, ExitStatusExt},
};

use clap::{
    Args,
    error::{ContextKind, ContextValue, ErrorKind},
};

use super::{
    Cluster, Failure,
    bid::{Bid, Bidder, MoreLocks, Tokens, describe_locks, tell_unreleased},
    enclosing::{self, Enclosed},
    exit, hints,
    interrupt::{block_on_with_signals, unless_interrupted},
    output::printable,
    say,
    values::once_id,
};
use crate::{
    api::{FencingToken, Mode},
    client::{
        Guard,
        supervisor::{
            CommandExit, Ending, Supervisor,
            launch::{Launch, LaunchFailure},
            signals::{self, Signals},
            termination_marker::{self, TerminationMarker},
        },
    },
};

const EPILOGUE: &str = "\
The command gets the environment variables DISTLOCK_NAME and DISTLOCK_FENCING_TOKEN. With several locks, these two,
--shared and --once apply to the first, and DISTLOCK_FENCING_TOKENS is a JSON object that maps each lock to its token.

Examples:
  distlock run backup -- ./backup.sh
  distlock run backup --no-wait -E 0 -- ./backup.sh
  distlock run deploys --shared -w 10m -- ./deploy.sh
  distlock run migrate --once v42 -- ./migrate.sh
  distlock run 'platform/exports:Acme GmbH' --also-shared platform/freeze -- ./export.sh

Exit codes:
  the command's  the command finished while holding the lock; if a signal killed it, the same signal kills `run`
  0              the command was skipped, as its --once ID has succeeded already
  2              usage error
  66             the lock does not exist, or does not allow this namespace
  69             the API server, the operator or the store is not answering
  75             the lock was busy: not granted in time, or superseded by a newer request
  76             a lock was lost, and the command was stopped
  77             RBAC denied a request
  126, 127       the command could not be run, or was not found, as in a shell";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Run {
    #[command(flatten)]
    bid: Bid,

    #[command(flatten)]
    more: MoreLocks,

    /// Skip the command if one with this ID has already succeeded under this lock: exited 0 without being interrupted
    #[arg(long, value_name = "ID", value_parser = once_id)]
    once: Option<String>,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

struct Grant {
    supervisor: Supervisor,
    guard: Guard,
    /// With those of the enclosing holds that it has joined.
    tokens: Tokens,
}

impl Run {
    pub(super) fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let mut request = self.more.add_to(self.bid.request());
        request.pod = termination_marker::pod_name();
        if let Some(id) = &self.once {
            request = request.once(id);
        }
        block_on_with_signals(async |signals| {
            let grant = self.bid.place(cluster, request, signals, async |bidder| self.contend(bidder).await).await?;
            let status = self.run_and_release(grant, signals).await?.status;
            if let Some(signal) = status.signal() {
                signals.set_cause_of_death(signal);
                return Ok(signals::shell_code(signal));
            }
            Ok(status.code().map_or(exit::FAILURE, |code| code as u8))
        })
    }

    async fn contend(&self, bidder: &mut Bidder<'_>) -> Result<Grant, Failure> {
        let mut tokens = Tokens::new();
        for enclosed in bidder.find_enclosed().await? {
            // A hold whose command has ended cannot be joined. It is about to be released, so we queue behind it.
            let joined = enclosed.hold.join();
            if joined.is_ok() {
                tokens.insert(enclosed.wanted.name.to_string(), token_of(&enclosed)?);
                bidder.contender.leave_out(&enclosed.wanted.name);
            }
        }
        if bidder.contender.wanted_locks().next().is_none() {
            return Err(self.become_command(&tokens));
        }
        let supervisor = Supervisor::start().map_err(|error| {
            Failure::new(exit::FAILURE, format!("cannot start a watchdog process: {error}; is /proc mounted?"))
        })?;
        let guard = bidder.acquire().await?;
        tokens.extend(guard.tokens());
        Ok(Grant { supervisor, guard, tokens })
    }

    async fn run_and_release(&self, grant: Grant, signals: &mut Signals) -> Result<CommandExit, Failure> {
        let Grant { supervisor, mut guard, tokens } = grant;
        let locks = describe_locks(&guard);
        let lost = |what: &str, why| Failure::new(exit::LOST, format!("lost {locks}, {what}: {why}"));
        let markers: Vec<_> = guard.holds().map(|hold| TerminationMarker::write(&hold.claim.name)).collect();
        let key = enclosing::supervisor_key(&guard);
        let mut launch = self.launch(&tokens);
        launch.environment.push(enclosing::variable(&guard));
        let outcome = match supervisor.run(launch, &key, &mut guard, signals, tell_leftovers).await {
            Ending::Exited(exit) => Ok(exit),
            Ending::NotStarted(failure) => Err(failure.into()),
            Ending::Stopped(why) => Err(lost("and stopped the command", why)),
            Ending::Unstoppable(why) => {
                // Only the end of the container can now show that the command has stopped, so the markers stay.
                std::mem::forget(markers);
                return Err(lost("and PART OF THE COMMAND STILL RUNS, as it cannot be killed (end it by hand)", why));
            }
        };
        drop(markers);

        match &outcome {
            Ok(exit) => self.release(guard, exit, signals).await,
            // The failure to tell of is the one above, whatever becomes of the release.
            Err(_) => _ = unless_interrupted(guard.release(), signals).await,
        }
        outcome
    }

    /// Releases after a command that came to its end under the lock, and records `--once` if it succeeded.
    async fn release(&self, guard: Guard, exit: &CommandExit, signals: &mut Signals) {
        if let Some(id) = &self.once {
            if exit.is_success() {
                return record_success(id, guard, signals).await;
            }
            if let Some(signal) = exit.interrupted_by.filter(|_| exit.status.success()) {
                let signal = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
                say(format!("the command exited 0 after {signal}, perhaps unfinished, so {id:?} is not recorded"));
            } else if exit.status.success() {
                say(format!(
                    "part of the command was stopped, so {id:?} is not recorded; make the command stop or `wait` for \
                     the processes that it starts"
                ));
            }
        }
        let locks = describe_locks(&guard);
        if let Some(Err(error)) = unless_interrupted(guard.release(), signals).await {
            tell_unreleased(&locks, &error);
        }
    }

    /// Becomes the command, which the enclosing `run` supervises. Returns only on failure.
    fn become_command(&self, tokens: &Tokens) -> Failure {
        let launch = self.launch(tokens);
        let error = launch.command().exec();
        launch.failure(&error).into()
    }

    fn launch(&self, tokens: &Tokens) -> Launch {
        let name = self.bid.lock.to_string();
        let token = tokens.get(&name).map(FencingToken::to_string).unwrap_or_default();
        let mut words = self.command.iter().cloned();
        Launch {
            program: words.next().unwrap_or_default(),
            arguments: words.collect(),
            environment: vec![
                ("DISTLOCK_NAME".into(), name),
                ("DISTLOCK_FENCING_TOKEN".into(), token),
                ("DISTLOCK_FENCING_TOKENS".into(), serde_json::json!(tokens).to_string()),
            ],
        }
    }
}

/// Fails unless the enclosing hold covers all that is asked for. To queue instead would be to wait for ourselves.
fn token_of(Enclosed { wanted, claim, .. }: &Enclosed) -> Result<FencingToken, Failure> {
    let name = wanted.name.to_string();
    let Some(token) = claim.status.as_ref().filter(|it| it.is_granted()).and_then(|it| it.fencing_token) else {
        return Err(Failure::new(exit::LOST, format!("the enclosing `distlock run` has lost the lock {name:?}")));
    };
    if claim.spec.mode == Mode::Shared && wanted.spec.mode == Mode::Exclusive {
        let way_out = "remove --shared from that one, or add it to this one";
        return Err(Failure::new(
            exit::USAGE,
            format!("the enclosing `distlock run` holds {name:?} only in shared mode; {way_out}"),
        ));
    }
    if wanted.spec.once.is_some() && wanted.spec.once != claim.spec.once {
        let way_out = "put --once on that one, or use another lock";
        let message = format!("--once cannot be recorded while an enclosing `distlock run` holds {name:?}");
        return Err(Failure::new(exit::USAGE, format!("{message}; {way_out}")));
    }
    Ok(token)
}

/// Adds a tip to the usage error for a command that was given without `--`.
pub fn suggest_separator(mut error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && !word.starts_with('-')
    {
        let word = printable(word);
        let example = format!("{} run LOCK -- {word} ...", hints::program());
        let tip = format!("if '{word}' begins the command, '--' is missing before it: {example}");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

async fn record_success(id: &str, guard: Guard, signals: &mut Signals) {
    let cause = match unless_interrupted(guard.complete(), signals).await {
        Some(Ok(())) => return,
        Some(Err(error)) => error.to_string(),
        None => "a signal interrupted the release".into(),
    };
    say(format!("the command succeeded, but its success may not have been recorded, so {id:?} may run again: {cause}"));
}

fn tell_leftovers(names: &str) {
    let way_out = "wait for it in the command, or start it with setsid to let it outlive a command that succeeds";
    say(format!("stopping what the command left running: {names}; {way_out}"));
}

impl From<LaunchFailure> for Failure {
    fn from(failure: LaunchFailure) -> Self {
        Self::new(failure.code, failure.message)
    }
}
