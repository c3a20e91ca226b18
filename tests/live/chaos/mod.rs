//! Exclusive, Shared and semaphore holders under real faults, and the soak. `cargo xtask chaos` runs them at full length.
//!
//! Each backend has a lane: a store, and two clusters that share one key in it. `worker`s update the `resource` under
//! `distlock run` while the `nemesis` strikes. What happens goes into a `history`, for `check` to judge by
//! the `rules`. An anomaly is a violation unless an `excuse` puts it within the stated `limits`. `cases` and `controls`
//! show that the checker can fail.

mod cases;
mod check;
mod clock;
mod controls;
mod excuse;
mod fault;
mod history;
mod lane;
mod leftovers;
mod limits;
mod nemesis;
mod operator;
mod report;
mod resource;
mod round;
mod rules;
mod soak;
mod stores;
mod worker;

use std::{path::PathBuf, sync::LazyLock, time::Duration};

use xtask::chaos::Options;

use self::{fault::Kind, round::Plan, stores::Backend};
use crate::{
    harness::{DISTLOCK, OTHER_CLUSTER, start_cluster},
    stores::sql::servers::Engine,
};

/// Short, so that many faults outlast it.
static LEASE: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_secs(Options::inherited().map_or(4, |(options, _)| options.lease.into())));

#[apply(live_alone)]
fn the_promises_hold_under_faults() {
    let plan = match Options::inherited() {
        None => short_round(),
        Some((Options { soak: Some(minutes), binary, .. }, command)) => {
            return soak::run(minutes, &binary.unwrap_or(DISTLOCK.into()), &command);
        }
        Some((options, command)) => full_round(options, command),
    };
    // Only the first cluster's API server is struck, so other tests can share the second.
    let report = plan.run([&start_cluster(), &OTHER_CLUSTER]);
    println!("{report}");
    assert!(report.violations().is_empty(), "a promise was broken; the logs are in {}", plan.logs.display());
}

/// Ten faults, with those of the API server. Two lanes are as many as stay responsive beside other tests.
fn short_round() -> Plan {
    Plan {
        command: "cargo xtask test chaos".into(),
        // It deals a wipe, a failover, a dead holder, an operator's restart, and partitions both brief and long.
        seed: 25_680,
        backends: vec![Backend::Sentinel, Backend::Sql(Engine::Postgres, "UniqueRow")],
        kinds: Kind::ALL.into_iter().filter(|kind| *kind != Kind::RestartApiServer).collect(),
        grants: 30,
        faults: 8,
        cut_off: Duration::MAX,
        checks_tokens: true,
        sabotage: None,
        has_the_machine: false,
        binary: DISTLOCK.into(),
        logs: logs("short"),
    }
}

fn full_round(options: Options, command: String) -> Plan {
    let is_chosen = |name: &str, texts: &[String]| {
        texts.is_empty() || texts.iter().any(|text| name.to_lowercase().contains(&text.to_lowercase()))
    };
    let plan = Plan {
        command,
        seed: options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)),
        backends: Backend::all().filter(|backend| is_chosen(&backend.to_string(), &options.backends)).collect(),
        kinds: Kind::ALL.into_iter().filter(|kind| is_chosen(&kind.to_string(), &options.kinds)).collect(),
        grants: options.grants,
        faults: options.faults,
        cut_off: options.cut_off.map_or(Duration::MAX, Duration::from_secs),
        checks_tokens: !options.no_token_check,
        sabotage: None,
        has_the_machine: true,
        binary: options.binary.unwrap_or(DISTLOCK.into()),
        logs: logs("full"),
    };
    let names: Vec<_> = Backend::all().map(|backend| backend.to_string()).collect();
    assert!(!plan.backends.is_empty(), "--backend matches none of {names:?}");
    assert!(!plan.kinds.is_empty(), "--fault matches none of {:?}", Kind::ALL);
    plan
}

/// A folder that outlasts the run, until the next of its kind.
fn logs(name: &str) -> PathBuf {
    [env!("CARGO_TARGET_TMPDIR"), "chaos", name].iter().collect()
}
