//! Clients that are far from the API server.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use super::commands::{
    chain::{Chain, Locker},
    time,
};
use crate::{
    Bench,
    report::{Check, Report, Table, Target},
    site::Site,
    timing::{Samples, millis},
};

const ROUND_TRIP: Duration = Duration::from_millis(200);

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut site = bench.site().await?;
    let proxy = Proxy::start(bench.cluster.port())?;
    site.kubeconfig = bench.cluster.kubeconfig_via(proxy.port())?;
    let lock = site.lock(json!({})).await?;
    let near = measure(&site, &lock.name, bench.samples(20)).await?;
    proxy.set(Mode::Far(ROUND_TRIP));
    let far = measure(&site, &lock.name, bench.samples(20)).await?;

    let method = format!(
        "On the Lease, through a proxy that makes each round trip take {ROUND_TRIP:?}, that of TCP's handshake \
         included. The operator is near. Round trips are the time that the distance adds, divided by that."
    );
    let mut table = Table::new("Far from the API server", method, &["What", "Near ms", "Far ms", "Round trips"]);
    let cases = [
        ("`distlock run NAME -- true`", Some(5.0)),
        ("From one command's end to the next one's start", Some(1.5)),
        ("`kubectl get dlock NAME`", None),
    ];
    for ((name, limit), (near, far)) in cases.into_iter().zip(near.into_iter().zip(far)) {
        // Round trips come in halves. The rest is noise.
        let round_trips = (2.0 * (far - near) / millis(ROUND_TRIP)).round() / 2.0;
        table.row(json!([name, near, far, round_trips]));
        if let Some(limit) = limit {
            report.judge(Target::Far, Check::at_most(format!("{name}: round trips"), round_trips, limit));
        }
    }
    report.add(table);
    Ok(())
}

/// The medians of a whole `run`, a hand-off and a `kubectl get`.
async fn measure(site: &Site<'_>, lock: &str, count: usize) -> Result<[f64; 3]> {
    let runs = Samples::take(count, async || time(site.run_true(&[lock])).await).await?;
    let mut chain = Chain::start(Locker::Distlock(site, lock)).await?;
    let hand_offs = Samples::take(count, async || chain.step().await).await?;
    chain.finish().await?;
    let gets = Samples::take(count, async || time(site.kubectl_get(Some(lock))).await).await?;
    Ok([runs, hand_offs, gets].map(|samples| samples.p50()))
}
