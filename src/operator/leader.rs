//! Picks one operator to do the work. It only saves work: the ledger is safe with any number of them, so a leader that
//! cannot reach the API server carries on until it sees a successor.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use nix::unistd::{Pid, gethostname};
use sha2::{Digest, Sha256};
use tokio::{sync::watch, time::timeout};

use super::context::Context;
use crate::{
    api::{
        Tenure,
        condition::Fault,
        election::{CLUSTER_ELECTION, NAMESPACE_ELECTION},
        timing::seconds,
    },
    backend::{Acquisition, Hold, Settings},
    transport::{self, ApiError, Refusals},
};

const LEASE_SECONDS: i32 = 4;
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_millis(1500);

pub struct Election {
    context: Arc<Context>,
    leases: Api<Lease>,
    name: String,
    identity: String,
    hold: Box<dyn Hold>,
}

impl Election {
    /// An operator that comes back under its `identity` leads again at once. In a pod, the default one does that too.
    pub fn new(
        context: Arc<Context>,
        namespace: &str,
        served: &[String],
        identity: Option<String>,
    ) -> Result<Self, Fault> {
        let name = lease_name(namespace, served);
        let settings = Settings::new(namespace, &Default::default(), Default::default());
        let store = context.stores.open(&settings)?;
        let id = identity.unwrap_or_else(|| format!("{}_{}", gethostname().unwrap_or_default().display(), Pid::this()));
        let hold = store.hold(&name, &Tenure { id: id.clone(), lease_seconds: LEASE_SECONDS });
        Ok(Self { leases: Api::namespaced(context.client.clone(), namespace), context, name, identity: id, hold })
    }

    pub async fn campaign(&mut self, leadership: &watch::Sender<bool>) {
        let mut is_first = true;
        let mut refusals = Refusals::default();
        loop {
            let reply = timeout(CALL_DEADLINE, self.hold.acquire()).await;
            let is_refused = matches!(&reply, Ok(Err(fault)) if !fault.is_unanswered());
            if is_refused || matches!(reply, Ok(Ok(_))) {
                self.context.limiter.note_answer();
            }
            let has_lasted = refusals.note(is_refused, Instant::now());
            let (leads, retry_in) = match reply {
                Ok(Ok(Acquisition::Held { .. })) => (true, None),
                Ok(Ok(Acquisition::Busy { .. })) if *leadership.borrow() && self.context.has_pinned_keys() => {
                    self.take_back().await;
                    (true, None)
                }
                Ok(Ok(Acquisition::Busy { retry_in })) => (false, Some(retry_in)),
                // A brief refusal must promote no standby.
                Ok(Err(fault)) if has_lasted || is_refused && is_first => {
                    if !*leadership.borrow() {
                        tracing::warn!("working without leader election: {fault}");
                    }
                    (true, None)
                }
                // With no word of a rival yet, work: the watches then say what is wrong.
                _ => (is_first || *leadership.borrow(), None),
            };
            if leadership.send_if_modified(|led| std::mem::replace(led, leads) != leads) || is_first {
                tracing::info!("{}", if leads { "leading" } else { "standing by: another operator leads" });
            }
            is_first = false;
            self.context.metrics.leader.set(leads.into());
            self.context.is_ready.fetch_or(retry_in.is_some(), Ordering::Relaxed);
            match retry_in {
                Some(retry_in) => _ = timeout(retry_in.min(RENEW_INTERVAL), self.hold.changed()).await,
                None if leads || is_refused => tokio::time::sleep(RENEW_INTERVAL).await,
                None => self.wait_out_outage().await,
            }
        }
    }

    /// The leader could not renew during an outage either. A standby gives it a whole lease afterwards, because a
    /// needless change of leader frees every key that lives in one of the leader's connections.
    async fn wait_out_outage(&self) {
        let read = || transport::call_within(CALL_DEADLINE, self.leases.get_opt(&self.name));
        let mut answered_since = Instant::now();
        while answered_since.elapsed() < seconds(LEASE_SECONDS) {
            tokio::time::sleep(RENEW_INTERVAL).await;
            if matches!(read().await, Err(ApiError::Unavailable(_))) {
                answered_since = Instant::now();
            }
        }
    }

    /// No other operator can renew a key that lives in one of our connections. So a leader that has such keys, and was
    /// replaced while it was cut off, takes the lead again. If this fails, both work until the next try.
    async fn take_back(&mut self) {
        tracing::info!("taking the lead back, as only this operator can renew the keys that its connections hold");
        if let Ok(mut lease) = transport::call_within(CALL_DEADLINE, self.leases.get(&self.name)).await {
            lease.spec.get_or_insert_default().holder_identity = Some(self.identity.clone());
            _ = transport::call_within(CALL_DEADLINE, self.leases.replace(&self.name, &Default::default(), &lease))
                .await;
        }
    }

    pub async fn resign(&mut self) {
        _ = timeout(CALL_DEADLINE, self.hold.release()).await;
    }
}

/// Operators stand by for one another only if they serve the very same namespaces.
fn lease_name(home: &str, served: &[String]) -> String {
    let served = BTreeSet::from_iter(served.iter().map(String::as_str));
    match Vec::from_iter(served).as_slice() {
        [] => CLUSTER_ELECTION.into(),
        [only] if *only == home => NAMESPACE_ELECTION.into(),
        served => {
            let digest = Sha256::digest(served.join(","));
            format!("{}.{NAMESPACE_ELECTION}", hex::encode(&digest[..8]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(served: &[&str]) -> String {
        lease_name("home", &served.iter().map(|namespace| namespace.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn each_set_of_namespaces_has_an_election_of_its_own() {
        let names = [&[][..], &["home"], &["a"], &["home", "a"], &["home", "b"]].map(name);
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len(), "{names:?}");
    }

    #[test]
    fn the_name_depends_on_neither_the_order_nor_the_build() {
        assert_eq!(name(&["home", "a", "a"]), "88abfab3233c08db.namespace.operator.distlock.dev");
    }
}
