//! Crowds of holders, and an API server that stands still for as long as the default lease promises to ride out.
//!
//! Unlike one that drops packets, a stopped server finds every call that was made meanwhile waiting when it wakes.

use std::time::{Duration, Instant};

use anyhow::Result;
use distlock::api::timing::Lease;
use serde_json::json;
use tokio::time::{sleep, sleep_until};
use xtask::process::Server;

use crate::{
    Bench,
    census::Census,
    report::{Check, Report, Table, Target},
    site::{Site, WRITERS},
    store::{Kind, Store},
    timing::until,
};

const COMMANDS: usize = 300;
const STANDING: usize = 2000;
const STALL: Duration = Duration::from_secs(15);
/// By then every holder has been renewed or has been stopped.
const AFTERMATH: Duration = Duration::from_secs(20);

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "Each holder has a lock of its own at the default lease, and each `distlock run` is a process of its own. They \
         start as fast as they can. The API server gets SIGSTOP just before the first holder's renewal is due, and \
         SIGCONT {STALL:?} later. Losses are counted for {AFTERMATH:?} after that."
    );
    let mut table = Table::new("A stopped API server", method, &["Store", "Kind of holder", "Holders", "Lost"]);
    let stores = [Store::start(Kind::Lease).await?, Store::start(Kind::Redis).await?];
    for (kind, count) in [("`distlock run`", COMMANDS), ("standing", STANDING)] {
        for store in &stores {
            let site = bench.site().await?;
            let lost = match count {
                COMMANDS => lost_commands(&site, store).await?,
                _ => lost_standing_holders(&site, store).await?,
            };
            let name = store.route.kind.name("");
            eprintln!("{name}: {lost} of {count} {kind} holders lost");
            table.row(json!([name, kind, count, lost]));
            report.judge(Target::Stall, Check::at_most(format!("{name}: {kind} holders lost"), lost as f64, 0.0));
        }
    }
    report.add(table);
    Ok(())
}

async fn lost_commands(site: &Site<'_>, store: &Store) -> Result<usize> {
    let census = Census::start(site);
    let locks = site.locks("held", COMMANDS, store.route.spec()).await?;
    census.until("ready locks", COMMANDS, |_, seen| seen.is_ready).await?;

    let logs = xtask::scratch("commands")?;
    let first_start = Instant::now();
    let mut commands = Vec::new();
    for batch in locks.chunks(WRITERS) {
        let started = commands.len();
        for lock in batch {
            let mut command = site.distlock("run");
            command.args([&lock.name, "--", "sh", "-c", "echo at work; exec sleep 3600"]);
            commands.push(Server::spawn("distlock run", command, &logs.path().join(&lock.name))?);
        }
        until("the commands", async || Ok(commands[started..].iter().all(|it| it.log().contains("at work")))).await?;
    }
    stall(site, first_start, Lease::DEFAULT.heartbeat_interval()).await?;
    let has_ended = commands.iter().filter(|command| command.exit_status().is_some()).count();
    Ok(has_ended.max(census.count(|seen| seen.is_lost)))
}

async fn lost_standing_holders(site: &Site<'_>, store: &Store) -> Result<usize> {
    let census = Census::start(site);
    let first_start = Instant::now();
    let spec = json!({"backend": store.route.backend(""), "holderPolicy": {"holder": "standing"}});
    site.locks("held", STANDING, spec).await?;
    census.until("held locks", STANDING, |_, seen| seen.token.is_some()).await?;
    stall(site, first_start, Lease::DEFAULT.renewal_interval()).await?;
    // The census has had no news while its own watch was broken, so the locks are listed afresh.
    let census_after = Census::start(site);
    census_after.until("listed locks", STANDING, |_, _| true).await?;
    let before = census.locks();
    let after = census_after.locks();
    Ok(after
        .iter()
        .filter(|(name, seen)| seen.is_lost || before[*name].is_lost || seen.token != before[*name].token)
        .count())
}

async fn stall(site: &Site<'_>, first_start: Instant, interval: Duration) -> Result<()> {
    let intervals = (first_start.elapsed().as_secs_f64() / interval.as_secs_f64()).ceil() + 1.0;
    sleep_until((first_start + interval.mul_f64(intervals) - Duration::from_millis(50)).into()).await;
    site.cluster.api_server().freeze()?;
    sleep(STALL).await;
    site.cluster.api_server().thaw()?;
    sleep(AFTERMATH).await;
    Ok(())
}
