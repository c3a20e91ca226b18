//! Taking a lock from a program, through the Kubernetes API alone.
//!
//! A [`Contender`] queues for a lock and yields a [`Guard`], which has the fencing token and says when the lock is in
//! doubt. Heartbeats run as a Tokio task, so the work must not block the runtime.
//!
//! ```no_run
//! use distlock::client::{Contender, Patience, Request};
//!
//! # async fn work(_token: distlock::api::FencingToken) {}
//! # async fn example(client: kube::Client) -> Result<(), distlock::client::Error> {
//! let mut contender = Contender::new(client, "default", Request::new("migrate"), Patience::Unlimited);
//! let mut guard = contender.acquire(|obstacle| eprintln!("waiting: {obstacle}")).await?;
//! tokio::select! {
//!     () = work(guard.token()) => {}
//!     loss = guard.lost() => eprintln!("stopped: {loss}"),
//! }
//! guard.release().await
//! # }
//! ```

pub(crate) mod claim;
mod clock;
mod contender;
mod error;
mod guard;
mod heartbeat;
pub(crate) mod lookup;
mod obstacle;
pub(crate) mod pulse;
mod request;
#[cfg(feature = "cli")]
pub(crate) mod supervisor;

pub use self::{
    clock::Moment,
    contender::Contender,
    error::Error,
    guard::{Guard, Loss, Terms},
    obstacle::Obstacle,
    request::{Patience, Request},
};

/// Silence for this long is worth a word, and no limit cuts a first answer shorter.
pub(crate) const PROMPT: std::time::Duration = std::time::Duration::from_secs(2);
