//! All that is kept of a pod.

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{ClaimPod, FencingToken, KeepAlive, LockClaimSpec, Mode},
    arbiter::Reference,
};

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub version: i64,
    pub created: Option<Timestamp>,
    /// With this lock's name.
    pub is_labelled: bool,
    pub is_deleting: bool,
    pub is_gated: bool,
    pub node: Option<String>,
    pub grace_seconds: i32,
    pub progress: Progress,
    pub mode: Mode,
    pub priority: i32,
    pub holds_until_ready: bool,
    /// It holds only until it is ready, and it is.
    pub is_ready_to_release: bool,
    pub is_marked_released: bool,
    pub token: Option<FencingToken>,
    /// What is wrong with its annotations.
    pub fault: Option<String>,
    /// Why it cannot start.
    pub trouble: Option<String>,
    /// It is Pending, and not even an init container runs.
    pub is_idle: bool,
    /// Its Deployment, and the hash of its template.
    pub rollout: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// Its gate or an init container holds it back.
    #[default]
    HeldBack,
    AtWork,
    /// It is said to be over, but not by a kubelet that saw its containers end.
    WrittenOff,
    /// No container runs or will run.
    Stopped,
}

impl Pod {
    pub fn reference(&self) -> Reference {
        Reference { name: self.name.clone(), uid: self.uid.clone() }
    }

    pub fn claim_spec(&self, lock: &str) -> LockClaimSpec {
        LockClaimSpec {
            lock: lock.into(),
            holder: Some(self.name.clone()),
            mode: self.mode,
            priority: self.priority,
            keep_alive: KeepAlive::Pod,
            pod: Some(ClaimPod { name: self.name.clone(), uid: self.uid.clone(), grace_seconds: self.grace_seconds }),
            ..Default::default()
        }
    }
}
