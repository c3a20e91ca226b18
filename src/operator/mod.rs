//! Carries out what the arbiter decides: watches, one reconcile loop per lock, Secrets and leadership.

mod decode;
mod dispatch;
mod events;
mod leader;
mod link;
mod reconcile;
mod resources;
mod secrets;

use std::{sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;

use self::{leader::Election, secrets::SecretCache};
use crate::{arbiter::Now, backend::Stores};

/// What all reconcile loops share.
struct Context {
    client: Client,
    stores: Stores,
    secrets: SecretCache,
}

/// Serves the locks of one namespace, or of all, until `shutdown` resolves. Holders are not disturbed by its end.
pub async fn run(client: Client, namespace: Option<String>, shutdown: impl Future<Output = ()>) {
    let (stores, secrets) = (Stores::new(client.clone()), SecretCache::new(client.clone()));
    let context = Arc::new(Context { client, stores, secrets });
    let (leadership, mut is_leading) = watch::channel(false);
    let mut election = match Election::new(&context, namespace.as_deref()) {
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
    let work = async {
        while is_leading.has_changed().is_ok() && is_leading.wait_for(|leads| *leads).await.is_ok() {
            let mut is_leading = is_leading.clone();
            let stand_down = async move { _ = is_leading.wait_for(|leads| !*leads).await };
            dispatch::serve(&context, namespace.as_deref(), stand_down).await;
        }
    };
    tokio::join!(campaign, work);
    election.resign().await;
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}
