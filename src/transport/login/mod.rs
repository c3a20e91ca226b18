//! Keeping a valid credential at hand, so that no heartbeat waits for a login.

mod oidc;
mod plugin;
mod source;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::timeout;

pub use self::source::Source;
use super::{ConnectError, tls};

/// The least time between two logins, however often calls fail.
const PAUSE: Duration = Duration::from_secs(1);
/// A call waits this long for a renewal. It is under the call's deadline, so that the right party is blamed.
const CALL_PATIENCE: Duration = Duration::from_secs(4);
/// A renewal that takes longer is stopped, and begun again.
const RENEWAL_LIMIT: Duration = Duration::from_secs(120);

pub struct Login {
    source: Source,
    state: Mutex<State>,
}

/// All that a request needs in order to know the server and be known to it.
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub tls: tls::Settings,
    pub tls_config: Arc<ClientConfig>,
    expires_at: Option<Timestamp>,
    renew_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    FirstLogin,
    Renewal,
}

struct State {
    /// From the last attempt that succeeded.
    credential: Option<Arc<Credential>>,
    attempt: Attempt,
}

enum Attempt {
    NotMade,
    Running(Pending),
    Ended(Pending, Instant),
}

type Outcome = Result<Arc<Credential>, ConnectError>;
type Pending = Shared<BoxFuture<'static, Outcome>>;

impl Login {
    pub fn new(source: Source) -> Arc<Self> {
        Arc::new(Self { source, state: Mutex::new(State { credential: None, attempt: Attempt::NotMade }) })
    }

    /// The credential to use now. One that expires soon is used while the next is fetched.
    pub async fn credential(self: &Arc<Self>) -> Outcome {
        let known = self.state.lock().credential.clone();
        let Some(credential) = known else { return self.attempt().await };
        if has_passed(credential.expires_at) {
            return self.await_renewal().await;
        }
        if has_passed(credential.renew_at) {
            drop(self.attempt());
        }
        Ok(credential)
    }

    /// A credential other than the one that the server has refused, if there is one to be had.
    pub async fn replace(self: &Arc<Self>, refused: &Credential) -> Result<Option<Arc<Credential>>, ConnectError> {
        let differs = |it: &Arc<Credential>| it.authorization != refused.authorization || it.tls != refused.tls;
        let newer = self.state.lock().credential.clone().filter(differs);
        match newer {
            Some(newer) => Ok(Some(newer)),
            None => Ok(Some(self.await_renewal().await?).filter(differs)),
        }
    }

    async fn await_renewal(self: &Arc<Self>) -> Outcome {
        timeout(CALL_PATIENCE, self.attempt()).await.unwrap_or_else(|_| Err(too_slow()))
    }

    /// Begins an attempt, unless one runs or has just ended. It is a task, and so outlives a call that is given up.
    fn attempt(self: &Arc<Self>) -> Pending {
        let mut state = self.state.lock();
        match &state.attempt {
            Attempt::Running(pending) => return pending.clone(),
            Attempt::Ended(pending, at) if at.elapsed() < PAUSE => return pending.clone(),
            Attempt::NotMade | Attempt::Ended(..) => {}
        }
        let occasion = if state.credential.is_some() { Occasion::Renewal } else { Occasion::FirstLogin };
        let task = tokio::spawn(self.clone().log_in(occasion));
        let pending = task.map(|joined| joined.map_err(ConnectError::new)?).boxed().shared();
        state.attempt = Attempt::Running(pending.clone());
        pending
    }

    async fn log_in(self: Arc<Self>, occasion: Occasion) -> Outcome {
        let fetch = self.source.fetch(occasion);
        let outcome = match occasion {
            // A person may be typing a password.
            Occasion::FirstLogin => fetch.await,
            Occasion::Renewal => timeout(RENEWAL_LIMIT, fetch).await.unwrap_or_else(|_| Err(too_slow())),
        };
        let outcome = outcome.map(Arc::new);
        let mut state = self.state.lock();
        if let Ok(credential) = &outcome {
            state.credential = Some(credential.clone());
        }
        if let Attempt::Running(pending) = &state.attempt {
            state.attempt = Attempt::Ended(pending.clone(), Instant::now());
        }
        outcome
    }
}

pub fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

fn has_passed(time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| time <= Timestamp::now())
}

fn too_slow() -> ConnectError {
    ConnectError::new("the login has expired, and the credential plugin or OIDC issuer is slow to renew it")
}
