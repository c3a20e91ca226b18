//! No part of the command outlives the hold, whatever becomes of `run`.

use std::{fs, process::Command};

use distlock::api::LockClaim;
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use serde_json::json;

use super::site;
use crate::harness::{Contender, DISTLOCK, Site, eventually, is_alive};

/// Prints its watchdog, itself, a child, and an orphan in a session of its own. None of them heeds TERM.
const FAMILY: &str = "trap '' TERM; sleep 600 & child=$!; orphan=$(setsid sleep 600 >/dev/null & echo $!)
    echo $PPID $$ $child $orphan; exec cat";

/// The next in line, which fails if any of the family is still there when it starts.
fn successor(site: &Site, family: &Contender) -> Contender {
    let alive: Vec<_> = family.numbers()[1..].iter().map(|pid| format!("/proc/{pid}/status")).collect();
    let next = site.run(&["a"], &format!("! grep -s '^State:.[^Z]' {}", alive.join(" ")));
    site.until("a", |status| status.waiting == Some(1));
    next
}

fn assert_nothing_outlives(strike: impl FnOnce(&Site, &mut Contender)) -> Contender {
    let site = site(5);
    let mut family = site.run(&["a"], FAMILY);
    let mut next = successor(&site, &family);
    assert!(family.numbers().into_iter().all(is_alive));
    strike(&site, &mut family);
    next.assert_exits(0);
    family
}

fn watchdog(family: &Contender) -> Pid {
    Pid::from_raw(family.numbers()[0] as i32)
}

#[apply(live)]
fn not_when_the_command_dies() {
    let strike = |_: &Site, family: &mut Contender| {
        kill(Pid::from_raw(family.numbers()[1] as i32), Signal::SIGKILL).unwrap();
    };
    assert_nothing_outlives(strike).assert_dies_of(Signal::SIGKILL);
}

#[apply(live)]
fn not_when_the_claim_is_deleted() {
    let delete = |site: &Site, _: &mut _| site.delete::<LockClaim>(site.status("a").holders[0].claim.as_ref().unwrap());
    assert_nothing_outlives(delete).assert_exits(76);
}

#[apply(live)]
fn not_when_distlock_is_killed() {
    assert_nothing_outlives(|_, family| family.signal(Signal::SIGKILL));
}

#[apply(live)]
fn not_when_its_process_group_is_killed() {
    assert_nothing_outlives(|_, family| killpg(family.pid(), Signal::SIGKILL).unwrap());
}

#[apply(live)]
fn not_when_its_process_group_is_stopped() {
    let mut family = assert_nothing_outlives(|_, family| killpg(family.pid(), Signal::SIGSTOP).unwrap());
    family.signal(Signal::SIGCONT);
    family.assert_exits(76);
}

#[apply(live)]
fn not_when_distlock_alone_is_stopped() {
    let mut family = assert_nothing_outlives(|_, family| family.signal(Signal::SIGSTOP));
    family.signal(Signal::SIGCONT);
    family.assert_exits(76);
}

#[apply(live)]
fn not_when_the_watchdog_is_killed() {
    assert_nothing_outlives(|_, family| kill(watchdog(family), Signal::SIGKILL).unwrap()).assert_exits(76);
}

#[apply(live)]
fn not_when_the_watchdog_is_stopped_and_the_lock_is_lost() {
    let strike = |site: &Site, family: &mut Contender| {
        kill(watchdog(family), Signal::SIGSTOP).unwrap();
        site.delete::<LockClaim>(site.status("a").holders[0].claim.as_ref().unwrap());
    };
    assert_nothing_outlives(strike).assert_exits(76);
}

#[apply(live)]
fn signals_are_forwarded_and_the_lock_is_kept_until_the_command_ends() {
    let site = site(4);
    let script =
        "for s in HUP USR1 TERM; do trap \"echo $s\" $s; done; echo $$; until [ -e done ]; do sleep 0.05; done; exit 5";
    let mut holder = site.run(&["a"], script);
    holder.numbers();
    let waiter = site.contend("a");
    for (signal, name) in [(Signal::SIGHUP, "HUP"), (Signal::SIGUSR1, "USR1"), (Signal::SIGTERM, "TERM")] {
        holder.signal(signal);
        eventually("the command has it", || holder.stdout().contains(name));
    }
    site.until_renewed("a", 5);
    assert!(!waiter.has_started());
    fs::write(site.folder.path().join("done"), "").unwrap();
    holder.assert_exits(5);
    waiter.token();
}

#[apply(live)]
fn a_lost_lock_first_asks_politely() {
    let site = site(30);
    let mut holder = site.run(&["a"], "trap 'echo tidied; exit 0' TERM; echo $$; sleep 600 & wait");
    holder.numbers();
    site.delete::<LockClaim>(site.status("a").holders[0].claim.as_ref().unwrap());
    holder.assert_exits(76);
    assert!(holder.stdout().contains("tidied"));
}

#[apply(live)]
fn pidof_finds_distlock_but_not_its_watchdog() {
    let site = site(30);
    // As a user with no capabilities, who sees no process but these.
    let mut command = Command::new("unshare");
    site.cluster.aim(&mut command);
    command.args(["--user", "--map-user=1000", "--map-group=1000", "--pid", "--kill-child", "--mount-proc"]);
    let mut run = site.spawn(command.args([DISTLOCK, "run", "-n", &site.namespace, "a", "--", "pidof", "distlock"]));
    run.assert_exits(0);
    assert_eq!(run.numbers(), [1]);
}

#[apply(live)]
fn it_works_as_pid_1() {
    let site = site(30);
    // Without its own /proc, the numbers there are those of the namespace outside.
    for proc in [&["--mount-proc"][..], &[]] {
        let mut command = Command::new("unshare");
        site.cluster.aim(&mut command);
        command.args(["--user", "--map-root-user", "--pid", "--kill-child"]).args(proc);
        let script = "(trap 'echo left; exit' TERM; echo $$; sleep 600 & wait) & exec sleep 600";
        let mut run = site.spawn(command.args([DISTLOCK, "run", "-n", &site.namespace, "a", "--", "sh", "-c", script]));
        assert!(run.numbers()[0] < 20);
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
        kill(Pid::from_raw(children.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
        run.assert_exits(143);
        assert!(run.stdout().contains("left"), "{}", run.stdout());
    }
}

#[apply(live)]
fn as_pid_1_it_exits_with_the_code_of_a_signal_that_it_cannot_die_of() {
    let site = site(30);
    let start = |script: &str| {
        let mut command = Command::new("unshare");
        site.cluster.aim(&mut command);
        command.args(["--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]);
        site.spawn(command.args([DISTLOCK, "run", "-n", &site.namespace, "a", "--", "sh", "-c", script]))
    };
    start("kill -KILL $$").assert_exits(137);
    start("ulimit -c 0; kill -QUIT $$").assert_exits(131);

    let _holder = site.hold("a");
    let mut waiter = start("true");
    site.until("a", |status| status.waiting == Some(1));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", waiter.pid())).unwrap();
    kill(Pid::from_raw(children.trim().parse().unwrap()), Signal::SIGINT).unwrap();
    waiter.assert_exits(130);
}

#[apply(live)]
fn as_pid_1_it_reaps_orphans_and_leaves_a_credential_plugin_its_exit_status() {
    let site = site(30);
    let version = "client.authentication.k8s.io/v1beta1";
    let token = site.must("config view --raw --output=jsonpath={.users[0].user.token}");
    let reply = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let script = format!("sleep 0.2 >/dev/null 2>&1 & echo $! >orphan; echo '{reply}'");
    let plugin = json!({"apiVersion": version, "command": "sh", "args": ["-c", script]});

    let mut command = Command::new("unshare");
    site.cluster.aim(&mut command);
    command.env("KUBECONFIG", site.kubeconfig_as(json!({"exec": plugin}))).current_dir(&site.folder);
    command.args(["--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]);
    let until_reaped = "read pid <orphan; while [ -e /proc/$pid ]; do sleep 0.05; done";
    command.args([DISTLOCK, "run", "-n", &site.namespace, "a", "--", "sh", "-c", until_reaped]);
    site.spawn(&mut command).assert_exits(0);
}
