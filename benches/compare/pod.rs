//! Gated pods, in a cluster with no kubelet.

use anyhow::Result;
use distlock::{
    api::pod::{GATE, LABEL},
    transport,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::site::{Site, unique};

pub async fn create_gated(site: &Site<'_>, lock: &str) -> Result<Pod> {
    let pod = serde_json::from_value(json!({
        "metadata": {"name": unique(), "labels": {LABEL: lock}},
        "spec": {
            "schedulingGates": [{"name": GATE}],
            "restartPolicy": "Never",
            "containers": [{"name": "work", "image": "busybox:1.37", "command": ["true"]}],
        },
    }))?;
    Ok(transport::call(site.api::<Pod>().create(&Default::default(), &pod)).await?)
}

pub fn is_let_in(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten()).next().is_none()
}
