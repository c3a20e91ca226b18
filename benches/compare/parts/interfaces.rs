//! Each way of using a lock, in a namespace with few other locks and in one with ten times as many.

use std::{
    future::ready,
    pin::pin,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use distlock::{
    api::{LockClaim, LockClaimSpec, LockTemplate},
    transport::{self, Watchable},
};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::{io::AsyncReadExt, time::sleep};

use super::commands::time;
use crate::{
    Bench,
    census::Census,
    peers::output,
    pod,
    report::{Check, Report, Table, Target},
    site::{Site, unique},
    timing::{REST, Samples},
};

/// One run's figures vary by about this much.
const NOISE: f64 = 1.3;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Run,
    RunShared,
    RunOnce,
    RunSet,
    RunAsGuest,
    RunWithId,
    Hold,
    Acquire,
    Renew,
    Release,
    Forget,
    Claim,
    Pod,
    Status,
    StatusOfAll,
    KubectlOfAll,
}

const USES: [(Use, &str); 16] = [
    (Use::Run, "`run -- true`"),
    (Use::RunShared, "`run --shared`"),
    (Use::RunOnce, "`run --once`"),
    (Use::RunSet, "`run` with two `--also`"),
    (Use::RunAsGuest, "`run` from another namespace"),
    (Use::RunWithId, "`run` on a new ID"),
    (Use::Hold, "`hold`, until it prints its grant"),
    (Use::Acquire, "`acquire`"),
    (Use::Renew, "`renew`"),
    (Use::Release, "`release`"),
    (Use::Forget, "`forget`"),
    (Use::Claim, "A hand-written claim, until it is granted"),
    (Use::Pod, "A gated pod, until its gate is off"),
    (Use::Status, "`status NAME`"),
    (Use::StatusOfAll, "`status` of all"),
    (Use::KubectlOfAll, "`kubectl get dlock` of all"),
];

struct Scene<'a> {
    site: Site<'a>,
    guests_namespace: String,
    locks: [String; 3],
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let many = bench.options.locks.get().div_ceil(5);
    let few = many.div_ceil(10);
    // One after the other, or a cost that grows with the whole cluster would fall on both alike.
    let beside_few = measure(bench, few).await?;
    let beside_many = measure(bench, many).await?;
    let method = format!(
        "Medians in ms, on free locks on the Lease. A command is timed from its start to its end. The other locks have \
         standing holders at a long lease: first {few}, and then {many} in a new namespace."
    );
    let mut table = Table::new("Each interface", method, &["What", "Beside few", "Beside many"]);
    for ((what, name), (beside_few, beside_many)) in USES.into_iter().zip(beside_few.into_iter().zip(beside_many)) {
        table.row(json!([name, beside_few, beside_many]));
        if what != Use::KubectlOfAll {
            let allowed = if what == Use::StatusOfAll { 10.0 } else { NOISE };
            report.judge(Target::Interfaces, Check::ratio(name, beside_many, allowed, "a tenth as many", beside_few));
        }
    }
    report.add(table);
    Ok(())
}

/// The median of each use.
async fn measure(bench: &Bench, other_locks: usize) -> Result<Vec<f64>> {
    let scene = Scene::new(bench, other_locks).await?;
    let mut medians = Vec::new();
    for (what, name) in USES {
        let samples = Samples::take(bench.samples(5), async || scene.time(what).await).await;
        medians.push(samples.with_context(|| format!("in {name}"))?.p50());
    }
    Ok(medians)
}

impl<'a> Scene<'a> {
    async fn new(bench: &'a Bench, other_locks: usize) -> Result<Self> {
        let mut site = bench.site().await?;
        let guests_namespace = site.add_namespace().await?;
        let census = Census::start(&site);
        let held = json!({"leaseDurationSeconds": 3600, "holderPolicy": {"holder": "standing"}});
        site.locks("other", other_locks, held).await?;
        census.until("grants", other_locks, |_, seen| seen.token.is_some()).await?;
        let template = LockTemplate::new("exports", serde_json::from_value(json!({}))?);
        transport::call(site.api().create(&Default::default(), &template)).await?;
        let mut locks = [const { String::new() }; 3];
        for name in &mut locks {
            *name = site.lock(json!({"allowedNamespaces": {}})).await?.name;
        }
        Ok(Self { site, guests_namespace, locks })
    }

    async fn time(&self, what: Use) -> Result<Duration> {
        let [lock, second, third] = self.locks.each_ref().map(String::as_str);
        match what {
            Use::Run => time(self.site.run_true(&[lock])).await,
            Use::RunShared => time(self.site.run_true(&[lock, "--shared"])).await,
            Use::RunOnce => time(self.site.run_true(&[third, "--once", &unique()])).await,
            Use::RunSet => time(self.site.run_true(&[lock, "--also", second, "--also", third])).await,
            Use::RunAsGuest => {
                let mut command = self.site.distlock_in(&self.guests_namespace, "run");
                command.args([&format!("{}/{lock}", self.site.namespace), "--", "true"]);
                time(command).await
            }
            Use::RunWithId => time(self.site.run_true(&[&format!("exports:{}", unique())])).await,
            Use::Hold => self.time_hold(lock).await,
            Use::Acquire => Ok(self.time_pipeline(lock).await?[0]),
            Use::Renew => Ok(self.time_pipeline(lock).await?[1]),
            Use::Release => Ok(self.time_pipeline(lock).await?[2]),
            Use::Forget => {
                let id = unique();
                output(self.site.run_true(&[second, "--once", &id])).await?;
                time(self.distlock("forget", &[second, &id])).await
            }
            Use::Claim => self.time_claim().await,
            Use::Pod => self.time_pod().await,
            Use::Status => time(self.distlock("status", &[lock])).await,
            Use::StatusOfAll => time(self.distlock("status", &[])).await,
            Use::KubectlOfAll => time(self.site.kubectl_get(None)).await,
        }
    }

    async fn time_hold(&self, lock: &str) -> Result<Duration> {
        sleep(3 * REST).await;
        let mut command = tokio::process::Command::from(self.distlock("hold", &[lock]));
        let start = Instant::now();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        child.stdout.as_mut().context("`hold` has no output")?.read_u8().await?;
        let took = start.elapsed();
        ensure!(child.wait().await?.success(), "`hold` failed");
        Ok(took)
    }

    /// The times of `acquire`, `renew` and `release`.
    async fn time_pipeline(&self, lock: &str) -> Result<[Duration; 3]> {
        sleep(3 * REST).await;
        let start = Instant::now();
        let claim = output(self.distlock("acquire", &[lock, "--ttl", "10m"])).await?;
        let acquire = start.elapsed();
        let renew = time(self.distlock("renew", &[claim.trim(), "--ttl", "10m"])).await?;
        Ok([acquire, renew, time(self.distlock("release", &[claim.trim()])).await?])
    }

    async fn time_claim(&self) -> Result<Duration> {
        let lock = self.site.lock(json!({})).await?.name;
        let claim = LockClaim::new(&unique(), LockClaimSpec { lock, ..Default::default() });
        let start = Instant::now();
        let claim = transport::call(self.site.api().create(&Default::default(), &claim)).await?;
        self.until(&claim, |claim| claim.status.as_ref().is_some_and(|status| status.is_granted())).await?;
        Ok(start.elapsed())
    }

    async fn time_pod(&self) -> Result<Duration> {
        let lock = self.site.lock(json!({})).await?.name;
        let start = Instant::now();
        self.until(&pod::create_gated(&self.site, &lock).await?, pod::is_let_in).await?;
        Ok(start.elapsed())
    }

    async fn until<K>(&self, created: &K, condition: fn(&K) -> bool) -> Result<()>
    where
        K: Watchable + Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let versions = transport::watch_one(self.site.api::<K>(), &created.name_any(), created.resource_version());
        let mut met = pin!(versions.filter(|version| ready(matches!(version, Ok(Some(object)) if condition(object)))));
        met.next().await.map(drop).context("the watch ended")
    }

    fn distlock(&self, subcommand: &str, args: &[&str]) -> Command {
        let mut command = self.site.distlock(subcommand);
        command.args(args);
        command
    }
}
