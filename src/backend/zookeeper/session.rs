//! One session that many locks share, replaced as soon as it is in doubt.
//!
//! Replacing costs no hold. The old session is left to time out, which takes as long as was promised, and each hold
//! moves its node to the new one with its next call. Leaving it also disposes of whatever an unanswered write made.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::timeout;
use zookeeper_client::{Client, Error, SessionState};

use super::ensemble::{Ensemble, login_refused};
use crate::api::{Guarantee, condition::Fault};

/// After a failure to connect, a call waits only this long for the next attempt. It then has a cause to report, which
/// it would not if the caller's deadline ended it.
const SECOND_CHANCE: Duration = Duration::from_millis(750);

pub struct Link {
    ensemble: Arc<Ensemble>,
    lease: Duration,
    current: Mutex<Option<Attempt>>,
}

pub struct Session {
    pub client: Client,
    /// "ZooKeeper at host:port", for messages.
    pub server: String,
    /// How long an ephemeral node is sure to outlive a write: the lease, or less.
    pub promise: Duration,
    pub guarantee: Guarantee,
    /// Whether the server knows us by a name that an ACL can hold.
    pub has_login: bool,
}

/// The session for the length of one call.
pub struct Call {
    pub session: Arc<Session>,
    pub link: Arc<Link>,
    /// Whether the session is given up if this is dropped without `end`.
    pub doubts_session: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Client(#[from] Error),
    /// What the server holds cannot serve as a lock. The text follows the server's name.
    #[error("{0}")]
    Unfit(&'static str),
    #[error(transparent)]
    Fault(#[from] Fault),
}

#[derive(Clone)]
struct Attempt {
    session: Shared<BoxFuture<'static, Result<Arc<Session>, Fault>>>,
    /// How the attempt before this one failed, if it did.
    earlier: Option<Fault>,
}

impl Link {
    pub fn new(ensemble: Arc<Ensemble>, lease: Duration) -> Self {
        Self { ensemble, lease, current: Mutex::default() }
    }

    pub async fn begin(self: &Arc<Self>) -> Result<Call, Fault> {
        let Attempt { session, earlier } = self.attempt();
        // A call that spends its time on connecting tells nothing of the session, which the next call needs.
        let doubts_session = session.peek().is_some();
        let session = match earlier {
            Some(fault) => timeout(SECOND_CHANCE, session).await.unwrap_or(Err(fault))?,
            None => session.await?,
        };
        Ok(Call { session, link: self.clone(), doubts_session })
    }

    fn attempt(&self) -> Attempt {
        let mut current = self.current.lock();
        let spent = current.take_if(|attempt| match attempt.session.peek() {
            Some(Ok(session)) => session.client.state() != SessionState::SyncConnected,
            Some(Err(_)) => true,
            None => false,
        });
        let attempt = current.get_or_insert_with(|| {
            let (ensemble, lease) = (self.ensemble.clone(), self.lease);
            let session = async move { ensemble.connect(lease).await.map(Arc::new) }.boxed().shared();
            // It goes on when the call that began it is dropped.
            tokio::spawn(session.clone().map(drop));
            Attempt { session, earlier: spent.and_then(|spent| spent.session.peek()?.clone().err()) }
        });
        attempt.clone()
    }
}

impl Session {
    pub fn unanswered(&self) -> Fault {
        let server = &self.server;
        Fault::unreachable(format!("{server} stopped answering; check that it is up and its ensemble has a quorum"))
    }
}

impl Call {
    /// A call in the same session, which has to be answered.
    pub fn fork(&self) -> Self {
        Self { session: self.session.clone(), link: self.link.clone(), doubts_session: true }
    }

    pub fn end<T>(mut self, outcome: Result<T, Failure>) -> Result<T, Fault> {
        let server = &self.session.server;
        self.doubts_session = false;
        outcome.map_err(|failure| match failure {
            Failure::Fault(fault) => fault,
            Failure::Unfit(cause) => Fault::refused(format!("{server} {cause}")),
            Failure::Client(Error::NoAuth) => Fault::denied(format!(
                "an ACL of {server} denies access; check username, passwordFrom and login, and grant cdrw on the \
                 key, its parent and its token counter"
            )),
            Failure::Client(Error::AuthFailed) => login_refused(server),
            Failure::Client(Error::QuotaExceeded) => {
                Fault::refused(format!("{server} has reached the quota on the key's path; raise it"))
            }
            Failure::Client(Error::NoChildrenForEphemerals) => Fault::refused(format!(
                "{server} has an ephemeral node on the key's path; use the recipe of its owner, or another key"
            )),
            Failure::Client(Error::Unimplemented) => {
                Fault::refused(format!("{server} is too old for the requests that distlock makes; upgrade it"))
            }
            Failure::Client(Error::Throttled) => {
                Fault::unreachable(format!("{server} is rejecting requests; reduce its load"))
            }
            Failure::Client(_) => {
                self.doubts_session = true;
                self.session.unanswered()
            }
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.doubts_session {
            self.link.current.lock().take_if(
                |attempt| matches!(attempt.session.peek(), Some(Ok(session)) if Arc::ptr_eq(session, &self.session)),
            );
        }
    }
}
