//! Why a lock was not obtained.

use super::Obstacle;
use crate::transport::ApiError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("there is no lock {lock:?} in the namespace {namespace:?}")]
    NoSuchLock { namespace: String, lock: String },

    #[error("the lock {0:?} is being deleted")]
    Deleting(String),

    #[error(
        "distlock is not installed in this cluster: run `distlock crds | kubectl apply -f -` and start the operator"
    )]
    NotInstalled,

    /// Patience ran out. The obstacle tells a busy lock from a part that is not answering.
    #[error("{0}")]
    GaveUp(Obstacle),

    /// The message names the missing right.
    #[error("{0}")]
    Forbidden(String),

    #[error("the API server refused the request: {0}")]
    Refused(String),
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Forbidden(message) => Self::Forbidden(message),
            ApiError::Unavailable(cause) => Self::GaveUp(Obstacle::ApiServer(cause)),
            ApiError::Conflict(message) | ApiError::NotFound(message) | ApiError::Invalid(message) => {
                Self::Refused(message)
            }
        }
    }
}
