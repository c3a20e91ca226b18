//! Picks one operator to do the work. It only saves work: the ledger is safe with any number of them, so a leader that
//! cannot reach the API server carries on until it sees a successor.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use sha2::{Digest, Sha256};
use tokio::{sync::watch, time::timeout};

use super::Context;
use crate::{
    api::{
        Tenure,
        condition::{Fault, FaultKind},
    },
    backend::{Acquisition, Hold, Settings, Store},
    transport::{self, Refusals},
};

/// The Leases of operators that serve every namespace, and of those that serve some. Neither can be a lock's default key.
pub const CLUSTER_ELECTION: &str = "operator.distlock.dev";
pub const NAMESPACE_ELECTION: &str = "namespace.operator.distlock.dev";

const LEASE_SECONDS: i32 = 4;
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_millis(1500);

pub struct Election {
    context: Arc<Context>,
    leases: Api<Lease>,
    name: String,
    host: String,
    store: Arc<dyn Store>,
    hold: Box<dyn Hold>,
}

impl Election {
    pub fn new(context: Arc<Context>, namespace: &str, served: &[String]) -> Result<Self, Fault> {
        let name = lease_name(namespace, served);
        let settings =
            Settings { namespace: namespace.into(), backend: Default::default(), secrets: Default::default() };
        let store = context.stores.open(&settings)?;
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let hold = store.hold(&name, &identity(format!("{host}_{}", Pid::this())));
        Ok(Self { leases: Api::namespaced(context.client.clone(), namespace), context, name, host, store, hold })
    }

    pub async fn campaign(&mut self, leadership: &watch::Sender<bool>) {
        let (mut is_first, mut is_buried, mut refusals) = (true, false, Refusals::default());
        loop {
            is_buried = is_buried || self.bury_predecessor().await.is_some();
            let reply = timeout(CALL_DEADLINE, self.hold.acquire()).await;
            let is_refused = matches!(&reply, Ok(Err(fault)) if fault.kind != FaultKind::StoreUnreachable);
            let has_lasted = refusals.note(is_refused, Instant::now());
            let (leads, retry_in) = match reply {
                Ok(Ok(Acquisition::Held { .. })) => (true, None),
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
                Some(retry_in) => _ = timeout(retry_in, self.hold.changed()).await,
                None => tokio::time::sleep(RENEW_INTERVAL).await,
            }
        }
    }

    pub async fn resign(&mut self) {
        _ = timeout(CALL_DEADLINE, self.hold.release()).await;
    }

    /// A leader that ran on this host and has died need not be waited out, which short leases could not afford.
    /// `None` if a call failed.
    async fn bury_predecessor(&self) -> Option<()> {
        let lease = transport::call_within(CALL_DEADLINE, self.leases.get_opt(&self.name)).await.ok()?;
        let Some(dead) = lease.and_then(|it| it.spec?.holder_identity).filter(|it| self.is_dead_neighbour(it)) else {
            return Some(());
        };
        timeout(CALL_DEADLINE, self.store.hold(&self.name, &identity(dead)).release()).await.ok()?.ok()
    }

    fn is_dead_neighbour(&self, identity: &str) -> bool {
        let pid = identity.strip_prefix(&self.host).and_then(|rest| rest.strip_prefix('_')?.parse().ok());
        pid.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH))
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
            let prefix: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
            format!("{prefix}.{NAMESPACE_ELECTION}")
        }
    }
}

fn identity(id: String) -> Tenure {
    Tenure { id, lease_seconds: LEASE_SECONDS }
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
