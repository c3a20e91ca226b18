//! `distlock operator`.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::filter_fn, prelude::*};

use super::{Cluster, Failure};

pub fn main(cluster: &Cluster) -> Result<u8, Failure> {
    let level = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // Libraries log URLs, Secrets that they fail to parse and raw replies, so no level lets them through.
    let own = filter_fn(|event| event.target().starts_with("distlock"));
    let output = tracing_subscriber::fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(level).with(own).with(output.with_writer(io::stderr)).init();

    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let shutdown =
            async { _ = futures::future::select(Box::pin(terminate.recv()), Box::pin(interrupt.recv())).await };
        crate::operator::run(cluster.connect().await?, cluster.namespace.clone(), shutdown).await;
        Ok(0)
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
