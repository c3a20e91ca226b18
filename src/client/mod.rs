//! Taking a lock through the Kubernetes API alone: the claim, its heartbeats and its deadline.
//!
//! ```no_run
//! use distlock::client::{Contender, Patience, Request};
//!
//! # async fn work(_token: distlock::api::FencingToken) {}
//! # async fn example(client: kube::Client) -> Result<(), distlock::client::Error> {
//! let mut contender = Contender::new(client, "default", Request::new("migrate", "worker-1"), Patience::Unlimited);
//! let mut hold = contender.acquire(|obstacle| eprintln!("waiting: {obstacle}")).await?;
//! tokio::select! {
//!     () = work(hold.token()) => {}
//!     loss = hold.lost() => eprintln!("stopped: {loss}"),
//! }
//! contender.release().await
//! # }
//! ```

mod clock;
mod contender;
mod error;
mod heartbeat;
mod hold;
mod obstacle;
pub(crate) mod supervisor;

pub use self::{
    clock::Moment,
    contender::{Contender, Patience, Request},
    error::Error,
    hold::{Hold, Loss, Terms},
    obstacle::Obstacle,
};
