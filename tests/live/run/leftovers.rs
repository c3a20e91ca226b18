//! What a command leaves running: only what it detached lives on, and only if it exits 0 by itself.

use std::{fs, process::Command};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::site;
use crate::harness::{Contender, DISTLOCK, Site, eventually, is_alive};

/// Prints the IDs of a plain child, one under nohup and one in its own session, once each has got that far.
const THREE_CHILDREN: &str = "sleep 600 & plain=$!
    nohup sleep 600 >/dev/null 2>&1 & nohup=$!
    setsid sleep 600 & setsid=$!
    for pid in $plain $nohup $setsid; do until grep -q sleep /proc/$pid/comm; do sleep 0.01; done; done
    echo $plain $nohup $setsid";

/// Which of the processes on the command's first line are alive. It ends them.
fn end_survivors(run: &Contender) -> Vec<bool> {
    let are_alive: Vec<_> = run.numbers().into_iter().map(is_alive).collect();
    for (pid, _) in run.numbers().into_iter().zip(&are_alive).filter(|(_, is_alive)| **is_alive) {
        kill(Pid::from_raw(pid as i32), Signal::SIGKILL).unwrap();
    }
    are_alive
}

#[track_caller]
fn assert_survivors(run: &Contender, expected: [bool; 3]) {
    assert_eq!(end_survivors(run), expected, "run said: {}", run.stderr());
    for (pid, survives) in run.numbers().into_iter().zip(expected) {
        assert_eq!(run.stderr().contains(&format!("sleep (pid {pid})")), !survives, "{}", run.stderr());
    }
}

fn run_under(site: &Site, wrapper: &str, script: &str) -> Contender {
    let mut command = Command::new(wrapper);
    site.cluster.aim(&mut command);
    site.spawn(command.args([DISTLOCK, "run", "-n", &site.namespace, "a", "--", "sh", "-c", script]))
}

#[apply(live)]
fn what_was_detached_outlives_a_success_and_the_rest_is_stopped_and_named() {
    let site = site(30);
    for (wrapper, code, survivors) in
        [("env", 0, [false, true, true]), ("nohup", 0, [false, false, true]), ("env", 3, [false, false, false])]
    {
        let mut run = run_under(&site, wrapper, &format!("{THREE_CHILDREN}; exit {code}"));
        run.assert_exits(code);
        site.until_reason("a", "Acquired", "Free");
        assert_survivors(&run, survivors);
    }
}

#[apply(live)]
fn once_is_recorded_only_if_nothing_had_to_be_stopped() {
    let site = site(30);
    let mut careless = site.run(&["a", "--once", "v1"], "sleep 600 &");
    careless.assert_exits(0);
    assert!(careless.stderr().contains("\"v1\" is not recorded"), "{}", careless.stderr());

    let mut careful = site.run(&["a", "--once", "v1"], "echo ran & wait");
    careful.assert_exits(0);
    assert_eq!(careful.stdout().trim(), "ran");
    site.until("a", |status| status.completed.len() == 1);
}

#[apply(live)]
fn nothing_outlives_a_command_that_exits_0_on_a_signal() {
    let site = site(30);
    let mut run = site.run(&["a"], &format!("trap 'exit 0' TERM; {THREE_CHILDREN}; wait"));
    run.numbers();
    run.signal(Signal::SIGTERM);
    run.assert_exits(0);
    assert_survivors(&run, [false, false, false]);
}

#[apply(live)]
fn a_service_started_on_the_last_line_lives_on_in_silence() {
    let site = site(30);
    for launcher in ["nohup", "setsid"].repeat(3) {
        let mut run = site.run(&["a"], &format!("{launcher} sleep 600 >/dev/null 2>&1 & echo $!"));
        run.assert_exits(0);
        assert_eq!((end_survivors(&run), run.stderr()), (vec![true], String::new()), "{launcher}");
    }
}

#[apply(live)]
fn a_service_under_nohup_keeps_a_worker_that_heeds_hup() {
    let site = site(30);
    let service = "env --default-signal=HUP sh -c 'echo $$; touch ready; exec sleep 600' & wait";
    fs::write(site.folder.path().join("service"), service).unwrap();
    let mut run = site.run(&["a"], "nohup sh service & until [ -e ready ]; do sleep 0.01; done");
    run.assert_exits(0);
    assert_eq!(end_survivors(&run), [true]);
}

#[apply(live)]
fn a_detached_run_that_joined_the_hold_ends_with_it_and_a_later_one_takes_the_lock_anew() {
    let site = site(30);
    let nested = format!("{DISTLOCK} run -n {} a --", site.namespace);
    let work = "trap '' TERM; sleep 600 & echo $$ $!; trap - TERM; touch joined; wait";
    fs::write(site.folder.path().join("work"), work).unwrap();
    let mut run = site.run(&["a"], &format!("setsid {nested} sh work & until [ -e joined ]; do sleep 0.01; done"));
    run.assert_exits(0);
    assert_eq!(end_survivors(&run), [false, false]);

    // The child that ignores TERM keeps the watchdog there, after the command's end.
    let late = format!("while [ -e /proc/$1 ]; do sleep 0.01; done; {nested} printenv DISTLOCK_FENCING_TOKEN");
    fs::write(site.folder.path().join("late"), late).unwrap();
    let mut run = site.run(&["a"], "echo $DISTLOCK_FENCING_TOKEN; setsid sh late $$ & trap '' TERM; sleep 2 &");
    run.assert_exits(0);
    eventually("the later one has run", || run.stdout().matches('\n').count() == 2);
    let tokens: Vec<i64> = run.stdout().lines().map(|line| line.parse().unwrap()).collect();
    assert!(tokens[0] < tokens[1], "{tokens:?}");
}
