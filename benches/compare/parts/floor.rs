//! What the API server and kubectl take by themselves.

use anyhow::Result;
use serde_json::json;

use super::commands::time;
use crate::{
    Bench,
    floor::Floor,
    report::{Report, Series, Table},
    site::WRITERS,
    timing::Samples,
};

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "A status patch is timed until a watcher has it, one straight after another. The ceiling is with {WRITERS} \
         writers. The ledger is that of a held lock with a full history."
    );
    let mut table = Table::new("Floors", method, &["What", "p50 ms", "p99 ms", "Ceiling, per second"]);
    let site = bench.site().await?;
    let floors =
        [("Status write, one field", Floor::minimal(&site)), ("Status write, a ledger", Floor::ledger(bench).await?)];
    for (name, floor) in floors {
        // First, as it also warms the API server up.
        let ceiling = floor.ceiling().await?;
        let latency = floor.latency(3 * bench.samples(1)).await?;
        table.row(json!([name, latency.p50(), latency.p99(), ceiling]));
        report.plot(name, Series::Floor, &latency);
    }
    let lock = site.lock(json!({})).await?;
    let get = Samples::take(bench.samples(10), async || time(site.kubectl_get(Some(&lock.name))).await).await?;
    table.row(json!(["`kubectl get dlock NAME`", get.p50(), get.p99(), null]));
    report.add(table);
    Ok(())
}
