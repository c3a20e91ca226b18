//! How long an outsider that polls waits behind a queue that never empties.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    lock::{Lock, Queue},
    peers::CLIENT_GO_LEASE_SECONDS,
    report::{Check, Report, Table, Target},
    site::unique,
    store::{Kind, Store, ask},
};

const HOLD: Duration = Duration::from_secs(1);
const REDIS_POLL: Duration = Duration::from_secs(2);
/// A rival that has waited this long is starving.
const LONGEST_WAIT: Duration = Duration::from_secs(150);

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "Rust API contenders each hold for {HOLD:?}, and two always wait. The rival starts with the first grant, and is \
         given up on after {LONGEST_WAIT:?}. client-go's leader election is a kube-scheduler's, with its default timing."
    );
    let mut table = Table::new("An outsider behind a busy queue", method, &["Store", "Rival", "Waited s"]);
    let site = bench.site().await?;
    let redis = Store::start(Kind::Redis).await?;
    let on_lease = site.lock(json!({"key": unique()})).await?;
    let on_redis = site.lock(json!({"backend": redis.route.backend(""), "key": unique()})).await?;

    let client_go = async {
        let scheduler = site.cluster.start_scheduler(&site.namespace, &on_lease.key, CLIENT_GO_LEASE_SECONDS)?;
        while !scheduler.log().contains("uccessfully acquired lease") {
            sleep(HOLD / 10).await;
        }
        Ok(())
    };
    let poller = async {
        let take = format!("SET {} rival NX", on_redis.key);
        while ask::<Option<String>>(redis.route.ports[0], &take)?.is_none() {
            sleep(REDIS_POLL).await;
        }
        Ok(())
    };
    let (lease_wait, redis_wait) =
        tokio::try_join!(wait_behind_queue(&on_lease, client_go), wait_behind_queue(&on_redis, poller))?;
    for (store, rival, waited) in [("Lease", "client-go", lease_wait), ("Redis", "`SET NX` every 2 s", redis_wait)] {
        table.row(json!([store, rival, waited.as_secs_f64()]));
        report.judge(Target::Rivals, Check::at_most(format!("{store}: seconds"), waited.as_secs_f64(), 75.0));
    }
    report.add(table);
    Ok(())
}

async fn wait_behind_queue(lock: &Lock, rival: impl Future<Output = Result<()>>) -> Result<Duration> {
    let mut holder = lock.acquire().await?;
    let mut queue = Queue::default();
    queue.add(lock, 2).await?;
    let keep_busy = async {
        loop {
            sleep(HOLD).await;
            queue.add(lock, 1).await?;
            holder.release().await?;
            (holder, _) = queue.granted().await?;
        }
    };
    let start = Instant::now();
    tokio::select! {
        got_in = rival => got_in?,
        failed = keep_busy => return failed,
        () = sleep(LONGEST_WAIT) => {}
    }
    Ok(start.elapsed())
}
