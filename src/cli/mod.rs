//! Arguments, output and exit codes.

mod acquire;
mod bid;
mod cluster;
mod enclosing;
mod finalizers;
mod forget;
mod hints;
mod hold;
mod identity;
#[cfg(target_os = "linux")]
mod install;
mod interrupt;
#[cfg(feature = "operator")]
mod operator;
mod output;
mod progress;
mod queue;
mod release;
mod renew;
mod run;
mod status;
mod values;
mod wait;

use std::{fmt::Display, io, os::unix::ffi::OsStrExt, process::ExitCode, time::Duration};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use tokio::runtime::Runtime;

use self::{
    cluster::Cluster,
    output::{print, say},
};
use crate::{
    api::crd,
    client::{Error, supervisor::watchdog},
    transport::ApiError,
};

/// How long a request waits for the operator to act on it. A new leader takes over well within this.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  distlock run backup --create -- ./backup.sh
  distlock status backup";

const COMPLETIONS_EXAMPLE: &str = "\
Example, in ~/.bashrc:
  source <(distlock completions bash)";

mod exit {
    pub const FAILURE: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const NO_SUCH_LOCK: u8 = 66;
    pub const UNAVAILABLE: u8 = 69;
    pub const BUSY: u8 = 75;
    pub const LOST: u8 = 76;
    pub const FORBIDDEN: u8 = 77;
}

/// Distributed locks for Kubernetes, held in Redis, SQL, ZooKeeper, memcached or a Kubernetes Lease
#[derive(Parser)]
#[command(name = "distlock", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command while holding a lock
    Run(run::Run),
    /// Hold a lock for another program, until standard input closes
    Hold(hold::Hold),
    /// Show who holds a lock and who waits for it, and diagnose a stuck lock
    Status(status::Status),
    /// Take a lock for a fixed time, and print the claim's name
    Acquire(acquire::Acquire),
    /// Set a new time limit on a lock taken with `acquire`
    Renew(renew::Renew),
    /// Release a lock taken with `acquire`, or stop any holder with --force
    Release(release::Release),
    /// Let work that has succeeded under `run --once` run again
    Forget(forget::Forget),
    /// In an init container, wait until the pod holds its locks
    Wait(wait::Wait),
    /// Copy this program into a directory, for another container to run
    #[cfg(target_os = "linux")]
    Install(install::Install),
    /// Run the operator, which grants and renews the cluster's locks
    #[cfg(feature = "operator")]
    Operator(operator::Operator),
    /// After uninstalling the operator, remove its finalizers so that locks can be deleted
    RemoveFinalizers(finalizers::Scope),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLE)]
    Completions {
        /// The shell
        shell: Shell,
    },
}

/// Ends the program early, with a message unless it is empty.
struct Failure {
    code: u8,
    message: String,
}

pub fn main() -> ExitCode {
    let outcome = match watchdog_socket() {
        Some(socket) => watchdog::main(socket).map(|()| 0).map_err(Failure::from),
        None => {
            let Arguments { command, cluster } = parse_arguments().unwrap_or_else(|error| error.exit());
            match command {
                Command::Run(run) => run.main(&cluster),
                Command::Hold(hold) => hold.main(&cluster),
                Command::Status(status) => block_on(status.main(&cluster)),
                Command::Acquire(acquire) => acquire.main(&cluster),
                Command::Renew(renew) => block_on(renew.main(&cluster)),
                Command::Release(release) => block_on(release.main(&cluster)),
                Command::Forget(forget) => block_on(forget.main(&cluster)),
                Command::Wait(wait) => wait.main(&cluster),
                #[cfg(target_os = "linux")]
                Command::Install(install) => install.main(),
                #[cfg(feature = "operator")]
                Command::Operator(operator) => operator.main(&cluster),
                Command::RemoveFinalizers(scope) => scope.remove_finalizers(&cluster),
                Command::Crds => print_crds(),
                Command::Completions { shell } => print_completions(shell),
            }
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        failure.tell();
        failure.code
    }))
}

fn parse_arguments() -> Result<Arguments, clap::Error> {
    let parser = || Arguments::command().bin_name(hints::program());
    let matches = parser().try_get_matches().map_err(|error| {
        let understood = parser().ignore_errors(true).try_get_matches().unwrap_or_default();
        if understood.subcommand_name() == Some("run") { run::suggest_separator(error) } else { error }
    })?;
    Arguments::from_arg_matches(&matches)
}

fn block_on(work: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    run_on(tokio::runtime::Builder::new_current_thread().enable_all().build()?, work)
}

fn run_on(runtime: Runtime, work: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    let outcome = runtime.block_on(work);
    // A name lookup or a credential plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// The descriptor that a supervisor passed, if it started this process as its watchdog.
fn watchdog_socket() -> Option<i32> {
    let mut words = std::env::args_os();
    words.next().filter(|name| name.as_bytes() == watchdog::NAME.to_bytes())?;
    words.next()?.to_str()?.parse().ok().filter(|socket| *socket >= 0)
}

fn print_crds() -> Result<u8, Failure> {
    for definition in crd::definitions() {
        let yaml = crd::to_yaml(&definition).map_err(|error| Failure::new(exit::FAILURE, error))?;
        print(yaml)?;
    }
    Ok(0)
}

/// Through a buffer, as the generator panics at a closed pipe.
fn print_completions(shell: Shell) -> Result<u8, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "distlock", &mut script);
    print(script).map(|()| 0)
}

impl Failure {
    fn quiet(code: u8) -> Self {
        Self::new(code, "")
    }

    fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    fn tell(&self) {
        if !self.message.is_empty() {
            say(&self.message);
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(exit::FAILURE, error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::AlreadyDone(_) => return Self::new(0, format!("{error}, so the command is not run")),
            Error::NoSuchLock { .. } => {
                return Self::new(exit::NO_SUCH_LOCK, format!("{error}; check the name and --namespace"));
            }
            Error::NotFound(_) | Error::Deleting(_) | Error::NamespaceDeleting => exit::NO_SUCH_LOCK,
            Error::GaveUp(_) | Error::NotInstalled | Error::OverQuota(_) | Error::Login(_) => exit::UNAVAILABLE,
            Error::NotServed(_) | Error::UpgradeUnfinished { .. } | Error::LostWhileWaiting(_) => exit::UNAVAILABLE,
            Error::Dismissed | Error::Superseded(_) => exit::BUSY,
            Error::Unrecorded => exit::LOST,
            Error::Forbidden(_) => exit::FORBIDDEN,
            Error::Refused(_) | Error::Invalid(_) => exit::USAGE,
        };
        Self::new(code, error)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Error::from(error).into()
    }
}
