//! Why a lock was not obtained, or not released.

use super::obstacle::Obstacle;
use crate::transport::ApiError;

/// Why a lock was not obtained, or not released. Each message names the cause.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no lock {lock:?} in the namespace {namespace:?}")]
    NoSuchLock { namespace: String, lock: String },

    /// In the operator's words. A lock that does not admit the contender's namespace looks like one that is missing.
    #[error("{0}")]
    NotFound(String),

    /// The request cannot be granted as it is written, as when a name is malformed or a store cannot keep an ID.
    #[error("{0}")]
    Invalid(String),

    /// The operator does not watch the lock's namespace.
    #[error("{0}")]
    NotServed(String),

    #[error(
        "{part} too old to tell {lock:?} from another lock, so the lock was not taken; finish the upgrade of distlock"
    )]
    UpgradeUnfinished { part: &'static str, lock: String },

    /// The lock's queue is `NewestOnly`, and a newer request has taken this one's place.
    #[error("{0}")]
    Superseded(String),

    #[error("lost {0:?} while waiting for another lock, with no time left to take it again; try again")]
    LostWhileWaiting(String),

    #[error("the lock {0:?} is being deleted, and grants nothing new; create it again once it is gone")]
    Deleting(String),

    #[error(
        "distlock is not installed in this cluster: run `distlock crds | kubectl apply -f -` and start the operator"
    )]
    NotInstalled,

    /// Patience ran out. The obstacle tells a busy lock from a part that is not answering.
    #[error("{0}")]
    GaveUp(Obstacle),

    /// No failure: the work that [`Request::once`](super::Request::once) names needs no doing.
    #[error("{0:?} has succeeded already")]
    AlreadyDone(String),

    #[error(
        "someone removed this claim from the queue with `distlock release --force`; find out why before trying again"
    )]
    Dismissed,

    #[error("the hold ended before the work's success could be recorded; check the work before it runs again")]
    Unrecorded,

    #[error("the namespace is being deleted; use another")]
    NamespaceDeleting,

    #[error("{0}; raise the ResourceQuota, or try again later")]
    OverQuota(String),

    /// The message names the missing right.
    #[error("{0}")]
    Forbidden(String),

    /// TLS with the API server failed, or a credential could not be had.
    #[error("{0}")]
    Login(String),

    #[error("the API server refused the request: {0}")]
    Refused(String),
}

impl Error {
    /// A list is never missing, unless its kind is.
    #[cfg(feature = "cli")]
    pub(crate) fn of_listing(error: ApiError) -> Self {
        if matches!(error, ApiError::NotFound(_)) { Self::NotInstalled } else { error.into() }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        match error {
            // Admission refuses with the status that RBAC uses.
            ApiError::Forbidden(message) if message.contains("it is being terminated") => Self::NamespaceDeleting,
            ApiError::Forbidden(message) if message.contains(" quota: ") => Self::OverQuota(message),
            error if error.is_of_rbac() => Self::Forbidden(format!("{error}; ask for a role that grants this")),
            ApiError::Forbidden(message) => Self::Forbidden(message),
            ApiError::Login(message) => Self::Login(message),
            ApiError::Unavailable(cause) => Self::GaveUp(Obstacle::ApiServer(cause)),
            ApiError::Conflict(message) | ApiError::NotFound(message) | ApiError::Invalid(message) => {
                Self::Refused(message)
            }
        }
    }
}
