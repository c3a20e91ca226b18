//! What the supervisor and its guard say to each other, one JSON line at a time.

use std::{ffi::OsString, time::Duration};

use serde::{Deserialize, Serialize};

use super::signals::Received;
use crate::client::{Moment, Terms};

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The command comes this way, and not as arguments, so that `pkill -f` for it never hits the guard.
    Start {
        command: Vec<OsString>,
        environment: Vec<(String, String)>,
        schedule: Schedule,
    },
    /// Has no effect once stopping has begun, except to bring the kill forward.
    Reschedule(Schedule),
    Forward(Received),
}

/// Sent once, when no process of the command is left.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Exited(u8),
    NotStarted { code: u8, cause: String },
    Stopped,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Schedule {
    pub term_at: Moment,
    pub kill_at: Moment,
    pub grace: Duration,
}

impl Schedule {
    pub fn of(terms: Terms) -> Self {
        // A little ahead of the deadline, as finding and killing every process takes a moment.
        let grace = terms.lease.grace() - terms.lease.grace() / 16;
        Self { term_at: terms.stop_at(), kill_at: terms.stop_at() + grace, grace }
    }

    /// Stop now, with the usual grace if the deadline leaves room for it.
    pub fn brought_forward(self) -> Self {
        let now = Moment::now();
        Self { term_at: self.term_at.min(now), kill_at: self.kill_at.min(now + self.grace), ..self }
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("these types always serialize");
    line.push(b'\n');
    line
}
