//! The calls that come out of the template controller, and their replies.

use crate::{
    api::{DistributedLockSpec, LockTemplateSpec},
    arbiter::Lock,
};

#[derive(Clone, Debug)]
pub enum TemplateCall {
    ReadTemplate(String),
    /// Creates the lock, unless it is there. It has its finalizer from the start, as somebody waits for it.
    CreateLock(Box<DistributedLockSpec>),
    /// On condition that the lock still has this UID and this generation.
    UpdateLock {
        uid: String,
        generation: i64,
        spec: Box<DistributedLockSpec>,
    },
    /// On condition that the lock still has this UID and, if one is given, this version.
    DeleteLock {
        uid: String,
        version: Option<i64>,
    },
}

#[derive(Debug)]
pub enum TemplateReply {
    Template(Option<Box<LockTemplateSpec>>),
    /// The lock as it is after the call, whether or not a write took effect.
    Lock(Option<Box<Lock>>),
    Refused,
    /// The call may have taken effect.
    Unanswered,
}

impl TemplateCall {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ReadTemplate(_) => "ReadTemplate",
            Self::CreateLock(_) => "CreateLock",
            Self::UpdateLock { .. } => "UpdateLock",
            Self::DeleteLock { .. } => "DeleteLock",
        }
    }
}
