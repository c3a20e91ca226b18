//! The options of `cargo xtask chaos`, and how they reach the test program that does the work.

use std::env;
use std::path::PathBuf;

use clap::Parser;

/// Holds the task's name and its arguments, one to a line.
pub const VARIABLE: &str = "XTASK_CHAOS";

#[derive(Parser)]
pub struct Options {
    /// Decides the faults, their order and their lengths [default: a random one]
    #[arg(long)]
    pub seed: Option<u64>,
    /// The least number of grants, over all backends
    #[arg(long, default_value_t = 10_000)]
    pub grants: usize,
    /// The least number of faults, over all backends
    #[arg(long, default_value_t = 450)]
    pub faults: usize,
    /// The locks' lease. The outage that holders must ride out grows with it: 3.7 s at 8, and 15 s at 30
    #[arg(long, value_name = "SECONDS", default_value_t = 8, value_parser = clap::value_parser!(u32).range(4..))]
    pub lease: u32,
    /// Give each backend only this long for its grants and faults. The round fails if that leaves it short
    #[arg(long, value_name = "SECONDS")]
    pub cut_off: Option<u64>,
    /// Only the backends whose names contain this; may be repeated
    #[arg(long = "backend", value_name = "TEXT", value_delimiter = ',')]
    pub backends: Vec<String>,
    /// Only the faults whose names contain this; may be repeated
    #[arg(long = "fault", value_name = "TEXT", value_delimiter = ',')]
    pub kinds: Vec<String>,
    /// Let the second resource accept any token, so that a frozen holder makes the round fail
    #[arg(long)]
    pub no_token_check: bool,
    /// The distlock to test [default: a debug build, which is too slow for a full round on two cores]
    #[arg(long, value_name = "PATH", value_parser = |path: &str| std::fs::canonicalize(path))]
    pub binary: Option<PathBuf>,
    /// Inject no faults: churn for this long, and fail if the operator's memory or descriptors grow
    #[arg(long, value_name = "MINUTES", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(conflicts_with_all = ["seed", "grants", "faults", "lease", "cut_off", "backends", "kinds", "no_token_check"])]
    pub soak: Option<u32>,
}

impl Options {
    /// The options, and the command that gave them. `None` unless `cargo xtask chaos` started this process.
    pub fn inherited() -> Option<(Self, String)> {
        let words = env::var(VARIABLE).ok()?;
        Some((Self::parse_from(words.lines()), format!("cargo xtask {}", words.replace('\n', " "))))
    }
}
