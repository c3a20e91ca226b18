//! Thousands of IDs of one template, each taken once, and a set of locks beside a single one.

use std::time::{Duration, Instant};

use anyhow::Result;
use distlock::{
    api::{DistributedLock, LockClaim, LockTemplate},
    client::{Contender, Patience, Request},
    transport,
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    calls::Calls,
    report::{Check, Report, Table, Target},
    site::Site,
    store::{Kind, Store, redis_url},
    timing::{REST, Samples, millis, patiently},
    usage::resident_mib,
};

const CONTENDERS: usize = 8;
const AFTERMATH: Duration = Duration::from_secs(45);
/// One run's figures vary by about this much.
const NOISE: f64 = 1.2;

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "{CONTENDERS} contenders take one new ID after another through the Rust API, and release it at once. Writes \
         include the collection of its lock. Those to Leases are apart, and include leader election. What is left \
         is counted {AFTERMATH:?} after the last, and includes the template's counter."
    );
    let columns = &[
        "Store",
        "IDs",
        "ms for each",
        "Acquire p50",
        "Writes for each",
        "To Leases",
        "Objects left",
        "Keys left",
        "MiB before",
        "MiB after",
    ];
    let mut table = Table::new("A lock for each ID", method, columns);
    let mut sets = Table::new(
        "A set of locks",
        "Free locks, taken through the Rust API. Medians in ms.",
        &["Store", "One", "Three"],
    );
    let many = bench.options.locks.get();
    for kind in [Kind::Lease, Kind::Redis] {
        let (site, store) = (bench.site().await?, Store::start(kind).await?);
        let name = store.route.kind.name("");
        let template =
            LockTemplate::new("exports", serde_json::from_value(json!({"backend": store.route.backend("")}))?);
        transport::call(site.api().create(&Default::default(), &template)).await?;
        let (few, _) = take_ids(&site, &store, many.div_ceil(10), &mut table).await?;
        let (each, writes) = take_ids(&site, &store, many, &mut table).await?;
        let check = Check::ratio(format!("{name}: ms for each ID"), each, NOISE, "a tenth as many", few);
        report.judge(Target::Ids, check.full_size(many >= 5000));
        report.judge(Target::Writes, Check::at_most(format!("{name}: for an ID"), writes, 11.0));

        let [one, three] = time_sets(bench, &site, &store).await?;
        sets.row(json!([name, one, three]));
        report.judge(Target::Set, Check::ratio(format!("{name}: three free locks"), three, 2.5, "one lock", one));
    }
    report.add(table);
    report.add(sets);
    Ok(())
}

/// Returns the milliseconds and the API writes for each.
async fn take_ids(site: &Site<'_>, store: &Store, count: usize, table: &mut Table) -> Result<(f64, f64)> {
    let mib_before = resident_mib(&site.operator)?;
    let calls = Calls::read(&site.client).await?;
    let start = Instant::now();
    let visits =
        stream::iter(0..count).map(|number| visit(site, Request::new(&format!("exports:Acme GmbH/{count}/{number}"))));
    let acquisitions: Vec<_> = visits.buffer_unordered(CONTENDERS).try_collect().await?;
    let each = millis(start.elapsed()) / count as f64;

    sleep(AFTERMATH).await;
    let calls = calls.since(&site.client).await?;
    let [writes, lease_writes] = [calls.writes(), calls.on_leases()[1]].map(|total| total / count as f64);
    eprintln!("  {}", calls.describe_writes(count));
    // The operator's own election has a Lease too.
    let leases = count_objects::<Lease>(site).await?.saturating_sub(1);
    let objects = count_objects::<DistributedLock>(site).await? + count_objects::<LockClaim>(site).await?;
    let keys = match store.route.kind {
        Kind::Redis => redis::cmd("DBSIZE").query(&mut redis::Client::open(redis_url(store.route.ports[0]))?)?,
        _ => leases,
    };
    let acquire = acquisitions.into_iter().map(millis).collect::<Samples>().p50();
    let mib_after = resident_mib(&site.operator)?;
    let row = json!([
        store.route.kind.name(""),
        count,
        each,
        acquire,
        writes,
        lease_writes,
        objects,
        keys,
        mib_before,
        mib_after
    ]);
    eprintln!("  {row}");
    table.row(row);
    Ok((each, if store.route.kind == Kind::Lease { writes + lease_writes } else { writes }))
}

/// The medians for one lock and for three, taken in turn so that both meet the same conditions.
async fn time_sets(bench: &Bench, site: &Site<'_>, store: &Store) -> Result<[f64; 2]> {
    let mut names = Vec::new();
    for _ in 0..4 {
        names.push(site.lock(store.route.spec()).await?.name);
    }
    let requests = [Request::new(&names[0]), Request::new(&names[1]).also(&names[2]).also(&names[3])];
    let mut samples = [Samples::default(), Samples::default()];
    for _ in 0..bench.samples(2) {
        for (request, samples) in requests.iter().zip(&mut samples) {
            samples.push(visit(site, request.clone()).await?);
            sleep(10 * REST).await;
        }
    }
    Ok(samples.map(|samples| samples.p50()))
}

/// Returns how long the taking took.
async fn visit(site: &Site<'_>, request: Request) -> Result<Duration> {
    let start = Instant::now();
    let mut contender = Contender::new(site.client.clone(), &site.namespace, request, Patience::Unlimited);
    let guard = patiently("a grant", async { Ok(contender.acquire(|_| {}).await?) }).await?;
    let took = start.elapsed();
    guard.release().await?;
    Ok(took)
}

async fn count_objects<K>(site: &Site<'_>) -> Result<usize>
where
    K: transport::Watchable + kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
{
    Ok(transport::call(site.api::<K>().list_metadata(&Default::default())).await?.items.len())
}
