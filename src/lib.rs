//! Distributed locks for Kubernetes, held in Redis, SQL, ZooKeeper, memcached or a Lease.
//!
//! Programs take a lock through [`client`]. Imports point one way: `cli`, then `operator`, then `client`, `backend`
//! and `arbiter`, then `api` and `transport`.

pub mod api;
mod arbiter;
pub mod backend;
pub mod cli;
pub mod client;
mod operator;
pub mod transport;
