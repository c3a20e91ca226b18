//! Inflicts a fault, repairs it, and waits for progress to resume.

use std::{thread::sleep, time::Duration};

use fastrand::Rng;
use nix::sys::signal::{
    Signal::{self, *},
    kill,
};
use xtask::{process::Server, proxy::Mode, proxy::Proxy};

use super::{
    LEASE,
    fault::{Fault, Kind::*, Link},
    history::Strike,
    lane::{Lane, Side},
    limits,
    operator::Operator,
    resource::Caught,
    rules,
    worker::Reach,
};
use crate::harness::{eventually, poll};

/// Strikes one lane, or with a fault of the API server, all. Panics if one does not recover.
pub fn strike(lanes: &[&Lane], fault: Fault) {
    lanes.iter().filter(|_| fault.catches_holder).for_each(|lane| lane.resource.set_trap(fault));
    let catch = |lane: &&Lane| fault.catches_holder.then(|| poll(|| lane.resource.caught()).expect("nobody holds"));
    let caught: Vec<_> = lanes.iter().map(catch).collect();
    let clocks: Vec<Vec<_>> = lanes.iter().map(|lane| lane.sides.iter().map(slowest_clock).collect()).collect();
    let starts: Vec<_> = lanes.iter().map(|lane| lane.recorder.now()).collect();

    inflict(lanes[0], fault, caught[0]);

    let damaged: Vec<_> = lanes.iter().map(|lane| lane.recorder.now() - fault.downtime()).collect();
    if limits::may_free_key(lanes[0].backend, fault.kind) {
        // Nothing that starts after a fault is excused, so one that takes an instant has to last until the commands
        // that were granted just before it have started.
        sleep(limits::START_UP.saturating_sub(fault.downtime()));
    }
    let ends: Vec<_> = lanes.iter().map(|lane| lane.recorder.now()).collect();
    let mut healings = Vec::new();
    for (index, lane) in lanes.iter().enumerate() {
        let mut strike = Strike {
            fault,
            caught: caught[index].map(|it| it.grant),
            span: starts[index]..ends[index],
            damaged: damaged[index],
            healed: ends[index],
            slowest_clocks: clocks[index].clone(),
        };
        keep_caught_holder(lane, &strike);
        lane.resource.let_go();
        strike.healed = lane.recorder.now();
        healings.push(strike.healed);
        lane.recorder.history().strikes.push(strike);
    }
    for (lane, healed) in lanes.iter().zip(healings) {
        let has_resumed = || lane.recorder.history().resumed(healed, lane.sides.len()).is_some();
        eventually(&format!("{} recovers from {}", lane.backend, fault.kind), has_resumed);
    }
}

fn slowest_clock(side: &Side) -> i64 {
    side.operators.iter().map(|operator| operator.clock.milliseconds()).min().unwrap()
}

/// Returns once the fault has had time to tell on the caught holder.
fn keep_caught_holder(lane: &Lane, strike: &Strike) {
    let Some(grant) = strike.caught else { return };
    let until = if limits::is_within_margin(lane.backend, strike) {
        // A holder that finished sooner would exit 0 even if it was never renewed again.
        limits::needs_renewal_by(strike) + *LEASE / 20
    } else {
        strike.span.start + strike.fault.length
    };
    eventually("the fault has run its course", || lane.recorder.now() >= until || !lane.resource.is_at_work(grant));
}

/// Returns once all is repaired.
fn inflict(lane: &Lane, fault: Fault, caught: Option<Caught>) {
    let (side, store, length) = (&lane.sides[fault.cluster], &lane.store, fault.length);
    let api_server = side.cluster.api_server();
    let holder = |reach, signal| _ = lane.workers[caught.unwrap().worker].signal(reach, signal);
    match fault.kind {
        KillHolder => holder(Reach::Family, SIGKILL),
        KillRun => holder(Reach::Run, SIGKILL),
        KillWaiters => kill_waiters(lane, caught.unwrap(), length),
        FreezeHolder => freeze_holder(lane, caught.unwrap()),
        FreezeRun => {
            holder(Reach::Run, SIGSTOP);
            sleep(length);
            holder(Reach::Run, SIGCONT);
        }
        RestartHolder => holder(Reach::Run, SIGTERM),
        KillOperator => restart_operators(&operators(side, fault), SIGKILL, length),
        FreezeOperator => freeze(&operators(side, fault).iter().map(|it| &it.server).collect::<Vec<_>>(), length),
        RestartOperator => restart_operators(&operators(side, fault), SIGTERM, Duration::ZERO),
        KillApiServer | RestartApiServer => {
            restart(&[api_server], if fault.kind == KillApiServer { SIGKILL } else { SIGTERM }, Duration::ZERO);
            side.cluster.wait_until_ready().unwrap();
        }
        FreezeApiServer => freeze(&[api_server], length),
        KillStore => {
            restart(&store.servers(), SIGKILL, length);
            store.wait_until_serving();
        }
        FreezeStore => freeze(&store.servers(), length),
        RestartStore => {
            restart(&store.servers(), store.stop_signal(), Duration::ZERO);
            store.wait_until_serving();
        }
        Partition(link) => {
            let proxies = proxies(side, link, fault);
            proxies.iter().for_each(|proxy| proxy.set(fault.partition));
            sleep(length);
            proxies.iter().for_each(|proxy| proxy.set(Mode::Forward));
        }
        SilentDrop(link) => proxies(side, link, fault).iter().for_each(|proxy| proxy.stall_open()),
        WipeStore => store.wipe(),
        Failover => store.fail_over(fault),
        SkewClocks => {
            let mut rng = Rng::with_seed(fault.seed);
            let clocks = lane.operators().map(|it| &it.clock).chain(lane.workers.iter().map(|it| &it.clock));
            clocks.for_each(|clock| clock.set(rng.i32(-300..=300)));
            sleep(Duration::from_secs(2));
        }
    }
}

/// The worst case: it sleeps until a successor has written, and its command wakes before what would stop it.
fn freeze_holder(lane: &Lane, caught: Caught) {
    let worker = &lane.workers[caught.worker];
    worker.signal(Reach::Family, SIGSTOP);
    eventually("a successor has written", || {
        let history = lane.recorder.history();
        let (frozen, later) = (&history.grants[caught.grant], &history.grants[caught.grant + 1..]);
        later.iter().any(|grant| grant.wrote.is_some() && !rules::may_hold_together(frozen, grant))
    });
    lane.resource.let_go();
    _ = kill(caught.command, SIGCONT);
    eventually("the frozen command has ended", || !lane.resource.is_at_work(caught.grant));
    worker.signal(Reach::Family, SIGCONT);
}

fn kill_waiters(lane: &Lane, caught: Caught, time_to_queue: Duration) {
    sleep(time_to_queue);
    let waiters = lane.workers.iter().enumerate().filter(|(index, _)| *index != caught.worker);
    let killed: Vec<_> = waiters.filter_map(|(_, worker)| worker.signal(Reach::Family, SIGKILL)).collect();
    lane.recorder.history().killed_waiters.extend(killed);
}

fn operators<'a>(side: &'a Side, fault: Fault) -> Vec<&'a Operator> {
    if fault.hits_both_operators {
        return side.operators.iter().collect();
    }
    vec![poll(|| side.operators.iter().find(|operator| operator.leads())).expect("no operator leads")]
}

fn proxies<'a>(side: &'a Side, link: Link, fault: Fault) -> Vec<&'a Proxy> {
    match link {
        Link::HolderToApi => vec![&side.holders_to_api],
        Link::OperatorToApi => operators(side, fault).iter().map(|operator| &operator.to_api).collect(),
        Link::OperatorToStore => side.to_store.iter().collect(),
    }
}

fn freeze(servers: &[&Server], length: Duration) {
    servers.iter().for_each(|server| server.freeze().unwrap());
    sleep(length);
    servers.iter().for_each(|server| server.thaw().unwrap());
}

fn restart(servers: &[&Server], signal: Signal, downtime: Duration) {
    for server in servers {
        if signal != SIGKILL {
            server.signal(signal).unwrap();
            server.wait().unwrap();
        }
        server.kill().unwrap();
    }
    sleep(downtime);
    servers.iter().for_each(|server| server.restart().unwrap());
}

fn restart_operators(operators: &[&Operator], signal: Signal, downtime: Duration) {
    operators.iter().for_each(|operator| operator.end(signal));
    operators.iter().for_each(|operator| operator.server.kill().unwrap());
    sleep(downtime);
    operators.iter().for_each(|operator| operator.server.restart().unwrap());
}
