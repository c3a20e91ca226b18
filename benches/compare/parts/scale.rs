//! Thousands of held locks, and a change of leader.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    calls::Calls,
    census::Census,
    lock::Lock,
    report::{Check, Report, Table, Target},
    site::{Site, WRITERS},
    store::{Kind, Store, redis_url},
    timing::patiently,
    usage::{CpuMeter, peak_mib, sizing_rule_mib},
};

/// For the smaller number of locks. Whole leases, so that each lock's renewals are counted in full.
const SHORT_HOLD: Duration = Duration::from_secs(60);

const CATCH_UP: Duration = Duration::from_secs(45);

/// Growth is set against the number of locks, and one run's figures vary by about this much.
const NOISE: f64 = 1.1;

/// Locks with standing holders.
struct Crowd<'a> {
    site: Site<'a>,
    store: Store,
    census: Census,
    locks: Vec<Lock>,
}

struct Figures {
    acquire_seconds: f64,
    mib: f64,
    cpu: f64,
    writes_per_second: f64,
    lost: f64,
    expired: f64,
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "Standing holders on Redis at the default lease. Acquired: from the first creation, by {WRITERS} writers, \
         until a watcher has seen every grant. CPU, as a share of one core, and writes are means over the hold. \
         Memory is the operator's peak. The hold begins once every expiresAt is 5 s ahead, or after {CATCH_UP:?}."
    );
    let columns = &[
        "Locks",
        "Acquired in s",
        "Held s",
        "MiB",
        "CPU %",
        "API server CPU %",
        "API writes/s",
        "Lost",
        "Ever expired",
        "Least s to expiry",
        "The same, while acquiring",
    ];
    let mut table = Table::new("Many held locks", method, columns);
    let (many, length) = (2 * bench.options.locks.get(), Duration::from_secs_f64(60.0 * bench.options.minutes));
    let few = many.div_ceil(10);
    let (_, small) = hold(bench, few, length.min(SHORT_HOLD), &mut table).await?;
    let held = hold(bench, many, length, &mut table).await;
    report.add(table);
    let (crowd, large) = held?;

    for (measure, measured, limit) in [
        ("holders lost", large.lost, 0.0),
        ("locks whose expiresAt was ever past", large.expired, 0.0),
        ("operator MiB", large.mib, 128.0),
        ("operator CPU %", large.cpu, 50.0),
    ] {
        let is_full_size = many >= 10_000 && bench.options.minutes >= 10.0;
        report.judge(Target::LongHold, Check::at_most(measure, measured, limit).full_size(is_full_size));
    }
    for (measure, measured, reference) in [
        ("s to acquire all", large.acquire_seconds, small.acquire_seconds),
        ("operator MiB", large.mib, small.mib),
        ("API writes/s", large.writes_per_second, small.writes_per_second),
    ] {
        let against = format!("{few} locks; a tenth is allowed for noise");
        let check = Check::ratio(measure, measured, NOISE * many as f64 / few as f64, &against, reference);
        report.judge(Target::Growth, check.full_size(many >= 10_000));
    }
    report.judge(
        Target::Sizing,
        Check::at_most(format!("{many} on Redis: peak MiB"), large.mib, sizing_rule_mib(many, 0)),
    );
    change_leader(&crowd, report).await
}

async fn hold<'a>(bench: &'a Bench, count: usize, length: Duration, table: &mut Table) -> Result<(Crowd<'a>, Figures)> {
    let (site, store) = (bench.site().await?, Store::start(Kind::Redis).await?);
    let (census, start) = (Census::start(&site), Instant::now());
    let spec = json!({"backend": store.route.backend(""), "holderPolicy": {"holder": "standing"}});
    let locks = site.locks("held", count, spec).await?;
    census.until("grants", count, |_, seen| seen.token.is_some()).await?;
    let acquire_seconds = start.elapsed().as_secs_f64();
    // Grants go before reports, so the reports that waited behind them are given time to catch up.
    let (while_acquiring, caught_up) = (census.least_seconds_left(), Instant::now() + CATCH_UP);
    loop {
        census.reset();
        if census.least_seconds_left() > 5.0 || Instant::now() > caught_up {
            break;
        }
        sleep(Duration::from_secs(1)).await;
    }
    eprintln!("  {count} locks acquired in {acquire_seconds:.1} s; holding them for {length:.0?}");

    let (calls, start) = (Calls::read(&site.client).await?, Instant::now());
    let (operator, api_server) = (CpuMeter::start(&site.operator)?, CpuMeter::start(site.cluster.api_server())?);
    sleep(length).await;
    let figures = Figures {
        acquire_seconds,
        mib: peak_mib(&site.operator)?,
        cpu: operator.percent_of_a_core()?,
        writes_per_second: calls.since(&site.client).await?.writes() / start.elapsed().as_secs_f64(),
        lost: census.count(|seen| seen.is_lost) as f64,
        expired: census.ever_expired() as f64,
    };
    let Figures { mib, cpu, writes_per_second, lost, expired, .. } = figures;
    let (api_cpu, least) = (api_server.percent_of_a_core()?, census.least_seconds_left());
    table.row(json!([
        count,
        acquire_seconds,
        length.as_secs_f64(),
        mib,
        cpu,
        api_cpu,
        writes_per_second,
        lost,
        expired,
        least,
        while_acquiring
    ]));
    Ok((Crowd { site, store, census, locks }, figures))
}

async fn change_leader(Crowd { site, store, census, locks }: &Crowd<'_>, report: &mut Report) -> Result<()> {
    let mut redis = redis::Client::open(redis_url(store.route.ports[0]))?.get_multiplexed_async_connection().await?;
    redis.set_response_timeout(Duration::from_secs(20));
    let mut ask_expiries = redis::pipe();
    locks.iter().for_each(|lock| _ = ask_expiries.cmd("PEXPIRETIME").arg(&lock.key));
    let (standby, lost_before) = (site.start_standby()?, census.count(|seen| seen.is_lost));
    census.reset();
    let start = Instant::now();
    site.operator.kill()?;

    // The dead leader's last writes have arrived by then, and the standby still waits for its Lease.
    sleep(Duration::from_secs(1)).await;
    let statuses = census.locks().clone();
    let keys = ask_expiries.query_async::<Vec<i64>>(&mut redis).await?;
    let in_store = patiently("every key's renewal", async {
        while ask_expiries.query_async::<Vec<i64>>(&mut redis).await?.iter().zip(&keys).any(|(now, then)| now <= then) {
            sleep(Duration::from_millis(500)).await;
        }
        Ok(start.elapsed().as_secs_f64())
    });
    let in_status = async {
        let renewals = census.until("renewals", locks.len(), |name, seen| {
            seen.is_lost || statuses.get(name).is_some_and(|then| seen.expires_at > then.expires_at)
        });
        renewals.await.map(|()| start.elapsed().as_secs_f64())
    };
    let (in_store, in_status) = tokio::try_join!(in_store, in_status)?;

    let lost = census.count(|seen| seen.is_lost) - lost_before;
    let method = "From SIGKILL to the leader, with a standby running, until the last lock has been renewed.";
    let columns =
        &["Locks", "In Redis, s", "In status, s", "New leader's MiB", "Lost", "Ever expired", "Least s to expiry"];
    let mut table = Table::new("A change of leader", method, columns);
    table.row(json!([
        locks.len(),
        in_store,
        in_status,
        peak_mib(&standby)?,
        lost,
        census.ever_expired(),
        census.least_seconds_left()
    ]));
    report.add(table);
    let check = Check::at_most("holders lost in a change of leader", lost as f64, 0.0);
    report.judge(Target::Growth, check.full_size(locks.len() >= 10_000));
    Ok(())
}
