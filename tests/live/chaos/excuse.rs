//! Which anomalies lie within the stated limits. Each excuse names a recorded fault, and covers only the holders that
//! this fault reached, for the time that it explains.

use super::{
    LEASE,
    fault::Kind,
    history::{Grant, History, Loss, Strike},
    limits::{self, Outage, START_UP},
    rules,
    stores::Backend,
};

/// Answers with the kind of the fault that explains an anomaly. Grants are given by index, the earlier one first.
pub struct Excuses<'a> {
    pub backend: Backend,
    pub history: &'a History,
}

impl Excuses<'_> {
    /// Exclusion ends at a frozen holder, and between clusters, at a key that was freed under its holder.
    pub fn overlap(&self, earlier: usize, later: usize) -> Option<Kind> {
        self.find(|strike| {
            self.slept_past_its_deadline(strike, earlier, later)
                || self.lost_key_to(strike, earlier, later)
                // The holder that lost the key may have been the slower to start its command.
                || self.lost_key_to(strike, later, earlier)
        })
    }

    /// A cluster's own tokens always rise. Between clusters, they rest on the clock once the store has forgotten.
    pub fn falling_token(&self, earlier: usize, later: usize) -> Option<Kind> {
        let (first, second) = (&self.history.grants[earlier], &self.history.grants[later]);
        self.find(|strike| {
            // The tokens rose, but the holder that lost the key was the slower to start its command.
            let started_out_of_order = self.lost_key_to(strike, later, earlier) && second.token < first.token;
            started_out_of_order || self.rested_on_a_slow_clock(strike, first, second)
        })
    }

    /// A holder may be stopped only by a fault that reached it, and that outlasted the margin or may end any hold.
    pub fn loss(&self, loss: &Loss) -> Option<Kind> {
        let held = match loss.grant.map(|index| &self.history.grants[index]) {
            Some(grant) => grant.started..grant.last_alive,
            None => loss.run.clone(),
        };
        self.find(|strike| {
            let was_reached = match limits::outage(self.backend, strike.fault) {
                Some(Outage::Holder) => loss.grant.is_some() && loss.grant == strike.caught,
                _ => self.reaches_cluster(strike, loss.cluster),
            };
            let held_meanwhile = held.start < strike.span.end && loss.run.end >= strike.span.start;
            let stopped_within_a_lease = held.end <= strike.span.end + *LEASE;
            was_reached && held_meanwhile && stopped_within_a_lease && !limits::is_within_margin(self.backend, strike)
        })
    }

    fn find(&self, explains: impl Fn(&Strike) -> bool) -> Option<Kind> {
        self.history.strikes.iter().find(|strike| explains(strike)).map(|strike| strike.fault.kind)
    }

    /// Whether `successor` started while `sleeper` was frozen, and no sooner than the sleeper's deadline can have been.
    fn slept_past_its_deadline(&self, strike: &Strike, sleeper: usize, successor: usize) -> bool {
        if strike.fault.kind != Kind::FreezeHolder || strike.caught != Some(sleeper) {
            return false;
        }
        let (sleeper, successor) = (&self.history.grants[sleeper], &self.history.grants[successor]);
        // A command starts only on the echo of a recent heartbeat, and the deadline counts from that heartbeat.
        let oldest_heartbeat = sleeper.started.saturating_sub(limits::lease().recent() + START_UP).max(sleeper.asked);
        let earliest_deadline = oldest_heartbeat + limits::lease().deadline();
        strike.span.contains(&successor.started) && successor.started >= earliest_deadline
    }

    /// Whether the fault freed the key under `holder`, and `taker` took it in another cluster.
    fn lost_key_to(&self, strike: &Strike, holder: usize, taker: usize) -> bool {
        let (holder, taker) = (&self.history.grants[holder], &self.history.grants[taker]);
        // No heartbeat is echoed once the key is gone, so its holder has a lease at most.
        let ended_within_a_lease = holder.last_alive.min(taker.last_alive) <= strike.damaged + *LEASE;
        limits::may_free_key(self.backend, strike.fault.kind)
            && self.reaches_cluster(strike, holder.cluster)
            && self.was_granted_before_the_damage(strike, holder)
            && taker.cluster != holder.cluster
            && taker.started >= strike.span.start
            && ended_within_a_lease
    }

    /// A command starts a moment after its grant. So one that starts just after the damage counts too, but only if it
    /// was next in line then, and never once the fault is over.
    fn was_granted_before_the_damage(&self, strike: &Strike, grant: &Grant) -> bool {
        if grant.started <= strike.damaged {
            return true;
        }
        let came_first = |other: &Grant| {
            if other.cluster == grant.cluster {
                other.started < grant.started
            } else {
                other.started < strike.span.start
            }
        };
        let was_kept_out = self.history.grants.iter().any(|other| {
            came_first(other) && other.last_alive > strike.damaged && !rules::may_hold_together(other, grant)
        });
        may_have_been_under_way(strike, grant) && !was_kept_out
    }

    /// Whether the store forgot the token of `first`, and `second` got one from its own cluster's clock instead.
    fn rested_on_a_slow_clock(&self, strike: &Strike, first: &Grant, second: &Grant) -> bool {
        limits::may_forget(self.backend, strike.fault.kind)
            && may_have_been_under_way(strike, first)
            && second.cluster != first.cluster
            && second.started >= strike.span.start
            && second.token >= strike.slowest_clocks[second.cluster]
    }

    fn reaches_cluster(&self, strike: &Strike, cluster: usize) -> bool {
        let outage = limits::outage(self.backend, strike.fault);
        outage == Some(Outage::Store) || outage == Some(Outage::Cluster(cluster))
    }
}

/// Whether the grant can have been made by the time of the damage, to judge by its own times alone.
fn may_have_been_under_way(strike: &Strike, grant: &Grant) -> bool {
    grant.asked < strike.damaged && grant.started < strike.span.end.min(strike.damaged + START_UP)
}
