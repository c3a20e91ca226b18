//! Whether `--once` still skips its work after the lock has been replaced.

use anyhow::Result;
use distlock::api::DistributedLock;
use serde_json::json;

use crate::{
    Bench, peers,
    report::{Check, Report, Table, Target},
    store::{Kind, Store},
    timing::until,
};

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = "`distlock run NAME --once v1`, before and after the lock is deleted and created again.";
    let mut table = Table::new("A replaced lock", method, &["Store", "Times that the work ran"]);
    let site = bench.site().await?;
    for kind in [Kind::Lease, Kind::Redis] {
        let store = Store::start(kind).await?;
        let name = kind.name("");
        let mut runs = 0;
        for _ in 0..2 {
            let lock = site.locks(&name.to_lowercase(), 1, store.route.spec()).await?.remove(0);
            let mut command = site.distlock("run");
            command.args([&lock.name, "--once=v1", "--", "echo", "ran"]);
            runs += peers::output(command).await?.lines().count();
            lock.delete().await?;
            until("the lock's end", async || Ok(site.api::<DistributedLock>().get_opt(&lock.name).await?.is_none()))
                .await?;
        }
        table.row(json!([name, runs]));
        report.judge(Target::Once, Check::at_most(format!("{name}: runs"), runs as f64, 1.0));
    }
    report.add(table);
    Ok(())
}
