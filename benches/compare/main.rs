//! Measures distlock beside its floors and peers, on real servers. Run it with `cargo xtask bench`.

mod calls;
mod census;
mod direct;
mod floor;
mod holders;
mod lock;
mod parts;
mod peers;
mod pod;
mod report;
mod site;
mod store;
mod timing;
mod usage;

use std::{
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use clap::{Parser, ValueEnum};
use futures::FutureExt;
use xtask::{
    bench::{Options, Part},
    cluster::Cluster,
};

use self::{report::Report, site::Site};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What all parts share.
pub struct Bench {
    options: Options,
    binary: PathBuf,
    cluster: Cluster,
}

impl Bench {
    async fn site(&self) -> Result<Site<'_>> {
        Site::start(&self.cluster, &self.binary, self.cluster.kubeconfig()).await
    }

    /// One in `divisor` of the samples that were asked for.
    fn samples(&self, divisor: usize) -> usize {
        self.options.samples.get().div_ceil(divisor)
    }

    fn seconds_or(&self, default: u64) -> Duration {
        Duration::from_secs(self.options.seconds.unwrap_or(default))
    }

    /// Only a part that hangs takes this long.
    fn deadline(&self) -> Duration {
        let per_sample = Duration::from_secs(15 * self.samples(1) as u64);
        Duration::from_secs_f64(60.0 * (15.0 + self.options.minutes)) + 2 * self.seconds_or(0) + per_sample
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let binary = options.binary.clone().unwrap_or(env!("CARGO_BIN_EXE_distlock").into());
    let binary = binary.canonicalize().with_context(|| format!("cannot find {}", binary.display()))?;
    usage::allow_many_sockets()?;
    let mut report = Report::new(Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench"), &binary)?;
    let cluster = Cluster::start_with_fsync(options.fsync())?;
    let bench = Bench { options, binary, cluster };
    bench.cluster.install_crds(format!("{ROOT}/crds"))?;
    floor::install(&bench.cluster)?;

    let only = &bench.options.only;
    for &part in Part::value_variants().iter().filter(|part| only.is_empty() || only.contains(part)) {
        let (name, start) = (format!("{part:?}").to_lowercase(), Instant::now());
        eprintln!("measuring: {name}");
        let work = AssertUnwindSafe(parts::run(part, &bench, &mut report)).catch_unwind();
        let outcome =
            timing::within(bench.deadline(), "its end", work.map(|it| it.unwrap_or(Err(anyhow!("it panicked")))));
        if let Err(error) = outcome.await {
            report.fail(&name, &error);
        }
        report.end_part(&name, start.elapsed())?;
    }
    Ok(if report.close() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
