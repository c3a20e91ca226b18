//! Probes and metrics.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::net::TcpListener;

use super::context::Context;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The liveness probe checks neither the API server nor any store, because restarting the operator would not fix them.
pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let ready = async |State(context): State<Arc<Context>>| match context.is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "it has not yet listed locks, claims and pods; the log says why\n"),
    };
    let metrics =
        async |State(context): State<Arc<Context>>| ([(CONTENT_TYPE, OPEN_METRICS)], context.metrics.render());
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
    // It never ends: a failure to accept is waited out.
    _ = axum::serve(listener, routes.with_state(context)).await;
}
