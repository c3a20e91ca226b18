//! Distributed locks for Kubernetes, held in Redis, SQL, ZooKeeper, memcached or a Lease.
//!
//! Imports point one way: `cli`, then `operator`, then `client`, `backend` and `arbiter`, then `api` and `transport`.

pub mod api;
pub mod backend;
pub mod transport;
