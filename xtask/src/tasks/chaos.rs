//! `cargo xtask chaos`. The work is done in the live tests' program, beside the code that starts each store.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use xtask::chaos::VARIABLE;

/// Becomes `cargo test`, so it returns only on failure.
pub fn run() -> Result<ExitCode> {
    let words: Vec<_> = env::args().skip_while(|word| word != "chaos").collect();
    let mut command = super::cargo("test");
    command.env(VARIABLE, words.join("\n")).args(["--workspace", "--test=live", "--"]);
    command.args(["--ignored", "--nocapture", "--quiet", "--exact", "chaos::the_promises_hold_under_faults"]);
    Err(command.exec()).context("cannot run cargo")
}
