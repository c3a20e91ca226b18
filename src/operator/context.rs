//! What the workers of all locks share.

use std::sync::{Arc, atomic::AtomicBool};

use kube::Client;

use super::{events::Publisher, limiter::ApiLimiter, metrics::Metrics, secrets::SecretCache};
use crate::{backend::Stores, transport::Task};

pub struct Context {
    pub client: Client,
    pub limiter: ApiLimiter,
    pub stores: Stores,
    pub secrets: SecretCache,
    pub events: Publisher,
    pub metrics: Arc<Metrics>,
    /// It has stood by, or has listed what it serves.
    pub is_ready: AtomicBool,
    _limiter_clock: Task,
}

impl Context {
    pub fn new(client: Client) -> Self {
        let limiter = ApiLimiter::default();
        Self {
            stores: Stores::new(client.clone()),
            secrets: SecretCache::new(client.clone(), limiter.clone()),
            events: Publisher::start(client.clone(), limiter.clone()),
            metrics: Arc::new(Metrics::new()),
            is_ready: AtomicBool::new(false),
            _limiter_clock: Task::spawn(limiter.clone().keep_time()),
            limiter,
            client,
        }
    }
}
