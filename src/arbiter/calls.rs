//! What goes into the arbiter, and the calls that come out of it.

use std::time::{Duration, Instant};

use super::objects::{Claim, Lock, Namespace, PodReport, Reference};
use crate::api::{
    ClaimStatus, Completion, Expiry, FencingToken, Ledger, LockClaimSpec, Occupant, StopReason, StoreStatus, Tenure,
    condition::Fault,
};

/// News that the arbiter has not asked for.
#[derive(Clone, Debug)]
pub enum Event {
    LockChanged(Box<Lock>),
    /// Another lock of its name may exist by now.
    LockDeleted {
        version: i64,
    },
    /// A watch has started afresh, and this is all that there is.
    LockListed(Option<Box<Lock>>),
    /// The server itself has shown the lock, in reply to another controller's call.
    LockRead {
        lock: Option<Box<Lock>>,
        began: Instant,
    },
    NamespaceChanged(String),
    ClaimChanged(Box<Claim>),
    ClaimDeleted {
        uid: String,
    },
    ClaimsListed(Vec<Claim>),
    /// The report is `None` once the pod controller has forgotten the pod.
    Pod {
        uid: String,
        report: Option<PodReport>,
    },
    /// The kubelet shows the end of the container in which this claim's client ran.
    ContainerEnded {
        claim_uid: String,
    },
    /// The store has been set up from this generation of the spec and from its Secrets.
    Settings {
        generation: i64,
        have_changed: bool,
        fault: Option<Fault>,
    },
    /// The store says that the key may have changed hands.
    KeyChanged,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StoreCall {
    Inspect(Option<Tenure>),
    /// A store that saves a write by it also issues a token of at least this.
    Acquire(Tenure, FencingToken),
    Renew(Tenure),
    /// Renews, and issues a token of at least this.
    Mint(Tenure, FencingToken),
    Release(Tenure),
}

#[derive(Clone, Debug)]
pub enum StoreReply {
    Inspected {
        occupant: Occupant,
        expiry: Expiry,
        status: StoreStatus,
    },
    /// `token` answers a mint, and may answer an acquire.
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

/// Names are used again, so every write to a claim is on condition that its UID matches.
#[derive(Clone, Debug)]
pub enum ApiCall {
    ReadLock,
    /// Writes the ledger, on condition that the lock is still at this version.
    Swap {
        version: i64,
        ledger: Box<Ledger>,
    },
    SetFinalizer {
        version: i64,
        is_set: bool,
    },
    /// Lists the lock's claims from the server, not from a cache.
    ListClaims,
    ReadClaim(Reference),
    ReadNamespace(String),
    /// Writes a claim's status, on condition that the stored one is the revision before it.
    Answer {
        claim: Reference,
        status: Box<ClaimStatus>,
        only_at_version: Option<i64>,
    },
    DeleteClaim(Reference),
    /// Creates the standing holder's claim, unless there is one of its name.
    FileStandingClaim {
        spec: Box<LockClaimSpec>,
        ticket: i64,
    },
    /// Reads the copy of the `once` IDs, which outlives the lock.
    LoadOnceIds,
    /// Brings that copy up to date with the lock, as the server has it now.
    SaveOnceIds {
        lock_uid: String,
    },
}

#[derive(Clone, Debug)]
pub enum ApiReply {
    /// The lock as it is after the call.
    Lock(Option<Box<Lock>>),
    /// The call had no effect, because the lock had moved on to this.
    Conflict(Option<Box<Lock>>),
    /// The claim as it is after the call, whether or not a write took effect.
    Claim(Option<Box<Claim>>),
    Claims(Vec<Claim>),
    Namespace(Namespace),
    /// What the copy of the `once` IDs holds after the call.
    OnceIds(Vec<Completion>),
    /// The call had no effect, for this reason.
    Refused(String),
    /// No answer came, so the call may have taken effect.
    Unanswered,
}

/// Decides which call goes first when the API server cannot take them all. The least is the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A holder must hear by then.
    Holder(Instant),
    /// It serves a claim that has waited since then.
    Waiter(Instant),
    /// It only keeps the status fresh, or tidies up.
    Background,
}

#[derive(Debug)]
pub struct Request<Call> {
    pub call: Call,
    pub priority: Priority,
}

/// All that is due. A call that is not started is offered again by the next poll.
#[derive(Debug, Default)]
pub struct Work {
    pub store: Option<Request<StoreCall>>,
    pub api: Vec<Request<ApiCall>>,
    /// When the first holder will stop unless calls get through. No call may hang on until then.
    pub deadline: Option<Instant>,
    /// When to poll again if nothing happens.
    pub wake_at: Option<Instant>,
}

impl ApiCall {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ReadLock => "ReadLock",
            Self::Swap { .. } => "Swap",
            Self::SetFinalizer { .. } => "SetFinalizer",
            Self::ListClaims => "ListClaims",
            Self::ReadClaim(_) => "ReadClaim",
            Self::ReadNamespace(_) => "ReadNamespace",
            Self::Answer { .. } => "Answer",
            Self::DeleteClaim(_) => "DeleteClaim",
            Self::FileStandingClaim { .. } => "FileStandingClaim",
            Self::LoadOnceIds => "LoadOnceIds",
            Self::SaveOnceIds { .. } => "SaveOnceIds",
        }
    }
}

impl<Call> Request<Call> {
    pub fn map<Other>(self, wrap: fn(Call) -> Other) -> Request<Other> {
        Request { call: wrap(self.call), priority: self.priority }
    }
}

/// How long a call may take: half of the time left to the holders' `deadline`. So a slow server has time at first, and
/// a call that hangs is not still hanging when an outage ends at the last moment.
pub fn call_timeout(deadline: Option<Instant>, now: Instant) -> Duration {
    let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(now));
    (left / 2).clamp(Duration::from_secs(1), Duration::from_secs(5))
}

/// Where a pod's request stands, for the pod controller to act on.
#[derive(Clone, Debug, PartialEq)]
pub struct PodClaim {
    pub pod: Reference,
    pub verdict: PodVerdict,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodVerdict {
    /// Its claim has had no answer that it must wait.
    Filed,
    Waiting,
    Superseded,
    /// The ledger names it, but it may not be let in yet.
    Named,
    Granted(FencingToken),
    Stopping(StopReason),
    /// It has held the lock, under this lock or an earlier one.
    Ended,
}

/// A holder whose client runs in a pod.
pub struct ContainerWatch {
    pub claim: Reference,
    pub pod: String,
}

/// The pod, in the lock's namespace, in which a command holds the lock alone.
#[derive(Clone, Debug, PartialEq)]
pub enum ActivePod {
    None,
    /// With the token of its grant, which tells one turn of a pod from its next.
    Named(String, FencingToken),
    /// The holder's claim has yet to be seen.
    Unknown,
}
