//! The options of `cargo xtask bench`, which the benchmark's own program reads too.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::cluster::Fsync;

#[derive(Parser)]
pub struct Options {
    /// Only these parts [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub only: Vec<Part>,
    /// In `stores`, only the backends whose names contain this; may be repeated
    #[arg(long = "backend", value_name = "TEXT", value_delimiter = ',')]
    pub backends: Vec<String>,
    /// Hand-offs for each backend. Slower measures take a share of this
    #[arg(long, value_name = "N", default_value = "100")]
    pub samples: NonZeroUsize,
    /// How long `scale` holds its locks
    #[arg(long, value_name = "N", default_value_t = 10.0, value_parser = minutes)]
    pub minutes: f64,
    /// How many IDs `ids` takes. `scale` and `idle` make twice as many locks, `memory` two fifths and `interfaces` one fifth
    #[arg(long, value_name = "N", default_value = "5000")]
    pub locks: NonZeroUsize,
    /// The long queue's length in `queue`
    #[arg(long, value_name = "N", default_value = "1000")]
    pub waiters: NonZeroUsize,
    /// How long `overload` and `idle` measure [default: 45 and 60]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub seconds: Option<u64>,
    /// Let etcd sync each write to disk, as in a real cluster. `pods` has a cluster of its own, which does not
    #[arg(long)]
    fsync: bool,
    /// The distlock binary to measure, from the repository's root. The Rust API is always this checkout's
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,
    /// `cargo bench` adds this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// In the order in which they run: those that leave thousands of objects behind come last.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Part {
    /// What the API server and kubectl take by themselves
    Floor,
    /// Every backend and recipe, beside the same lock taken directly
    Stores,
    /// `distlock run` beside etcdctl, kubectl, Curator and client-go
    Commands,
    /// Round trips of clients that are far from the API server
    Far,
    /// From a foreign client's release to our grant
    Foreign,
    /// From a killed container to the next grant (needs root)
    Pods,
    /// `--once` on a lock that has been replaced
    Once,
    /// An outsider that polls, behind a queue that never empties
    Rivals,
    /// Hand-offs in a short and in a long queue
    Queue,
    /// Each command, a hand-written claim and a gated pod, beside few and many other locks
    Interfaces,
    /// 200 holders, through 15 s without the store and 15 s without the API server
    Outage,
    /// Twice the writes that the API server can take
    Overload,
    /// 500 and 1,000 Shared claims let in at once, and the heartbeats of waiters
    Crowd,
    /// 300 commands and 2,000 standing holders, through 15 s of SIGSTOP to the API server
    Stall,
    /// Thousands of IDs of a template, and a set of three locks
    Ids,
    /// The operator's memory for held locks and for pods, at rest and at a restart
    Memory,
    /// Thousands of held locks, and a change of leader
    Scale,
    /// Thousands of free locks
    Idle,
}

impl Options {
    pub fn fsync(&self) -> Fsync {
        if self.fsync { Fsync::On } else { Fsync::Off }
    }
}

fn minutes(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|minutes| (0.01..=1440.0).contains(minutes)).ok_or("give a number from 0.01 to 1440")
}
