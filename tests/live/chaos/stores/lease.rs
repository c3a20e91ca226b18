use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde_json::json;

use super::*;
use crate::harness::block_on;

/// The API server's faults are this store's too.
pub struct Leases(pub Api<Lease>);

impl Store for Leases {
    fn servers(&self) -> Vec<&Server> {
        Vec::new()
    }

    fn proxies(&self) -> Arc<[Proxy]> {
        proxies_to([])
    }

    fn spec(&self, _: &[u16]) -> Value {
        json!({"kubernetes": {}})
    }

    fn wait_until_serving(&self) {}

    fn wipe(&self) {
        if block_on(self.0.get_opt(KEY)).unwrap().is_some() {
            block_on(self.0.delete(KEY, &Default::default())).unwrap();
        }
    }

    fn leftovers(&self) -> Vec<String> {
        let owner = block_on(self.0.get_opt(KEY)).unwrap().and_then(|lease| lease.spec?.holder_identity);
        owner.into_iter().filter(|owner| !owner.is_empty()).map(|owner| format!("the Lease of {owner}")).collect()
    }
}
