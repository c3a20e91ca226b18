//! What goes into the arbiter and what comes out.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::api::{
    ClaimStatus, DistributedLockSpec, FencingToken, Guarantee, Ledger, LockClaimSpec, Mode, Tenure, condition::Fault,
};

/// Safety rests on `instant` alone. `wall` is for display, for the floor of tokens, and for hints.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub uid: String,
    pub version: i64,
    pub generation: i64,
    pub is_deleting: bool,
    pub has_finalizer: bool,
    pub other_finalizers: Vec<String>,
    /// `None` if it cannot be read.
    pub spec: Option<DistributedLockSpec>,
    pub key: Option<String>,
    pub ledger: Ledger,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub name: String,
    pub uid: String,
    pub version: i64,
    pub generation: i64,
    pub is_deleting: bool,
    pub spec: LockClaimSpec,
    /// Why it cannot be granted as written.
    pub fault: Option<Fault>,
    pub heartbeat: Option<String>,
    pub created_version: Option<i64>,
    /// The UID of the claim whose work is stated to have stopped.
    pub released: Option<String>,
    pub has_succeeded: bool,
    pub assumed_stopped_by: Option<String>,
    pub forced_by: Option<String>,
    pub forget: Option<FencingToken>,
    /// The pod in which its client says that it runs.
    pub pod_name: Option<String>,
    /// When its client last wrote it. Given only for claims that were there before this operator.
    pub last_written: Option<Timestamp>,
    pub status: ClaimStatus,
}

/// All that is kept of a pod.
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
    /// It holds only until it is ready, and it is.
    pub is_ready_to_release: bool,
    pub holds_until_ready: bool,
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

/// A watch may lag behind what is known already. A read is believed even if versions went back, as in a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Watch,
    Read,
}

#[derive(Clone, Debug)]
pub enum Event {
    Lock(Box<Lock>, Source),
    /// A watch says that the lock was deleted at this version. Another of its name may exist by now.
    LockGone {
        version: i64,
    },
    /// A read found no lock of this name.
    NoLock,
    Claim(Box<Claim>, Source),
    ClaimGone {
        uid: String,
    },
    /// A list showed just these claims. `is_survey` if it answers [`Action::Survey`].
    ClaimsListed {
        uids: Vec<String>,
        is_survey: bool,
    },
    Pod(Box<Pod>, Source),
    /// The watch shows it no longer, which is also what removing its label does.
    PodUnlisted {
        uid: String,
    },
    /// A read found no such pod.
    PodGone {
        uid: String,
    },
    PodsListed {
        uids: Vec<String>,
    },
    /// The kubelet shows the end of the container in which this claim's client ran.
    ContainerEnded {
        claim_uid: String,
    },
    /// The store's settings have changed, or cannot be used.
    Settings(Option<Fault>),
    /// Must follow its [`Action::Store`] with no event between: a renewal covers the heartbeats seen before it began.
    Store {
        call: Call,
        began: Now,
        reply: Reply,
    },
    /// The key may have changed hands.
    StoreChanged,
    /// The last swap surely had no effect.
    SwapRefused,
    ApiAnswered,
    /// The last API action failed, for the claims or pods with these UIDs if it named any. It may have taken effect.
    ApiFailed {
        began: Instant,
        uids: Vec<String>,
    },
}

#[derive(Debug)]
pub enum Action {
    ReadLock,
    ReadClaim(Reference),
    ReadPod(Reference),
    /// List the lock's claims from the server, not from a cache.
    Survey,
    /// Like `Swap`, on condition that the lock is still at the version last observed.
    SetFinalizer(bool),
    /// Write the ledger, on condition that the lock is still at the version last observed.
    Swap(Box<Ledger>),
    /// In any order.
    WriteClaims(Vec<ClaimWrite>),
    /// In any order.
    WritePods(Vec<PodWrite>),
    /// Create a pod's claim, unless it is there.
    FileClaim(Box<LockClaimSpec>),
    Store(Call),
    /// Nothing to do until then, or until the next event.
    Wait(Option<Instant>),
}

/// How much the operator serves in all. With a crowd, each lock does less of what is only for display.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub locks: u32,
    pub holders: u32,
}

/// The least is the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A holder must hear by then.
    Holder(Instant),
    Grant,
    /// It only keeps the status fresh, which shows this expiry.
    Report(Option<Timestamp>),
}

/// A holder whose client runs in a pod.
pub struct Resident {
    pub claim: Reference,
    pub pod: String,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub name: String,
    pub uid: String,
}

/// Always on condition that the UID matches, since names are used again.
#[derive(Debug)]
pub struct ClaimWrite {
    pub claim: Reference,
    /// The version that it was decided on.
    pub seen_version: i64,
    pub change: ClaimChange,
}

#[derive(Debug)]
pub enum ClaimChange {
    /// On condition that the stored revision is the one before, and if `is_pinned`, that nothing else has changed.
    Answer {
        status: ClaimStatus,
        is_pinned: bool,
    },
    Delete,
}

/// Always on condition that the UID matches: a StatefulSet uses names again.
#[derive(Debug)]
pub struct PodWrite {
    pub pod: Reference,
    pub seen_version: i64,
    pub change: PodChange,
}

#[derive(Clone, Debug)]
pub enum PodChange {
    /// Write its token and remove its gate.
    Admit(FencingToken),
    MarkReleased,
    /// For this reason, on condition that nothing has changed: it may have finished, or lost its label.
    Delete(String),
}

/// What a pod's Events should say.
#[derive(Debug)]
pub struct Notice {
    pub pod: Reference,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Inspect(Option<Tenure>),
    Acquire(Tenure),
    Renew(Tenure),
    Mint(Tenure, FencingToken),
    Release(Tenure),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Inspected {
        is_ours: bool,
        is_elsewhere: bool,
        guarantee: Guarantee,
        table: Option<String>,
        warning: Option<String>,
    },
    /// `token` answers a mint.
    Held {
        valid_for: Duration,
        token: Option<FencingToken>,
    },
    Busy {
        retry_in: Duration,
    },
    Lost,
    Released,
    /// The call may have taken effect.
    Failed(Fault),
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ReadLock => "ReadLock",
            Self::ReadClaim(_) => "ReadClaim",
            Self::ReadPod(_) => "ReadPod",
            Self::Survey => "Survey",
            Self::SetFinalizer(_) => "SetFinalizer",
            Self::Swap(_) => "Swap",
            Self::WriteClaims(_) => "WriteClaims",
            Self::WritePods(_) => "WritePods",
            Self::FileClaim(_) => "FileClaim",
            Self::Store(_) => "Store",
            Self::Wait(_) => "Wait",
        }
    }
}
