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

// Some of what these modules offer is used by the command line alone.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

pub(crate) mod claim;
mod claim_watch;
mod clock;
mod contender;
mod error;
mod guard;
pub(crate) mod heartbeat_state;
mod heartbeat_task;
mod hold;
mod limits;
mod lock_contender;
pub(crate) mod lookup;
mod obstacle;
mod request;
#[cfg(feature = "cli")]
pub(crate) mod supervisor;
mod terms;
mod wait;

pub use self::{
    clock::Moment,
    contender::Contender,
    error::Error,
    guard::{Guard, Loss},
    obstacle::Obstacle,
    request::{Patience, Request},
    terms::Terms,
};
#[cfg(feature = "cli")]
pub(crate) use self::{contender::Awaited, obstacle::PROMPT, request::WantedLock};
