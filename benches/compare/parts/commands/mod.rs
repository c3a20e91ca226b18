//! `distlock run` beside etcdctl, kubectl, Curator and client-go.

pub mod chain;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::sleep;

use self::chain::{Chain, Locker};
use crate::{
    Bench,
    lock::Lock,
    peers,
    report::{Check, Report, Series, Table, Target},
    site::Site,
    store::{Kind, Store},
    timing::{REST, Samples},
};

const COLUMNS: &[&str] = &["What", "p50 ms", "p99 ms", "Samples"];

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (site, redis) = (bench.site().await?, Store::start(Kind::Redis).await?);
    let locks = [site.lock(redis.route.spec()).await?, site.lock(json!({})).await?];
    whole_runs(bench, &site, &locks, report).await?;
    let on_lease = chains(bench, &site, &locks, report).await?;

    let curator = peers::curator(bench.samples(1)).await?;
    let clean = peers::client_go(&site, Signal::SIGTERM, bench.samples(20).min(15));
    let (clean, crash) = tokio::try_join!(clean, peers::client_go(&site, Signal::SIGKILL, 1))?;
    let method = "Curator: from `release` until a waiting `InterProcessMutex` of another session has the lock. \
                  client-go: from a signal to the leading kube-scheduler until the Lease names its standby, at the \
                  default timings.";
    let mut table = Table::new("Peers", method, COLUMNS);
    for (name, samples) in [("Curator", &curator), ("client-go, clean stop", &clean), ("client-go, crash", &crash)] {
        add_row(&mut table, name, samples);
        report.plot(name, Series::Peer, samples);
    }
    report.add(table);
    report.judge(
        Target::CommandOnLease,
        Check::ratio("p50 ms", on_lease, 1.0 / 50.0, "client-go, clean stop", clean.p50()),
    );
    Ok(())
}

/// From a command's start to its end.
pub async fn time(command: Command) -> Result<Duration> {
    sleep(3 * REST).await;
    let start = Instant::now();
    peers::output(command).await?;
    Ok(start.elapsed())
}

async fn whole_runs(bench: &Bench, site: &Site<'_>, locks: &[Lock; 2], report: &mut Report) -> Result<()> {
    let [on_redis, on_lease, get] = in_turns(bench.samples(5), async |index| {
        let Some(lock) = locks.get(index) else { return time(site.kubectl_get(Some(&locks[0].name))).await };
        time(site.run_true(&[&lock.name])).await
    })
    .await?;
    let method = "From starting the process until it has ended, on a free lock. The three take turns.";
    let mut table = Table::new("A whole command", method, COLUMNS);
    for (store, samples) in [("Redis", &on_redis), ("Lease", &on_lease)] {
        add_row(&mut table, &format!("`distlock run NAME -- true`, {store}"), samples);
        report.judge(
            Target::WholeRun,
            Check::ratio(format!("{store}: p50 ms"), samples.p50(), 0.5, "`kubectl get`", get.p50()),
        );
    }
    add_row(&mut table, "`kubectl get dlock NAME`", &get);
    report.add(table);
    Ok(())
}

/// Returns the p50 on the Lease.
async fn chains(bench: &Bench, site: &Site<'_>, locks: &[Lock; 2], report: &mut Report) -> Result<f64> {
    let etcd = xtask::stores::etcd(bench.options.fsync())?;
    let mut chains = [
        Chain::start(Locker::Distlock(site, &locks[0].name)).await?,
        Chain::start(Locker::Distlock(site, &locks[1].name)).await?,
        Chain::start(Locker::Etcdctl(etcd.port)).await?,
    ];
    let [on_redis, on_lease, etcdctl] = in_turns(bench.samples(2), async |index| chains[index].step().await).await?;
    for chain in chains {
        chain.finish().await?;
    }
    let method = "From telling a shell to end until the next one, which already waits for the lock, has printed a \
                  line. The three take turns. etcdctl has an etcd of its own, with no TLS. A busy \
                  lock on Redis leaves its key alone for 140 ms every 2.3 s, which shows in p99.";
    let mut table = Table::new("From one command's end to the next one's start", method, COLUMNS);
    for (name, series, samples) in [
        ("distlock run, Redis", Series::Distlock, &on_redis),
        ("distlock run, Lease", Series::Distlock, &on_lease),
        ("etcdctl lock", Series::Peer, &etcdctl),
    ] {
        add_row(&mut table, name, samples);
        report.plot(name, series, samples);
    }
    report.add(table);
    report.judge(Target::CommandOnRedis, Check::ratio("p50 ms", on_redis.p50(), 3.0, "`etcdctl lock`", etcdctl.p50()));
    report.judge(Target::CommandOnLease, Check::ratio("p50 ms", on_lease.p50(), 1.1, "Redis", on_redis.p50()));
    Ok(on_lease.p50())
}

/// Interleaves the rivals, so that all see the same machine. The first round only warms up.
async fn in_turns<const N: usize>(
    rounds: usize,
    mut sample: impl AsyncFnMut(usize) -> Result<Duration>,
) -> Result<[Samples; N]> {
    let mut all = [(); N].map(|()| Samples::default());
    for round in 0..=rounds {
        for (index, samples) in all.iter_mut().enumerate() {
            let took = sample(index).await?;
            if round > 0 {
                samples.push(took);
            }
        }
    }
    Ok(all)
}

fn add_row(table: &mut Table, name: &str, samples: &Samples) {
    table.row(json!([name, samples.p50(), samples.p99(), samples.count()]));
}
