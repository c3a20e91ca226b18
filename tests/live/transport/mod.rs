//! The client over time: logins that run out, a server that asks for a pause, and versions that go wrong.

mod mock;
mod pauses;
mod renewal;
mod versions;
