//! The parts of a run. Each stands alone, and stops what it started.

mod commands;
mod crowd;
mod far;
mod floor;
mod foreign;
mod idle;
mod ids;
mod interfaces;
mod memory;
mod once;
mod outage;
mod overload;
mod pods;
mod queue;
mod rivals;
mod scale;
mod stall;
mod stores;

use anyhow::Result;
use xtask::bench::Part;

use crate::{Bench, report::Report};

pub async fn run(part: Part, bench: &Bench, report: &mut Report) -> Result<()> {
    match part {
        Part::Floor => floor::run(bench, report).await,
        Part::Stores => stores::run(bench, report).await,
        Part::Commands => commands::run(bench, report).await,
        Part::Far => far::run(bench, report).await,
        Part::Interfaces => interfaces::run(bench, report).await,
        Part::Memory => memory::run(bench, report).await,
        Part::Foreign => foreign::run(bench, report).await,
        Part::Pods => pods::run(bench, report).await,
        Part::Queue => queue::run(bench, report).await,
        Part::Once => once::run(bench, report).await,
        Part::Rivals => rivals::run(bench, report).await,
        Part::Crowd => crowd::run(bench, report).await,
        Part::Stall => stall::run(bench, report).await,
        Part::Outage => outage::run(bench, report).await,
        Part::Overload => overload::run(bench, report).await,
        Part::Scale => scale::run(bench, report).await,
        Part::Ids => ids::run(bench, report).await,
        Part::Idle => idle::run(bench, report).await,
    }
}
