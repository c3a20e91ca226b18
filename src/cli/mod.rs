//! Arguments, output and exit codes.

mod cluster;
mod identity;
mod install;
mod operator;
mod run;
mod values;
mod wait;

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use self::cluster::Cluster;
use crate::{api::crd, client::supervisor::guard, transport::ApiError};

mod exit {
    pub const FAILURE: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const NO_SUCH_LOCK: u8 = 66;
    pub const UNAVAILABLE: u8 = 69;
    pub const BUSY: u8 = 75;
    pub const LOST: u8 = 76;
    pub const FORBIDDEN: u8 = 77;
}

/// Distributed locks for Kubernetes, held in Redis, SQL, ZooKeeper, memcached or a Lease
#[derive(Parser)]
#[command(name = "distlock", version)]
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
    /// In an init container, wait until the pod holds a lock
    Wait(wait::Wait),
    /// Copy this program into a directory, for another container to run
    Install(install::Install),
    /// Acquire and renew the cluster's locks
    Operator(operator::Operator),
    /// Once the operator is uninstalled, let the locks that were in use be deleted
    RemoveFinalizers(operator::Scope),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
}

/// Ends the program with a message.
struct Failure {
    code: u8,
    message: String,
}

pub fn main() -> ExitCode {
    let outcome = match guard_socket() {
        Some(socket) => guard::main(socket).map(|()| 0).map_err(Failure::from),
        None => {
            let Arguments { command, cluster } = Arguments::parse();
            match command {
                Command::Run(run) => run.main(&cluster),
                Command::Wait(wait) => wait.main(&cluster),
                Command::Install(install) => install.main(),
                Command::Operator(operator) => operator.main(&cluster),
                Command::RemoveFinalizers(scope) => scope.remove_finalizers(&cluster),
                Command::Crds => print_crds(),
            }
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|Failure { code, message }| {
        say(message);
        code
    }))
}

fn block_on(work: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup or a credential plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn guard_socket() -> Option<i32> {
    let mut words = std::env::args_os();
    words.next().filter(|name| name == guard::NAME)?;
    words.next()?.to_str()?.parse().ok().filter(|socket| *socket >= 0)
}

fn print_crds() -> Result<u8, Failure> {
    for definition in crd::definitions() {
        let yaml = crd::to_yaml(&definition).map_err(|error| Failure::new(exit::FAILURE, error))?;
        match io::stdout().write_all(yaml.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(0)
}

/// In one write, so that it is not torn by a command's output. A closed standard error is no reason to stop.
fn say(message: impl Display) {
    _ = io::stderr().write_all(format!("distlock: {message}\n").as_bytes());
}

impl Failure {
    fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(exit::FAILURE, error)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let code = match error {
            ApiError::Forbidden(_) => exit::FORBIDDEN,
            ApiError::NotFound(_) => exit::NO_SUCH_LOCK,
            ApiError::Invalid(_) => exit::USAGE,
            _ => exit::UNAVAILABLE,
        };
        Self::new(code, error)
    }
}
