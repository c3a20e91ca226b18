//! `distlock operator`.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    time::Duration,
};

use clap::{Args, ValueEnum};
use tokio::{
    net::TcpListener,
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::{EnvFilter, filter::filter_fn, prelude::*};

use super::{Cluster, Failure, cluster::connect, exit, finalizers::Scope, values::holder_name};
use crate::{operator, transport::Options};

/// Every holder's renewal waits on the operator's few watches, so no overloaded server may put those off for long.
const RETRY_AFTER_LIMIT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Operator {
    #[command(flatten)]
    scope: Scope,

    /// Serve /healthz, /readyz and /metrics on this address, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,

    /// This operator's name in leader election, which must be unique. A leader that restarts under the same name leads
    /// again at once [default: HOST_PID]
    #[arg(long, value_name = "NAME", value_parser = holder_name)]
    identity: Option<String>,

    /// How to write the log. RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Operator {
    pub(super) fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        start_log(self.log_format);
        super::run_on(Runtime::new()?, async {
            let client = connect(&Options { retry_after_limit: Some(RETRY_AFTER_LIMIT), ..cluster.options() }).await?;
            let listener = self.listener().await?;
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let shutdown =
                async { _ = futures::future::select(Box::pin(terminate.recv()), Box::pin(interrupt.recv())).await };
            let home = cluster.namespace(&client);
            let options = operator::Options {
                home,
                namespaces: self.scope.namespaces(cluster),
                identity: self.identity,
                listener,
            };
            operator::run(client, options, shutdown).await;
            Ok(0)
        })
    }

    async fn listener(&self) -> Result<Option<TcpListener>, Failure> {
        let Some(address) = self.listen else { return Ok(None) };
        let refusal = |error| format!("cannot listen on {address}: {error}; choose another address with --listen");
        TcpListener::bind(address).await.map(Some).map_err(|error| Failure::new(exit::FAILURE, refusal(error)))
    }
}

fn start_log(format: LogFormat) {
    let level = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // Libraries log URLs, Secrets that they fail to parse and raw replies, so no level lets them through.
    let own = filter_fn(|event| event.target().starts_with("distlock"));
    let output = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    let output = match format {
        // Left alone, the layer has colour unless NO_COLOR is set.
        LogFormat::Text if io::stderr().is_terminal() => output.boxed(),
        LogFormat::Text => output.with_ansi(false).boxed(),
        LogFormat::Json => output.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(level).with(own).with(output).init();
}
