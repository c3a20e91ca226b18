//! Makes a grant wait for a primary's replicas, though not for ever for one that has died or fallen behind.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use redis::InfoDict;
use tokio::time::Instant;

use super::{
    endpoint::Address,
    failure::{decode, is_unknown_command},
    link::Link,
};
use crate::api::condition::Fault;

/// How long one write waits. Short of the time after which its link would count as stalled.
const WAIT: Duration = Duration::from_millis(400);

/// A replica that has been silent, gone or behind for longer than this is passed over. A live one reports every second.
const PATIENCE_SECONDS: u64 = 5;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// What has been seen of one primary's replicas.
#[derive(Default)]
pub struct Replicas(Mutex<History>);

#[derive(Clone, Copy, Default)]
pub struct History {
    connected: usize,
    live: usize,
    /// When a live replica was last found to have gone.
    departure: Option<Instant>,
    /// Until a write is confirmed by all again. A replica that is loading, or far away, reports but never confirms.
    shortfall: Option<Shortfall>,
    /// Whether the server did not know the last `WAIT`, as some hosted ones do not.
    lacks_wait: bool,
}

/// A run of writes that too few replicas confirmed.
#[derive(Clone, Copy)]
struct Shortfall {
    first: Instant,
    last: Instant,
    /// How many confirmed the last.
    confirmed: usize,
}

impl Replicas {
    /// Reads lines of `INFO replication` such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
    pub fn observe(&self, replication: &InfoDict) -> History {
        let is_live = |line: &&String| {
            let field = |name| line.split(',').find_map(|field| field.strip_prefix(name));
            // Dragonfly gives no offset, and its lag is a number of records and not of seconds.
            let lag = field("offset=").and(field("lag=")).and_then(|lag| lag.parse::<u64>().ok());
            matches!(field("state="), Some("online" | "stable_sync")) && lag.is_none_or(|lag| lag <= PATIENCE_SECONDS)
        };
        let lines: Vec<String> = (0..).map_while(|index| replication.get(&format!("slave{index}"))).collect();
        let (connected, live) = (lines.len(), lines.iter().filter(is_live).count());

        let mut history = self.history();
        let has_lost_one = connected < history.connected && live < history.live;
        let departure = has_lost_one.then(Instant::now).or(history.departure);
        *history =
            History { connected, live, departure, shortfall: history.shortfall.filter(|_| live > 0), ..*history };
        *history
    }

    pub fn warning(&self, server: &Address) -> Option<String> {
        let history = *self.history();
        if history.lacks_wait && history.live > 0 {
            return Some(format!(
                "{server} has replicas but no WAIT command, so a failover can lose a grant; have the protected \
                 resource check fencing tokens"
            ));
        }
        history.shortfall.filter(Shortfall::is_tolerated).map(|_| {
            format!("a replica of {server} is too far behind to confirm grants, so a failover can lose one; fix or remove it")
        })
    }

    /// Waits until every live replica has what was written on `link`; `WAIT` covers no other connection.
    pub async fn confirm(&self, seen: History, server: &Address, link: &Link) -> Result<(), Fault> {
        // A replica that is being promoted leaves a second or two before anyone names it the primary.
        if seen.departure.is_some_and(|at| at.elapsed().as_secs() < PATIENCE_SECONDS) {
            return Err(Fault::unreachable(format!(
                "a replica has just left {server}; grants pause for {PATIENCE_SECONDS} s in case it is taking over"
            )));
        }
        // Every lock on this link stands behind a `WAIT`, so a replica that is passed over is tried only now and then.
        let passed_over = seen.shortfall.filter(|it| it.is_tolerated() && it.last.elapsed() < RETRY_INTERVAL);
        let needed = passed_over.map_or(seen.live, |shortfall| shortfall.confirmed.min(seen.live));
        if needed == 0 {
            return Ok(());
        }
        let mut commands = redis::pipe();
        commands.cmd("WAIT").arg(needed).arg(WAIT.as_millis() as u64);
        let reply = link.send(commands).await?.pop();
        let lacks_wait = reply.as_ref().is_some_and(is_unknown_command);
        self.history().lacks_wait = lacks_wait;
        if lacks_wait {
            return Ok(());
        }
        let confirmed: usize = decode(server, reply, "+wait")?;
        if passed_over.is_some() && confirmed >= needed {
            return Ok(());
        }
        let mut history = self.history();
        history.shortfall = (confirmed < seen.live).then(|| Shortfall::following(history.shortfall, confirmed));
        if history.shortfall.is_some_and(|shortfall| !shortfall.is_tolerated()) {
            return Err(Fault::unreachable(format!(
                "only {confirmed} of the {} replicas of {server} confirmed the grant; distlock waits up to \
                 {PATIENCE_SECONDS} s for them to catch up",
                seen.live
            )));
        }
        Ok(())
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock()
    }
}

impl Shortfall {
    /// One from long ago says nothing of the time since, and so starts no run.
    fn following(earlier: Option<Self>, confirmed: usize) -> Self {
        let earlier = earlier.filter(|earlier| earlier.last.elapsed().as_secs() < PATIENCE_SECONDS);
        let last = Instant::now();
        Self { first: earlier.map_or(last, |earlier| earlier.first), last, confirmed }
    }

    fn is_tolerated(&self) -> bool {
        (self.last - self.first).as_secs() >= PATIENCE_SECONDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIVE: &str = "slave0:ip=::1,port=1,state=online,offset=9,lag=1\r\n";
    const SILENT: &str = "slave1:ip=::1,port=2,state=online,offset=9,lag=6\r\n";
    const SYNCING: &str = "slave2:ip=::1,port=3,state=wait_bgsave,offset=0,lag=0\r\n";

    #[test]
    fn only_live_replicas_are_waited_for_or_missed() {
        let replicas = Replicas::default();
        let observe = |lines: &[&str]| replicas.observe(&InfoDict::new(&lines.concat()));
        assert_eq!(observe(&[LIVE, SILENT, SYNCING]).live, 1);
        assert!(observe(&[LIVE]).departure.is_none());
        assert!(observe(&[]).departure.is_some());
    }

    #[test]
    fn a_lag_in_records_is_no_silence() {
        for state in ["online", "stable_sync"] {
            let line = format!("slave0:ip=::1,port=1,state={state},lag=4000\r\n");
            assert_eq!(Replicas::default().observe(&InfoDict::new(&line)).live, 1);
        }
    }
}
