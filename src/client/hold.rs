//! A granted lock, and the deadline by which its work must have stopped.

use tokio::sync::watch;

use super::{
    Moment,
    heartbeat::{Phase, State},
};
use crate::api::{FencingToken, timing::Lease};

/// Watch [`Hold::lost`] beside the work, and stop the work when it resolves.
pub struct Hold {
    terms: Terms,
    loss: Option<Loss>,
    state: watch::Receiver<State>,
}

/// What the last echoed heartbeat allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub token: FencingToken,
    pub lease: Lease,
    /// When that heartbeat was sent.
    pub sent: Moment,
}

/// Why the work must stop. It must be gone by [`Terms::deadline`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Loss(String);

impl Hold {
    pub(super) fn new(terms: Terms, state: watch::Receiver<State>) -> Self {
        Self { terms, loss: None, state }
    }

    pub fn token(&self) -> FencingToken {
        self.terms.token
    }

    pub fn terms(&self) -> Terms {
        self.terms
    }

    /// Waits for better terms. A loss is final, whatever echo comes later. Safe to cancel.
    pub async fn extended(&mut self) -> Result<Terms, Loss> {
        loop {
            if let Some(loss) = &self.loss {
                return Err(loss.clone());
            }
            let phase = self.state.borrow_and_update().phase.clone();
            match phase {
                Phase::Ended(why) => self.loss = Some(Loss(why)),
                _ if self.terms.stop_at().has_passed() => self.loss = Some(self.lateness()),
                Phase::Granted(terms) if terms.sent > self.terms.sent => {
                    self.terms = terms;
                    return Ok(terms);
                }
                _ => tokio::select! {
                    changed = self.state.changed() => if changed.is_err() {
                        self.loss = Some(Loss("its claim is no longer kept alive".into()));
                    },
                    () = self.terms.stop_at().wait() => {}
                },
            }
        }
    }

    /// Resolves when the work must begin to stop. Safe to cancel.
    pub async fn lost(&mut self) -> Loss {
        loop {
            if let Err(loss) = self.extended().await {
                return loss;
            }
        }
    }

    /// The likeliest reason that the terms ran out.
    pub(super) fn lateness(&self) -> Loss {
        let state = self.state.borrow();
        Loss(match (&state.error, state.unanswered) {
            (Some(error), _) => format!("it could not be renewed: {error}"),
            (None, Some(_)) => "no renewal was confirmed in time; the operator or the store is not answering".into(),
            (None, None) => "no heartbeat got through in time; this process was paused or cut off".into(),
        })
    }
}

impl Terms {
    /// When the work must begin to stop.
    pub fn stop_at(&self) -> Moment {
        self.sent + self.lease.stop_after()
    }

    /// When the work must be gone.
    pub fn deadline(&self) -> Moment {
        self.sent + self.lease.deadline()
    }

    pub(super) fn is_recent(&self) -> bool {
        !(self.sent + self.lease.recent()).has_passed()
    }
}
