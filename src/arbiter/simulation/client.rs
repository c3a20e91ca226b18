//! A client that keeps to the protocol and no more: once started, it works right up to its deadline.

use super::{Millis, server::Server};
use crate::api::{FencingToken, LockClaimSpec, Mode, timing::Lease};

#[derive(Debug)]
pub struct Client {
    pub uid: String,
    pub mode: Mode,
    /// It neither hears nor speaks, but its work runs on to the deadline.
    pub cut_off_until: Millis,
    pub work: Millis,
    pub is_done: bool,
    pub has_lost: bool,
    lease: Lease,
    sent: Vec<Millis>,
    started: Option<Millis>,
    /// When the last echoed heartbeat was sent.
    echoed: Millis,
}

impl Client {
    pub fn file(spec: LockClaimSpec, work: Millis, time: Millis, server: &mut Server) -> Self {
        let lock = server.lock.as_ref().unwrap();
        let (mode, lease) = (spec.mode, lock.lease());
        let version = server.version + 1;
        let uid = server.create_claim("run", spec, |claim| {
            (claim.heartbeat, claim.created_version) = (Some("0".into()), Some(version));
        });
        Self {
            uid,
            mode,
            cut_off_until: 0,
            work,
            is_done: false,
            has_lost: false,
            lease,
            sent: vec![time],
            started: None,
            echoed: 0,
        }
    }

    pub fn is_working(&self, time: Millis) -> bool {
        self.started.is_some_and(|started| time < started + self.work && time < self.after_echo(self.lease.deadline()))
    }

    /// Returns the token if the work starts now.
    pub fn tick(&mut self, time: Millis, server: &mut Server) -> Option<FencingToken> {
        let is_finished = self.started.is_some_and(|started| time >= started + self.work);
        self.has_lost |= self.started.is_some() && !is_finished && time >= self.after_echo(self.lease.stop_after());
        if self.is_done || time < self.cut_off_until || time < server.down_until {
            return None;
        }
        let status = server.claims.get(&self.uid).map(|claim| claim.status.clone()).filter(|status| !status.is_ended());
        let Some(status) = status.filter(|_| !self.has_lost && !is_finished) else {
            self.has_lost |= !is_finished;
            if !self.is_working(time) {
                self.release(server);
            }
            return None;
        };

        if self.started.is_none() {
            self.lease = status.lease_milliseconds.map_or(self.lease, Lease::from_millis);
        }
        if time >= self.sent.last().unwrap() + self.lease.heartbeat_interval().as_millis() as Millis {
            server.change_claim(&self.uid, |claim| claim.heartbeat = Some(self.sent.len().to_string()));
            self.sent.push(time);
        }
        let echo = status.heartbeat.as_ref().filter(|_| status.is_granted())?;
        self.echoed = self.echoed.max(self.sent[echo.parse::<usize>().unwrap()]);
        if self.started.is_some() || time >= self.after_echo(self.lease.recent()) {
            return None;
        }
        self.started = Some(time);
        status.fencing_token
    }

    fn release(&mut self, server: &mut Server) {
        self.is_done = true;
        let released = Some(self.uid.clone());
        if !server.change_claim(&self.uid, |claim| claim.released = released.clone()) {
            server.create_claim("messenger", LockClaimSpec::default(), |claim| claim.released = released);
        }
    }

    fn after_echo(&self, duration: std::time::Duration) -> Millis {
        self.echoed + duration.as_millis() as Millis
    }
}
