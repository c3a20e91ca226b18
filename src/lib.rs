//! Distributed locks for Kubernetes, held in Redis, SQL, ZooKeeper, memcached or a Lease.
//!
//! Programs take a lock through [`client`]. Imports point one way: `cli`, then `operator`, then `client`, `backend`
//! and `arbiter`, then `api` and `transport`.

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
#[cfg(all(test, feature = "cli"))]
mod simulation;
pub mod transport;
