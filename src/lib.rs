//! Distributed locks for Kubernetes, held in Redis, SQL, ZooKeeper, memcached or a Lease.
//!
//! Programs take a lock through [`client`]. docs/architecture.md shows the other modules, and the one way in which
//! their imports point.

pub mod api;
#[cfg(feature = "cli")]
mod arbiter;
#[cfg(feature = "cli")]
pub mod backend;
#[cfg(feature = "cli")]
pub mod cli;
pub mod client;
#[cfg(feature = "cli")]
mod operator;
#[cfg(feature = "cli")]
mod pods;
#[cfg(feature = "cli")]
mod reconciler;
#[cfg(all(test, feature = "cli"))]
mod simulation;
pub mod transport;
