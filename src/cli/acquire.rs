//! `distlock acquire`: a hold that outlives this process, for a pipeline whose steps are separate processes.

use std::io::{self, Write};

use clap::Args;

use super::{
    Cluster, Failure,
    bid::Bid,
    exit,
    interrupt::{block_on_with_signals, unless_interrupted},
    output::span,
    say, values,
};
use crate::api::timing::seconds;

const EPILOGUE: &str = "\
It prints only the claim's name on standard output. Nothing stops your script when the time is up, so prefer `run`
if one command can do the work. The exit codes are those of `run`.

Example:
  claim=$(distlock acquire staging --ttl 30m)
  ./deploy.sh && distlock renew \"$claim\" --ttl 10m && ./smoke-test.sh
  distlock release \"$claim\"";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Acquire {
    /// How long to hold the lock unless released, counted from the grant: seconds, or a duration such as 10m
    #[arg(long, value_name = "DURATION", value_parser = values::ttl_seconds)]
    ttl: i32,

    #[command(flatten)]
    bid: Bid,
}

impl Acquire {
    pub(super) fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let lock = self.bid.lock.to_string();
        let mut request = self.bid.request();
        request.ttl_seconds = Some(self.ttl);
        block_on_with_signals(async |signals| {
            let granted = self.bid.place(cluster, request, signals, async |it| it.acquire_unless_enclosed().await);
            let guard = granted.await?;
            if let Err(error) = io::stdout().write_all(format!("{}\n", guard.claim_name()).as_bytes()) {
                let fate = match unless_interrupted(guard.release(), signals).await {
                    Some(Ok(())) => "is released again",
                    _ => "stays held until its time is up",
                };
                return Err(Failure::new(
                    exit::FAILURE,
                    format!("cannot print the claim's name: {error}; {lock:?} {fate}"),
                ));
            }
            say(format!("holding {lock:?} for {}, with the fencing token {}", span(seconds(self.ttl)), guard.token()));
            Ok(0)
        })
    }
}
