//! The command to run, and why it could not be started.

use std::{ffi::OsString, io, process::Command};

use serde::{Deserialize, Serialize};

use super::dispositions;

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The variables to add to the caller's.
    pub environment: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct LaunchFailure {
    /// The exit code that a shell would give.
    pub code: u8,
    pub message: String,
}

impl Launch {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.environment.iter().cloned());
        dispositions::pass_on(&mut command);
        command
    }

    pub fn failure(&self, error: &io::Error) -> LaunchFailure {
        LaunchFailure {
            code: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            message: format!("cannot run {:?}: {error}; check its name, PATH and permissions", self.program),
        }
    }
}
