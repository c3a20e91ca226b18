//! Starts the real servers that the demo and the tests need, on loopback, and ends them with their starter.

pub mod certs;
pub mod cluster;
mod ports;
pub mod process;
pub mod programs;
pub mod proxy;
mod scratch;

pub use ports::free_port;
pub use scratch::{SCRATCH_VARIABLE, scratch};
