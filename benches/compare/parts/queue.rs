//! Hand-offs in a short and in a long queue.

use std::time::{Duration, Instant};

use anyhow::Result;
use distlock::api::timing::Lease;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    calls::Calls,
    lock::Relay,
    report::{Check, Report, Table, Target},
    store::{Kind, Store},
    timing::{Samples, warm_up},
};

/// So long that no heartbeat falls among the hand-offs.
const QUIET_LEASE_SECONDS: i32 = 600;

/// Lets the writes that queued the waiters, or that follow the last hand-off, end.
const SETTLE: Duration = Duration::from_millis(500);

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "Rust API contenders on Redis, all in one process. One more queues before each hand-off, and its writes are \
         counted too. At a lease of {QUIET_LEASE_SECONDS} s the writes are the hand-offs' own; at the default lease \
         they include the waiters' heartbeats."
    );
    let columns = &["Lease s", "Waiters", "Queued in s", "Hand-off p50 ms", "p99 ms", "API writes each", "Which"];
    let mut table = Table::new("A long queue", method, columns);
    let (store, many, count) = (Store::start(Kind::Redis).await?, bench.options.waiters.get(), bench.samples(4));
    let mut measure = async |lease: i32, waiters: usize| {
        let site = bench.site().await?;
        let lock = site.lock(json!({"backend": store.route.backend(""), "leaseDurationSeconds": lease})).await?;
        let start = Instant::now();
        let mut relay = Relay::start(&lock, waiters).await?;
        let queued_in = start.elapsed().as_secs_f64();
        sleep(SETTLE).await;
        let calls = Calls::read(&site.client).await?;
        let samples = Samples::take(count, async || relay.step().await).await?;
        sleep(SETTLE).await;
        let (calls, steps) = (calls.since(&site.client).await?, count + warm_up(count));
        let writes = calls.writes() / steps as f64;
        table.row(json!([
            lease,
            waiters,
            queued_in,
            samples.p50(),
            samples.p99(),
            writes,
            calls.describe_writes(steps)
        ]));
        anyhow::Ok((samples.p50(), writes))
    };
    let mut judge = |check: Check| report.judge(Target::LongQueue, check.full_size(many >= 1000));
    let measured = async {
        // The short queues come first, while the API server has no crowd to see off.
        let leases = [QUIET_LEASE_SECONDS, Lease::DEFAULT_SECONDS];
        for (lease, short) in leases.into_iter().zip([measure(leases[0], 2).await?, measure(leases[1], 2).await?]) {
            let long = measure(lease, many).await?;
            judge(Check::ratio(format!("p50 ms, lease {lease} s"), long.0, 1.2, "2 waiters", short.0));
            if lease == QUIET_LEASE_SECONDS {
                judge(Check::ratio("API writes, rounded", long.1.round(), 1.0, "2 waiters", short.1.round()));
            }
        }
        Ok(())
    }
    .await;
    report.add(table);
    measured
}
