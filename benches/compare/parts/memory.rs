//! The operator's memory for held locks and for pods, at rest and at a restart.

use std::time::Duration;

use anyhow::Result;
use distlock::api::{DistributedLock, timing::Lease};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    census::Census,
    pod,
    report::{Check, Report, Table, Target},
    site::{Site, WRITERS},
    timing::until,
    usage::{peak_mib, resident_mib, sizing_rule_mib},
};

/// A new operator has given its spare memory back by then.
const AFTER_RESTART: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug)]
enum Load {
    /// On the Lease, each with a standing holder.
    HeldLocks,
    /// Gated, and all behind one holder.
    WaitingPods,
}

impl Load {
    fn locks(self, count: usize) -> usize {
        match self {
            Self::HeldLocks => count,
            Self::WaitingPods => 1,
        }
    }
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let method = format!(
        "The leader is killed, and a standby takes over. The peak is the standby's, and so is the memory at rest, \
         {AFTER_RESTART:?} after it has renewed every lock. Held locks are on the Lease at the default lease. Pods wait behind one holder."
    );
    let columns = &["Load", "Count", "At rest, MiB", "Peak at a restart", "The first operator's peak", "Sizing rule"];
    let mut table = Table::new("Memory", method, columns);
    let many = (2 * bench.options.locks.get()).div_ceil(5);
    for load in [Load::WaitingPods, Load::HeldLocks] {
        for count in [many.div_ceil(10), many] {
            let site = bench.site().await?;
            add_load(&site, load, count).await?;
            let rule = sizing_rule_mib(load.locks(count), count - load.locks(count));
            let first_peak = peak_mib(&site.operator)?;
            let standby = site.start_standby()?;
            site.operator.kill()?;
            wait_for_renewals(&site, load.locks(count)).await?;
            sleep(AFTER_RESTART).await;
            let (rest, peak) = (resident_mib(&standby)?, peak_mib(&standby)?);
            table.row(json!([format!("{load:?}"), count, rest, peak, first_peak, rule]));

            let measure = format!("{count} {load:?}: peak MiB");
            report.judge(Target::Restart, Check::ratio(&measure, peak, 1.5, "at rest", rest).full_size(many >= 2000));
            report.judge(Target::Sizing, Check::at_most(measure, peak.max(first_peak), rule));
        }
    }
    report.add(table);
    Ok(())
}

/// Until each lock shows an expiry that the last operator cannot have written.
async fn wait_for_renewals(site: &Site<'_>, locks: usize) -> Result<()> {
    let beyond_the_last = Timestamp::now() + Lease::DEFAULT.duration() + Duration::from_secs(1);
    Census::start(site).until("renewals", locks, |_, seen| seen.expires_at > Some(beyond_the_last)).await
}

async fn add_load(site: &Site<'_>, load: Load, count: usize) -> Result<()> {
    let held = json!({"holderPolicy": {"holder": "standing"}});
    match load {
        Load::HeldLocks => {
            let census = Census::start(site);
            site.locks("held", count, held).await?;
            census.until("grants", count, |_, seen| seen.token.is_some()).await
        }
        Load::WaitingPods => {
            let lock = site.lock(held).await?.name;
            let creations = stream::iter(0..count).map(|_| pod::create_gated(site, &lock));
            creations.buffer_unordered(WRITERS).try_for_each(async |_| Ok(())).await?;
            until("a queue of all the pods", async || {
                let ledger = site.api::<DistributedLock>().get(&lock).await?.status;
                Ok(ledger.and_then(|ledger| ledger.waiting) == Some(count.try_into()?))
            })
            .await
        }
    }
}
