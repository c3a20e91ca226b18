//! `cargo xtask test`.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use xtask::programs::{Program, java_classpath, libfaketime};

/// Becomes `cargo test`, so it returns only on failure.
pub fn run(args: &[String]) -> Result<Infallible> {
    // Up front, so that no test spends its deadline on a download.
    for program in Program::ALL {
        program.path()?;
    }
    java_classpath()?;
    libfaketime()?;

    let mut command = super::cargo("test");
    command.args(["--workspace", "--no-fail-fast", "--"]).args(default_flags(args)).args(args);
    Err(command.exec()).context("cannot run cargo")
}

/// The test harness refuses a flag given twice, so each default yields to the user's own.
fn default_flags(args: &[String]) -> Vec<&'static str> {
    let given = |flag| args.iter().any(|arg| arg.split('=').next() == Some(flag));
    let ignored = (!given("--include-ignored") && !given("--ignored")).then_some("--include-ignored");
    let threads = (!given("--test-threads")).then_some("--test-threads=4");
    ignored.into_iter().chain(threads).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_flags_win() {
        assert_eq!(default_flags(&["redis".into()]), ["--include-ignored", "--test-threads=4"]);
        assert_eq!(default_flags(&["--test-threads=1".into()]), ["--include-ignored"]);
        assert!(default_flags(&["--ignored".into(), "--test-threads".into(), "1".into()]).is_empty());
    }
}
