//! The stated limits of the promises, in terms of faults: whom each one reaches, and what it may cost them.

use std::time::Duration;

use distlock::api::timing::Lease;

use super::{
    LEASE,
    fault::{Fault, Kind, Kind::*, Link::*},
    history::Strike,
    stores::Backend,
};

/// The time allowed from a grant to the start of its command, which is all that the history sees of it.
pub const START_UP: Duration = Duration::from_millis(500);

/// From the end of an outage until a heartbeat is echoed. It does not shrink with the lease: a call that hangs on a
/// dead connection gets at least a second, and must then be made again.
const CATCH_UP: Duration = Duration::from_millis(1500);

/// What a fault interrupts.
#[derive(Clone, Copy, PartialEq)]
pub enum Outage {
    /// The caught holder alone.
    Holder,
    Cluster(usize),
    /// The store, for every cluster.
    Store,
}

pub fn lease() -> Lease {
    Lease::from_millis(LEASE.as_millis() as i64)
}

/// The longest outage that may stop no holder.
pub fn margin() -> Duration {
    margin_of(lease())
}

fn margin_of(lease: Lease) -> Duration {
    lease.outage_margin().saturating_sub(CATCH_UP).min(lease.duration() / 2)
}

/// `None` for a fault that leaves every surviving holder all that it needs, however long the fault lasts.
pub fn outage(backend: Backend, fault: Fault) -> Option<Outage> {
    match fault.kind {
        KillHolder | KillRun | KillWaiters | RestartHolder | SkewClocks => None,
        // A majority of the servers carries on, with no election.
        Failover if backend == Backend::Redlock => None,
        FreezeHolder | FreezeRun => Some(Outage::Holder),
        KillStore | FreezeStore | RestartStore | WipeStore | Failover => Some(Outage::Store),
        // Both clusters reach a Redis Cluster through the same proxies.
        Partition(OperatorToStore) | SilentDrop(OperatorToStore) if backend == Backend::Cluster => Some(Outage::Store),
        KillOperator | FreezeOperator | RestartOperator | KillApiServer | FreezeApiServer | RestartApiServer
        | Partition(_) | SilentDrop(_) => Some(Outage::Cluster(fault.cluster)),
    }
}

/// Whether the store may lose both the key and its token counter.
pub fn may_forget(backend: Backend, kind: Kind) -> bool {
    match kind {
        WipeStore => true,
        // They replicate asynchronously.
        Failover => matches!(backend, Backend::Sentinel | Backend::Cluster),
        KillStore | RestartStore => backend == Backend::Memcached,
        _ => false,
    }
}

/// Whether the key may come free under a holder that is still at work.
pub fn may_free_key(backend: Backend, kind: Kind) -> bool {
    let closes_connection =
        matches!(kind, KillOperator | RestartOperator | KillStore | RestartStore | Partition(OperatorToStore));
    may_forget(backend, kind) || closes_connection && is_held_by_a_connection(backend)
}

/// Whether the hold may end, however brief the fault is.
pub fn may_end_hold(backend: Backend, kind: Kind) -> bool {
    // The server keeps a silent connection's row locked, but nobody can renew the hold.
    may_free_key(backend, kind) || kind == SilentDrop(OperatorToStore) && is_held_by_a_connection(backend)
}

/// Whether this was an outage that every holder must ride out. What counts is how long it really took, as a server
/// needs time to start.
pub fn is_within_margin(backend: Backend, strike: &Strike) -> bool {
    outage(backend, strike.fault).is_some()
        && !may_end_hold(backend, strike.fault.kind)
        && strike.span.end - strike.span.start <= margin()
}

/// By then, a holder that had no renewal since the fault began has been told to stop.
pub fn needs_renewal_by(strike: &Strike) -> Duration {
    strike.span.start + lease().stop_after()
}

/// How long after healing the next update may begin, and when every cluster must have had one.
pub fn recovery(has_the_machine: bool) -> [Duration; 2] {
    if !has_the_machine {
        return [Lease::DEFAULT.duration(); 2];
    }
    // A holder that dies just after a heartbeat costs the whole lease, and its successor must then be started.
    let first = *LEASE + Duration::from_secs(1);
    [first, first + *LEASE]
}

fn is_held_by_a_connection(backend: Backend) -> bool {
    matches!(backend, Backend::Sql(_, "Pessimistic"))
}

#[test]
fn the_margin_at_the_default_lease_is_the_one_that_is_promised() {
    assert_eq!(margin_of(Lease::DEFAULT), Duration::from_secs(15));
}
