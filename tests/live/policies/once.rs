//! `run --once` and `forget`.

use std::fs;

use distlock::api::LockClaim;
use nix::sys::signal::{Signal, kill, killpg};
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use crate::harness::{CLUSTER, HOLD, Site, eventually};

#[apply(live)]
fn twenty_at_once_execute_once_and_again_when_forgotten() {
    let site = Site::new();
    site.lock("a", json!({"holderPolicy": {"maxHolders": 3}}));
    let once = |id| site.run(&["a", "--once", id], "echo ran >>journal; until [ -e go ]; do sleep 0.05; done");
    let runs = || fs::read_to_string(site.folder.path().join("journal")).unwrap().lines().count();
    let mut contenders = [(); 20].map(|()| once("v1"));
    site.until("a", |status| status.waiting == Some(19));
    fs::write(site.folder.path().join("go"), "").unwrap();
    contenders.iter_mut().for_each(|contender| contender.assert_exits(0));
    assert_eq!(contenders.iter().filter(|it| it.stderr().contains("succeeded already")).count(), 19);
    once("v1").assert_exits(0);
    assert_eq!(runs(), 1);

    once("v2").assert_exits(0);
    site.spawn(&mut site.distlock("forget", &["a", "v3"])).assert_exits(66);
    site.spawn(&mut site.distlock("forget", &["a", "v1"])).assert_exits(0);
    ["v1", "v2"].into_iter().for_each(|id| once(id).assert_exits(0));
    assert_eq!(runs(), 3);
    eventually("no claim is left", || site.must("get dclaim --output=name").is_empty());
}

#[apply(live)]
fn the_next_tries_after_a_failure_and_after_a_kill() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 4}));
    let once = |script| site.run(&["a", "--once", "v1"], script);
    once("exit 3").assert_exits(3);
    let killed = once(HOLD);
    killed.token();
    let mut next = once("echo ran");
    site.until("a", |status| status.waiting == Some(1));
    killed.signal(Signal::SIGKILL);
    next.assert_exits(0);
    let mut last = once("echo ran");
    last.assert_exits(0);
    assert_eq!([next.stdout(), last.stdout()], ["ran\n", ""]);
}

#[apply(live)]
fn work_that_exits_0_on_a_signal_is_not_recorded() {
    let site = Site::new();
    site.lock("a", json!({}));
    let start = || {
        let run = site.run(&["a", "--once", "v1"], "trap 'exit 0' HUP INT QUIT TERM USR1; echo $$; read line; exit 0");
        run.numbers();
        run
    };
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1] {
        for is_to_group in [false, true] {
            let mut run = start();
            if is_to_group { killpg(run.pid(), signal) } else { kill(run.pid(), signal) }.unwrap();
            run.assert_exits(0);
            assert!(run.stderr().contains(&format!("after {signal}, perhaps unfinished")), "{}", run.stderr());
        }
    }

    let mut resized = start();
    resized.signal(Signal::SIGWINCH);
    resized.finish();
    site.until("a", |status| status.completed.len() == 1);
}

#[apply(live)]
fn a_success_outlasts_the_operator_and_one_that_cannot_be_stated_says_so() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 120}));
    let mut unheard = site.run(&["a", "--once", "v1"], HOLD);
    unheard.token();
    site.operator().kill().unwrap();
    unheard.finish();
    assert_eq!(unheard.stderr(), "");
    site.operator().restart().unwrap();
    site.until("a", |status| status.completed.len() == 1);

    let network = Proxy::start(CLUSTER.port()).unwrap();
    let kubeconfig = CLUSTER.kubeconfig_via(network.port()).unwrap();
    let mut cut_off = site.run(&["a", "--once", "v2", "--kubeconfig", kubeconfig.to_str().unwrap()], HOLD);
    cut_off.token();
    network.set(Mode::Refuse);
    cut_off.finish();
    assert!(cut_off.stderr().contains("\"v2\" may run again"), "{}", cut_off.stderr());
    assert!(site.get::<LockClaim>(&site.claim_of_holder("a")).is_some() && site.status("a").completed.len() == 1);
}
