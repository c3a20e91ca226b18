//! Inflicts a fault, repairs it, and waits for progress to resume.

use std::{thread::sleep, time::Duration};

use fastrand::Rng;
use nix::sys::signal::{
    Signal::{self, *},
    kill,
};
use xtask::{process::Server, proxy::Mode, proxy::Proxy};

use super::{
    fault::{Fault, Kind::*, Link},
    history::Strike,
    lane::{Lane, Side},
    operator::Operator,
    resource::Caught,
    worker::Reach,
};
use crate::harness::{eventually, poll};

/// Strikes one lane, or with a fault of the API server, all. Panics if one does not recover.
pub fn strike(lanes: &[&Lane], fault: Fault) {
    lanes.iter().filter(|_| fault.catches_holder).for_each(|lane| lane.resource.set_trap(fault));
    let catch = |lane: &&Lane| fault.catches_holder.then(|| poll(|| lane.resource.caught()).expect("nobody holds"));
    let caught: Vec<_> = lanes.iter().map(catch).collect();
    let slowest_clock = |lane: &Lane| lane.operators().map(|it| it.clock.milliseconds()).min().unwrap();
    let starts: Vec<_> = lanes.iter().map(|lane| (lane.recorder.now(), slowest_clock(lane))).collect();

    inflict(lanes[0], fault, caught[0]);

    let ends: Vec<_> = lanes.iter().map(|lane| lane.recorder.now()).collect();
    let mut healings = Vec::new();
    for (index, lane) in lanes.iter().enumerate() {
        let (caught, (start, slowest_clock)) = (caught[index].map(|it| it.grant), starts[index]);
        // A fault that takes an instant needs time to tell on the holder.
        eventually("the fault has run its course", || {
            lane.recorder.now() >= start + fault.length || caught.is_none_or(|grant| !lane.resource.is_at_work(grant))
        });
        lane.resource.let_go();
        let healed = lane.recorder.now();
        lane.recorder.history().strikes.push(Strike { fault, caught, span: start..ends[index], healed, slowest_clock });
        healings.push(healed);
    }
    for (lane, healed) in lanes.iter().zip(healings) {
        let has_resumed = || lane.recorder.history().resumed(healed, lane.sides.len()).is_some();
        eventually(&format!("{} recovers from {}", lane.backend, fault.kind), has_resumed);
    }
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

/// The worst case: it sleeps until a successor has written, and its command wakes before its guard.
fn freeze_holder(lane: &Lane, caught: Caught) {
    let worker = &lane.workers[caught.worker];
    worker.signal(Reach::Family, SIGSTOP);
    eventually("a successor has written", || {
        lane.recorder.history().grants[caught.grant + 1..].iter().any(|grant| grant.wrote.is_some())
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
