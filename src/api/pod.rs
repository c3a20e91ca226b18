//! What a pod carries to take a lock, and what the operator writes on it.

use k8s_openapi::{api::core::v1::PodStatus, jiff::SignedDuration};

/// A pod that shows no fault gets this long after its grant to be scheduled and pull its images.
pub const START_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// Its value is the lock's name. The operator watches no other pod, and deletes none that lacks it.
pub const LABEL: &str = "distlock.dev/lock";
/// The scheduling gate that the operator removes at the grant.
pub const GATE: &str = "distlock.dev/lock";

pub mod annotation {
    /// `Exclusive` or `Shared`.
    pub const MODE: &str = "distlock.dev/mode";
    pub const PRIORITY: &str = "distlock.dev/priority";
    /// `Ready`: hold only until the pod is ready.
    pub const UNTIL: &str = "distlock.dev/until";
    /// `true`: an init container waits for the lock in a way that the chart's pod policy cannot recognise.
    pub const WAITS: &str = "distlock.dev/waits";
    /// Written by the operator at the grant.
    pub const FENCING_TOKEN: &str = "distlock.dev/fencing-token";
    /// Written by the operator when the pod runs on without the lock. It is the pod's UID, so a copy is not marked.
    pub const RELEASED: &str = "distlock.dev/released";
}

/// The name of the claim that the operator files for a pod.
pub fn claim_name(lock: &str, pod_uid: &str) -> String {
    format!("{lock}-{pod_uid}")
}

/// What `distlock run` keeps in its container's termination message while its command runs.
pub fn termination_marker(claim: &str) -> String {
    format!("distlock: the container ended while the LockClaim {claim} held its lock")
}

/// Why the pod cannot start, in the kubelet's or the scheduler's word.
pub fn trouble(status: &PodStatus) -> Option<String> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waiting = containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_ref());
    let scheduling = status.conditions.iter().flatten().filter(|it| it.type_ == "PodScheduled");
    let is_routine = |why: &str| matches!(why, "ContainerCreating" | "PodInitializing" | "SchedulingGated");
    waiting.chain(scheduling.filter_map(|it| it.reason.as_ref())).find(|why| !is_routine(why)).cloned()
}

/// Whether this could be a pod's name, and so is safe in a selector.
pub fn is_name(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it))
}
