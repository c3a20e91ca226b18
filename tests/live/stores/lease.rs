use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::{
    harness::{CLUSTER, block_on, connect},
    suite::{Rig, Subject, Template},
};

pub fn subject() -> Subject {
    Subject::new(&[CLUSTER.port()], |_| json!({"kubernetes": {}})).with_listing(|text| {
        let listed = block_on(leases().list(&Default::default())).unwrap();
        listed.iter().map(Lease::name_any).filter(|name| name.contains(text)).collect()
    })
}

/// Those of the namespace in which a `Rig` works.
fn leases() -> Api<Lease> {
    Api::namespaced(connect(CLUSTER.kubeconfig()), "default")
}

conformance!(conformance, subject(), [basics, restarts, proxied, raises, skew]);
conformance!(templates, subject(), [ids, id_restarts, id_cleanup, id_crowds]);

#[apply(live)]
fn a_token_that_comes_with_the_lease_is_above_every_earlier_one() {
    let template = Template::new(&subject());
    for rig in [Rig::new(&subject()), template.rig("42")] {
        let (mut first, mut second) = (rig.probe(600), rig.probe(600));
        assert_eq!(first.take_with_token(1000), Some(1000));
        assert_eq!(second.take_with_token(5000), None);
        assert_eq!(first.token(1), 1001);
        first.release().unwrap();
        assert_eq!(second.take_with_token(1), Some(1002));
    }
}
