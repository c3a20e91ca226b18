//! Carries out what the arbiter decides: watches, one reconcile loop per lock, pods, Secrets, leadership and metrics.

mod changes;
mod decode;
mod decode_pod;
mod dispatch;
mod events;
mod http;
mod lanes;
mod leader;
mod link;
mod lookout;
mod metrics;
mod pods;
mod reconcile;
mod resources;
mod secrets;
mod uninstall;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::{net::TcpListener, sync::watch};

use self::{events::Publisher, lanes::Lanes, leader::Election, metrics::Metrics, secrets::SecretCache};
pub use self::{
    leader::{CLUSTER_ELECTION, NAMESPACE_ELECTION},
    uninstall::remove_finalizers,
};
use crate::{arbiter::Now, backend::Stores, transport::Task};

pub struct Options {
    /// Where the leader's Lease is.
    pub home: String,
    /// The namespaces to serve; with none, all.
    pub namespaces: Vec<String>,
    /// For probes and metrics.
    pub listener: Option<TcpListener>,
}

/// What all reconcile loops share.
struct Context {
    client: Client,
    lanes: Lanes,
    stores: Stores,
    secrets: SecretCache,
    events: Publisher,
    metrics: Arc<Metrics>,
    /// It has stood by, or has listed what it serves.
    is_ready: AtomicBool,
}

/// Serves locks until `shutdown` resolves. Holders are not disturbed by its end.
pub async fn run(client: Client, options: Options, shutdown: impl Future<Output = ()>) {
    let context = Arc::new(Context {
        lanes: Lanes::default(),
        stores: Stores::new(client.clone()),
        secrets: SecretCache::new(client.clone()),
        events: Publisher::start(client.clone()),
        metrics: Arc::new(Metrics::new()),
        is_ready: AtomicBool::new(false),
        client,
    });
    let _http = options.listener.map(|listener| Task::spawn(http::serve(listener, context.clone())));
    let (leadership, is_leading) = watch::channel(false);
    let mut election = match Election::new(context.clone(), &options.home, &options.namespaces) {
        Ok(election) => election,
        Err(fault) => return tracing::error!("cannot take part in leader election: {fault}"),
    };

    let campaign = async {
        tokio::select! {
            () = election.campaign(&leadership) => {}
            () = shutdown => tracing::info!("shutting down"),
        }
        drop(leadership);
    };
    let work =
        dispatch::scopes(&options.namespaces).into_iter().map(|scope| serve(&context, scope, is_leading.clone()));
    tokio::join!(campaign, join_all(work));
    election.resign().await;
}

async fn serve(context: &Arc<Context>, scope: Option<&str>, mut is_leading: watch::Receiver<bool>) {
    while is_leading.has_changed().is_ok() && is_leading.wait_for(|leads| *leads).await.is_ok() {
        let mut is_leading = is_leading.clone();
        dispatch::serve(context, scope, async move { _ = is_leading.wait_for(|leads| !*leads).await }).await;
    }
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}
