//! Every backend and recipe, beside the same lock taken directly.

mod cost;
mod speed;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use self::{
    cost::Cost,
    speed::{CONTENDERS, DirectSpeed, SHORT_LEASE_SECONDS, Speed},
};
use crate::{
    Bench,
    report::{Check, Report, Series, Table, Target},
    site::Site,
    store::{Kind, Route, Store},
};

struct Measured {
    name: String,
    route: Route,
    recipe: &'static str,
    speed: Speed,
    direct: DirectSpeed,
    cost: Cost,
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let filters = &bench.options.backends;
    let is_chosen = |name: String| {
        filters.is_empty() || filters.iter().any(|text| name.to_lowercase().contains(&text.to_lowercase()))
    };
    let chosen = |kind: Kind| kind.recipes().iter().copied().filter(move |recipe| is_chosen(kind.name(recipe)));
    let kinds: Vec<_> = Kind::ALL.into_iter().filter(|kind| chosen(*kind).next().is_some()).collect();
    ensure!(!kinds.is_empty(), "no backend's name contains any of {filters:?}");

    let (site, mut stores, mut all) = (bench.site().await?, Vec::new(), Vec::new());
    for kind in kinds {
        let mut store = match Store::start(kind).await {
            Ok(store) => store,
            Err(error) => {
                report.fail(&format!("stores: {kind:?}"), &error);
                continue;
            }
        };
        for recipe in chosen(kind) {
            match measure(bench, &site, &mut store, recipe).await {
                Ok(measured) => all.push(measured),
                Err(error) => report.fail(&format!("stores: {}", kind.name(recipe)), &error),
            }
        }
        // They stay, idle, so that all can wait out a crashed holder side by side.
        stores.push(store);
    }

    let mut recoveries = Vec::new();
    let recover = async |(it, index): (&Measured, u32)| {
        // One after another, as a crowd that starts at once could overrun so short a lease.
        sleep(Duration::from_millis(150) * index).await;
        speed::recovery(&site, it.route.backend(it.recipe)).await
    };
    let outcomes = join_all(all.iter().zip(0..).map(recover)).await;
    for (it, outcome) in all.iter().zip(outcomes) {
        let failed = |error: &anyhow::Error| report.fail(&format!("stores: recovery on {}", it.name), error);
        recoveries.push(outcome.inspect_err(failed).map_or(f64::NAN, |time| time.as_secs_f64()));
    }
    report.add(speed_table(&all, &recoveries));
    report.add(direct_table(&all));
    report.add(cost_table(&all));
    for it in &all {
        report.plot(&it.name, Series::Distlock, &it.speed.hand_off);
        it.direct.hand_off.iter().for_each(|samples| report.plot(&it.name, Series::Direct, samples));
    }
    if let Some(on_lease) = all.iter().find(|it| it.route.kind == Kind::Lease) {
        let [free, queued] = on_lease.writes();
        report.judge(Target::Writes, Check::at_most("Lease: a grant on a free lock", free, 7.0));
        report.judge(Target::Writes, Check::at_most("Lease: a grant behind a holder", queued, 6.0));
    }
    let over_floor = |it: &Measured| it.speed.hand_off.p50() / it.speed.floor.p50();
    let slowest = all.iter().max_by(|one, other| over_floor(one).total_cmp(&over_floor(other)));
    let redis = all.iter().find(|it| it.route.kind == Kind::Redis);
    for (it, label, allowed) in [(redis, "", 4.0), (slowest, "the slowest, ", 6.0)] {
        let Some(Measured { name, speed, .. }) = it else { continue };
        let check = Check::ratio(
            format!("{label}{name}: p50 ms"),
            speed.hand_off.p50(),
            allowed,
            "a status write",
            speed.floor.p50(),
        );
        report.judge(Target::HandOff, check.full_size(label.is_empty() || filters.is_empty()));
    }
    Ok(())
}

impl Measured {
    /// The API writes for a grant on a free lock, and behind a holder.
    fn writes(&self) -> [f64; 2] {
        let Self { speed, cost, .. } = self;
        [speed.free_writes + cost.free.lease_writes, speed.queued_writes + cost.queued.lease_writes]
    }
}

async fn measure(bench: &Bench, site: &Site<'_>, store: &mut Store, recipe: &'static str) -> Result<Measured> {
    let (route, name) = (store.route.clone(), store.route.kind.name(recipe));
    let direct = DirectSpeed::measure(bench, site, &route, recipe).await?;
    let speed = Speed::measure(bench, site, route.backend(recipe)).await?;
    let cost = Cost::measure(site, store, recipe).await?;
    eprintln!("  {name}: hand-off p50 {:.2} ms", speed.hand_off.p50());
    Ok(Measured { name, route, recipe, speed, direct, cost })
}

fn speed_table(all: &[Measured], recoveries: &[f64]) -> Table {
    let method = format!(
        "Times are in ms. Acquire: `Contender::acquire` on a free lock. Hand-off: from calling `Guard::release` until \
         the acquire of the one waiter returns. The floor is a one-field status write, timed just before. Grants a \
         second: {CONTENDERS} contenders in a closed loop. Outside the Lease, a busy lock leaves its key alone for 140 ms every 2.3 s, \
         which shows in the slowest hand-offs and in the grants a second. Recovery: from dropping a guard just after a heartbeat, with a \
         {SHORT_LEASE_SECONDS} s lease, until the next grant. Sentinel has a primary, a replica and three Sentinels; \
         Cluster has one node; Redlock has three. The SQL servers sync each commit; Redis and the one ZooKeeper \
         server do not."
    );
    let columns = &[
        "Backend",
        "Acquire p50",
        "Hand-off p50",
        "p99",
        "max",
        "Floor p50",
        "Over floor",
        "Grants/s",
        "Recovery s",
        "Over lease",
    ];
    let mut table = Table::new("Backends, through the Rust API", method, columns);
    for (Measured { name, speed, .. }, recovery) in all.iter().zip(recoveries) {
        let Speed { acquire, hand_off, floor, grants_per_second, .. } = speed;
        let (p50, over_lease) = (hand_off.p50(), recovery / f64::from(SHORT_LEASE_SECONDS));
        table.row(json!([
            name,
            acquire.p50(),
            p50,
            hand_off.p99(),
            hand_off.max(),
            floor.p50(),
            p50 / floor.p50(),
            grants_per_second,
            recovery,
            over_lease
        ]));
    }
    table
}

fn direct_table(all: &[Measured]) -> Table {
    let method = "Times are in ms. The same drivers and servers, with no queue, token or renewal. A Redis waiter is \
                  woken by a message that the release publishes, and nobody waits for a replica or asks a Sentinel. \
                  A waiter that polls loses half its interval on average. Round trips are for an acquire and a release.";
    let columns = &["Backend", "Acquire p50", "Hand-off p50", "p99", "Round trips", "distlock's acquire, times this"];
    let mut table = Table::new("The same locks, directly in the store", method, columns);
    for Measured { name, direct, cost, speed, .. } in all {
        let (p50, p99) = match &direct.hand_off {
            Ok(samples) => (json!(samples.p50()), json!(samples.p99())),
            Err(statement) => (json!(format!("polls with {statement}")), json!(null)),
        };
        let acquire = direct.acquire.p50();
        table.row(json!([name, acquire, p50, p99, cost.direct_round_trips, speed.acquire.p50() / acquire]));
    }
    table
}

fn cost_table(all: &[Measured]) -> Table {
    let kinds = all
        .first()
        .map(|it| format!(" Beside the store's, a queued grant on {} wrote: {}.", it.name, it.speed.queued_kinds));
    let method = format!(
        "From a claim's creation to its deletion, on a free lock and behind a holder. API writes are by the API \
         server's count, without leader election. Round trips are medians, counted by proxies in a pass of their own \
         and summed over the servers; for the Lease they are its API calls, whose writes are in both columns.{}",
        kinds.unwrap_or_default()
    );
    let columns = &["Backend", "API writes, free", "API writes, queued", "Round trips, free", "Round trips, queued"];
    let mut table = Table::new("What one grant costs", method, columns);
    for measured in all {
        let Cost { free, queued, .. } = &measured.cost;
        let [free_writes, queued_writes] = measured.writes();
        table.row(json!([measured.name, free_writes, queued_writes, free.round_trips, queued.round_trips]));
    }
    table
}
