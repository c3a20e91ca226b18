//! What a crowd on one lock costs: Shared claims that are let in together, and the heartbeats of waiters.

use std::{
    collections::HashSet,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Result;
use distlock::{
    api::{DistributedLock, LockClaim, LockClaimSpec, Mode, timing::Lease},
    transport,
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{ResourceExt, runtime::watcher::Event};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    calls::Calls,
    lock::Queue,
    report::{Check, Report, Table, Target},
    site::{Site, WRITERS},
    store::{Kind, Store},
    timing::{until, within},
};

const CROWDS: [usize; 2] = [500, 1000];
const WAITERS: usize = 100;
/// Lets the writes that queued the claims, or that follow their grant, end.
const SETTLE: Duration = Duration::from_secs(3);
const LONGEST_ADMISSION: Duration = Duration::from_secs(300);

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = "Hand-written Shared claims wait behind one Exclusive holder. From its release until a watcher has seen \
                  every one granted. The writes are all that the API server took meanwhile, those to Leases included.";
    let mut admissions = Table::new("A crowd of Shared claims", method, &["Store", "Claims", "Seconds", "API writes"]);
    let method = format!("{WAITERS} Rust API contenders wait at the default lease, for two of their heartbeats each.");
    let mut heartbeats = Table::new("A waiter's heartbeat", method, &["Store", "API writes for each"]);
    for kind in [Kind::Lease, Kind::Redis] {
        let store = Store::start(kind).await?;
        let name = kind.name("");
        let mut seconds = Vec::new();
        for count in CROWDS {
            let (took, writes) = let_in(&bench.site().await?, &store, count).await?;
            admissions.row(json!([name, count, took.as_secs_f64(), writes]));
            seconds.push(took.as_secs_f64());
            if count == CROWDS[0] {
                report.judge(Target::Crowd, Check::at_most(format!("{name}: writes for {count}"), writes, 560.0));
            }
        }
        report.judge(
            Target::Crowd,
            Check::ratio(format!("{name}: seconds for 1,000"), seconds[1], 2.5, "500", seconds[0]),
        );

        let writes = writes_for_a_heartbeat(&bench.site().await?, &store).await?;
        heartbeats.row(json!([name, writes]));
        report.judge(
            Target::Crowd,
            Check::at_most(format!("{name}: writes for a heartbeat, rounded"), writes.round(), 1.0),
        );
    }
    report.add(admissions);
    report.add(heartbeats);
    Ok(())
}

async fn let_in(site: &Site<'_>, store: &Store, count: usize) -> Result<(Duration, f64)> {
    let lock = site.lock(store.route.spec()).await?;
    let holder = lock.acquire().await?;
    let claims = site.api::<LockClaim>();
    let spec = LockClaimSpec { lock: lock.name.clone(), mode: Mode::Shared, ..Default::default() };
    let creations = stream::iter(0..count).map(async |number| {
        claims.create(&Default::default(), &LockClaim::new(&format!("reader-{number}"), spec.clone())).await.map(drop)
    });
    creations.buffer_unordered(WRITERS).try_collect::<()>().await?;
    until("a full queue", async || {
        let ledger = site.api::<DistributedLock>().get(&lock.name).await?.status.unwrap_or_default();
        let last = claims.get(&format!("reader-{}", count - 1)).await?.status.unwrap_or_default();
        Ok(ledger.waiting == Some(count as i32) && last.answer().is_some())
    })
    .await?;
    let mut events = pin!(transport::watch(claims, Default::default(), transport::Pace::CLIENT));
    while !matches!(events.next().await, Some(Ok(Event::InitDone))) {}
    sleep(SETTLE).await;

    let calls = Calls::read(&site.client).await?;
    let start = Instant::now();
    holder.release().await?;
    let all_granted = async {
        let mut granted = HashSet::new();
        while granted.len() < count {
            if let Some(Ok(Event::Apply(claim) | Event::InitApply(claim))) = events.next().await
                && claim.spec.mode == Mode::Shared
                && claim.status.as_ref().is_some_and(|status| status.is_granted())
            {
                granted.insert(claim.name_any());
            }
        }
        Ok(())
    };
    within(LONGEST_ADMISSION, "the last grant", all_granted).await?;
    let took = start.elapsed();
    sleep(SETTLE).await;
    let calls = calls.since(&site.client).await?;
    let [_, lease_writes] = calls.on_leases();
    Ok((took, calls.writes() + lease_writes))
}

async fn writes_for_a_heartbeat(site: &Site<'_>, store: &Store) -> Result<f64> {
    let lock = site.lock(store.route.spec()).await?;
    let _holder = lock.acquire().await?;
    let mut queue = Queue::default();
    queue.add(&lock, WAITERS).await?;
    sleep(SETTLE).await;
    let calls = Calls::read(&site.client).await?;
    sleep(2 * Lease::DEFAULT.heartbeat_interval()).await;
    let calls = calls.since(&site.client).await?;
    Ok(calls.writes() / calls.count("PATCH", "lockclaims"))
}
